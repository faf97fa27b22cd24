"""A review added up: the animals that were seen, and those inferred from its two samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lizardseg.labels.decisions import Decision, Spot
from lizardseg.survey.review import intervals, sampling
from lizardseg.survey.review.intervals import Unseen
from lizardseg.survey.review.ledger import CONFIRMED, OPEN, REJECTED, UNSURE, Ledger

_WORTH = {"confirmed": 1.0, "unsure": 0.5, "rejected": 0.0}  # In animals.


class Subarea(NamedTuple):
    """Part of a survey's ground: masks of the `candidates` in it and the `plots` that reach into it.

    `holds` says whether a spot of an input, by number, is in it.
    """

    candidates: np.ndarray
    plots: np.ndarray
    holds: Callable[[int, Spot], bool]


@dataclass(frozen=True)
class ReviewTotals:
    """Candidates by verdict, and `clicked` animals. `leftovers` are undecided candidates that the count has lost.

    `among_leftovers`: the animals expected among those.
    `among_candidates`, `missed`: the animals inferred among the unreviewed candidates, and on unsearched ground.
    `missed` is None until a plot has been sampled. `candidates_drawn`, `plots_drawn`: the sizes of the two samples.
    """

    confirmed: int
    rejected: int
    unsure: int
    unreviewed: int
    leftovers: int
    clicked: int
    among_leftovers: float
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
    def guess(self) -> float:
        doubtful = self.unsure * _WORTH["unsure"] + self.among_leftovers
        return self._seen + doubtful + sum(part.guess for part in self._inferred)

    @property
    def animals(self) -> int:
        return self._seen + round(self.guess - self._seen)

    def limits(self, tail: float = intervals.TAIL) -> tuple[int, int | None]:
        """What is doubtful counts as no animal in the lower limit, and as one in the upper."""
        low, high = intervals.limits(*self._inferred, tail=tail)
        return self._seen + low, None if self.missed is None else self._seen + self.unsure + self.leftovers + high


class _Miss(NamedTuple):
    """An animal, or what has some `chance` of being one, that is no candidate."""

    plot: int | None
    sure: bool
    chance: float


def add_up(ledger: Ledger, label: str | None = None, area: Subarea | None = None) -> ReviewTotals:
    """For one class or for all, in one area or everywhere."""
    area = area or Subarea(np.ones(len(ledger.found), bool), np.ones(len(ledger.plots), bool), lambda *_: True)
    wanted = area.candidates & (label is None or ledger.labels == ledger.found.classes.index(label))

    def belongs(number: int, spot: Spot) -> bool:
        return label in (None, spot.label) and area.holds(number, spot)

    extras = [mark for mark in ledger.extras if belongs(ledger.numbers[mark.source], mark.spot)]
    leftovers = _leftover_misses(ledger, [leftover for leftover in ledger.leftovers if belongs(*leftover)])

    def with_verdict(verdict: int) -> int:
        return int((wanted & (ledger.verdicts == verdict)).sum())

    def extras_that_are(verdict: str) -> int:
        return sum(mark.verdict == verdict and mark.origin != "click" for mark in extras)

    # Only what a plot brought up stands for unsearched ground.
    misses = leftovers.copy()
    for mark in extras:
        if mark.origin in ("click", "leftover") and mark.verdict != "rejected":
            plot = ledger.plots.at(ledger.numbers[mark.source], *mark.spot.xy)
            misses.append(_Miss(plot, mark.verdict == "confirmed", _WORTH[mark.verdict]))

    among_candidates = _among_candidates(ledger, area.candidates, wanted)
    found_per_plot = (with_verdict(CONFIRMED) + among_candidates.guess) / max(area.plots.sum(), 1)
    sample = [plot for plot in ledger.drawn_plots() if area.plots[plot]]
    return ReviewTotals(
        confirmed=with_verdict(CONFIRMED) + extras_that_are("confirmed"),
        rejected=with_verdict(REJECTED) + extras_that_are("rejected"),
        unsure=with_verdict(UNSURE) + extras_that_are("unsure"),
        unreviewed=with_verdict(OPEN),
        leftovers=len(leftovers),
        clicked=sum(mark.origin == "click" for mark in extras),
        among_leftovers=sum(leftover.chance for leftover in leftovers),
        among_candidates=among_candidates,
        missed=_missed(ledger, area.plots, sample, misses, found_per_plot),
        candidates_drawn=int((ledger.drawn & area.candidates).sum()),
        plots_drawn=len(sample),
    )


def _model_threshold(ledger: Ledger) -> float:
    """What is guessed before any decision must not follow the threshold of a count."""
    return ledger.results.model.get("threshold") or 0.5


def _leftover_misses(ledger: Ledger, leftovers: list[tuple[int, Spot]]) -> list[_Miss]:
    """A leftover is as likely an animal as those in its band of scores that were decided on earlier counts."""
    if not leftovers:
        return []
    worths: list[list[float]] = [[] for _ in range(sampling.SCORE_BANDS)]
    for mark in ledger.entries:
        if isinstance(mark, Decision) and mark.origin != "click":
            earlier = mark.origin == "leftover" or mark.count != ledger.found.count
            worths[sampling.bands(mark.spot.score)] += [_WORTH[mark.verdict]] * earlier
    shares = [float(np.mean(band)) if band else None for band in worths]
    misses = []
    for number, spot in leftovers:
        share = shares[sampling.bands(spot.score)]
        chance = float(spot.score >= _model_threshold(ledger)) if share is None else share
        misses.append(_Miss(ledger.plots.at(number, *spot.xy), False, chance))
    return misses


def _among_candidates(ledger: Ledger, here: np.ndarray, wanted: np.ndarray) -> Unseen:
    """Any undecided candidate `here` may turn out to be of the `wanted` class, whatever the model took it for."""

    def by_stratum(chosen: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        weights = None if weights is None else weights[chosen]
        return np.bincount(ledger.found.strata[chosen], weights, len(ledger.found.draws))

    undecided, drawn = ledger.verdicts == OPEN, ledger.drawn & here
    return intervals.unseen_candidates(
        left=by_stratum(undecided & here),
        drawn=by_stratum(drawn),
        sure=by_stratum(drawn & wanted & (ledger.verdicts == CONFIRMED)),
        possible=by_stratum(drawn & wanted & (ledger.verdicts != REJECTED)),
        prior=by_stratum(undecided & wanted, _prior_chances(ledger)),
    )


def _prior_chances(ledger: Ledger) -> np.ndarray:
    """For candidates with no sample of their own: the confirmed share of their stratum, in any area or draw."""
    found = ledger.found
    worth, decided = np.zeros((2, len(found.draws)))
    for index, mark in ledger.marks.items():
        if mark.origin != "click":
            worth[found.strata[index]] += _WORTH[mark.verdict]
            decided[found.strata[index]] += 1
    share = worth / np.maximum(decided, 1)
    return np.where(decided[found.strata] > 0, share[found.strata], found.scores >= _model_threshold(ledger))


def _missed(
    ledger: Ledger, plots: np.ndarray, sample: list[int], misses: list[_Miss], found_per_plot: float
) -> Unseen | None:
    """The animals that are no candidate in the unsearched `plots`, from the `misses` in the `sample` of them."""
    place_in_sample = {plot: place for place, plot in enumerate(sample)}
    sure, likely, possible = np.zeros((3, len(sample)))
    for miss in misses:
        if miss.plot in place_in_sample:
            place = place_in_sample[miss.plot]
            sure[place] += miss.sure
            likely[place] += miss.chance
            possible[place] += 1
    # A plot that was searched under an earlier draw stands for itself alone.
    population = plots.copy()
    population[[plot for plot in ledger.searches if plot not in place_in_sample]] = False
    drawn = population.cumsum()[sample] - 1
    return intervals.unseen_misses(ledger.rates[population], drawn, sure, possible, found_per_plot, likely)
