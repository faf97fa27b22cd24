"""Telling whether a training learned anything, and if not, why."""

from collections.abc import Callable, Sequence

import shapely

from lizardseg.labels.bodies import extents
from lizardseg.metrics.scores import outcomes, pool
from lizardseg.predict import suitability
from lizardseg.predict.evaluation import Case

FEW_STEPS = 200  # A network from random weights seldom finds anything after fewer.
SWAMPED = (
    "at the expected density, false detections outnumber the animals at every threshold; "
    "train for longer and on more empty ground, or give the true --expected-per-ha"
)


def has_learned(cases: Sequence[Case], threshold: float, border_px: float) -> bool:
    """Whether F1 reaches the least that is of use, without the hits that as many blind guesses would have made."""
    tally = pool([case.tally(border_px) for case in cases])
    hits, false, _ = outcomes(tally, threshold)
    covered_px = sum(
        shapely.union_all(shapely.box(*extents(case.truth.annotations, case.length_px).T)).area for case in cases
    )
    lucky = min(false * covered_px / max(1e6 * tally.megapixels - covered_px, 1), hits)
    return 2 * (hits - lucky) >= suitability.LEAST_F1 * max(hits + false + tally.animals, 1)


def too_short(steps: int, timed: bool) -> str | None:
    """The cause of a failure, if it is that a network had only so many `steps`."""
    if steps >= FEW_STEPS:
        return None
    remedy = "give it more --minutes, or fewer --folds" if timed else "raise the stages' `steps` or `repeats`"
    return f"a network had only {steps} training steps, and needs several hundred; {remedy}"


def cause_of_failure(steps: int, timed: bool, held_out: int, finds_its_own: Callable[[], bool]) -> str:
    """Why a model finds next to none of the `held_out` animals, with the remedy. `steps` are its networks' fewest."""
    if cause := too_short(steps, timed):
        return cause
    if finds_its_own():
        return (
            f"it finds the animals that it trained on, but not the {held_out} held out; "
            "label more animals, on more frames like the held-out ones"
        )
    return (
        "it does not find even the animals that it trained on; if only some are marked, pass --partial, "
        "and otherwise check the labels' places and the animals' length with `lizardseg inspect`"
    )
