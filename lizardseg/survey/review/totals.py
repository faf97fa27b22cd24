"""A review added up: the animals that were seen, and those inferred from its two samples."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lizardseg.labels.decisions import Decision, Spot
from lizardseg.survey.review import intervals, sampling
from lizardseg.survey.review.cumulants import TAIL
from lizardseg.survey.review.design import Samples
from lizardseg.survey.review.intervals import Unseen
from lizardseg.survey.review.ledger import CONFIRMED, OPEN, REJECTED, UNSURE, Ledger
from lizardseg.survey.review.misses import BesideFinds
from lizardseg.survey.review.plot_sample import PlotSample, patchiness
from lizardseg.survey.review.strata import Answers, Strata

ADDED = ("click", "mark")  # The origins of animals that a person found, with no model to point them out.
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
    `unseen`: the animals inferred among the other undecided candidates, and on the ground outside the sample of plots.
    Of those, `candidates_out_of_turn` and `misses_out_of_turn` have been seen already.
    """

    confirmed: int
    rejected: int
    unsure: int
    unreviewed: int
    leftovers: int
    clicked: int
    among_leftovers: float
    unseen: Unseen
    candidates_out_of_turn: float = 0.0
    misses_out_of_turn: float = 0.0

    @property
    def bounded(self) -> bool:
        """Whether plots have measured the misses."""
        return self.unseen.misses is not None

    @property
    def _seen(self) -> int:
        return self.confirmed + self.clicked

    @property
    def _inferred_and_seen(self) -> float:
        missed = 0.0 if self.unseen.misses is None else float(self.unseen.misses.guess)
        among_candidates = float(self.unseen.guess) - missed
        return min(self.candidates_out_of_turn, among_candidates) + min(self.misses_out_of_turn, missed)

    @property
    def guess(self) -> float:
        doubtful = self.unsure * _WORTH["unsure"] + self.among_leftovers
        return self._seen + doubtful + float(self.unseen.guess) - self._inferred_and_seen

    @property
    def animals(self) -> int:
        return self._seen + round(self.guess - self._seen)

    def limits(self, tail: float = TAIL) -> tuple[int, int | None]:
        """What is doubtful counts as no animal in the lower limit, and as one in the upper."""
        low, high = map(int, self.unseen.limits(tail))
        low = max(low - math.ceil(self.candidates_out_of_turn + self.misses_out_of_turn * self.bounded), 0)
        high += self.unsure + self.leftovers - math.floor(self._inferred_and_seen)
        return self._seen + low, self._seen + high if self.bounded else None


class _Miss(NamedTuple):
    """An animal, or what has some `chance` of being one, that is no candidate."""

    plot: int | None
    sure: bool
    chance: float
    by_plot: bool = True  # Whether it was found by searching a plot.


def add_up(ledger: Ledger, label: str | None = None, area: Subarea | None = None) -> ReviewTotals:
    """For one class or for all, in one area or everywhere."""
    area = area or Subarea(np.ones(len(ledger.found), bool), np.ones(len(ledger.plots), bool), lambda *_: True)
    wanted = area.candidates & (label is None or ledger.labels == ledger.found.classes.index(label))

    def belongs(number: int, spot: Spot) -> bool:
        return label in (None, spot.label) and area.holds(number, spot)

    extras = [mark for mark in ledger.extras if belongs(ledger.numbers[mark.source], mark.spot)]
    leftovers = _leftover_misses(ledger, [leftover for leftover in ledger.leftovers if belongs(*leftover)])

    added = sum(mark.origin in ADDED and mark.verdict == "confirmed" for mark in extras)

    def with_verdict(verdict: int) -> int:
        return int((wanted & (ledger.verdicts == verdict)).sum())

    def extras_that_are(verdict: str) -> int:
        return sum(mark.verdict == verdict for mark in extras) - added * (verdict == "confirmed")

    samples, misses = ledger.design.samples(), [*leftovers, *_drawn_misses(ledger, extras)]
    possible = wanted & np.isin(ledger.verdicts, (CONFIRMED, UNSURE))
    kinds = Answers(area.candidates, wanted & (ledger.verdicts == CONFIRMED), possible)
    unseen = intervals.infer(
        _strata(ledger, samples, kinds, wanted),
        _plot_sample(ledger, samples, area.plots, kinds, misses),
        _beside_finds(ledger, kinds.sure, misses),
        int((kinds.sure & ~samples.out_of_turn).sum()),
    )
    return ReviewTotals(
        confirmed=with_verdict(CONFIRMED) + extras_that_are("confirmed"),
        rejected=with_verdict(REJECTED) + extras_that_are("rejected"),
        unsure=with_verdict(UNSURE) + extras_that_are("unsure"),
        unreviewed=with_verdict(OPEN),
        leftovers=len(leftovers),
        clicked=added,
        among_leftovers=sum(leftover.chance for leftover in leftovers),
        unseen=unseen,
        candidates_out_of_turn=float(np.sum(samples.out_of_turn & [kinds.sure, kinds.possible])) / 2,
        misses_out_of_turn=_misses_out_of_turn(ledger, samples, misses),
    )


