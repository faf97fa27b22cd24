"""Simulated counts: where a site's animals are, and what a detector makes of them."""

from typing import NamedTuple

import cv2
import numpy as np

CLUMPED = 1.7  # A tenth of the ground then holds about two thirds of the animals.


class Site(NamedTuple):
    """A square of `side` by `side` plots that holds so many `animals` on average.

    They are scattered at random; or in patches a few plots wide, where `clumping` is the standard deviation of their
    log density; or in tight crowds, of `crowd` animals on average, each within one plot.
    """

    animals: int
    clumping: float = 0
    crowd: int = 0
    side: int = 40


class Detector(NamedTuple):
    """The share of animals that become candidates, false candidates per plot, and the beta laws of their scores."""

    recall: float
    false_per_plot: float
    true_scores: tuple[float, float]
    false_scores: tuple[float, float]
    blind: float = 0  # The share of the site, in one strip, on which it finds nothing.
    places: int = 0  # If any: a plot's animals huddle in so many places, and each gives one candidate at most.
    false_patches: bool = False  # Whether false candidates come in patches, as from a field of stones.


class Count(NamedTuple):
    """The animals `missed` in each plot; and each candidate's plot, its score, and whether it is `real`."""

    missed: np.ndarray
    plots: np.ndarray
    scores: np.ndarray
    real: np.ndarray


def simulate_count(rng: np.random.Generator, site: Site, detector: Detector) -> Count:
    present = _animals(rng, site)
    size = len(present)
    # Ground differs in how well it hides animals from the model.
    found = rng.binomial(present, rng.beta(10 * detector.recall, 10 * (1 - detector.recall), size))
    found[: round(detector.blind * size)] = 0
    if detector.places:
        found = np.count_nonzero(rng.multinomial(found, np.full(detector.places, 1 / detector.places)), axis=1)
    false = rng.poisson(detector.false_per_plot * _density(rng, site.side, CLUMPED * detector.false_patches))
    plots = np.repeat(np.tile(np.arange(size), 2), np.concatenate([found, false]))
    scores = [rng.beta(*detector.true_scores, found.sum()), rng.beta(*detector.false_scores, false.sum())]
    return Count(present - found, plots, np.concatenate(scores), np.arange(len(plots)) < found.sum())


def _animals(rng: np.random.Generator, site: Site) -> np.ndarray:
    size = site.side**2
    if not site.crowd:
        return rng.poisson(site.animals / size * _density(rng, site.side, site.clumping))
    crowds = rng.geometric(1 / site.crowd, site.animals // site.crowd)
    return np.bincount(rng.integers(size, size=len(crowds)), crowds, size).astype(int)


def _density(rng: np.random.Generator, side: int, clumping: float) -> np.ndarray:
    """For each plot, against the site's mean."""
    if not clumping:
        return np.ones(side**2)
    field = cv2.GaussianBlur(rng.normal(size=(side, side)), (0, 0), 1.5).ravel()
    density = np.exp(clumping * field / field.std())
    return density / density.mean()
