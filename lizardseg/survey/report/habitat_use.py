"""Which ground the animals prefer: count, density and Manly's selection ratio for each habitat."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from lizardseg.imagery import Georef
from lizardseg.survey.grouping import grouped
from lizardseg.survey.report.habitats import Habitats
from lizardseg.survey.results import Candidate, Input, Results

OUTSIDE = "(no habitat)"
_ALPHA = 0.05
_SLIVER = 1e-4  # A smaller share of the ground than this is rounding between polygons that meet.


@dataclass(frozen=True)
class HabitatUse:
    """One row of habitats.csv. A figure is None where no ground was searched or, for ratios, no animal was found."""

    habitat: str
    label: str
    count: int
    area_ha: float
    density_per_ha: float | None = None
    density_low: float | None = None
    density_high: float | None = None
    area_share: float | None = None
    count_share: float | None = None
    selection_ratio: float | None = None
    selection_se: float | None = None
    selection_low: float | None = None
    selection_high: float | None = None
    standardised_ratio: float | None = None
    verdict: str = "not searched"


@dataclass(frozen=True)
class HabitatTable:
    """`rows`: every habitat for all animals, then for each class if there are several.

    `overlap_ha`: searched ground that lay in more than one habitat. `unplaced`: animals with no position, left out.
    """

    rows: tuple[HabitatUse, ...]
    overlap_ha: float
    unplaced: int


def habitat_table(results: Results, habitats: Habitats, animals: Sequence[Candidate]) -> HabitatTable:
    """Share the searched ground and the animals among the habitats, each once.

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
        counts.update((homes[i], animal.label) for i, animal in zip(_first_holding(whole, found), found, strict=True))

    least_ha, used = _SLIVER * sum(areas_ha.values()), {name for name, _ in counts}
    if areas_ha[OUTSIDE] <= least_ha and OUTSIDE not in used:
        del areas_ha[OUTSIDE]
    # A habitat that only touches the edge of the searched ground was not searched.
    areas_ha = {name: area if area > least_ha / 100 or name in used else 0.0 for name, area in areas_ha.items()}
    total = [sum(counts[name, label] for label in results.classes) for name in areas_ha]
    rows = selection(areas_ha, total, "(all)" if len(results.classes) > 1 else results.classes[0])
    for label in results.classes if len(results.classes) > 1 else ():
        rows += selection(areas_ha, [counts[name, label] for name in areas_ha], label)
    return HabitatTable(tuple(rows), overlap_ha if overlap_ha > least_ha else 0.0, len(animals) - counts.total())


def _area_ha(georef: Georef, shape: shapely.Geometry) -> float:
    return georef.area_m2(shape) / 10_000


def _contested(names: list[str], shapes: np.ndarray, item: Input) -> shapely.Geometry:
    """The searched ground that lies in polygons of different habitats."""
    pairs = shapely.STRtree(shapes).query(shapes, "intersects")
    first, second = np.array(names)[pairs]
    shared = shapely.get_parts(shapely.intersection(*shapes[pairs[:, first < second]]))
    return shapely.union_all(shared[shapely.area(shared) > 0.01]) & item.searched


def _first_holding(shapes: np.ndarray, animals: Sequence[Candidate]) -> np.ndarray:
    """For each animal, the index of the first shape that holds it, edges included, or `len(shapes)`."""
    points = shapely.points(np.reshape([(animal.x_px, animal.y_px) for animal in animals], (-1, 2)))
    shape, point = shapely.STRtree(points).query(shapes, "dwithin", 0.001)
    first = np.full(len(animals), len(shapes))
    np.minimum.at(first, point, shape)
    return first


def selection(areas_ha: dict[str, float], counts: Sequence[int], label: str) -> list[HabitatUse]:
    """Manly's selection ratios for known availability, from searched areas and counts in the same order.

    The ratios' 95% intervals are exact (Clopper–Pearson) and hold for all habitats together (Bonferroni). The usual
    ratio ± z·SE would shrink to a point for an empty habitat, and call it avoided however little of it was searched.
    """
    from scipy.special import betaincinv, gammaincinv  # Slow to import, and most reports have no habitats.

    searched = {name: count for (name, area_ha), count in zip(areas_ha.items(), counts, strict=True) if area_ha}
    total, total_ha = sum(searched.values()), sum(areas_ha.values())
    ratios = {name: count / total / (areas_ha[name] / total_ha) for name, count in searched.items()} if total else {}
    tail = _ALPHA / 2 / max(len(searched), 1)
    rows = []
    for (name, area_ha), count in zip(areas_ha.items(), counts, strict=True):
        row: dict[str, Any] = {}
        if area_ha:
            row |= {
                "density_per_ha": count / area_ha,
                "density_low": float(gammaincinv(count, _ALPHA / 2)) / area_ha if count else 0.0,
                "density_high": float(gammaincinv(count + 1, 1 - _ALPHA / 2)) / area_ha,
                "area_share": area_ha / total_ha,
                "verdict": "no animals",
            }
        if name in ratios:
            used, available = count / total, area_ha / total_ha
            low = float(betaincinv(count, total - count + 1, tail)) / available if count else 0.0
            high = (float(betaincinv(count + 1, total - count, 1 - tail)) if count < total else 1.0) / available
            row |= {
                "count_share": used,
                "selection_ratio": ratios[name],
                "selection_se": math.sqrt(used * (1 - used) / total) / available,
                "selection_low": low,
                "selection_high": high,
                "standardised_ratio": ratios[name] / sum(ratios.values()),
                "verdict": "preferred" if low > 1 else "avoided" if high < 1 else "no clear preference",
            }
        rows.append(HabitatUse(name, label, count, area_ha, **row))
    return rows
