"""The model folder: model.json, and beside it each network as Keras, ONNX and, where it holds the score, int8."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lizardseg.errors import ModelError, OutputError
from lizardseg.files import PathLike, atomic, write_json

FORMAT_VERSION = 1
Look = Literal["first", "second"]
SIZE_UNIT_PX = 32.0  # a network gives a box's sides as the log of their length in this unit


@dataclass(frozen=True)
class Model:
    """A trained counter.

    `threshold`: the score from which a detection is counted. `gate`: the first look's score from which a place gets a
    second look. `gsd_m`: its ground resolution, if known. `length_px`: the typical animal. `window_px`: the side of
    the second look. `outlines`: whether it draws true outlines. `precision`: for each of its looks, the coarsest
    arithmetic that held the validation score.
    """

    folder: Path
    classes: tuple[str, ...]
    threshold: float
    gate: float
    gsd_m: float | None
    length_px: float
    window_px: int
    outlines: bool
    precision: dict[Look, str]
    config: dict[str, Any]
    validation: dict[str, Any] = field(default_factory=dict)

    def describe(self) -> dict[str, Any]:
        """The contents of model.json."""
        stored = {name: value for name, value in vars(self).items() if name != "folder"}
        return {"format_version": FORMAT_VERSION, "kind": "counter", **stored}

    def graph(self, look: Look, int8: bool = False) -> Path:
        return self.folder / (f"{look}-int8.xml" if int8 else f"{look}.onnx")

    def fingerprint(self) -> str:
        """Changes whenever anything that affects its detections does."""
        digest = hashlib.sha256(json.dumps(self.describe(), sort_keys=True).encode())
        for path in sorted([*self.folder.glob("*.onnx"), *self.folder.glob("*-int8.*")]):
            digest.update(path.read_bytes())
        return digest.hexdigest()


def save_model(model: Model) -> None:
    write_json(model.folder / "model.json", model.describe())


def read_description(folder: PathLike, kind: str) -> dict[str, Any]:
    """The model.json of a model of this `kind`, less its version and kind. Raises ModelError."""
    path = Path(folder) / "model.json"
    if not path.is_file():
        raise ModelError(f"{folder}: not a finished model folder (no model.json); make one with `lizardseg train`")
    try:
        stored = dict(json.loads(path.read_bytes()))
        version, found = int(stored.pop("format_version")), stored.pop("kind")
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path}: damaged, or not a lizardseg model ({error})") from None
    if version > FORMAT_VERSION:
        raise ModelError(f"{path}: format {version} is from a later release; upgrade lizardseg")
    if found != kind:
        raise ModelError(f"{folder}: this is a {found} model, and a {kind} is needed here")
    return stored


def load_model(folder: PathLike | Model) -> Model:
    """Open a model folder without loading its networks. Raises ModelError if it is missing, damaged or incomplete."""
    if isinstance(folder, Model):
        return folder
    stored = read_description(folder, "counter")
    try:
        model = Model(Path(folder), **{**stored, "classes": tuple(stored["classes"])})
        if not 0 < model.threshold <= 1:
            raise ModelError(f"{folder}: the threshold must be above 0 and at most 1, not {model.threshold}")
    except (KeyError, TypeError) as error:
        raise ModelError(f"{folder}: model.json is damaged ({error})") from None
    for look, precision in model.precision.items():
        for path in (model.graph(look), model.graph(look, precision == "int8")):
            if not path.is_file():
                raise ModelError(f"{path}: missing; copy the whole model folder")
    return model


def export(model: PathLike | Model, out: PathLike) -> list[Path]:
    """Write the first look to `out` and any second look to `<out>-second.onnx`, with model.json as their metadata."""
    import onnx
    from google.protobuf.message import DecodeError

    model, out = load_model(model), Path(out)
    targets = {look: out if look == "first" else out.with_stem(f"{out.stem}-{look}") for look in model.precision}
    for target in targets.values():
        if target.exists() or target.suffix != ".onnx":
            raise OutputError(f"{target}: --out must be a new file whose name ends in .onnx")
    for look, target in targets.items():
        try:
            graph = onnx.load(model.graph(look), load_external_data=False)
        except DecodeError:
            raise ModelError(f"{model.graph(look)}: damaged; copy the model folder again") from None
        onnx.helper.set_model_props(graph, {"look": look, "lizardseg": json.dumps(model.describe())})
        with atomic(target) as draft:
            onnx.save(graph, draft)
    return list(targets.values())
