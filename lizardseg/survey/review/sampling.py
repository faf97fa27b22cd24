"""The order in which a review shows things: candidates by stratified sampling, and plots with unequal chances.

Any first part of either order is a random sample, so a person can stop at any point.
"""

import cv2
import numpy as np

SCORE_BANDS = 5
LEAST_SAMPLE = 2  # A stratum's variance needs two members.
# Of the variance that points scattered at random give a cell, the share that `with_neighbours` leaves, over its mean.
_SMOOTHED_VARIANCE = 2 / 3
_CHANCE_DEVIATIONS = 3
_NEWTON_STEPS, _NEWTON_TOLERANCE = 50, 1e-9


def bands(scores: np.ndarray | float) -> np.ndarray:
    return np.clip(scores * SCORE_BANDS, 0, SCORE_BANDS - 1).astype(int)


def strata(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A stratum number for each candidate."""
    return classes * SCORE_BANDS + bands(scores)


def with_neighbours(grid: np.ndarray) -> np.ndarray:
    """Each cell of a grid of plots, plus the mean of its block of nine."""
    return (grid + cv2.blur(grid.astype(float), (3, 3))).clip(0)


def find_weights(scores: np.ndarray) -> np.ndarray:
    """How much each candidate says about where the animals are: a doubtful one says little."""
    return scores**2


def finds_look_false(asked: np.ndarray | int, animals: np.ndarray | int) -> np.ndarray:
    """Whether the first answers give no reason to search near the model's finds."""
    return np.logical_and(asked >= LEAST_SAMPLE, animals == 0)


def plot_rates(nearby: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each plot's relative chance, never under 0.7 of the average, from the candidates' `values` summed `nearby`.

    It is the root of the misses to be expected if half of them lay where the model finds animals and half anywhere.
    Differences between plots count only as far as they exceed chance, so evenly scattered animals give equal rates.
    """
    if not nearby.any() or not nearby.var():
        return np.ones(len(nearby))
    chance_variance = nearby.mean() * (values @ values) / values.sum() * _SMOOTHED_VARIANCE
    # Unequal rates widen the interval, so what may be the variance's own sampling error is not taken for a pattern.
    chance_variance *= 1 + _CHANCE_DEVIATIONS * np.sqrt(2 / len(nearby))
    beyond_chance = max(0, 1 - chance_variance / nearby.var())
    relative_density = 1 + beyond_chance * (nearby / nearby.mean() - 1)
    return np.sqrt(1 + relative_density)


def plot_order(rates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Plots drawn one by one without replacement, each in proportion to its rate."""
    return np.argsort(rng.exponential(size=len(rates)) / rates)


def inclusion_chances(rates: np.ndarray, size: int) -> np.ndarray:
    """Each plot's chance of being among the first `size` (Rosén's formula for successive sampling).

    Each plot waits an exponential time. Newton's method finds the time by which `size` are expected to have come up.
    """
    time = size / rates.sum()
    for _ in range(_NEWTON_STEPS):
        waiting = np.exp(-rates * time)
        shortfall = size - len(rates) + waiting.sum()
        if shortfall < _NEWTON_TOLERANCE * size:
            break
        time += shortfall / (rates @ waiting)
    return 1 - waiting
