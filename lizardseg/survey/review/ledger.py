"""Stored decisions laid over the present count: what is known, what was sampled, and what to show next.

A decision is part of a random sample only under the draw that brought it up. When a recount changes what there is to
draw from, the decision still stands for its own place, and the rest is sampled afresh.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import shapely

from lizardseg.labels.decisions import Box, Decision, Decisions, Origin, PlotSearch, Spot, Verdict, standing
from lizardseg.survey.grouping import grouped
from lizardseg.survey.results import Results
from lizardseg.survey.review.candidate_table import CandidateTable, digest, pair_spots, spot_of
from lizardseg.survey.review.design import Design
from lizardseg.survey.review.plots import Plots
from lizardseg.survey.review.sampling_frame import grounds, sampling_frame
from lizardseg.survey.sources import locate, source_of
from lizardseg.survey.warnings import SurveyWarning

VERDICTS = ("", "confirmed", "rejected", "unsure")
OPEN, CONFIRMED, REJECTED, UNSURE = range(4)
_PAIRING_MARGIN_LENGTHS = 2  # How far beyond a plot to look for a candidate that a recount has shifted.
_PENDING_MARGIN_LENGTHS = 0.5  # A candidate this near some ground reaches into it.
_Record = TypeVar("_Record", Decision, PlotSearch)


def _unused_warnings(many: int) -> list[SurveyWarning]:
    message = (
        f"{many:,} of the review's decisions are on images that changed or are not in this count, and are not used."
    )
    return [SurveyWarning("decisions-unused", message)] if many else []


class Ledger:
    """One thread at a time. Inputs, candidates and plots are referred to by number.

    Per candidate: `verdicts` (OPEN, ...), `labels` (into `found.classes`, corrected).
    `extras`: marks that are on no candidate. `searches`: by plot.

    Two kinds of undecided (input, spot) are outside the sampling frame. `leftovers` were left to the candidates' review
    by searched plots, but are no longer candidates; they are asked first. `latecomers` came with a lower threshold;
    they are asked last, surest first. Until then plots measure them, like any animal that is no candidate.
    """

    def __init__(self, results: Results) -> None:
        self.results, self.store = results, Decisions(results.folder)
        stored = [entry for entry in self.store.read() if isinstance(entry, Decision | PlotSearch)]
        self.frame = sampling_frame(results, self.store, stored)
        found = self.frame.table
        self.numbers = locate(results.inputs, stored, found.count if len(found) else None)
        self.entries = [entry for entry in stored if entry.source in self.numbers]
        self.warnings = _unused_warnings(len(stored) - len(self.entries))
        marks = [entry for entry in standing(self.entries) if isinstance(entry, Decision)]
        searches = [entry for entry in self.entries if isinstance(entry, PlotSearch)]

        if other_classes := [mark.spot.label for mark in marks if mark.spot.label not in found.classes]:
            found = CandidateTable(replace(results, candidates=found.candidates), other_classes)
        self.found = found
        self.verdicts, self.labels = np.zeros(len(found), int), found.predicted.copy()
        self.marks: dict[int, Decision] = {}
        self.extras: list[Decision] = []
        self._lay_marks(marks)

        self.plots = Plots(results, {self.numbers[search.source]: search.grid for search in searches})
        # A new model may have been trained on the searched plots, and would miss less there than anywhere else.
        self.plot_draw = digest(found.model, grounds(results), self.plots.grids, len(self.plots))
        self.design = Design(self)
        self.searches: dict[int, PlotSearch] = {}
        self._lay_searches(searches)
        self.leftovers = self._leftovers()
        self.latecomers = self._latecomers()
        answered = [(self.numbers[m.source], m.spot) for m in self.extras if m.origin in ("leftover", "latecomer")]
        self._outside_frame = [*self.leftovers, *self.latecomers, *answered]

    def _lay_marks(self, marks: list[Decision]) -> None:
        by_input = defaultdict(list)
        for mark in marks:
            if mark.origin not in ("candidate", "plot") and mark.count == self.found.count:
                self.extras.append(mark)  # The person saw these very candidates, and this is none of them.
            else:
                by_input[self.numbers[mark.source]].append(mark)
        for number, own in by_input.items():
            pairs = self.found.pair(number, [mark.spot for mark in own], self.found.members[number])
            for at, mark in enumerate(own):
                if at in pairs:
                    self._set(pairs[at], mark)
                elif mark.origin == "suggestion" and mark.verdict != "confirmed":
                    continue  # It says nothing of this count.
                elif shapely.intersects_xy(self.results.inputs[number].searched, *mark.spot.xy):
                    self.extras.append(mark)

    def _set(self, index: int, mark: Decision) -> None:
        self.marks[index] = mark
        self.verdicts[index], self.labels[index] = (
            VERDICTS.index(mark.verdict),
            self.found.classes.index(mark.spot.label),
        )

    def _lay_searches(self, searches: list[PlotSearch]) -> None:
        """A search stands unless its plot has gained ground since."""
        for search in searches:
            plot = self.plots.at(self.numbers[search.source], *search.window[:2])
            if plot is not None and (search.draw == self.plot_draw or self._gained_px(plot, search) < 1):
                self.searches[plot] = search

    def _gained_px(self, plot: int, search: PlotSearch) -> float:
        return (self.plots.ground(plot) - shapely.from_wkb(search.ground)).area

    def _leftovers(self) -> list[tuple[int, Spot]]:
        leftovers = []
        decided = {(self.numbers[e.source], e.spot.xy) for e in self.entries if isinstance(e, Decision)}
        for plot, search in self.searches.items():
            if search.count == self.found.count:
                continue
            number, ground = self.numbers[search.source], self.plots.ground(plot)
            in_plot = [spot for spot in search.pending if shapely.intersects_xy(ground, *spot.xy)]
            undecided = [spot for spot in in_plot if (number, spot.xy) not in decided]
            present = self.found.within(number, search.window, _PAIRING_MARGIN_LENGTHS)
            # In a crowd, the nearest candidate may by now stand for a neighbour, decided beside this very spot.
            free = [i for i in present if i not in self.marks or self.marks[i].count != search.count]
            paired = self.found.pair(number, undecided, np.array(free, int))
            leftovers += [(number, spot) for at, spot in enumerate(undecided) if at not in paired]
        return leftovers

    def _latecomers(self) -> list[tuple[int, Spot]]:
        """Those that have been neither decided nor put among the leftovers."""
        taken = defaultdict(list)
        for number, spot in self.leftovers:
            taken[number].append(spot.xy)
        for mark in self.extras:
            if mark.origin != "click":
                taken[self.numbers[mark.source]].append(mark.spot.xy)
        latecomers = []
        for image, candidates in grouped(self.frame.latecomers, "image").items():
            number, spots = self.found.numbers[image], list(map(spot_of, candidates))
            paired = pair_spots(spots, np.array(taken[number]), self.found.lengths_px[number])
            latecomers += [(number, spot) for at, spot in enumerate(spots) if at not in paired]
        return sorted(latecomers, key=lambda latecomer: -latecomer[1].score)

    def click_on(self, number: int, spot: Spot) -> Decision | None:
        """The click, if any, that marks the same animal as an undecided latecomer."""
        clicks = [mark for mark in self.extras if mark.origin == "click" and self.numbers[mark.source] == number]
        paired = pair_spots([spot], np.array([click.spot.xy for click in clicks]), self.found.lengths_px[number])
        return clicks[paired[0]] if paired and (number, spot) in self.latecomers else None

    def candidate(self, index: int) -> tuple[int, Spot]:
        """The input number and spot of something to decide. Those outside the frame are numbered on from its last."""
        if index >= len(self.found):
            return self._outside_frame[index - len(self.found)]
        return int(self.found.inputs[index]), self.found.spot(index)

    def next_candidates(self, many: int) -> list[int]:
        def numbered(spots: list[tuple[int, Spot]]) -> list[int]:
            return [len(self.found) + self._outside_frame.index(spot) for spot in spots[:many]]

        return [*numbered(self.leftovers), *self.design.next_candidates(many), *numbered(self.latecomers)][:many]

    def next_plots(self, many: int) -> list[int]:
        return self.design.next_plots(many)

    def _pending(self, number: int, box: Box, but: Collection[int] = ()) -> tuple[Spot, ...]:
        near = self.found.within(number, box, _PENDING_MARGIN_LENGTHS)
        return tuple(self.found.spot(i) for i in near[self.verdicts[near] == OPEN] if i not in but)

    def _entry(self, number: int, kind: type[_Record], **fields: Any) -> _Record:
        return kind(source=source_of(self.results.inputs[number]), count=self.found.count, **fields)

    def _add(self, number: int, *entries: Decision | PlotSearch) -> list[Any]:
        """Store entries about an input, and return them with their ids. If that fails, nothing has changed."""
        if not self.frame.fixed:
            self.frame.fix(self.store)
            self.frame = replace(self.frame, fixed=True)
        stored = self.store.add(*entries)
        self.entries += stored
        self.numbers |= {entry.source: number for entry in stored}
        return stored

    def decide(self, verdict: Verdict, label: str | None = None) -> Decision:
        """Decide the next candidate, optionally correcting its class. Skipping one would bias the sample."""
        index = self.next_candidates(1)[0]
        number, spot = self.candidate(index)
        origin: Origin = "candidate" if index < len(self.found) else "leftover" if self.leftovers else "latecomer"
        click = self.click_on(number, spot) if origin == "latecomer" and verdict == "confirmed" else None
        entry = self._entry(
            number,
            Decision,
            draw=self.found.draws[self.found.strata[index]] if origin == "candidate" else "",
            pending=self._pending(number, spot.surround(), but=[index]),
            spot=spot._replace(label=label or spot.label),
            verdict=verdict,
            origin=origin,
            replaces=click and click.id,
        )
        (mark,) = self._add(number, entry)
        if origin == "candidate":
            self._set(index, mark)
        else:
            self.extras = [*(extra for extra in self.extras if extra is not click), mark]
            del self._waiting(origin)[0]
        return mark

    def _waiting(self, origin: Origin) -> list[tuple[int, Spot]]:
        return self.leftovers if origin == "leftover" else self.latecomers

    def click(self, x: float, y: float, label: str, plot: int | None = None) -> Decision:
        """Add a missed animal to a plot that has been searched, or by default to the next."""
        number = self.plots.place(self.next_plots(1)[0] if plot is None else plot)[0]
        spot = self.found.spot_at(number, x, y, label)
        pending = self._pending(number, spot.surround())
        entry = self._entry(number, Decision, pending=pending, spot=spot, verdict="confirmed", origin="click")
        self.extras += self._add(number, entry)
        return self.extras[-1]

    def in_plot(self, plot: int) -> list[int]:
        """The candidates that lie in a plot."""
        number, window = self.plots.place(plot)
        near = self.found.within(number, window, 0).tolist()
        return [index for index in near if self.plots.at(number, *self.found.xy[index]) == plot]

    def settle(self, plot: int, verdicts: Mapping[int, Verdict], label: str | None = None) -> list[Decision]:
        """Decide open candidates of a plot, optionally correcting their class."""
        return self._add_with_settled(plot, verdicts, label)

    def finish_plot(self, verdicts: Mapping[int, Verdict] | None = None) -> list[Decision | PlotSearch]:
        """Record that the next plot has been searched, with the `verdicts` on its open candidates."""
        plot, verdicts = self.next_plots(1)[0], verdicts or {}
        number, window = self.plots.place(plot)
        self.design.fix_rates()
        search = self._entry(
            number,
            PlotSearch,
            draw=self.plot_draw,
            pending=self._pending(number, window, but=verdicts),
            window=window,
            grid=self.plots.grids[number],
            ground=self.plots.ground(plot).wkb_hex,
            elsewhere=tuple(
                spot.box for i, spot in self.found.elsewhere(number, window) if self.verdicts[i] != REJECTED
            ),
        )
        stored = self._add_with_settled(plot, verdicts, None, search)
        self.searches[plot] = stored[-1]
        return stored

    def _add_with_settled(
        self, plot: int, verdicts: Mapping[int, Verdict], label: str | None, *others: PlotSearch
    ) -> list[Any]:
        number, settled = self.plots.place(plot)[0], []
        for index, verdict in verdicts.items():
            spot = self.found.spot(index)
            spot = spot._replace(label=label or spot.label)
            settled.append(self._entry(number, Decision, spot=spot, verdict=verdict, origin="plot"))
        stored = self._add(number, *settled, *others)
        for index, mark in zip(verdicts, stored, strict=False):
            self._set(index, mark)
        return stored
