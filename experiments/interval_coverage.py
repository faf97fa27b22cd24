"""How often the review's 95% interval holds the truth, and how wide it is, in simulated surveys.

    python experiments/interval_coverage.py [SURVEYS]

Effort is counted in plots searched, with ten candidate decisions costing one plot. The review spends it as the page
advises. The baseline spends all of it on simple random plots, counted without a model and without error.

The second table follows reviews of a smaller site through a recount, stored decisions and all.
"""

import shutil
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from scipy import special

from lizardseg.survey.results import Candidate, Input, Results
from lizardseg.survey.review import intervals, sampling
from lizardseg.survey.review.estimation import estimate
from lizardseg.survey.review.ledger import Ledger
from lizardseg.survey.review.views import plot_view

METHODS = ("", "plain_", "textbook_")
SIDE = 40  # Plots along each side of the site.


class Detector(NamedTuple):
    """The share of animals that become candidates, false candidates per plot, and the beta laws of their scores."""

    recall: float
    false_per_plot: float
    true_scores: tuple[float, float]
    false_scores: tuple[float, float]
    blind: float = 0  # The share of the site, in one strip, on which it finds nothing.
    places: int = 0  # If any: a plot's animals huddle in so many places, and each gives one candidate at most.


DETECTORS = {
    "good": Detector(0.97, 0.03, (8, 1.2), (2, 5)),
    "poor": Detector(0.75, 0.3, (3, 2), (2, 3)),
    "part blind": Detector(0.9, 0.1, (5, 2), (5, 2), blind=0.2),
    "merges crowds": Detector(0.9, 0.1, (5, 2), (2, 3), places=10),
    "wrong species": Detector(0.02, 0.3, (2, 3), (5, 2)),
}
ANIMALS = {"none": 0, "sparse": 80, "dense": 3200}

NEAR_MISS = 0.4  # The simulated count keeps candidates down to this share of its threshold.
SMALL_SIDE, LENGTH_PX, PLOT_PX = 12, 20, (600, 400)


class Recount(NamedTuple):
    """A second count, and how many more candidates and plots are reviewed after it."""

    threshold: float
    other_model: bool = False
    candidates: int = 0
    plots: int = 0


RECOUNTS = {
    "none": Recount(0.5),
    "threshold 0.9": Recount(0.9),
    "threshold 0.1": Recount(0.1),
    "threshold 0.9, then 30 candidates and 10 plots": Recount(0.9, candidates=30, plots=10),
    "threshold 0.1, then every candidate": Recount(0.1, candidates=1000),
    "another model, then 30 candidates and 20 plots": Recount(0.5, True, 30, 20),
}


def survey(
    rng: np.random.Generator, animals: int, detector: Detector, clumped: bool, side: int = SIDE
) -> tuple[np.ndarray, ...]:
    """Misses by plot; and each candidate's plot, score and truth."""
    density = np.ones(side**2)
    if clumped:  # Patches a few plots wide: a tenth of the ground holds about two thirds of the animals.
        field = cv2.GaussianBlur(rng.normal(size=(side, side)), (0, 0), 1.5).ravel()
        density = np.exp(1.7 * field / field.std())
    present = rng.poisson(animals * density / density.sum())
    # Ground differs in how well it hides animals from the model.
    found = rng.binomial(present, rng.beta(10 * detector.recall, 10 * (1 - detector.recall), side**2))
    found[: round(detector.blind * side**2)] = 0
    if detector.places:
        found = np.count_nonzero(rng.multinomial(found, np.full(detector.places, 1 / detector.places)), axis=1)
    false = rng.poisson(detector.false_per_plot, side**2)
    plots = np.repeat(np.tile(np.arange(side**2), 2), np.concatenate([found, false]))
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


