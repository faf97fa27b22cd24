"""What remains uncertain about a count: one list, shown alike in the terminal, in summary.json and in the report."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from lizardseg.names import some_of
from lizardseg.predict.suitability import judge_resolution

if TYPE_CHECKING:
    from lizardseg.predict.familiarity import Familiarity
    from lizardseg.survey.results import Input

log = logging.getLogger(__name__)

# Those that each report works out afresh.
ReportCode = Literal["decisions-unused", "habitats-miss-survey", "geopackage-outdated", "reviewed-layer-edited"]
# In the order that they are said: the gravest first. Scripts rely on these, so one is never renamed or reused.
Code = Literal[
    "ground-unfamiliar",
    "scale-unsuited",
    "incomplete",
    "files-skipped",
    "collar-dropped",
    "scale-coarse",
    "not-validated",
    "ground-unchecked",
    "resolution-unknown",
    "model-resolution-unknown",
    "no-position",
    "ground-revisited",
    "frames-same-position",
    "frames-unmatched",
    "placed-by-matching",
    "ground-repeated",
    ReportCode,
]


@dataclass(frozen=True)
class SurveyWarning:
    """A reason to doubt a count. `code` is for programs; `message` is one line of plain text for people."""

    code: Code
    message: str


def log_warnings(warnings: Iterable[SurveyWarning]) -> None:
    for warning in warnings:
        log.warning("warning [%s]: %s", warning.code, warning.message)


def gravest_first(warnings: Iterable[SurveyWarning]) -> tuple[SurveyWarning, ...]:
    return tuple(sorted(warnings, key=lambda warning: get_args(Code).index(warning.code)))


def input_warnings(inputs: Sequence["Input"], model: Mapping[str, Any]) -> list[SurveyWarning]:
    """The warnings that follow from a count's inputs and its model's description alone."""
    searched = [item for item in inputs if not item.searched.is_empty]
    warnings = _scale_warnings(searched, model)
    if failed := [item.image for item in inputs if item.error]:
        message = (
            f"{len(failed):,} of {len(inputs):,} inputs could not be searched in full ({some_of(failed)}). "
            "Ground that was not searched is in neither the count nor the area."
        )
        warnings.append(SurveyWarning("incomplete", message))
    if basis := (model.get("validation") or {}).get("few_clicks"):
        warnings.append(SurveyWarning("not-validated", few_clicks_caveat(basis)))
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


def few_clicks_caveat(basis: Mapping[str, Any]) -> str:
    """How little the threshold of a model from partial labels rests on. `basis` is its `validation["few_clicks"]`."""
    if basis["estimated_from"] == "answers":
        evidence = f"{basis['yes'] + basis['no']:,} answers"
    else:
        evidence = f"{basis['clicks'] or basis['yes']:,} marked animals"
    return (
        f"The model's threshold rests on only {evidence}, and its precision and recall have not been measured: "
        "a count may be far too high or too low. `lizardseg review` turns one into an estimate."
    )


def _scale_warnings(searched: Sequence["Input"], model: Mapping[str, Any]) -> list[SurveyWarning]:
    if not model.get("gsd_m"):
        return []
    coarsest_first = sorted(((item.gsd_m, item.image) for item in searched if item.gsd_m), key=lambda pair: -pair[0])
    judged = {image: judge_resolution(gsd_m, model["gsd_m"], model["length_px"]) for gsd_m, image in coarsest_first}
    warnings = []
    if unsuited := [image for image, fit in judged.items() if fit.verdict == "unsuited"]:
        message = f"The model does not suit {some_of(unsuited)}: {judged[unsuited[0]].reason}. Do not trust the count."
        warnings.append(SurveyWarning("scale-unsuited", message))
    if coarse := [image for image, fit in judged.items() if fit.verdict == "coarse"]:
        warnings.append(SurveyWarning("scale-coarse", f"In {some_of(coarse)}, {judged[coarse[0]].reason}."))
    return warnings


def ground_warnings(ground: "Familiarity") -> list[SurveyWarning]:
    reason = ground.reason[0].upper() + ground.reason[1:]
    if ground.verdict == "unfamiliar":
        message = (
            f"{reason}, so the count may be far too high or too low, and the model's validation scores do not apply. "
            "`lizardseg review` turns it into an estimate, and its answers can train a model for this ground."
        )
        return [SurveyWarning("ground-unfamiliar", message)]
    message = f"{reason}. The count holds only on ground like that of the training images."
    return [SurveyWarning("ground-unchecked", message)] if ground.verdict == "unknown" else []


def collar_warnings(dropped_shares: Mapping[str, float]) -> list[SurveyWarning]:
    """From the share of each image that was taken for a collar."""
    if not dropped_shares:
        return []
    names = sorted(dropped_shares, key=lambda image: -dropped_shares[image])
    message = (
        f"{'Up to ' if names[1:] else ''}{dropped_shares[names[0]]:.0%} of {some_of(names)} is plain white or black, "
        "and was left out as a mosaic's collar. If it is ground, such as snow or sand, pass --keep-collar."
    )
    return [SurveyWarning("collar-dropped", message)]


def skipped_warnings(names: Sequence[str]) -> list[SurveyWarning]:
    """From the names of the files among the inputs that hold imagery of a kind that cannot be read."""
    message = "Raw photos, HEIC photos and videos are not searched ({}). Convert them to JPEG or TIFF to count them."
    return [SurveyWarning("files-skipped", message.format(some_of(names)))] if names else []
