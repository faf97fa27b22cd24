"""What a review's samples say about the animals that nobody has looked at: a best guess, and confidence limits.

Animals are either candidates or missed. Each limit allows for one more observation (as Fay and Feuer's interval for
weighted rates does), so a sample with no surprises in it still has width.
"""

from dataclasses import dataclass

import numpy as np

from lizardseg.survey.review.cumulants import TAIL, Cumulants, gamma, ratio
from lizardseg.survey.review.misses import BesideFinds, Misses, infer_misses
from lizardseg.survey.review.plot_sample import PlotSample, with_settled
from lizardseg.survey.review.strata import Strata

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Unseen:
    """The animals not yet looked at, among the candidates and missed. Nothing bounds `misses` that are None."""

    strata: Strata
    misses: Misses | None = None

    @property
    def settled(self) -> bool:
        return self.misses is not None and self.misses.settled

    @property
    def guess(self) -> np.ndarray:
        among_candidates = (self.strata.left * self.strata.shares(self.settled)).sum(-1)
        return among_candidates + (0 if self.misses is None else self.misses.guess)

    def quantiles(self, tail: float = TAIL) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.strata.fewest(), self.strata.most(self.settled)
        if self.misses is not None:
            low = low.plus(gamma(self.misses.sure, self.misses.sure_variance))
            high = high.plus(_most_misses(self.misses, self.strata))
        return low.quantile(tail), high.quantile(1 - tail)

    def limits(self, tail: float = TAIL) -> tuple[np.ndarray, np.ndarray]:
        """The interval, in whole animals. It holds the best guess, and as many as may be in crowds beside the finds."""
        (low, high), guess = self.quantiles(tail), self.guess
        if self.misses is not None:
            finds = self.misses.unsearched_finds + _one_more_candidate(self.misses, self.strata)
            high = np.maximum(high, guess - self.misses.guess + finds * self.misses.most_per_find)
        low, high = np.minimum(low + 0.5, guess + _ROUNDING), np.maximum(high - 0.5, guess - _ROUNDING)
        return np.floor(low).clip(0), np.ceil(high)


def _one_more_candidate(misses: Misses, strata: Strata) -> np.ndarray:
    """The animals that one more among the candidates would stand for. A plot could have brought it up, at worst."""
    by_stratum = strata.left * (1 - strata.ceilings) / (strata.answers.asked + 1)
    by_stratum = np.minimum(by_stratum, misses.rarest_stands_for[..., None])
    return ratio((strata.left * by_stratum).sum(-1), strata.left.sum(-1))


def _most_misses(misses: Misses, strata: Strata) -> Cumulants:
    """With one more animal, which is either a miss or a candidate (as in Tiwari's form of Fay and Feuer's interval)."""
    chance, as_miss, as_candidate = misses.miss_chance, misses.extra, _one_more_candidate(misses, strata)
    mean = chance * as_miss + (1 - chance) * as_candidate
    variance = chance * as_miss * (as_miss + misses.group_size) + (1 - chance) * as_candidate * (as_candidate + 1)
    return gamma(misses.possible + mean, misses.possible_variance + variance)


def infer(strata: Strata, plots: PlotSample | None, beside: BesideFinds, confirmed: np.ndarray | int) -> Unseen:
    """From the candidates that were asked one by one, the plots, and the number of candidates `confirmed` in all."""
    if plots is None:
        return Unseen(strata)
    if plots.settled is not None:
        strata = with_settled(strata, plots, plots.settled)
    found = confirmed + (strata.left * strata.shares(plots.settled is not None)).sum(-1)
    any_candidates = (strata.left + strata.answers.asked).any(-1)
    return Unseen(strata, infer_misses(plots, beside, found, any_candidates))
