"""A review divided among the habitats, so that each is corrected for its own false and missed detections."""

from collections import defaultdict
from functools import cache

import numpy as np
import shapely

from lizardseg.labels.decisions import Spot
from lizardseg.survey.report.habitats import OUTSIDE, Habitats, first_holding
from lizardseg.survey.review.ledger import Ledger
from lizardseg.survey.review.totals import ReviewTotals, Subarea, add_up


class HabitatReview:
    """Both of a review's samples are random within any part of the ground, so each habitat has its own estimate."""

    def __init__(self, ledger: Ledger, habitats: Habitats) -> None:
        self._ledger = ledger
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

    def measured(self, label: str | None) -> dict[str, ReviewTotals]:
        """The totals of one class, or of all, for each habitat in which a sample of plots has measured the misses."""
        visited = [name for name, plots in self._plots.items() if not self._ledger.searches.keys().isdisjoint(plots)]
        totals = {name: add_up(self._ledger, label, self._subarea(name)) for name in visited}
        return {name: own for name, own in totals.items() if own.missed is not None}
