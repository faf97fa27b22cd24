"""Scoring a threshold on data that did not choose it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lizardseg.metrics.scores import Tally, pool
from lizardseg.predict.evaluation import Case
from lizardseg.predict.resampling import independent_parts

FOLDS = 10
ALL_KEPT = 0.0  # the threshold at which to score cross-fitted cases

ThresholdRule = Callable[[Tally, Tally | None], float]
"""Chooses a threshold from the tally of images with animals, and that of any empty ground."""


def cross_fit(
    cases: Sequence[Case], ground: Sequence[Case], choose: ThresholdRule, border_px: float
) -> tuple[list[Case], list[Case]]:
    """The `cases` and the empty `ground`, each with only the detections that pass a threshold chosen without it."""
    case_folds, ground_folds = _deal(cases), _deal(ground)
    tallies = [pool([case.tally(border_px) for case in fold]) for fold in case_folds]
    ground_tallies = [ground_tally(fold, border_px) for fold in ground_folds]
    kept_cases, kept_ground = list[Case](), list[Case]()
    for number in range(FOLDS):
        if case_folds[number] or ground_folds[number]:
            others, other_ground = (pool(own[:number] + own[number + 1 :]) for own in (tallies, ground_tallies))
            threshold = choose(others, other_ground if ground else None)
            kept_cases += [_passing(case, threshold) for case in case_folds[number]]
            kept_ground += [_passing(case, threshold) for case in ground_folds[number]]
    return kept_cases, kept_ground


def ground_tally(ground: Sequence[Case], border_px: float) -> Tally:
    """Without the borders, where the mirror makes symmetrical shapes that the inside of a mosaic does not have."""
    return pool([replace(case.tally(border_px), megapixels=case.scored(border_px).area / 1e6) for case in ground])


def _deal(cases: Sequence[Case]) -> list[list[Case]]:
    """Independent parts, dealt out to the folds from those with the most animals down."""
    parts = sorted(independent_parts(cases), key=lambda part: -sum(len(case.truth.annotations) for case in part))
    return [[case for part in parts[number::FOLDS] for case in part] for number in range(FOLDS)]


def _passing(case: Case, threshold: float) -> Case:
    return replace(case, found=[found for found in case.found if found.score >= threshold])
