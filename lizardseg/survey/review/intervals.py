"""What a review's samples say about the animals that nobody has looked at: a best guess, and confidence limits.

Animals are either candidates or missed. Each limit allows for one more observation, of the kind that would move it most
(as Fay and Feuer's interval for weighted rates does), so a sample with no surprises in it still has width.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from lizardseg.survey.review.sampling import LEAST_SAMPLE, inclusion_chances

TAIL = 0.025
# These three were set by simulation: see experiments/interval_coverage.py.
WHOLE_GROUPS = 0.8  # From 0 (animals are missed one by one) to 1 (by whole groups).
MERGED_CROWDS = 6  # How many times patchier the animals may be than the finds of a model that merges crowds.
UNSEEN_COLONY = 18  # Over the root of the sample's size: by how many times a colony may exceed the largest seen.
CANDIDATES_PER_PLOT = 10  # Assumed: two seconds to judge a candidate, twenty to search a plot.
CANDIDATES_BEFORE_PLOTS = 20  # After so many, the lack of an upper limit matters more.
_LEAST_DEGREES_OF_FREEDOM = 3  # With fewer, Student's t would swamp everything else.
_NO_SKEW = 1e-3
_ROUNDING = 1e-9


class Cumulants(NamedTuple):
    """The first three cumulants of a distribution. Those of independent parts add up."""

    mean: float = 0.0
    variance: float = 0.0
    third: float = 0.0


class Unseen(NamedTuple):
    """Animals not yet looked at: the best guess, and the distribution from which each limit is taken."""

    guess: float = 0.0
    low: Cumulants = Cumulants()
    high: Cumulants = Cumulants()


def unseen_candidates(
    left: np.ndarray, drawn: np.ndarray, sure: np.ndarray, possible: np.ndarray, prior: np.ndarray
) -> Unseen:
    """Per stratum: how many are `left`; how many were `drawn`; how many of those are `sure` or `possible` animals.

    A stratum with fewer than two drawn may hold anything from none to all. With none drawn, the guess is `prior`.
    """
    confirmed_share = (sure + possible) / 2 / np.maximum(drawn, 1)
    guess = np.where(drawn > 0, left * confirmed_share, prior).sum()
    sampled = (drawn >= LEAST_SAMPLE) & (left > 0)
    rest, sizes = left[sampled].astype(float), drawn[sampled]
    most_animals = _most_hits(rest, sizes, possible[sampled])
    most_false = _most_hits(rest, sizes, sizes - sure[sampled])
    low = Cumulants(rest.sum() - most_false.mean, most_false.variance, -most_false.third)
    high = most_animals._replace(mean=most_animals.mean + left[~sampled].sum())
    return Unseen(float(guess), low, high)


def _most_hits(left: np.ndarray, drawn: np.ndarray, hits: np.ndarray) -> Cumulants:
    """The hits among those left, with one more hit drawn where it adds most: a sum of beta-binomials."""
    if not len(left):
        return Cumulants()
    gain = left * (1 - hits / drawn) / (drawn + 1)
    extra = np.arange(len(left)) == np.argmax(gain)
    size = drawn + extra
    share = (hits + extra) / size
    variance = left * (left + drawn) * share * (1 - share) / (size - 1)
    third = variance * (1 - 2 * share) * (size + 2 * left) / (size + 2)
    return Cumulants((left * share).sum(), variance.sum(), third.sum())


def unseen_misses(
    rates: np.ndarray,
    drawn: np.ndarray,
    sure: np.ndarray,
    possible: np.ndarray,
    found_per_plot: float,
    likely: np.ndarray | None = None,
) -> Unseen | None:
    """From all plots' `rates`, the indices of those `drawn` and the misses in each. None if nothing bounds them.

    `found_per_plot`: the animals among the candidates. `likely`: the best guess for each plot, if more than `sure`.
    """
    if len(drawn) == len(rates):
        return Unseen()
    if not len(drawn):
        return None
    chances = inclusion_chances(rates, len(drawn))
    stands_for = 1 / chances[drawn] - 1  # The unsearched plots that each searched one stands for.
    mean, variance = _unsearched_total(possible, stands_for)

    # A small sample seldom lands on a colony, so it understates how patchy the misses are. The model's finds show the
    # groups that animals are in. A model may miss a few of each group, or whole groups: the upper limit assumes
    # something between the two.
    missed_per_plot = mean / (len(rates) - len(drawn))
    animals_per_plot = missed_per_plot + found_per_plot
    group_size = 1 + _patchiness(rates) * missed_per_plot ** (1 - WHOLE_GROUPS) * animals_per_plot**WHOLE_GROUPS
    variance = max(variance, group_size * (stands_for * (stands_for + 1)) @ possible)

    # The extra observation is such a group, or the fullest plot again. Where the model finds few of the animals, only
    # the sample tells of colonies, and the next may be larger than any in it.
    missed_share = missed_per_plot / animals_per_plot if mean else 0.0
    larger_by = UNSEEN_COLONY * missed_share * math.sqrt(_clumping(possible) / len(drawn))
    group_in_rarest_plot = group_size * (1 / chances.min() - 1)
    extra = max(group_in_rarest_plot, (stands_for * possible).max() * (1 + larger_by))

    guess = float(stands_for @ (sure if likely is None else likely))
    low = _gamma(*_unsearched_total(sure, stands_for))
    high = _gamma(mean + extra, variance + extra * (extra + group_size))
    return Unseen(guess, low, high)


def _patchiness(rates: np.ndarray) -> float:
    """The squared coefficient of variation of the animals' density, as the plots' rates record the model's finds.

    A model that takes a crowd for a few animals flattens it, so slight patchiness may stand for much more.
    """
    shown = float(np.var(rates**2))
    return max(shown, MERGED_CROWDS * min(shown, 1))


def _clumping(counts: np.ndarray) -> float:
    """The share of the counts' variance that is beyond chance: 0 for scattered animals, near 1 for colonies."""
    variance = counts.var(ddof=1) if len(counts) > 1 else 0.0
    return max(0.0, 1 - counts.mean() / variance) if variance else 0.0


