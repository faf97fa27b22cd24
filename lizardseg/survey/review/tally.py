"""A review added up: the animals that were seen, and those inferred from its two samples."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lizardseg.survey.review import intervals
from lizardseg.survey.review.intervals import Unseen
from lizardseg.survey.review.ledger import CONFIRMED, OPEN, REJECTED, UNSURE, Ledger


@dataclass(frozen=True)
class Tally:
    """Candidates by verdict, and `clicked` animals. `leftovers` are undecided candidates that the count has lost.

    `among_candidates`, `missed`: the animals inferred among the unreviewed candidates, and on unsearched ground.
    `missed` is None until a plot has been sampled. `candidates_drawn`, `plots_drawn`: the sizes of the two samples.
    """

    confirmed: int
    rejected: int
    unsure: int
    unreviewed: int
    leftovers: int
    clicked: int
    among_candidates: Unseen
    missed: Unseen | None
    candidates_drawn: int
    plots_drawn: int

    @property
    def _seen(self) -> int:
        return self.confirmed + self.clicked

    @property
    def _inferred(self) -> list[Unseen]:
        return [self.among_candidates] if self.missed is None else [self.among_candidates, self.missed]

    @property
    def animals(self) -> int:
        return self._seen + round((self.unsure + self.leftovers) / 2 + sum(part.guess for part in self._inferred))

    def limits(self, tail: float = intervals.TAIL) -> tuple[int, int | None]:
        """What is doubtful counts as no animal in the lower limit, and as one in the upper."""
        low, high = intervals.limits(*self._inferred, tail=tail)
        return self._seen + low, None if self.missed is None else self._seen + self.unsure + self.leftovers + high


class _Miss(NamedTuple):
    """An animal, `sure` or only possible, that is no candidate."""

    plot: int | None
    sure: bool


def tally(ledger: Ledger, label: str | None = None) -> Tally:
    """For one class, or for all."""
    wanted = np.ones(len(ledger.labels), bool) if label is None else ledger.labels == ledger.found.classes.index(label)
    extras = [mark for mark in ledger.extras if label in (None, mark.spot.label)]
    leftovers = [(number, spot) for number, spot in ledger.leftovers if label in (None, spot.label)]

    def with_verdict(verdict: int) -> int:
        return int((wanted & (ledger.verdicts == verdict)).sum())

    def extras_that_are(verdict: str) -> int:
        return sum(mark.verdict == verdict and mark.origin != "click" for mark in extras)

    misses = [_Miss(ledger.plots.at(number, spot.x, spot.y), False) for number, spot in leftovers]
    for mark in extras:
        if mark.origin != "candidate" and mark.verdict != "rejected":
            plot = ledger.plots.at(ledger.numbers[mark.source], mark.spot.x, mark.spot.y)
            misses.append(_Miss(plot, mark.verdict == "confirmed"))

    among_candidates = _among_candidates(ledger, wanted)
    found_per_plot = (with_verdict(CONFIRMED) + among_candidates.guess) / max(len(ledger.plots), 1)
    sample = ledger.drawn_plots()
    return Tally(
        confirmed=with_verdict(CONFIRMED) + extras_that_are("confirmed"),
        rejected=with_verdict(REJECTED) + extras_that_are("rejected"),
        unsure=with_verdict(UNSURE) + extras_that_are("unsure"),
        unreviewed=with_verdict(OPEN),
        leftovers=len(leftovers),
        clicked=sum(mark.origin == "click" for mark in extras),
        among_candidates=among_candidates,
        missed=_missed(ledger, sample, misses, found_per_plot),
        candidates_drawn=int(ledger.drawn.sum()),
        plots_drawn=len(sample),
    )


def _among_candidates(ledger: Ledger, wanted: np.ndarray) -> Unseen:
    """Any undecided candidate may turn out to be of the `wanted` class, whatever the model took it for."""

    def by_stratum(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(ledger.found.strata[chosen], minlength=len(ledger.found.draws))

    undecided, drawn = ledger.verdicts == OPEN, ledger.drawn
    return intervals.unseen_candidates(
        left=by_stratum(undecided),
        drawn=by_stratum(drawn),
        sure=by_stratum(drawn & wanted & (ledger.verdicts == CONFIRMED)),
        possible=by_stratum(drawn & wanted & (ledger.verdicts != REJECTED)),
        prior=by_stratum(undecided & wanted & ledger.found.counted),
    )


def _missed(ledger: Ledger, sample: list[int], misses: list[_Miss], found_per_plot: float) -> Unseen | None:
    """The animals that are no candidate on unsearched ground, from the `misses` in the `sample` of plots."""
    place_in_sample = {plot: place for place, plot in enumerate(sample)}
    sure, possible = np.zeros((2, len(sample)))
    for miss in misses:
        if miss.plot in place_in_sample:
            sure[place_in_sample[miss.plot]] += miss.sure
            possible[place_in_sample[miss.plot]] += 1
    # A plot that was searched under an earlier draw stands for itself alone.
    population = np.ones(len(ledger.plots), bool)
    population[[plot for plot in ledger.searches if plot not in place_in_sample]] = False
    drawn = population.cumsum()[sample] - 1
    return intervals.unseen_misses(ledger.rates[population], drawn, sure, possible, found_per_plot)
