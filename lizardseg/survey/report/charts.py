"""The numbers behind the report's charts, which its template draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lizardseg.survey.results import Candidate


def round_step(least: float) -> float:
    """The smallest of ... 0.5, 1, 2, 5, 10 ... that reaches `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * (1 - 1e-9))


def ticks(top: float, most: int = 6) -> list[float]:
    """Round values from 0 to `top` or just past it."""
    step = round_step(top / most)
    return [step * i for i in range(math.ceil(top / step - 1e-9) + 1)]


@dataclass(frozen=True)
class Histogram:
    """Body lengths in `unit`. The bins divide 0 to the last of `x_ticks` evenly; `beyond` animals are longer still."""

    label: str
    unit: str
    counts: list[int]
    x_ticks: list[float]
    y_ticks: list[float]
    quantiles: tuple[float, float, float]  # 5%, the median and 95%
    measured: int
    unmeasured: int
    beyond: int


def length_histogram(label: str, animals: Sequence[Candidate]) -> Histogram | None:
    """In metric units if any length is known in them, otherwise in pixels. None if nothing was measured."""
    lengths, unit = np.array([animal.length_m for animal in animals if animal.length_m]), "m"
    if not len(lengths):
        lengths, unit = np.array([animal.length_px for animal in animals if animal.length_px]), "px"
    elif np.median(lengths) < 1:
        lengths, unit = lengths * 100, "cm"
    if not len(lengths):
        return None
    low, median, high = np.percentile(lengths, (5, 50, 95))
    x_ticks = ticks(min(lengths.max(), 2 * high))
    counts, _ = np.histogram(lengths, (len(x_ticks) - 1) * (5 if len(lengths) < 500 else 10), (0, x_ticks[-1]))
    y_ticks = ticks(max(counts.max(), 4), 4)
    unmeasured, beyond = len(animals) - len(lengths), len(lengths) - counts.sum()
    return Histogram(
        label, unit, counts.tolist(), x_ticks, y_ticks, (low, median, high), len(lengths), unmeasured, beyond
    )
