"""What remains uncertain about a count: one list, shown alike in the terminal, in summary.json and in the report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from lizardseg.names import some_of

if TYPE_CHECKING:
    from lizardseg.survey.results import Input

# In the order that they are said: the gravest first. Scripts rely on these, so one is never renamed or reused.
Code = Literal[
    "incomplete",
    "resolution-unknown",
    "model-resolution-unknown",
    "no-position",
    "frames-same-position",
    "frames-unmatched",
]


@dataclass(frozen=True)
class SurveyWarning:
    """A reason to doubt a count. `code` is for programs; `message` is one line of plain text for people."""

    code: Code
    message: str


def gravest_first(warnings: Iterable[SurveyWarning]) -> tuple[SurveyWarning, ...]:
    return tuple(sorted(warnings, key=lambda warning: get_args(Code).index(warning.code)))


def input_warnings(inputs: Sequence["Input"], model: Mapping[str, Any]) -> list[SurveyWarning]:
    """The warnings that follow from a count's inputs and its model's description alone."""
    warnings = []
    searched = [item for item in inputs if not item.searched.is_empty]
    if failed := [item.image for item in inputs if item.error]:
        message = (
            f"{len(failed):,} of {len(inputs):,} inputs could not be searched in full ({some_of(failed)}). "
            "Ground that was not searched is in neither the count nor the area."
        )
        warnings.append(SurveyWarning("incomplete", message))
    if not model.get("gsd_m"):
        length = f"about {model['length_px']:.0f} px long" if model.get("length_px") else "of the size that it learned"
        message = (
            "The model's ground resolution is unknown, so the pixels were used as they are. "
            f"The count holds only if the animals are {length}."
        )
        warnings.append(SurveyWarning("model-resolution-unknown", message))
    elif unscaled := [item.image for item in searched if item.gsd_m is None]:
        message = (
            f"The ground resolution of {some_of(unscaled)} is unknown, so the pixels were used as they are. "
            f"The count holds only if they are about the model's {1000 * model['gsd_m']:.3g} mm; "
            "--gsd-mm gives the true size."
        )
        warnings.append(SurveyWarning("resolution-unknown", message))
    if searched[1:] and (unplaced := [item.image for item in searched if item.placement == "none"]):
        message = (
            f"{some_of(unplaced)} could not be placed on the ground. "
            "Where such a picture overlaps another, an animal is counted in both."
        )
        warnings.append(SurveyWarning("no-position", message))
    return warnings
