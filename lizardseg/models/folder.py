"""The model folder: model.json, and beside it each network as Keras, ONNX and, where it holds the score, int8."""

import hashlib
import json
import shutil
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

from lizardseg.config import Config, Positive, Precision, Share, first_problem, flatten
from lizardseg.errors import ModelError, OutputError
from lizardseg.files import PathLike, atomic, write_json
from lizardseg.models.decoding import Decoding
from lizardseg.models.detector_config import DetectorConfig
from lizardseg.models.ground import GroundDescription

FORMAT_VERSION = 2  # format 1 has no `decoding` or `ground`
Look = Literal["first", "second"]
SIZE_UNIT_PX = 32.0  # a network gives a box's sides as the log of their length in this unit


@dataclass(frozen=True)
class Model:
    """A trained counter.

    `threshold`: the score from which a detection is counted. `gate`: the first look's score from which a place gets a
    second look. `gsd_m`: its ground resolution, if known. `length_px`: the typical animal. `window_px`: the side of
    the second look. `outlines`: whether it draws true outlines. `precision`: for each of its looks, the coarsest
    arithmetic that held the validation score. `config`: the training's config as stored, which `settings` gives typed.
    `gsd_by_height`: whether `gsd_m` rests on a drone's recorded height, which may not be its height above the ground.
    `search_scale`: imagery at `gsd_m` is shrunk to this share of its size for the networks; `window_px` is in their
    pixels, and `length_px` in the imagery's. `ground`: a description of the ground that it learned on, if it has one.
    `training`: the size of the training sample, for a report's methods.

    The fields are the keys of model.json, checked against these types on loading. One that is added needs a default
    under which earlier models behave as they did.
    """

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)
    kind: ClassVar[str] = "counter"
    # Today's defaults cannot stand in for these.
    required_settings: ClassVar[tuple[str, ...]] = (
        *("preset", "model.filters", "second_look.enabled"),
        *("predict.tile_px", "predict.averaging", "predict.first_weight"),
    )

    folder: Path
    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    threshold: float
    gate: Share
    gsd_m: Positive | None
    length_px: Annotated[float, Field(ge=0)]
    window_px: PositiveInt
    outlines: bool
    precision: dict[Look, Precision]
    config: dict[str, Any]
    validation: dict[str, Any] = field(default_factory=dict)
    decoding: Decoding = field(default_factory=Decoding)
    gsd_by_height: bool = False
    search_scale: Annotated[float, Field(gt=0, le=1)] = 1.0
    ground: GroundDescription | None = None
    training: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def settings(self) -> Config:
        return Config.model_validate(self.config)

    @property
    def looks(self) -> tuple[Look, ...]:
        return tuple(self.precision)

    @property
    def has_second_look(self) -> bool:
        return "second" in self.precision

    @property
    def deciding_look(self) -> Look:
        """The network that looks closely at each candidate."""
        return "second" if self.has_second_look else "first"

    def describe(self) -> dict[str, Any]:
        """The contents of model.json."""
        stored = {own.name: getattr(self, own.name) for own in fields(self) if own.name != "folder"}
        stored["decoding"] = self.decoding.model_dump(mode="json")
        stored["ground"] = self.ground and self.ground.model_dump(mode="json")
        return {"format_version": FORMAT_VERSION, "kind": self.kind, **stored}

    def graph(self, look: Look, int8: bool = False) -> Path:
        return self.folder / (f"{look}-int8.xml" if int8 else f"{look}.onnx")

    def fingerprint(self) -> str:
        """Changes whenever anything that affects its detections does."""
        digest = hashlib.sha256(json.dumps(self.describe(), sort_keys=True).encode())
        for path in sorted([*self.folder.glob("*.onnx"), *self.folder.glob("*-int8.*")]):
            digest.update(path.read_bytes())
        return digest.hexdigest()


@dataclass(frozen=True, kw_only=True)
class Detector(Model):
    """A trained detector: one look, which gives boxes. `window_px` is its input's side in the images' pixels.

    `zoom`: the network's pixels to one of a typical training picture. `picture_px`: the longest side of any.
    """

    kind: ClassVar[str] = "detector"
    required_settings: ClassVar[tuple[str, ...]] = ("detector.backbone", "detector.view", "detector.nms_iou")

    zoom: Positive
    picture_px: PositiveInt

    @cached_property
    def settings(self) -> DetectorConfig:
        return DetectorConfig.model_validate(self.config)

    def graph(self, look: Look, int8: bool = False) -> Path:
        return self.folder / "detector.onnx"


