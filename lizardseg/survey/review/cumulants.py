"""Quantiles of a sum of independent, skewed parts, from their first three cumulants.

All of the review's statistics take arrays with any leading axes, so that a simulation runs many surveys at once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

TAIL = 0.025  # On each side of a 95% interval.
_LEAST_SKEW = 1e-3  # At this skew the gamma distribution is as good as normal, and its quantile is still well computed.


class Cumulants(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    third: np.ndarray

    def plus(self, other: "Cumulants") -> "Cumulants":
        return Cumulants._make(own + theirs for own, theirs in zip(self, other, strict=True))

    def quantile(self, level: float) -> np.ndarray:
        """That of the shifted gamma distribution with these cumulants."""
        deviation = np.sqrt(self.variance)
        skew = ratio(self.third, deviation**3)
        skew = np.where(abs(skew) < _LEAST_SKEW, _LEAST_SKEW, skew)
        shape, scale = 4 / skew**2, deviation * skew / 2  # A negative scale mirrors the distribution.
        return self.mean + (special.gammaincinv(shape, np.where(skew > 0, level, 1 - level)) - shape) * scale


def gamma(mean: np.ndarray, variance: np.ndarray) -> Cumulants:
    return Cumulants(mean, variance, ratio(2 * variance**2, mean))


def beta_binomial(trials: np.ndarray, seen: np.ndarray, hits: np.ndarray) -> Cumulants:
    """The hits in more `trials` after `hits` among those `seen`, summed over the last axis."""
    share = ratio(hits, seen).clip(0, 1)
    variance = trials * (trials + seen) * share * (1 - share) / np.maximum(seen - 1, 1)
    third = variance * (1 - 2 * share) * (seen + 2 * trials) / (seen + 2)
    return Cumulants((trials * share).sum(-1), variance.sum(-1), third.sum(-1))


def ratio(top: ArrayLike, bottom: ArrayLike) -> np.ndarray:
    """`top` over `bottom`, or 0 where there is nothing to divide by."""
    return np.divide(top, np.where(np.equal(bottom, 0), np.inf, bottom))
