"""The order in which a review shows things, and what any first part of that order says about the rest.

Animals are either candidates or missed. Candidates are sampled in strata; plots with unequal chances. Each limit of the
interval allows for one more observation, of the kind that would move it most (as Fay and Feuer's interval for weighted
rates does), so a sample with no surprises in it still has width.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy import special

SCORE_BANDS = 5
TAIL = 0.025
WHOLE_GROUPS = 0.8  # From 0 (animals are missed one by one) to 1 (by whole groups). Set by simulation.
CANDIDATES_PER_PLOT = 10  # Assumed: two seconds to judge a candidate, twenty to search a plot.


class Unseen(NamedTuple):
    """Animals not yet looked at: the best guess, and the first three cumulants from which each limit is taken."""

    guess: float
    low: np.ndarray
    high: np.ndarray


def strata(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A stratum number for each candidate. The threshold plays no part, so that changing it keeps the sample."""
    return classes * SCORE_BANDS + np.clip(scores * SCORE_BANDS, 0, SCORE_BANDS - 1).astype(int)


def turns(size: int, rng: np.random.Generator) -> np.ndarray:
    """When each of a stratum's shuffled members is shown: two at the start, then in step with all other strata."""
    return (np.arange(size) - 2 + rng.random()) / max(size - 2, 1)


def with_neighbours(grid: np.ndarray) -> np.ndarray:
    """Each cell of a grid of plots, plus the mean of its block of nine."""
    return (grid + cv2.blur(grid.astype(float), (3, 3))).clip(0)


