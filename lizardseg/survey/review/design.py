"""The sampling design of a review: which of its answers are a random sample, and what to show next.

Each stratum of candidates has a fixed random order, and so have the plots. A sample is the run at the start of an order
in which everything has an answer. Whatever was known before the draw began, such as the marks that trained the model,
is left out of both the sample and what it stands for. Whatever was answered out of turn waits until its turn comes.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from lizardseg.labels.decisions import Decision
from lizardseg.survey.review import allocation, sampling
from lizardseg.survey.review.plots import NO_PLOT
from lizardseg.survey.review.strata import Answers, Strata

if TYPE_CHECKING:
    from lizardseg.survey.review.ledger import Ledger

_STORED_RATE = "<f4"
_BY_PLOTS = ("plot", "click", "leftover")  # The origins of what a plot brings up.


@dataclass(frozen=True)
class Samples:
    """Masks of the candidates that were `asked` in turn, that sampled plots `settled`, and that are `out_of_turn`.

    `plots`: the sample of plots, drawn from the mask `population`. `all_settled`: whether they left no candidate open.
    """

    asked: np.ndarray
    settled: np.ndarray
    out_of_turn: np.ndarray
    plots: list[int]
    population: np.ndarray
    all_settled: bool


class Design:
    """Reads a ledger as it stands at each call."""

    def __init__(self, ledger: "Ledger") -> None:
        self._ledger = ledger
        stored = ledger.store.design(ledger.plot_draw)
        self._fixed_rates = np.frombuffer(stored, _STORED_RATE).astype(float) if stored else None
        self._plot_order: tuple[np.ndarray, np.ndarray] | None = None

    @cached_property
    def plot_of(self) -> np.ndarray:
        """Each candidate's plot, or NO_PLOT."""
        found, plots = self._ledger.found, np.full(len(self._ledger.found), NO_PLOT)
        for number, own in enumerate(found.members):
            if len(own):
                plots[own] = self._ledger.plots.of_points(number, found.xy[own])
        return plots

    @cached_property
    def _orders(self) -> list[np.ndarray]:
        found = self._ledger.found
        return [_seeded(draw).permutation(own) for draw, own in zip(found.draws, found.in_stratum, strict=True)]

    @cached_property
    def _rates_by_finds(self) -> np.ndarray:
        """Rounded as they will be stored."""
        found = self._ledger.found
        weights = sampling.find_weights(found.scores)
        nearby = self._ledger.plots.nearby(found.members, found.xy, weights)
        return sampling.plot_rates(nearby, weights).astype(_STORED_RATE).astype(float)

    @property
    def rates(self) -> np.ndarray:
        """Each plot's relative chance. It follows the model's finds, unless the first answers say they are false."""
        if self._fixed_rates is not None:
            return self._fixed_rates
        asked = [mark for index, mark in self._ledger.marks.items() if self._was_drawn(index)]
        if sampling.finds_look_false(len(asked), sum(mark.verdict != "rejected" for mark in asked)):
            return np.ones(len(self._ledger.plots))
        return self._rates_by_finds

    def fix_rates(self) -> None:
        """Store them, before the first plot is: the chances of a draw must not change once it has begun."""
        if self._fixed_rates is None:
            rates = self.rates
            self._ledger.store.fix_design(self._ledger.plot_draw, rates.astype(_STORED_RATE).tobytes())
            self._fixed_rates = rates

    def _plots_in_order(self, many: int) -> list[int]:
        """From the first, as far as `many` that have not been searched."""
        rates = self.rates
        if self._plot_order is None or self._plot_order[0] is not rates:
            self._plot_order = rates, sampling.plot_order(rates, _seeded(self._ledger.plot_draw))
        return self._plot_order[1][: len(self._ledger.searches) + many].tolist()

    def searched_plots(self) -> list[int]:
        """Those searched under the present draw. A model may have been trained on any earlier ones."""
        return [plot for plot, search in self._ledger.searches.items() if search.draw == self._ledger.plot_draw]

    def _was_drawn(self, index: int) -> bool:
        found, mark = self._ledger.found, self._ledger.marks[index]
        return mark.origin == "candidate" and mark.draw == found.draws[found.strata[index]]

    def _first_search_id(self) -> float:
        return min((self._ledger.searches[plot].id for plot in self.searched_plots()), default=math.inf)

    def are_drawn_misses(self, marks: list[Decision]) -> list[bool]:
        """For marks on no candidate: whether each was unknown when the draw of plots began, so plots measure it."""
        ledger, began = self._ledger, self._first_search_id()
        counts = {ledger.found.count, *(ledger.searches[plot].count for plot in self.searched_plots())}
        return [
            mark.count in counts if mark.origin in _BY_PLOTS else mark.count == "" and mark.id > began for mark in marks
        ]

    def samples(self) -> Samples:
        ledger, own = self._ledger, set(self.searched_plots())
        population = np.ones(len(ledger.plots), bool)
        population[list(ledger.searches.keys() - own)] = False
        run = takewhile(ledger.searches.__contains__, self._plots_in_order(0)) if own else ()
        plots = [plot for plot in run if plot in own]

        decided, known, by_plot = self._decided()
        in_plots = np.isin(self.plot_of, plots)
        all_settled = bool(decided[in_plots].all())
        settled = in_plots & all_settled & (by_plot | ~known)
        asked, passed_over = np.zeros(len(decided), bool), known | by_plot | settled
        for order in self._orders:
            head = order[: len(ledger.marks)]
            head = head[~passed_over[head]]
            asked[head] = np.logical_and.accumulate(decided[head])
        return Samples(asked, settled, decided & ~asked & ~passed_over, plots, population, all_settled)

    def _decided(self) -> np.ndarray:
        """Masks of the candidates that are decided, that were known apart from this draw, and that a plot decided."""
        marks, count = self._ledger.marks, self._ledger.found.count
        drawn = {index for index in marks if self._was_drawn(index)}
        began = min([self._first_search_id(), *(marks[index].id for index in drawn)])
        masks = np.zeros((3, len(self._ledger.found)), bool)
        for index, mark in marks.items():
            known = index not in drawn and (mark.id < began or mark.count not in ("", count))
            masks[:, index] = True, known, mark.origin in _BY_PLOTS
        return masks

    def next_candidates(self, many: int) -> list[int]:
        """Undecided candidates. All but the first are a forecast: an answer can change which stratum is in doubt."""
        ledger, samples = self._ledger, self.samples()
        decided, animal = np.zeros((2, len(ledger.found)), bool)
        decided[list(ledger.marks)] = True
        animal[[index for index, mark in ledger.marks.items() if mark.verdict != "rejected"]] = True
        chosen = self._reopened(samples.plots, decided)[:many]
        decided[chosen] = True

        sample = samples.asked | samples.settled
        left, asked, animals = (ledger.found.by_stratum(mask) for mask in (~decided, sample, sample & animal))
        heads = [order[: decided.sum() + many] for order in self._orders]
        queues = [iter(head[~decided[head]].tolist()) for head in heads]
        masks = allocation.next_strata(Strata(left, Answers(asked, animals, animals), left), many - len(chosen))
        return chosen + [next(queues[mask.argmax()]) for mask in masks if mask.any()]

    def _reopened(self, plots: list[int], decided: np.ndarray) -> list[int]:
        """Candidates of sampled plots that these did not leave open, but that have no answer now."""
        undecided = np.flatnonzero(np.isin(self.plot_of, plots) & ~decided).tolist()
        left_open = {spot.xy for plot in plots if undecided for spot in self._ledger.searches[plot].pending}
        return [index for index in undecided if tuple(self._ledger.found.xy[index].tolist()) not in left_open]

    def next_plots(self, many: int) -> list[int]:
        in_turn = [plot for plot in self._plots_in_order(many) if plot not in self._ledger.searches]
        return list(dict.fromkeys([*self._core_check(), *self._crowd_check(), *in_turn]))[:many]

    def _core_check(self) -> list[int]:
        if not allocation.core_check_due(len(self.searched_plots()), self.rates):
            return []
        unknown = self.rates.copy()
        unknown[list(self._ledger.searches.keys() - set(self.searched_plots()))] = 0
        core = int(unknown.argmax())
        return [] if core in self._ledger.searches else [core]

    def _crowd_check(self) -> list[int]:
        """The plot of the first confirmed candidate that has not been searched, if a check for crowds is due."""
        marks, searched = self._ledger.marks, self.searched_plots()
        confirmed = sorted((index for index in marks if marks[index].verdict == "confirmed"), key=lambda i: marks[i].id)
        latest = max((self._ledger.searches[plot].id for plot in searched), default=0)
        missed = sum(mark.origin == "click" and mark.id < latest for mark in self._ledger.extras)
        if not allocation.crowd_check_due(len(searched), np.isin(searched, self.plot_of[confirmed]).sum(), missed):
            return []
        plots = self.plot_of[[index for index in confirmed if self._was_drawn(index)]].tolist()
        return [plot for plot in plots if plot != NO_PLOT and plot not in self._ledger.searches][:1]


def _seeded(draw: str) -> np.random.Generator:
    return np.random.default_rng(int(draw, 16))
