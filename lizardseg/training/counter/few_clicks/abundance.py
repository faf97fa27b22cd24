"""How many of a probe's finds are animals, without complete labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from lizardseg.predict.evaluation import Case
from lizardseg.training.counter.few_clicks.finds import LOGIT
from lizardseg.training.counter.few_clicks.probe import Scan
from lizardseg.training.counter.few_clicks.tiles import TileSample
from lizardseg.training.counter.validation import LOWEST_SCORE

LOWEST_RECALL, HIGHEST_RECALL = 0.15, 0.7  # beyond these, a count rests on one lucky or unlucky click
LOOK_ALIKES = 2.5  # an estimate this many times the least that the clicks allow is taken to count other things too
LEAST_ANSWERS = 10  # of yes, and of no
LEAST_SLOPE = 0.3  # logits for a standard deviation of the answers' scores
LEAST_PROBABILITY = 0.1  # further down, the curve is only extrapolated, over a great many finds


@dataclass(frozen=True)
class Abundance:
    """The unmarked `animals` on a sample's unknown ground, and whether that is known from answers or from clicks."""

    animals: int
    from_answers: bool


def estimate_abundance(scan: Scan, sample: TileSample) -> Abundance:
    logits, answers = scan.finds[:, LOGIT], sample.labels[sample.suggested] >= 0
    if min(answers.sum(), (~answers).sum()) >= LEAST_ANSWERS:
        animals = from_answers(logits, scan.held_out[sample.suggested], answers)
        if animals is not None:
            return Abundance(animals, from_answers=True)
    clicked = (sample.labels >= 0) & ~sample.suggested
    estimates = by_recall(logits, scan.held_out[clicked if clicked.any() else sample.labels >= 0])
    animals = min(np.median(estimates), LOOK_ALIKES * estimates.min(), len(logits))
    return Abundance(round(animals), from_answers=False)


def count_matching_threshold(cases: Sequence[Case]) -> float:
    """The threshold at which there are as many detections as the cases have labels, wherever those lie.

    Among a few pseudo-labels, the best F1 would only part the marks, which the model was fitted to, from the rest.
    """
    animals = sum(len(case.truth.annotations) for case in cases)
    scores = [found.score for case in cases for found in case.found] + [LOWEST_SCORE] * (animals + 1)
    ranked = [1.0, *sorted(scores, reverse=True)]
    return round((ranked[animals] + ranked[animals + 1]) / 2, 4)


def by_recall(logits: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """An estimate of the animals among the finds from each of the middling clicks.

    If n clicks are a fair sample, k in n + 1 animals outscore the k-th best held-out click. The finds that do are
    taken to be true, so an estimate is too high where the ground has look-alikes, and the more so the lower its click.
    """
    recall = np.arange(1, len(held_out) + 1) / (len(held_out) + 1)
    above = len(logits) - np.searchsorted(np.sort(logits), np.sort(held_out)[::-1])
    # Half a find keeps a click that outscores every find from proving that there is no other animal.
    return ((above + 0.5) / recall)[(recall >= LOWEST_RECALL) & (recall <= HIGHEST_RECALL)]


def from_answers(logits: np.ndarray, held_out: np.ndarray, answers: np.ndarray) -> int | None:
    """The sum of the finds' probabilities, by Platt scaling on the answers. None if those do not follow the score."""
    middle, spread = held_out.mean(), held_out.std() + 1e-9
    curve = LogisticRegression().fit((held_out[:, None] - middle) / spread, answers)
    if (slope := curve.coef_.item()) < LEAST_SLOPE:
        return None
    probability = expit(slope * (logits - middle) / spread + curve.intercept_.item())
    return round(probability[probability >= LEAST_PROBABILITY].sum())