def plot_rates(nearby: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each plot's relative chance, never under 0.7 of the average, from the candidates' `values` summed `nearby`.

    It is the root of the misses to be expected if half of them lay where the model finds animals and half anywhere.
    Differences between plots count only as far as they exceed chance, so evenly scattered animals give equal rates.
    """
    if not nearby.any() or not nearby.var():
        return np.ones(len(nearby))
    by_chance = nearby.mean() * (values @ values) / values.sum() * 2 / 3  # 2/3: what `with_neighbours` leaves of it.
    return np.sqrt(2 + max(0, 1 - by_chance / nearby.var()) * (nearby / nearby.mean() - 1))


def plot_order(rates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Plots drawn one by one without replacement, each in proportion to its rate."""
    return np.argsort(rng.exponential(size=len(rates)) / rates)


def unseen_candidates(
    left: np.ndarray, drawn: np.ndarray, sure: np.ndarray, possible: np.ndarray, prior: np.ndarray
) -> Unseen:
    """Per stratum: how many are `left`; how many were `drawn`; how many of those are `sure` or `possible` animals.

    A stratum with fewer than two drawn may hold anything from none to all. With none drawn, the guess is `prior`.
    """
    guess = np.where(drawn > 0, left * (sure + possible) / 2 / np.maximum(drawn, 1), prior).sum()
    used = (drawn >= 2) & (left > 0)
    rest, seen = left[used].astype(float), drawn[used]
    high = _most(rest, seen, possible[used]) + np.array([left[~used].sum(), 0, 0])
    low = np.array([rest.sum(), 0, 0]) + _most(rest, seen, seen - sure[used]) * [-1, 1, -1]
    return Unseen(float(guess), low, high)


def _most(left: np.ndarray, drawn: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Cumulants of the hits among those left, with one more hit drawn where it adds most: a sum of beta-binomials."""
    if not len(left):
        return np.zeros(3)
    extra = np.arange(len(left)) == np.argmax(left * (1 - hits / drawn) / (drawn + 1))
    size = drawn + extra
    share = (hits + extra) / size
    variance = left * (left + drawn) * share * (1 - share) / (size - 1)
    return np.array([left * share, variance, variance * (1 - 2 * share) * (size + 2 * left) / (size + 2)]).sum(axis=1)


def unseen_misses(
    rates: np.ndarray, drawn: np.ndarray, sure: np.ndarray, possible: np.ndarray, found: float
) -> Unseen | None:
    """From all plots' `rates`, the indices of those `drawn` and the misses in each. None if nothing bounds them.

    `found`: the animals among the candidates, per plot.
    """
    if len(drawn) == len(rates):
        return Unseen(0.0, np.zeros(3), np.zeros(3))
    if not len(drawn):
        return None
    chances = _chances(rates, len(drawn))
    others = 1 / chances[drawn] - 1  # The unsearched plots that each searched one stands for.
    mean, variance = _expand(possible, others)
    # A small sample seldom lands on a colony, so it understates how patchy the misses are. The model's finds, which
    # `rates` records, show the groups that animals are in. A model may miss a few of each group, or whole groups: the
    # upper limit assumes something between the two, and its extra observation is such a group.
    missed = mean / (len(rates) - len(drawn))
    group = 1 + np.var(rates**2) * missed ** (1 - WHOLE_GROUPS) * (missed + found) ** WHOLE_GROUPS
    variance = max(variance, group * (others * (others + 1)) @ possible)
    step = max(group * (1 / chances.min() - 1), (others * possible).max())
    high = _gamma(mean + step, variance + step * (step + group))
    return Unseen(float(others @ (sure + possible)) / 2, _gamma(*_expand(sure, others)), high)


def _chances(rates: np.ndarray, size: int) -> np.ndarray:
    """Each plot's chance of being among the first `size` (Rosén's formula for successive sampling)."""
    time = size / rates.sum()
    for _ in range(50):
        waiting = np.exp(-rates * time)
        short = size - len(rates) + waiting.sum()
        if short < 1e-9 * size:
            break
        time += short / (rates @ waiting)
    return 1 - waiting


def _expand(counts: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """The unsearched plots' total and its variance: Hájek's, but never less than for animals scattered at random."""
    expanded, free = counts * (others + 1), others / (others + 1)
    spread = 0.0
    if len(counts) > 1 and free.any():
        spread = free @ (expanded - np.average(expanded, weights=free)) ** 2 * len(counts) / (len(counts) - 1)
        spread *= (special.stdtrit(max(len(counts) - 1, 3), TAIL) / special.ndtri(TAIL)) ** 2  # It is itself estimated.
    return float(others @ counts), float(max(spread, others @ expanded))


def _gamma(mean: float, variance: float) -> np.ndarray:
    return np.array([mean, variance, 2 * variance**2 / mean if mean else 0.0])


def _quantile(cumulants: np.ndarray, level: float) -> float:
    """From the shifted gamma distribution with these cumulants."""
    mean, variance, third = cumulants
    if variance <= 0:
        return mean
    skew = third / variance**1.5
    if abs(skew) < 1e-3:
        return mean + special.ndtri(level) * variance**0.5
    shape = 4 / skew**2
    return mean + (special.gammaincinv(shape, level if skew > 0 else 1 - level) - shape) * variance**0.5 * skew / 2


def limits(*parts: Unseen) -> tuple[int, int]:
    """The 95% interval for the sum of independent parts, in whole animals. It always holds the best guess."""
    guess = sum(part.guess for part in parts)
    low = _quantile(np.sum([part.low for part in parts], axis=0), TAIL)
    high = _quantile(np.sum([part.high for part in parts], axis=0), 1 - TAIL)
    return max(0, math.floor(min(low + 0.5, guess + 1e-9))), math.ceil(max(high - 0.5, guess - 1e-9))


def best_next(candidates: Unseen, decided: int, misses: Unseen | None, searched: int) -> str | None:
    """Where the same time narrows the interval more: "candidates" or "plots". None when both are complete."""
    if misses is None:
        return "plots" if decided >= 20 or not candidates.high.any() else "candidates"
    widths = [np.ptp(limits(part)) for part in (candidates, misses)]
    gains = widths[0] ** 2 / (decided + 1), widths[1] ** 2 / (searched + 1) / CANDIDATES_PER_PLOT
    return None if not any(gains) else "candidates" if gains[0] >= gains[1] else "plots"
