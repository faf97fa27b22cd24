"""How often the review's 95% interval holds the truth, and how wide it is, in simulated surveys.

    python -m experiments.interval_coverage [SURVEYS]

The review spends its time as the page advises. The baseline spends all of it on simple random plots, counted without a
model and without error. The last table follows reviews through a recount or a training, stored decisions and all.
"""

import sys
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from experiments.simulated_recounts import follow_recounts
from experiments.simulated_reviews import Outcome, Surveys, random_plots, reviews, stack
from experiments.simulated_sites import CLUMPED, Detector, Site, simulate_count
from lizardseg.survey.review.allocation import ANSWER_S, PLOT_S

SEED = 2
EFFORTS = (25, 60, 150)  # In plots.
SITES = {
    "none": Site(0),
    "sparse": Site(80),
    "sparse, clumped": Site(80, CLUMPED),
    "sparse, crowds": Site(80, crowd=8),
    "dense": Site(3200),
    "dense, clumped": Site(3200, CLUMPED),
    "dense, crowds": Site(3200, crowd=25),
}
DETECTORS = {
    "good": Detector(0.97, 0.03, (8, 1.2), (2, 5)),
    "poor": Detector(0.75, 0.3, (3, 2), (2, 3)),
    "part blind": Detector(0.9, 0.1, (5, 2), (5, 2), blind=0.2),
    "merges crowds": Detector(0.9, 0.1, (5, 2), (2, 3), places=10),
    "wrong species": Detector(0.02, 0.3, (2, 3), (5, 2)),
    "larger animals": Detector(0.9, 0.1, (5, 2), (2, 3), places=2),
    "timid": Detector(0.1, 0.03, (8, 1.2), (2, 5)),
    "stones": Detector(0.9, 0.3, (5, 2), (5, 2), false_patches=True),
}
_USUAL = ("good", "poor", "part blind", "merges crowds", "wrong species")
CASES = {
    "none": ("good", "poor", "stones"),
    "sparse": (*_USUAL, "timid"),
    "sparse, clumped": _USUAL,
    "sparse, crowds": ("good", "larger animals"),
    "dense": (*_USUAL, "stones"),
    "dense, clumped": (*_USUAL, "larger animals"),
    "dense, crowds": ("good", "larger animals"),
}
PENGUINS_CLUMPING = 1.4  # It gives plots about the variance of those of a real colony of chinstrap penguins.
SHORT_REVIEWS_MIN = (10, 15)
SHORT_REVIEWS = {  # Detectors' figures are for their candidates, of which the faint are not counted.
    "colony of 1,000 on 100 plots": (Site(1000, PENGUINS_CLUMPING, side=10), Detector(0.92, 3, (5, 1.5), (2, 2.4))),
    "256 animals on 100 plots": (Site(256, side=10), Detector(0.9, 1.3, (5, 2), (2, 3))),
    "256 animals on 100 plots, weak model": (Site(256, side=10), Detector(0.65, 2.2, (3, 2), (2, 3))),
    "256 animals on 400 plots": (Site(256, side=20), Detector(0.9, 0.33, (5, 2), (2, 3))),
    "256 animals on 400 plots, weak model": (Site(256, side=20), Detector(0.65, 0.55, (3, 2), (2, 3))),
}


class Measure(NamedTuple):
    """The share of intervals that `held` the truth, their mean `width`, and the estimate's mean `error`."""

    held: float
    width: float
    error: float

    def __str__(self) -> str:
        return f"{self.held:.1%}, {self.width:.0f}"


class Comparison(NamedTuple):
    review: Measure
    random_plots: Measure
    textbook: Measure

    @property
    def ratio(self) -> float:
        return self.review.width / self.random_plots.width


def simulate(site: Site, detector: Detector, many: int) -> Surveys:
    rng = np.random.default_rng([SEED, zlib.crc32(repr((site, detector)).encode())])
    return stack(rng, [simulate_count(rng, site, detector) for _ in range(many)])


def compare(surveys: Surveys, efforts_s: Sequence[int], click_s: int = 0) -> list[Comparison]:
    truth = surveys.present.sum(-1)

    def measure(outcome: Outcome) -> Measure:
        guess, low, high = outcome
        return Measure(np.mean((low <= truth) & (truth <= high)), np.mean(high - low), np.mean(guess - truth))

    own = reviews(np.random.default_rng(SEED), surveys, efforts_s, click_s)
    baselines = random_plots(surveys, efforts_s, click_s)
    return [Comparison._make(map(measure, (review, *plain))) for review, plain in zip(own, baselines, strict=True)]


def f1(surveys: Surveys) -> float:
    """Of the detections, over all surveys."""
    real, false = ((candidates.sum(1) * surveys.counted).sum() for candidates in (surveys.real, surveys.false))
    return 2 * real / (real + false + surveys.present.sum())


def print_coverage(many: int) -> None:
    print(
        "| Animals | Detector | " + " | ".join(f"Effort {effort} | Random plots | Ratio" for effort in EFFORTS) + " |"
    )
    print("|---|---|" + "--:|" * 3 * len(EFFORTS))
    textbook, errors = [], []
    for site, detectors in CASES.items():
        for detector in detectors:
            row = compare(simulate(SITES[site], DETECTORS[detector], many), [effort * PLOT_S for effort in EFFORTS])
            cells = " | ".join(f"{own.review} | {own.random_plots} | {own.ratio:.2f}" for own in row)
            print(f"| {site} | {detector} | {cells} |", flush=True)
            if animals := SITES[site].animals:
                textbook += [own.textbook.held for own in row]
                errors += [own.review.error / animals for own in row]
    print(f"\nWith animals, the estimate's mean error is {min(errors):+.0%} to {max(errors):+.0%} of their number.")
    print(f"The textbook's interval holds the truth {min(textbook):.0%} to {max(textbook):.0%} of the time.")


def print_short_reviews(many: int) -> None:
    print(
        "\n| Survey | F1 | " + " | ".join(f"{minutes} minutes | Random plots" for minutes in SHORT_REVIEWS_MIN) + " |"
    )
    print("|---|--:|" + "--:|" * 2 * len(SHORT_REVIEWS_MIN))
    for name, (site, detector) in SHORT_REVIEWS.items():
        surveys = simulate(site, detector, many)
        row = compare(surveys, [60 * minutes for minutes in SHORT_REVIEWS_MIN], click_s=ANSWER_S)
        measures = (measure for own in row for measure in (own.review, own.random_plots))
        cells = " | ".join(f"{own.held:.1%}, ±{own.width / 2 / site.animals:.0%}" for own in measures)
        print(f"| {name} | {f1(surveys):.2f} | {cells} |", flush=True)


def print_recounts(many: int) -> None:
    print("\n| Recount | Holds the truth | Mean error | Mean move | Mean width |\n|---|--:|--:|--:|--:|")
    for name, own in follow_recounts(many).items():
        print(f"| {name} | {own.held:.1%} | {own.error:.1f} | {own.moved:.1f} | {own.width:.0f} |")


def main(surveys: int = 1000) -> None:
    print_coverage(surveys)
    print_short_reviews(surveys)
    print_recounts(surveys // 10)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