class SmallSite:
    """A small clumped survey by the poor detector, with a place for everything, and a person who never errs."""

    def __init__(self, rng: np.random.Generator) -> None:
        missed, plots, self.scores, real = survey(rng, ANIMALS["sparse"], DETECTORS["poor"], True, SMALL_SIDE)
        plots = np.concatenate([plots, np.repeat(np.arange(SMALL_SIDE**2), missed)])
        corners = np.column_stack([plots % SMALL_SIDE, plots // SMALL_SIDE])
        self.places = ((corners + rng.uniform(0.01, 0.99, corners.shape)) * PLOT_PX).round(2)
        self.real = np.concatenate([real, np.ones(missed.sum(), bool)])
        self.scores = np.concatenate([self.scores, np.zeros(missed.sum())])
        # Another model has other luck with every animal and every false candidate.
        self.other_scores = np.where(self.real, rng.beta(3, 2, len(plots)), rng.beta(2, 4, len(plots)))

    def count(self, folder: Path, threshold: float, other_model: bool = False) -> Results:
        width, height = (SMALL_SIDE * side for side in PLOT_PX)
        ground = shapely.box(0, 0, width, height)
        item = Input("a.tif", "a.tif", width, height, ground, None, None, False, "none", None, file_bytes=1)
        scores, half = self.other_scores if other_model else self.scores, LENGTH_PX / 2
        unmeasured = (None, None, None, None)
        candidates = tuple(
            Candidate(
                item.image, x, y, s, "animal", x - half, y - half, x + half, y + half, *unmeasured, s >= threshold
            )
            for (x, y), s in zip(self.places.tolist(), scores.tolist(), strict=True)
            if s >= NEAR_MISS * threshold
        )
        model = {"length_px": LENGTH_PX, "threshold": 0.5, "config": {"seed": int(other_model)}}
        return Results(folder, (item,), candidates, ("animal",), threshold, model, {})

    def review(self, results: Results, candidates: int, plots: int) -> None:
        ledger, animals = Ledger(results), set(map(tuple, self.places[self.real].tolist()))
        while candidates and (ahead := ledger.next_candidates(1)):
            ledger.decide("confirmed" if ledger.candidate(ahead[0])[1].xy in animals else "rejected")
            candidates -= 1
        for plot in ledger.next_plots(plots):
            ringed = {(x, y) for x, y, _ in plot_view(ledger, plot)["found"]}
            x0, y0, x1, y1 = ledger.plots.place(plot)[1]
            for x, y in sorted(animals - ringed):
                if x0 <= x < x1 and y0 <= y < y1:
                    ledger.click(x, y, "animal")
            ledger.finish_plot()


def measure_recounts(surveys: int) -> dict[str, dict[str, float]]:
    """For each of RECOUNTS: how often the interval holds, the estimate's error, and how far it moved."""
    rng, rows = np.random.default_rng(3), defaultdict(list)
    for _ in range(surveys):
        with TemporaryDirectory() as scratch:
            site, first = SmallSite(rng), Path(scratch, "first")
            first.mkdir()
            site.review(site.count(first, 0.5), candidates=30, plots=20)
            before = estimate(site.count(first, 0.5))
            for name, recount in RECOUNTS.items():
                folder = shutil.copytree(first, Path(scratch, name))
                results = site.count(folder, recount.threshold, recount.other_model)
                site.review(results, recount.candidates, recount.plots)
                after, truth = estimate(results), site.real.sum()
                held = after.low <= truth <= after.high
                rows[name].append(
                    (held, after.animals - truth, abs(after.animals - before.animals), after.high - after.low)
                )
    return {
        name: dict(zip(("held", "error", "moved", "width"), np.mean(own, axis=0), strict=True))
        for name, own in rows.items()
    }


def main(surveys: int = 1000) -> None:
    print("| Animals | Detector | Effort | Mean error | Review | Random plots | Textbook | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for animals, clumped, detector, effort in product(ANIMALS, (False, True), DETECTORS, (25, 150)):
        if ANIMALS[animals] or (not clumped and detector in ("good", "poor")):
            m = measure(surveys, animals, detector, clumped, effort)
            cells = " | ".join(f"{m[f'{name}held']:.1%}, {m[f'{name}width']:.0f}" for name in METHODS)
            case = f"{animals}{', clumped' * clumped} | {detector} | {effort}"
            print(f"| {case} | {round(m['error'])} | {cells} | {m['width'] / m['plain_width']:.2f} |")
    print("\n| Recount | Holds the truth | Mean error | Mean move | Mean width |\n|---|--:|--:|--:|--:|")
    for name, m in measure_recounts(surveys // 4).items():
        print(f"| {name} | {m['held']:.1%} | {m['error']:.1f} | {m['moved']:.1f} | {m['width']:.0f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
