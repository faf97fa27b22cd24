"""The sample of plots: its totals and their variances, and the candidates that it settled."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from lizardseg.survey.review.cumulants import TAIL, ratio
from lizardseg.survey.review.strata import Answers, Strata

_LEAST_DEGREES_OF_FREEDOM = 3  # With fewer, Student's t would swamp everything else.
_PATCHY = 1 / 6  # From this patchiness on, false candidates are taken to come in patches.


@dataclass(frozen=True)
class PlotSample:
    """Searched plots along the last axis, of which those that are `drawn` count.

    Per plot: the unsearched plots that it `stands_for`; its missed animals, `sure`, `likely` and `possible`; and by
    stratum the candidates that it `settled`, or None if some were left undecided.
    Per survey: what the least likely plot would stand for, the plots `unsearched`, and the finds' `patchiness`.
    """

    drawn: np.ndarray
    stands_for: np.ndarray
    sure: np.ndarray
    likely: np.ndarray
    possible: np.ndarray
    settled: Answers | None
    rarest_stands_for: np.ndarray
    unsearched: np.ndarray
    patchiness: np.ndarray

    def total(self, counts: np.ndarray) -> np.ndarray:
        """Horvitz and Thompson's estimate, for the unsearched plots."""
        return (self.drawn * self.stands_for * counts).sum(-1)

    def variance(self, counts: np.ndarray) -> np.ndarray:
        """Hájek's estimate for that total, widened as by Student's t because it is itself estimated."""
        size = self.drawn.sum(-1)
        expanded = counts * (self.stands_for + 1)
        chance_left_out = self.drawn * self.stands_for / (self.stands_for + 1)
        centre = ratio((chance_left_out * expanded).sum(-1), chance_left_out.sum(-1))
        hajek = (chance_left_out * (expanded - centre[..., None]) ** 2).sum(-1) * ratio(size, size - 1)
        student = special.stdtrit(np.maximum(size - 1, _LEAST_DEGREES_OF_FREEDOM), TAIL)
        return hajek * (student / special.ndtri(TAIL)) ** 2

    def poisson_variance(self, counts: np.ndarray) -> np.ndarray:
        """The total's variance if animals are scattered at random."""
        return self.total(counts * (self.stands_for + 1))

    def clumping(self, counts: np.ndarray) -> np.ndarray:
        """The share of the counts' variance that is beyond chance: 0 for scattered animals, near 1 for colonies."""
        size = self.drawn.sum(-1)
        mean = ratio((self.drawn * counts).sum(-1), size)
        variance = ratio((self.drawn * (counts - mean[..., None]) ** 2).sum(-1), size - 1)
        return ratio(variance - mean, variance).clip(0)

    @cached_property
    def animals(self) -> np.ndarray:
        """Those known in each drawn plot, missed or found."""
        return self.drawn * (self.possible + (0 if self.settled is None else self.settled.possible.sum(-1)))


def patchiness(rates: np.ndarray) -> np.ndarray:
    """The squared coefficient of variation of the model's finds, as the plots' rates record them."""
    return np.var(rates**2, axis=-1)


def with_settled(strata: Strata, plots: PlotSample, settled: Answers) -> Strata:
    """Add the candidates that plots settled to the sample. In a plot of average chance, each counts as one answer."""
    weights = plots.drawn * plots.stands_for
    weights = ratio(weights, ratio(weights.sum(-1), plots.drawn.sum(-1))[..., None])
    added = Answers._make(np.einsum("...p,...ps->...s", weights, counts) for counts in settled)
    pooled = Answers._make(own + more for own, more in zip(strata.answers, added, strict=True))

    # Neighbours tend to be right or wrong together, and with the misses beside them.
    shares, answer_stands_for = ratio(pooled.possible, pooled.asked), ratio(strata.left, pooled.asked)
    residuals = np.einsum("...ps,...s->...p", settled.possible, answer_stands_for)
    residuals -= np.einsum("...ps,...s->...p", settled.asked, answer_stands_for * shares)
    as_counts = ratio(weights * residuals, plots.stands_for)
    between_plots = plots.variance(plots.possible + as_counts) - plots.variance(plots.possible)
    if_independent = (added.asked * answer_stands_for * (answer_stands_for + 1) * shares * (1 - shares)).sum(-1)
    # A small sample seldom lands on a patch of false candidates, so a patchy count is given up to twice that variance.
    least = if_independent * np.minimum(plots.patchiness / _PATCHY, 1)
    return replace(strata, answers=pooled, plot_variance=np.maximum(between_plots - if_independent, least))