def _drawn_misses(ledger: Ledger, extras: list[Decision]) -> list[_Miss]:
    """What was known before the draw of plots began stands for itself alone, and is left out."""
    return [
        _Miss(
            ledger.plots.at(ledger.numbers[mark.source], *mark.spot.xy),
            mark.verdict == "confirmed",
            _WORTH[mark.verdict],
            by_plot=bool(mark.count),
        )
        for mark, drawn in zip(extras, ledger.design.are_drawn_misses(extras), strict=True)
        if drawn and mark.verdict != "rejected"
    ]


def _misses_out_of_turn(ledger: Ledger, samples: Samples, misses: list[_Miss]) -> float:
    """Those on ground that the sample stands for. A plot that is only half searched is left to its turn."""
    sample = set(samples.plots)
    return sum(
        miss.chance
        for miss in misses
        if miss.plot is not None and miss.plot not in sample and samples.population[miss.plot]
        if miss.plot in ledger.searches or not miss.by_plot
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
        if isinstance(mark, Decision) and mark.origin not in ADDED:
            earlier = mark.origin == "leftover" or mark.count != ledger.found.count
            worths[sampling.bands(mark.spot.score)] += [_WORTH[mark.verdict]] * earlier
    shares = [float(np.mean(band)) if band else None for band in worths]
    misses = []
    for number, spot in leftovers:
        share = shares[sampling.bands(spot.score)]
        chance = float(spot.score >= _model_threshold(ledger)) if share is None else share
        misses.append(_Miss(ledger.plots.at(number, *spot.xy), False, chance))
    return misses


def _strata(ledger: Ledger, samples: Samples, kinds: Answers, wanted: np.ndarray) -> Strata:
    """`kinds`: masks of the candidates in the area, and of its sure and possible animals of the `wanted` class.

    Any undecided candidate may turn out to be of that class, whatever the model took it for.
    """
    by_stratum, left = ledger.found.by_stratum, (ledger.verdicts == OPEN) | samples.out_of_turn
    answers = Answers._make(by_stratum(samples.asked & kind) for kind in kinds)
    return Strata(by_stratum(left & kinds.asked), answers, by_stratum(left & wanted, _prior_chances(ledger)))


def _prior_chances(ledger: Ledger) -> np.ndarray:
    """For candidates with no sample of their own: the confirmed share of their stratum, in any area or draw."""
    found = ledger.found
    worth, decided = np.zeros((2, len(found.draws)))
    for index, mark in ledger.marks.items():
        if mark.origin not in ADDED and mark.origin != "suggestion":
            worth[found.strata[index]] += _WORTH[mark.verdict]
            decided[found.strata[index]] += 1
    share = worth / np.maximum(decided, 1)
    return np.where(decided[found.strata] > 0, share[found.strata], found.scores >= _model_threshold(ledger))


def _plot_sample(
    ledger: Ledger, samples: Samples, area: np.ndarray, kinds: Answers, misses: list[_Miss]
) -> PlotSample | None:
    """The sampled plots in an `area`, or None if it has unsearched plots and none of them is sampled."""
    plots, population = [plot for plot in samples.plots if area[plot]], area & samples.population
    unsearched = int(population.sum()) - len(plots)
    if unsearched and not plots:
        return None
    places = {plot: place for place, plot in enumerate(plots)}
    counts = np.zeros((3, max(len(plots), 1)))
    for miss in misses:
        if miss.plot in places:
            counts[:, places[miss.plot]] += miss.sure, miss.chance, 1
    drawn, stands_for = np.arange(counts.shape[1]) < len(plots), np.zeros(len(area))
    rates = ledger.design.rates[population] if unsearched else np.ones(1)
    if unsearched:
        stands_for[population] = 1 / sampling.inclusion_chances(rates, len(plots)) - 1

    settled = np.zeros((3, len(drawn), len(ledger.found.draws)))
    for by_plot, kind in zip(settled, kinds, strict=True):
        own = np.flatnonzero(samples.settled & kind & np.isin(ledger.design.plot_of, plots))
        rows = np.array([places[plot] for plot in ledger.design.plot_of[own].tolist()], int)
        np.add.at(by_plot, (rows, ledger.found.strata[own]), 1)
    sure, likely, possible = counts
    return PlotSample(
        drawn=drawn,
        stands_for=stands_for[plots] if plots else np.zeros(1),
        sure=sure,
        likely=likely,
        possible=possible,
        settled=Answers._make(settled) if samples.all_settled and plots else None,
        rarest_stands_for=stands_for.max(initial=0),
        unsearched=np.array(unsearched),
        patchiness=patchiness(rates),
    )


def _beside_finds(ledger: Ledger, confirmed: np.ndarray, misses: list[_Miss]) -> BesideFinds:
    plots = ledger.design.plot_of[confirmed]
    plots = plots[np.isin(plots, ledger.design.searched_plots())]
    with_finds = set(plots.tolist())
    return BesideFinds(*np.array([len(with_finds), len(plots), sum(miss.plot in with_finds for miss in misses)]))
