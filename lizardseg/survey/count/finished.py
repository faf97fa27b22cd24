"""Knowing, from its inputs' headers alone, that a results folder is what counting again would make."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lizardseg.errors import ResultsError
from lizardseg.labels.decisions import FILE_NAME as DECISIONS
from lizardseg.survey.boundary import Boundary
from lizardseg.survey.count.planning import InputPlan
from lizardseg.survey.count.publishing import WORK
from lizardseg.survey.count.request import CountRequest
from lizardseg.survey.results import Results, load_results
from lizardseg.survey.warnings import SurveyWarning

_NOTE = Path(WORK, "finished")
_OUTPUTS = ("summary.json", "report.html", "detections.csv", "detections.gpkg")


def recipe_digest(request: CountRequest, plans: Sequence[InputPlan], warnings: Sequence[SurveyWarning]) -> str:
    """Changes with anything that a result is made from, except its review."""
    inputs = [(plan.item, [task.key for task in plan.tasks]) for plan in plans]
    options = (request.search.model.folder.name, request.settings, request.overlays)
    habitats = request.habitats and (request.habitats.source, request.habitats.names, _whole(request.habitats.polygons))
    made_from = (inputs, options, warnings, _whole(request.boundary), habitats)
    return hashlib.sha256(ascii(made_from).encode()).hexdigest()


def _whole(polygons: Boundary | None) -> tuple[str, list[str]] | None:
    """A shape's repr leaves out most of its corners."""
    return (polygons.crs, [shape.wkb_hex for shape in polygons.shapes]) if polygons else None


def note_finished(folder: Path, recipe: str | None) -> None:
    """Record what the complete result in `folder` was made from, or with None that it is about to change."""
    (folder / _NOTE).write_text(_note(folder, recipe) if recipe else "")


def finished_result(folder: Path, recipe: str) -> Results | None:
    """The result in `folder`, if it is whole, was made from `recipe`, and has not been reviewed since."""
    with suppress(OSError, ValueError, ResultsError):
        if (folder / _NOTE).read_text() == _note(folder, recipe) and all((folder / name).exists() for name in _OUTPUTS):
            return load_results(folder)
    return None


def _note(folder: Path, recipe: str) -> str:
    review = folder / DECISIONS
    return f"{recipe} {review.stat().st_mtime_ns if review.exists() else ''}"
