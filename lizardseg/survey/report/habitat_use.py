"""Which ground the animals prefer: count, density and Manly's selection ratio for each habitat."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import shapely

from lizardseg.imagery import Georef
from lizardseg.survey.grouping import grouped
from lizardseg.survey.report.habitats import OUTSIDE, Habitats, first_holding
from lizardseg.survey.report.selection import HabitatUse, selection
from lizardseg.survey.results import Candidate, Input, Results

if TYPE_CHECKING:
    from lizardseg.survey.report.habitat_review import HabitatReview

_SLIVER = 1e-4  # A smaller share of the ground than this is rounding between polygons that meet.


@dataclass(frozen=True)
class HabitatTable:
    """`rows`: every habitat for all animals, then for each class if there are several.

    `overlap_ha`: searched ground that lay in more than one habitat. `unplaced`: animals with no position, left out.
    """

    rows: tuple[HabitatUse, ...]
    overlap_ha: float
    unplaced: int


def habitat_table(
    results: Results, habitats: Habitats, animals: Sequence[Candidate], review: "HabitatReview | None" = None
) -> HabitatTable:
    """Share the searched ground and the animals among the habitats, each once, and correct them by any `review`.

    Where polygons overlap, the smaller has the ground. What lies in none is a row of its own.
    """
    areas_ha = dict.fromkeys([*sorted(set(habitats.names), key=str.casefold), OUTSIDE], 0.0)
    counts: Counter[tuple[str, str]] = Counter()
    overlap_ha = 0.0
    by_image = grouped(animals, "image")
    for item in results.inputs:
        # A frame can give all its ground to others, and keep an animal that only it found.
        if item.georef is None or (item.searched.is_empty and not by_image[item.image]):
            continue
        names, whole, own = habitats.divide(item.georef, item.width_px, item.height_px)
        inside_ha = [_area_ha(item.georef, part) for part in shapely.intersection(own, item.searched)]
        for name, area_ha in zip(names, inside_ha, strict=True):
            areas_ha[name] += area_ha
        areas_ha[OUTSIDE] += max(_area_ha(item.georef, item.searched) - sum(inside_ha), 0.0)
        overlap_ha += _area_ha(item.georef, _contested(names, whole, item))
        found = by_image[item.image]
        homes = [*names, OUTSIDE]
        holders = first_holding(whole, np.reshape([(animal.x_px, animal.y_px) for animal in found], (-1, 2)))
        counts.update((homes[i], animal.label) for i, animal in zip(holders, found, strict=True))

    least_ha, used = _SLIVER * sum(areas_ha.values()), {name for name, _ in counts}
    if areas_ha[OUTSIDE] <= least_ha and OUTSIDE not in used:
        del areas_ha[OUTSIDE]
    # A habitat that only touches the edge of the searched ground was not searched.
    areas_ha = {name: area if area > least_ha / 100 or name in used else 0.0 for name, area in areas_ha.items()}
    total = [sum(counts[name, label] for label in results.classes) for name in areas_ha]
    several = len(results.classes) > 1
    rows = selection(
        areas_ha, total, "(all)" if several else results.classes[0], review.measured(None) if review else None
    )
    for label in results.classes if several else ():
        own_counts = [counts[name, label] for name in areas_ha]
        rows += selection(areas_ha, own_counts, label, review.measured(label) if review else None)
    return HabitatTable(tuple(rows), overlap_ha if overlap_ha > least_ha else 0.0, len(animals) - counts.total())


def _area_ha(georef: Georef, shape: shapely.Geometry) -> float:
    return georef.area_m2(shape) / 10_000


def _contested(names: list[str], shapes: np.ndarray, item: Input) -> shapely.Geometry:
    """The searched ground that lies in polygons of different habitats."""
    pairs = shapely.STRtree(shapes).query(shapes, "intersects")
    first, second = np.array(names)[pairs]
    shared = shapely.get_parts(shapely.intersection(*shapes[pairs[:, first < second]]))
    return shapely.union_all(shared[shapely.area(shared) > 0.01]) & item.searched
