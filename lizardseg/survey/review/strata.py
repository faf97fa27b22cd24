"""The sample of candidates, by class and band of score, and what it says about those that are left."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lizardseg.survey.review.cumulants import Cumulants, beta_binomial, ratio
from lizardseg.survey.review.sampling import LEAST_SAMPLE, SCORE_BANDS

_ROUNDING = 1e-9  # Answers that come with plots are weighted, so their number need not be whole.


class Answers(NamedTuple):
    """Candidates that were `asked`, and how many of them are `sure` or `possible` animals. The last axis is strata."""

    asked: np.ndarray
    sure: np.ndarray
    possible: np.ndarray


@dataclass(frozen=True)
class Strata:
    """Per stratum: the candidates `left` undecided, the `answers` that are a sample of them, and the `prior` number
    of animals among them, by the model's word. `plot_variance`: what is added by answers that came plot by plot.
    """

    left: np.ndarray
    answers: Answers
    prior: np.ndarray
    plot_variance: np.ndarray | float = 0.0

    @property
    def sampled(self) -> np.ndarray:
        return self.answers.asked >= LEAST_SAMPLE - _ROUNDING

    @property
    def ceilings(self) -> np.ndarray:
        """The share of possible animals in each stratum. One with too few answers is taken to hold no greater a share
        than the nearest sampled band above it."""
        shares = np.where(self.sampled, ratio(self.answers.possible, self.answers.asked), np.nan)
        by_band = shares.reshape(*shares.shape[:-1], -1, SCORE_BANDS)
        above = np.ones(by_band.shape[:-1])
        for band in reversed(range(SCORE_BANDS)):
            above = by_band[..., band] = np.where(np.isnan(by_band[..., band]), above, by_band[..., band])
        return np.maximum(by_band.reshape(shares.shape), ratio(self.answers.possible, self.answers.asked))

    def shares(self, capped: bool) -> np.ndarray:
        """The best guess at each stratum's share of animals. `capped`: whether the ceilings hold the prior."""
        asked, sure, possible = self.answers
        prior = ratio(self.prior, self.left)
        prior = np.minimum(prior, self.ceilings) if capped else prior
        return np.where(asked > 0, ratio(sure + possible, 2 * asked), prior)

    def fewest(self) -> Cumulants:
        """The animals among those left, for the lower limit: with one more false one, and none where unsampled."""
        left = self.left * self.sampled
        false = _with_one_more_hit(left, self.answers.asked, self.answers.asked - self.answers.sure)
        return Cumulants(left.sum(-1) - false.mean, false.variance + self.plot_variance, -false.third)

    def most(self, settled: bool) -> Cumulants:
        """The same for the upper limit. Where plots have `settled` their candidates, these bound the unsampled strata
        and allow for one more animal. Otherwise one is added here, and an unsampled stratum may be all animals."""
        sampled = (self.left * self.sampled, self.answers.asked, self.answers.possible)
        mean, variance, third = beta_binomial(*sampled) if settled else _with_one_more_hit(*sampled)
        unsampled = self.left * ~self.sampled * (self.ceilings if settled else 1)
        return Cumulants(mean + unsampled.sum(-1), variance + self.plot_variance, third)


def _with_one_more_hit(left: np.ndarray, asked: np.ndarray, hits: np.ndarray) -> Cumulants:
    """The hits among those left, had one more been drawn in the stratum where it adds most."""
    gain = left * (1 - ratio(hits, asked)) / (asked + 1)
    extra = np.arange(left.shape[-1]) == gain.argmax(-1)[..., None]
    return beta_binomial(left, asked + extra, hits + extra)