def _unsearched_total(counts: np.ndarray, stands_for: np.ndarray) -> tuple[float, float]:
    """The Horvitz–Thompson total, and its variance: Hájek's, but never less than for animals scattered at random."""
    size = len(counts)
    expanded = counts * (stands_for + 1)
    chance_left_out = stands_for / (stands_for + 1)
    hajek = 0.0
    if size > 1 and chance_left_out.any():
        deviations = expanded - np.average(expanded, weights=chance_left_out)
        hajek = chance_left_out @ deviations**2 * size / (size - 1)
        student = special.stdtrit(max(size - 1, _LEAST_DEGREES_OF_FREEDOM), TAIL)
        hajek *= (student / special.ndtri(TAIL)) ** 2  # The variance is itself estimated.
    poisson = stands_for @ expanded
    return float(stands_for @ counts), float(max(hajek, poisson))


def _gamma(mean: float, variance: float) -> Cumulants:
    return Cumulants(mean, variance, 2 * variance**2 / mean if mean else 0.0)


def _quantile(parts: Sequence[Cumulants], level: float) -> float:
    """From the shifted gamma distribution that has the cumulants of the parts' sum."""
    mean, variance, third = np.sum(parts, axis=0)
    if variance <= 0:
        return mean
    deviation, skew = variance**0.5, third / variance**1.5
    if abs(skew) < _NO_SKEW:
        return mean + special.ndtri(level) * deviation
    shape, scale = 4 / skew**2, deviation * skew / 2  # A negative scale mirrors the distribution.
    return mean + (special.gammaincinv(shape, level if skew > 0 else 1 - level) - shape) * scale


def limits(*parts: Unseen, tail: float = TAIL) -> tuple[int, int]:
    """The interval for the sum of independent parts, in whole animals. It always holds the best guess."""
    guess = sum(part.guess for part in parts)
    low = _quantile([part.low for part in parts], tail)
    high = _quantile([part.high for part in parts], 1 - tail)
    return max(0, math.floor(min(low + 0.5, guess + _ROUNDING))), math.ceil(max(high - 0.5, guess - _ROUNDING))


def best_next(candidates: Unseen, decided: int, misses: Unseen | None, searched: int) -> str | None:
    """Where the same time narrows the interval more: "candidates" or "plots". None when both are complete."""
    if misses is None:
        return "plots" if decided >= CANDIDATES_BEFORE_PLOTS or not any(candidates.high) else "candidates"
    # A squared width falls as one over the sample's size.
    gain_by_candidates = np.ptp(limits(candidates)) ** 2 / (decided + 1)
    gain_by_plots = np.ptp(limits(misses)) ** 2 / (searched + 1) / CANDIDATES_PER_PLOT
    if not gain_by_candidates and not gain_by_plots:
        return None
    return "candidates" if gain_by_candidates >= gain_by_plots else "plots"
