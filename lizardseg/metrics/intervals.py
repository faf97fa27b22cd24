"""How far a score may move on other frames of the same kind."""

from collections.abc import Callable

import numpy as np

LEAST_ANIMALS = 20  # to quote a score from. With fewer, the interval of a recall near a half spans most of its range.
LEVEL = 0.95
# Light, height and ground differ between frames, which a sample of few frames cannot show. So a score is taken to
# vary by at least this standard deviation, in logits, and that assumption weighs as much as so many frames would.
FRAME_SPREAD, ASSUMED_FRAMES = 0.3, 4
_HALF = 0.5  # added to each count, so that a sample without an error still has a spread

Counts = np.ndarray  # hits, false detections and misses, along the first axis


def effective_number(sizes: np.ndarray) -> float:
    """How many groups of equal size would tell as much as groups of these sizes (Kish)."""
    return float(sizes.sum() ** 2 / (sizes**2).sum()) if sizes.any() else 1.0


def score_intervals(counts: np.ndarray, frames: float) -> dict[str, list[float]]:
    """For each score, the interval that holds it on another sample of this size, 19 times in 20.

    `counts` has a row of hits, false detections and misses for each independent part of the sample, which holds an
    animal. `frames` is the effective number of frames behind them.
    """
    from scipy.special import stdtrit  # A count reads this module's constants, and must start quickly.

    counts = counts[counts.any(1)]
    totals, freedom = counts.sum(0), effective_number(counts.sum(1)) - 1
    hits, false, missed = totals + _HALF
    # The other sample has as much chance in it as this one.
    reach = np.sqrt(2) * stdtrit(ASSUMED_FRAMES + freedom, (1 + LEVEL) / 2)
    between = FRAME_SPREAD**2 / frames

    def variance(statistic: Callable[[Counts], np.ndarray], least: float) -> float:
        """The jackknife's, pooled with the `least` that there can be."""
        observed = (len(counts) - 1) * np.var(statistic((totals - counts).T))
        return max(float(np.average([least, observed], weights=[ASSUMED_FRAMES, freedom])), least)

    def share_of_hits(errors: Callable[[Counts], np.ndarray]) -> np.ndarray:
        chance = 1 / hits + 1 / (errors(totals) + _HALF)
        spread = variance(lambda own: np.log((own[0] + _HALF) / (errors(own) + _HALF)), chance + between)
        return _wilson(totals[0], float(errors(totals)), reach**2 * spread / chance)

    def log_count_ratio(own: Counts) -> np.ndarray:
        return np.log((own[0] + own[1] + _HALF) / (own[0] + own[2] + _HALF))

    # Where scores run higher, false detections rise as misses fall, and both raise the count.
    sensitivity = false / (hits + false) + missed / (hits + missed)
    least = (false + missed) / ((hits + false) * (hits + missed)) + between * sensitivity**2
    count_reach = reach * np.sqrt(variance(log_count_ratio, least))
    jaccard = share_of_hits(lambda own: own[1] + own[2])
    intervals = {
        "precision": share_of_hits(lambda own: own[1]),
        "recall": share_of_hits(lambda own: own[2]),
        "f1": 2 * jaccard / (1 + jaccard),
        "count_error": np.expm1(log_count_ratio(totals) + np.array([-count_reach, count_reach])),
    }
    return {name: ends.round(4).tolist() for name, ends in intervals.items()}


def _wilson(hits: float, errors: float, squared_reach: float) -> np.ndarray:
    """Wilson's interval for the share of hits. `squared_reach` includes the design effect."""
    trials = hits + errors
    half = np.sqrt(squared_reach * (hits * errors / max(trials, 1) + squared_reach / 4))
    return ((hits + squared_reach / 2 + np.array([-half, half])) / (trials + squared_reach)).clip(0, 1)