def save_model(model: Model) -> None:
    write_json(model.folder / "model.json", model.describe())


def read_description(folder: PathLike, *kinds: str) -> dict[str, Any]:
    """The model.json of a model of one of these `kinds`, less its version. Raises ModelError."""
    path = Path(folder) / "model.json"
    if not path.is_file():
        raise ModelError(f"{folder}: not a finished model folder (no model.json); make one with `lizardseg train`")
    try:
        stored = dict(json.loads(path.read_bytes()))
        version, found = int(stored.pop("format_version")), stored["kind"]
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ModelError(f"{path}: damaged, or not a lizardseg model ({error})") from None
    if version > FORMAT_VERSION:
        raise ModelError(f"{path}: format {version} is from a later release; upgrade lizardseg")
    if found not in kinds:
        raise ModelError(f"{folder}: this is a {found} model, and a {' or '.join(kinds)} is needed here")
    return stored


def load_model(folder: PathLike | Model, kind: str | None = None) -> Model:
    """Open the folder of a counter or a detector, or only of that `kind`, without loading its networks.

    Raises ModelError if it is missing, damaged or incomplete.
    """
    if isinstance(folder, Model):
        return folder if kind in (None, folder.kind) else load_model(folder.folder, kind)
    stored = read_description(folder, *([kind] if kind else [Model.kind, Detector.kind]))
    model = _parse(Path(folder), stored)
    for look, precision in model.precision.items():
        for path in (model.graph(look), model.graph(look, precision == "int8")):
            if not path.is_file():
                raise ModelError(f"{path}: missing; copy the whole model folder")
    return model


def _parse(folder: Path, stored: dict[str, Any]) -> Model:
    schema = Detector if stored.pop("kind") == Detector.kind else Model
    try:
        model: Model = TypeAdapter(schema).validate_python({**stored, "folder": folder})
    except ValidationError as error:
        raise damaged(folder, *first_problem(error)) from None
    if not 0 < model.threshold <= 1:
        raise ModelError(f"{folder}: the threshold must be above 0 and at most 1, not {model.threshold}")
    if "first" not in model.looks:
        raise damaged(folder, "precision.first", "missing")
    try:
        given = flatten(model.settings.model_dump(exclude_unset=True))
    except ValidationError as error:
        place, problem = first_problem(error)
        raise damaged(folder, f"config.{place}".rstrip("."), problem) from None
    if missing := [key for key in model.required_settings if key not in given]:
        raise damaged(folder, f"config.{missing[0]}", "missing")
    return model


def damaged(folder: PathLike, key: str, problem: str) -> ModelError:
    return ModelError(f"{folder}: model.json is damaged ({key}: {problem}); copy the model folder again")


def export(model: PathLike | Model, out: PathLike) -> list[Path]:
    """Write the first look to `out` and any second look to `<out>-second.onnx`, with model.json as their metadata.

    If `out` ends in .weights, write a detector in Darknet's format, with its .cfg and .names.
    """
    import onnx
    from google.protobuf.message import DecodeError

    model, out = load_model(model), Path(out)
    if out.suffix == ".weights":
        return _export_darknet(model, out)
    targets = {look: out if look == "first" else out.with_stem(f"{out.stem}-{look}") for look in model.looks}
    for target in targets.values():
        if target.exists() or target.suffix != ".onnx":
            raise OutputError(f"{target}: --out must be a new file whose name ends in .onnx or, for Darknet, .weights")
    for look, target in targets.items():
        try:
            graph = onnx.load(model.graph(look), load_external_data=False)
        except DecodeError:
            raise ModelError(f"{model.graph(look)}: damaged; copy the model folder again") from None
        onnx.helper.set_model_props(graph, {"look": look, "lizardseg": json.dumps(model.describe())})
        with atomic(target) as draft:
            onnx.save(graph, draft)
    return list(targets.values())


def _export_darknet(model: Model, out: Path) -> list[Path]:
    if not isinstance(model, Detector) or model.settings.detector.backbone != "darknet":
        raise ModelError(
            f"{model.folder}: only a detector trained with --backbone darknet has Darknet weights; use .onnx"
        )
    targets = [out.with_suffix(suffix) for suffix in (".weights", ".cfg", ".names")]
    if taken := [target for target in targets if target.exists()]:
        raise OutputError(f"{taken[0]}: already exists; choose another --out")
    for target in targets:
        with atomic(target) as draft:
            shutil.copyfile(model.folder / f"detector{target.suffix}", draft)
    return targets
