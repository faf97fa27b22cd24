"""A round of training and counting: what goes into it, and the models that earlier rounds left."""

import itertools
import json
import shutil
from pathlib import Path
from typing import Any

from lizardseg.app.learning.labelset import label_set
from lizardseg.app.learning.suggesting import LEAST_ANIMALS
from lizardseg.app.project import MODELS
from lizardseg.app.session import Session
from lizardseg.errors import ConfigError
from lizardseg.files import write_json
from lizardseg.labels.decisions import PlotSearch

HOLD_OUT_EVERY = 3  # Every third searched plot is kept from training, to compare the models on.
_TRAINED_ON = "plots.json"


def models(session: Session) -> list[Path]:
    """The models that can count this project, oldest first."""
    given = session.require_project().model
    own = sorted((session.folder / MODELS).glob("model-*/model.json"), key=lambda path: (len(str(path)), path))
    return [*([Path(given)] if given else []), *(path.parent for path in own)]


def _labels_folder(model: Path) -> Path:
    return model.with_name(f"{model.name}-labels")


def plots_trained_on(model: Path) -> list[int]:
    """The ids of the searches that a model learnt from. A model from elsewhere knows none."""
    path = _labels_folder(model) / _TRAINED_ON
    return json.loads(path.read_bytes()) if path.is_file() else []


def prepare_training(session: Session, minutes: float | None) -> dict[str, Any]:
    """Write the labels as they are now beside a new model's folder, and return the keywords for `train`."""
    project, searches = session.require_project(), session.records(PlotSearch)
    labels = label_set(session, held_out={search.id for _, search in searches[HOLD_OUT_EVERY - 1 :: HOLD_OUT_EVERY]})
    if len(labels.animals) < LEAST_ANIMALS or not labels.lengths:
        raise ConfigError(f"Mark at least {LEAST_ANIMALS} animals first, and drag from snout to tail on one.")
    places = (session.folder / MODELS / f"model-{number}" for number in itertools.count(1))
    out = next(place for place in places if not (place / "model.json").exists())
    for unfinished in (out, _labels_folder(out)):
        shutil.rmtree(unfinished, ignore_errors=True)
    write_json(_labels_folder(out) / _TRAINED_ON, labels.plots)
    options = project.model_dump(mode="json", include={"gsd_mm", "bands", "encoder", "settings"})
    return labels.write(_labels_folder(out)) | options | {"out": str(out), "partial": True, "minutes": minutes}


def counting_options(session: Session, model: Path) -> dict[str, Any]:
    """The keywords for `count`. The project has already checked that the inputs are its own."""
    options = session.require_project().model_dump(mode="json", include={"inputs", "gsd_mm", "bands", "area"})
    return options | {"model": str(model), "out": str(session.folder), "replace": True}
