"""A review divided among the habitats, so that each is corrected for its own false and missed detections."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np
import shapely

from lizardseg.labels.decisions import Spot
from lizardseg.survey.grouping import grouped
from lizardseg.survey.report.habitats import OUTSIDE, Habitats, first_holding
from lizardseg.survey.report.selection import Measured
from lizardseg.survey.results import Candidate
from lizardseg.survey.review.ledger import Ledger
from lizardseg.survey.review.totals import Subarea, add_up


class HabitatReview:
    """Both of a review's samples are random within any part of the ground, so each habitat has its own estimate."""

    def __init__(self, ledger: Ledger, habitats: Habitats, animals: Sequence[Candidate]) -> None:
        self._ledger, self._animals = ledger, animals
        self._polygons: dict[int, tuple[list[str], np.ndarray]] = {}
        self._candidate_homes = np.full(len(ledger.found), None, object)
        self._plots: dict[str, list[int]] = defaultdict(list)
        self._home = cache(self._find_home)
        for number, item in enumerate(ledger.results.inputs):
            if item.georef is None:
                continue
            names, whole, own = habitats.divide(item.georef, item.width_px, item.height_px)
            homes = [*names, OUTSIDE]
            self._polygons[number] = homes, whole
            members = ledger.found.members[number]
            self._candidate_homes[members] = np.array(homes, object)[first_holding(whole, ledger.found.xy[members])]
            grounds = [*shapely.intersection(own, item.searched), item.searched - shapely.union_all(whole)]
            plots, interiors = ledger.plots.interiors(number)
            for ground, plot in shapely.STRtree(interiors).query(grounds, "intersects").T:
                self._plots[homes[ground]].append(plots[plot])

    def _find_home(self, number: int, spot: Spot) -> str | None:
        if number not in self._polygons:
            return None
        homes, shapes = self._polygons[number]
        return homes[first_holding(shapes, np.array([spot.xy]))[0]]

    def _subarea(self, habitat: str) -> Subarea:
        plots = np.zeros(len(self._ledger.plots), bool)
        plots[self._plots[habitat]] = True
        return Subarea(self._candidate_homes == habitat, plots, lambda *place: self._home(*place) == habitat)

    def measured(self, label: str | None) -> Measured:
        """One class, or all, in each habitat in which a sample of plots has measured the misses."""
        visited = [name for name, plots in self._plots.items() if not self._ledger.searches.keys().isdisjoint(plots)]
        totals = {name: add_up(self._ledger, label, self._subarea(name)) for name in visited}
        return Measured({name: own for name, own in totals.items() if own.bounded}, self._dispersion(label))

    def _dispersion(self, label: str | None) -> float:
        """The variance of a plot's animals over their mean, within habitats: 1 if scattered, more for herds."""
        plots_of_animals: dict[str, list[int]] = defaultdict(list)
        for image, animals in grouped((a for a in self._animals if label in (None, a.label)), "image").items():
            number = self._ledger.found.numbers[image]
            if number in self._polygons:
                homes, shapes = self._polygons[number]
                xy = np.array([(animal.x_px, animal.y_px) for animal in animals])
                holders = first_holding(shapes, xy)
                for holder in np.unique(holders):
                    plots_of_animals[homes[holder]] += self._ledger.plots.holding(
                        number, xy[holders == holder]
                    ).tolist()
        squared_deviations = expected = 0.0
        for name, plots in plots_of_animals.items():
            counts = np.unique(plots, return_counts=True)[1]
            size = max(len(set(self._plots[name])), len(counts), 1)
            squared_deviations += float(counts @ counts) - len(plots) ** 2 / size
            expected += len(plots) * (size - 1) / size
        return max(squared_deviations / expected, 1.0) if expected else 1.0
