"""How often the review's 95% interval holds the truth, and how wide it is, in simulated surveys.

    python experiments/interval_coverage.py [SURVEYS]

Effort is counted in plots searched, with ten candidate decisions costing one plot. The review spends it as the page
advises. The baseline spends all of it on simple random plots, counted without a model and without error.
"""

import sys
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from scipy import special

from lizardseg.survey.review import intervals, sampling

METHODS = ("", "plain_", "textbook_")
SIDE = 40  # Plots along each side of the site.


class Detector(NamedTuple):
    """The share of animals that become candidates, false candidates per plot, and the beta laws of their scores."""

    recall: float
    false_per_plot: float
    true_scores: tuple[float, float]
    false_scores: tuple[float, float]
    blind: float = 0  # The share of the site, in one strip, on which it finds nothing.


DETECTORS = {
    "good": Detector(0.97, 0.03, (8, 1.2), (2, 5)),
    "poor": Detector(0.75, 0.3, (3, 2), (2, 3)),
    "part blind": Detector(0.9, 0.1, (5, 2), (5, 2), blind=0.2),
}
ANIMALS = {"none": 0, "sparse": 80, "dense": 3200}


def survey(rng: np.random.Generator, animals: int, detector: Detector, clumped: bool) -> tuple[np.ndarray, ...]:
    """Misses by plot; and each candidate's plot, score and truth."""
    density = np.ones(SIDE**2)
    if clumped:  # Patches a few plots wide: a tenth of the ground holds about two thirds of the animals.
        field = cv2.GaussianBlur(rng.normal(size=(SIDE, SIDE)), (0, 0), 1.5).ravel()
        density = np.exp(1.7 * field / field.std())
    present = rng.poisson(animals * density / density.sum())
    # Ground differs in how well it hides animals from the model.
    found = rng.binomial(present, rng.beta(10 * detector.recall, 10 * (1 - detector.recall), SIDE**2))
    found[: round(detector.blind * SIDE**2)] = 0
    false = rng.poisson(detector.false_per_plot, SIDE**2)
    plots = np.repeat(np.tile(np.arange(SIDE**2), 2), np.concatenate([found, false]))
    scores = np.concatenate(
        [rng.beta(*detector.true_scores, found.sum()), rng.beta(*detector.false_scores, false.sum())]
    )
    return present - found, plots, scores, np.arange(len(plots)) < found.sum()


def reviewed(rng: np.random.Generator, effort: int, *site: np.ndarray) -> tuple[float, int, int]:
    """The guess and limits after a review that follows the page's advice, looking at it five times."""
    missed, plots, scores, real = site
    strata = sampling.strata(scores, np.zeros(len(scores), int))
    turns = np.empty(len(scores))
    for stratum in range(sampling.SCORE_BANDS):
        own = rng.permutation(np.flatnonzero(strata == stratum))
        turns[own] = sampling.turns(len(own), rng)
    order = np.argsort(turns)
    nearby = sampling.with_neighbours(np.bincount(plots, scores**2, SIDE**2).reshape(SIDE, SIDE))
    rates = sampling.plot_rates(nearby.ravel(), scores**2)
    plot_order = sampling.plot_order(rates, rng)
    step, decided, searched, advice = effort // 5, 0, 0, "candidates"
    for _ in range(5):
        more = min(step * intervals.CANDIDATES_PER_PLOT, len(scores) - decided) if advice == "candidates" else 0
        decided, searched = decided + more, searched + step - -(-more // intervals.CANDIDATES_PER_PLOT)
        seen, rest, drawn = order[:decided], order[decided:], plot_order[:searched]
        left, sampled, hits, prior = (
            np.bincount(strata[part], minlength=sampling.SCORE_BANDS)
            for part in (rest, seen, seen[real[seen]], rest[scores[rest] >= 0.5])
        )
        candidates = intervals.unseen_candidates(left, sampled, hits, hits, prior)
        misses = intervals.unseen_misses(
            rates, drawn, missed[drawn], missed[drawn], (hits.sum() + candidates.guess) / SIDE**2
        )
        advice = intervals.best_next(candidates, decided, misses, searched)
    known = hits.sum() + missed[drawn].sum()
    low, high = intervals.limits(candidates, misses)
    return known + candidates.guess + misses.guess, known + low, known + high


def random_plots(rng: np.random.Generator, effort: int, present: np.ndarray) -> tuple[float, ...]:
    """Limits by the review's own formula, then by the textbook's: the mean, give or take t standard errors."""
    drawn = rng.choice(len(present), effort, replace=False)
    counts = present[drawn]
    low, high = intervals.limits(intervals.unseen_misses(np.ones(len(present)), drawn, counts, counts, 0))
    margin = special.stdtrit(effort - 1, 0.975) * counts.std(ddof=1) * np.sqrt(1 / effort - 1 / len(present))
    textbook = (counts.mean() + np.array([-margin, margin])).clip(0) * len(present)
    return counts.sum() + low, counts.sum() + high, *textbook


def measure(surveys: int, animals: str, detector: str, clumped: bool, effort: int) -> dict[str, float]:
    rng = np.random.default_rng([2, ANIMALS[animals], list(DETECTORS).index(detector), clumped, effort])
    rows = []
    for _ in range(surveys):
        missed, plots, _, real = site = survey(rng, ANIMALS[animals], DETECTORS[detector], clumped)
        present = missed + np.bincount(plots[real], minlength=SIDE**2)
        rows.append((present.sum(), *reviewed(rng, effort, *site), *random_plots(rng, effort, present)))
    truth, guess, *bounds = np.transpose(rows)
    measured = {"error": np.mean(guess - truth)}
    for name, low, high in zip(METHODS, bounds[::2], bounds[1::2], strict=True):
        measured |= {f"{name}held": np.mean((low <= truth) & (truth <= high)), f"{name}width": np.mean(high - low)}
    return measured


def main(surveys: int = 1000) -> None:
    print("| Animals | Detector | Effort | Mean error | Review | Random plots | Textbook | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for animals, clumped, detector, effort in product(ANIMALS, (False, True), DETECTORS, (25, 150)):
        if ANIMALS[animals] or (not clumped and detector != "part blind"):
            m = measure(surveys, animals, detector, clumped, effort)
            cells = " | ".join(f"{m[f'{name}held']:.1%}, {m[f'{name}width']:.0f}" for name in METHODS)
            case = f"{animals}{', clumped' * clumped} | {detector} | {effort}"
            print(f"| {case} | {round(m['error'])} | {cells} | {m['width'] / m['plain_width']:.2f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
