"""Which of a model's validation scores a report may quote."""

from dataclasses import dataclass, field

from lizardseg.survey.results import Results

LEAST_ANIMALS = 20  # With fewer, the 95% interval of a recall near a half is over 40 points wide.
_VOIDING_WARNINGS = {"scale-unsuited"}
_SCORES = ("precision", "recall", "f1", "map50", "false_per_100_megapixels")
_OUTLINE_SCORES = ("jaccard", "accuracy")
_SAMPLE = ("animals", "megapixels")


@dataclass(frozen=True)
class QuotedScores:
    """The `scores` with the size of their sample, or else the sentence that says why they are `withheld`."""

    scores: dict[str, float] = field(default_factory=dict)
    composited: bool = False
    withheld: str = ""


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
    return QuotedScores(scores, bool(stored.get("composited")))
