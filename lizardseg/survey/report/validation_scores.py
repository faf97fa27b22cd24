"""Which of a model's validation scores a report may quote."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lizardseg.metrics.intervals import LEAST_ANIMALS
from lizardseg.survey.results import Results

_VOIDING_WARNINGS = {"ground-unfamiliar", "scale-unsuited"}
_SCORES = ("precision", "recall", "f1", "map50", "false_per_100_megapixels")
_OUTLINE_SCORES = ("jaccard", "accuracy")
_SAMPLE = ("animals", "frames", "megapixels")
_MUCH_SPARSER = 5  # times fewer detections by area than in validation


@dataclass(frozen=True)
class QuotedScores:
    """The `scores` with the size of their sample, or else the sentence that says why they are `withheld`.

    `intervals`: for some of the scores, the 95% interval. `cross_fitted`: no animal chose the threshold that judged it.
    `sparser`: how many times fewer detections by area the survey has than validation had, if that is many.
    """

    scores: dict[str, float] = field(default_factory=dict)
    composited: bool = False
    withheld: str = ""
    intervals: dict[str, list[float]] = field(default_factory=dict)
    cross_fitted: bool = False
    sparser: int | None = None


def quoted_scores(results: Results) -> QuotedScores:
    stored = results.model.get("validation") or {}
    names = (*_SCORES, *(_OUTLINE_SCORES if results.lengths_measured else ()), *_SAMPLE)
    scores = {name: stored[name] for name in names if isinstance(stored.get(name), int | float)}
    if scores.keys().isdisjoint(_SCORES):
        return QuotedScores(withheld="The model has no validation scores.")
    if any(warning.code in _VOIDING_WARNINGS for warning in results.warnings):
        return QuotedScores(withheld="The model's validation scores do not apply to this imagery.")
    if "animals" not in scores:
        return QuotedScores(withheld="The model's validation scores rest on an unknown number of animals.")
    if scores["animals"] < LEAST_ANIMALS:
        return QuotedScores(
            withheld=f"The model was validated on too few animals ({scores['animals']}) to give scores."
        )
    return QuotedScores(
        scores,
        composited=bool(stored.get("composited")),
        intervals=stored.get("intervals") or {},
        cross_fitted=bool(stored.get("cross_fitted")),
        sparser=_times_sparser(results, stored),
    )


def _times_sparser(results: Results, stored: Mapping[str, Any]) -> int | None:
    """False detections come with the area searched, so precision falls where animals are further apart."""
    if not (results.count and stored.get("detections") and stored.get("megapixels")):
        return None
    gsd_m = results.model.get("gsd_m")
    pixels = sum(
        item.searched.area * (item.gsd_m / gsd_m if item.gsd_m and gsd_m else 1) ** 2 for item in results.inputs
    )
    times = stored["detections"] / stored["megapixels"] * pixels / 1e6 / results.count
    return round(times) if times >= _MUCH_SPARSER else None
