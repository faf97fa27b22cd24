"""Scores at a threshold, and the choice of threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

THRESHOLDS = np.round(expit(np.arange(-2.4, 4.6, 0.02)), 4)
TAIL = 25  # the surest false detections, from which rarer ones are extrapolated


@dataclass(frozen=True)
class Tally:
    """The scores of the detections that matched an animal and of those that did not, over some ground."""

    hits: np.ndarray
    false: np.ndarray
    animals: int
    megapixels: float


def pool(tallies: Sequence[Tally]) -> Tally:
    hits, false = (np.concatenate([[], *(getattr(t, name) for t in tallies)]) for name in ("hits", "false"))
    return Tally(hits, false, sum(t.animals for t in tallies), sum(t.megapixels for t in tallies))


def _above(scores: np.ndarray, thresholds: np.ndarray | float) -> np.ndarray:
    return len(scores) - np.searchsorted(np.sort(scores), thresholds)


def outcomes(tally: Tally, threshold: float) -> tuple[int, int, int]:
    """The hits, the false detections and the misses."""
    hits = int(_above(tally.hits, threshold))
    return hits, int(_above(tally.false, threshold)), tally.animals - hits


def object_scores(tally: Tally, threshold: float) -> dict[str, float]:
    """`count_error` is the count's excess over the truth, as a share of the truth."""
    hits, false, _ = outcomes(tally, threshold)
    return {
        "animals": tally.animals,
        "detections": hits + false,
        "matched": hits,
        "megapixels": round(tally.megapixels, 3),
        "precision": round(hits / max(hits + false, 1), 4),
        "recall": round(hits / max(tally.animals, 1), 4),
        "f1": round(2 * hits / max(hits + false + tally.animals, 1), 4),
        "count_error": round((hits + false - tally.animals) / max(tally.animals, 1), 4),
        "false_per_100_megapixels": round(100 * false / max(tally.megapixels, 1e-9), 2),
    }


def false_rate(ground: Tally, thresholds: np.ndarray) -> np.ndarray:
    """False detections a megapixel. A survey is far larger than any validation set, so past the surest few the count
    is continued as an exponential tail in the logit instead of dropping to zero."""
    counted = _above(ground.false, thresholds).astype(float)
    top = np.sort(logit(ground.false.clip(1e-6, 1 - 1e-6)))[-TAIL:]
    if len(top) >= 5:
        excess = logit(thresholds) - top[0]
        tail = len(top) * np.exp(-np.maximum(excess, 0) / max((top[1:] - top[0]).mean(), 0.05))
        counted = np.where(excess > 0, tail, counted)
    return counted / max(ground.megapixels, 1e-9)


def best_threshold(tally: Tally, ground: Tally | None = None, density: float | None = None) -> tuple[float, float]:
    """The threshold that best serves a count, and its smoothed F1.

    With `density`, in animals a megapixel, F1 is what a survey at that density would get: recall comes from `tally`,
    and false detections from the area of empty `ground` (or else of `tally`) that surrounds each animal.
    """
    hits, false = _above(tally.hits, THRESHOLDS), _above(tally.false, THRESHOLDS).astype(float)
    if density:
        per_area = false_rate(ground or tally, THRESHOLDS) * tally.animals / density
        false = false + per_area if ground else per_area
    animals = max(tally.animals, 1)
    # The best single value is mostly luck; a neighbourhood of them carries over to new ground.
    bell = np.exp(-0.5 * (np.arange(-24, 25) / 8) ** 2)
    f1, error = (
        np.convolve(np.pad(curve, 24, "edge"), bell / bell.sum(), "valid")
        for curve in (2 * hits / (hits + false + animals), (hits + false) / animals - 1)
    )
    # Where F1 is flat, prefer the threshold at which misses and false detections cancel.
    merit = f1 - (0 if density else 0.3 * np.abs(error))
    ties = np.flatnonzero(merit >= merit.max() - 1e-4)
    best = ties[len(ties) // 2]
    return float(THRESHOLDS[best]), float(f1[best])
