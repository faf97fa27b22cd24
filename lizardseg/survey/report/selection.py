"""Manly's selection ratios: which habitats hold more or fewer animals than their share of the ground."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lizardseg.survey.review.totals import ReviewTotals

NOT_MEASURED = "detection not measured"
_TAIL = 0.025


@dataclass(frozen=True)
class HabitatUse:
    """One row of habitats.csv. A figure is None where no ground was searched or, for ratios, no animal was found.

    Where a review has measured detection, the density and ratios are of the `estimate` and not of the `count`.
    """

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
    estimate: int | None = None
    estimate_low: int | None = None
    estimate_high: int | None = None


class Measured(NamedTuple):
    """A review's `totals` for the habitats whose misses it has measured.

    `dispersion`: how many animals in herds weigh as one independent animal, as in a quasi-Poisson model.
    """

    totals: Mapping[str, "ReviewTotals"]
    dispersion: float = 1.0


class _Animals(NamedTuple):
    """A number of animals, and how far `below` and `above` it a review's limits lie."""

    number: int
    below: float = 0.0
    above: float = 0.0


def selection(
    areas_ha: Mapping[str, float],
    counts: Sequence[int],
    label: str,
    review: Measured | None = None,
) -> list[HabitatUse]:
    """From searched areas and counts in the same order, and any review.

    A habitat that hides animals looks avoided, so only measured habitats get a verdict, from comparing them with each
    other. Until there are two to compare, the ratios are those of the plain counts.
    """
    measured, dispersion = review or Measured({})
    rows = [HabitatUse(name, label, count, areas_ha[name]) for name, count in zip(areas_ha, counts, strict=True)]
    searched = {row.habitat: _with_density(row, measured.get(row.habitat), dispersion) for row in rows if row.area_ha}
    corrected = {name: row for name, row in searched.items() if name in measured}
    if corrected and len(corrected) >= min(len(searched), 2):
        tail = _TAIL / len(corrected)
        compared = _with_ratios(
            corrected, {name: _corrected(measured[name], tail) for name in corrected}, tail, dispersion
        )
        searched |= {name: replace(row, verdict=_verdict(row)) for name, row in compared.items()}
    elif searched:
        plain = {name: _Animals(row.count) for name, row in searched.items()}
        searched = _with_ratios(searched, plain, _TAIL / len(searched), dispersion)
    return [searched.get(row.habitat, row) for row in rows]


def _corrected(totals: "ReviewTotals", tail: float) -> _Animals:
    low, high = totals.limits(tail)
    assert high is not None
    return _Animals(totals.animals, totals.animals - low, high - totals.animals)


def _with_density(row: HabitatUse, totals: "ReviewTotals | None", dispersion: float) -> HabitatUse:
    """Exact Poisson limits for chance, added in quadrature to those of any review."""
    from scipy.special import gammaincinv  # Slow to import, and most reports have no habitats.

    number, below, above = _corrected(totals, _TAIL) if totals else _Animals(row.count)
    least = dispersion * float(gammaincinv(number / dispersion, _TAIL)) if number else 0.0
    most = dispersion * float(gammaincinv(number / dispersion + 1, 1 - _TAIL))
    if totals:
        row = replace(row, estimate=number, estimate_low=round(number - below), estimate_high=round(number + above))
    return replace(
        row,
        density_per_ha=number / row.area_ha,
        density_low=max(number - math.hypot(number - least, below), 0.0) / row.area_ha,
        density_high=(number + math.hypot(most - number, above)) / row.area_ha,
        verdict=NOT_MEASURED,
    )


def _with_ratios(
    rows: dict[str, HabitatUse], animals: dict[str, _Animals], tail: float, dispersion: float
) -> dict[str, HabitatUse]:
    total_ha = sum(row.area_ha for row in rows.values())
    rows = {name: replace(row, area_share=row.area_ha / total_ha) for name, row in rows.items()}
    total = sum(own.number for own in animals.values())
    if not total:
        return rows
    ratios = {name: animals[name].number / total / (row.area_ha / total_ha) for name, row in rows.items()}
    sum_of_ratios = sum(ratios.values())
    squares_below = sum(own.below**2 for own in animals.values())
    squares_above = sum(own.above**2 for own in animals.values())
    for name, own in animals.items():
        rest_below, rest_above = math.sqrt(squares_below - own.below**2), math.sqrt(squares_above - own.above**2)
        used, available = own.number / total, rows[name].area_ha / total_ha
        low, high = _share_limits(own, _Animals(total - own.number, rest_below, rest_above), tail, dispersion)
        reviewed = own.below or own.above or rest_below or rest_above
        rows[name] = replace(
            rows[name],
            count_share=used,
            selection_ratio=ratios[name],
            # The textbook's standard error knows nothing of a review's sampling.
            selection_se=None if reviewed else math.sqrt(dispersion * used * (1 - used) / total) / available,
            selection_low=low / available,
            selection_high=high / available,
            standardised_ratio=ratios[name] / sum_of_ratios,
        )
    return rows


def _share_limits(own: _Animals, rest: _Animals, tail: float, dispersion: float) -> tuple[float, float]:
    """Limits of one habitat's share of the animals: Clopper–Pearson's, widened in quadrature by each number's own.

    The usual share ± z·SE would shrink to a point for an empty habitat, and call it avoided however small it was.
    """
    from scipy.special import betaincinv

    used = own.number / (own.number + rest.number)

    def shift(here: float, elsewhere: float) -> float:
        """How far the share moves with other numbers."""
        return here / (here + elsewhere) - used if here + elsewhere else 0.0

    groups_here, groups_elsewhere = own.number / dispersion, rest.number / dispersion
    least = float(betaincinv(groups_here, groups_elsewhere + 1, tail)) if own.number else 0.0
    most = float(betaincinv(groups_here + 1, groups_elsewhere, 1 - tail)) if rest.number else 1.0
    below = math.hypot(
        used - least, shift(own.number - own.below, rest.number), shift(own.number, rest.number + rest.above)
    )
    above = math.hypot(
        most - used, shift(own.number + own.above, rest.number), shift(own.number, rest.number - rest.below)
    )
    return max(used - below, 0.0), min(used + above, 1.0)


def _verdict(row: HabitatUse) -> str:
    if row.selection_low is None or row.selection_high is None:
        return "no animals"
    return "preferred" if row.selection_low > 1 else "avoided" if row.selection_high < 1 else "no clear preference"
