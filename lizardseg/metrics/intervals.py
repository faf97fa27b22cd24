"""How far a score may move on other frames of the same kind."""

from collections.abc import Callable

import numpy as np

LEAST_ANIMALS = 20  # to quote a score from. With fewer, the interval of a recall near a half spans most of its range.
LEVEL = 0.95
# Light, height and ground differ between frames, which a sample of few frames cannot show. So a score is taken to
# vary by at least this standard deviation, in logits, and that assumption weighs as much as so many frames would.
FRAME_SPREAD, ASSUMED_FRAMES = 0.3, 4
_HALF = 0.5  # added to each count, so that a sample without an error still has a spread

_Transform = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
# Each score on a scale without bounds, from the hits, the false detections and the misses.
_UNBOUNDED: dict[str, _Transform] = {
    "precision": lambda hits, false, missed: np.log((hits + _HALF) / (false + _HALF)),
    "recall": lambda hits, false, missed: np.log((hits + _HALF) / (missed + _HALF)),
    "f1": lambda hits, false, missed: np.log((2 * hits + _HALF) / (false + missed + _HALF)),
    "count_error": lambda hits, false, missed: np.log((hits + false + _HALF) / (hits + missed + _HALF)),
}


def effective_number(sizes: np.ndarray) -> float:
    """How many groups of equal size would tell as much as groups of these sizes (Kish)."""
    return float(sizes.sum() ** 2 / (sizes**2).sum()) if sizes.any() else 1.0


def score_intervals(counts: np.ndarray, frames: float) -> dict[str, list[float]]:
    """For each score, the interval that holds it on another sample of this size, 19 times in 20.

    `counts` has a row of hits, false detections and misses for each independent part of the sample, and `frames` is
    the effective number of frames behind them. The spread is the jackknife's, and no less than `_least_variances`.
    """
    from scipy.special import expit, stdtrit  # A count reads this module's constants, and must start quickly.

    counts = counts[counts.any(1)]
    totals, parts = counts.sum(0), len(counts)
    observed_freedom = effective_number(counts.sum(1)) - 1
    reach = stdtrit(ASSUMED_FRAMES + observed_freedom, (1 + LEVEL) / 2)
    intervals = {}
    for name, least in _least_variances(*totals, frames).items():
        unbounded = _UNBOUNDED[name]
        observed = (parts - 1) * np.var(unbounded(*(totals - counts).T)) if parts > 1 else 0
        pooled = np.average([least, observed], weights=[ASSUMED_FRAMES, observed_freedom])
        # The other sample has as much chance in it as this one.
        ends = unbounded(*totals) + np.array([-1, 1]) * reach * np.sqrt(2 * max(pooled, least))
        intervals[name] = (np.expm1(ends) if name == "count_error" else expit(ends)).round(4).tolist()
    return intervals


def _least_variances(hits: float, false: float, missed: float, frames: float) -> dict[str, float]:
    """What counting alone gives on each unbounded scale, plus the assumed spread between frames."""
    hits, false, missed = hits + _HALF, false + _HALF, missed + _HALF
    between = FRAME_SPREAD**2 / frames
    # Where scores run higher, false detections rise as misses fall, and both raise the count.
    sensitivity = false / (hits + false) + missed / (hits + missed)
    return {
        "precision": 1 / hits + 1 / false + between,
        "recall": 1 / hits + 1 / missed + between,
        "f1": 1 / hits + 1 / (false + missed) + between,
        "count_error": (false + missed) / ((hits + false) * (hits + missed)) + between * sensitivity**2,
    }
