"""A labelling project: a results folder that also knows its imagery, and how to train on it, before any count."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveFloat

from lizardseg.compose.extract import render_cutouts
from lizardseg.config import load_config
from lizardseg.errors import ConfigError, LaterFormatError, OutputError, ResultsError, check_options
from lizardseg.files import PathLike, require_local, write_json
from lizardseg.labels.parsing.entries import UNNAMED
from lizardseg.models.folder import load_model
from lizardseg.names import absolute
from lizardseg.survey.boundary import read_boundary
from lizardseg.survey.count.publishing import LITTER
from lizardseg.training.engine.checkpoints import check_minutes

FILE_NAME = "project.json"
FORMAT_VERSION = 1
WORK = ".app"  # locks, the state of a job and overviews: nothing that a person made
MODELS = "models"
DEFAULT_MINUTES = 5.0


class Project(BaseModel):
    """The contents of project.json. Paths are absolute, and the options are those of `lizardseg label`.

    `given_length`: a typical animal, as the person gave it before any was marked, in pixels and the metres of one.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    inputs: tuple[str, ...]
    classes: tuple[str, ...] = ()
    model: str | None = None
    animal: str | None = None
    minutes: PositiveFloat = DEFAULT_MINUTES
    gsd_mm: PositiveFloat | None = None
    bands: tuple[int, ...] | None = None
    area: str | None = None
    encoder: str = "imagenet"
    settings: Sequence[str] | dict[str, Any] = ()
    given_length: tuple[PositiveFloat, PositiveFloat] | None = None

    def save(self, folder: Path) -> None:
        write_json(folder / FILE_NAME, self.model_dump(mode="json"))


def load_project(folder: Path) -> Project | None:
    """None if `folder` is new or empty. Raises a LizardsegError if it holds anything but a project."""
    require_local(folder)
    path = folder / FILE_NAME
    if not path.is_file():
        if (folder / "survey.json").is_file():
            raise OutputError(f"{folder}: holds a count; open it with `lizardseg review`, or choose another --out")
        if folder.exists() and (not folder.is_dir() or {file.name for file in folder.iterdir()} - {WORK, *LITTER}):
            raise OutputError(f"{folder}: already exists and is not a project; choose another --out")
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise LaterFormatError(f"{path}: is from a later release; upgrade lizardseg")
        return Project.model_validate(stored)
    except (ValueError, KeyError, TypeError):
        raise ResultsError(f"{path}: is damaged, or not lizardseg's; restore a copy, or choose another --out") from None


def settle_project(folder: Path, inputs: Sequence[PathLike], **options: Any) -> Project:
    """The project in `folder`, or a new one, with these inputs and any of the `options` that are given.

    Raises a LizardsegError if one of them would fail later, after the person's work.
    """
    if not inputs:
        raise ConfigError("no inputs were given; name a picture, a mosaic or a folder of them")
    if options.get("model") and options.get("animal"):
        raise ConfigError("--model and --animal both supply the first candidates; give one of them")
    check_options(gsd_mm=options.get("gsd_mm"))
    check_minutes(options.get("minutes"))
    given = {name: value for name, value in options.items() if value}
    if encoder := given.get("encoder"):
        given["encoder"] = str(encoder if encoder in ("imagenet", "none") else absolute(encoder))
    given |= {name: str(absolute(given[name])) for name in ("model", "area") if name in given}
    if given.keys() & {"model", "animal"}:
        given = {"model": None, "animal": None} | given
    earlier = load_project(folder)
    stored = earlier.model_dump() if earlier else {}
    project = Project(**stored | given | {"inputs": [str(absolute(path)) for path in inputs]})

    if not load_config(
        load_config(settings=project.settings), {"second_look.encoder": project.encoder}
    ).second_look.encoder:
        raise ConfigError("a few marks can only be learnt from with a pretrained encoder; leave out --encoder none")
    if project.animal:
        render_cutouts(project.animal, 0, 0)
    if project.area:
        read_boundary(project.area)
    classes = load_model(project.model).classes if project.model else ((project.animal or UNNAMED).lower(),)
    return project.model_copy(update={"classes": project.classes or classes})
