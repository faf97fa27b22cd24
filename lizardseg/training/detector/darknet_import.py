"""A detector's model folder, from the files that Darknet saved."""

from dataclasses import replace
from pathlib import Path

from lizardseg.config import load_config
from lizardseg.errors import ModelError
from lizardseg.files import PathLike, atomic, require_unused
from lizardseg.models import darknet
from lizardseg.models.detector_config import DetectorConfig
from lizardseg.models.folder import Detector, save_model
from lizardseg.training.detector.training import DEFAULTS, save_detector
from lizardseg.training.engine import backend


def import_darknet(
    weights: PathLike, out: PathLike, *, cfg: PathLike | None = None, names: PathLike | None = None
) -> Detector:
    """Make the model folder `out` from YOLOv4-tiny as Darknet saved it. `cfg` and `names` may lie beside it."""
    weights, out = Path(weights), Path(out)
    require_unused(out)
    convolutions, count = darknet.read_weights(weights)
    if count is None:
        raise ModelError(f"{weights}: has no heads, so it finds nothing; give it to `lizardseg detector train --init`")
    cfg, names = Path(cfg or weights.with_suffix(".cfg")), Path(names or weights.with_suffix(".names"))
    for path, option in ((cfg, "--cfg"), (names, "--names")):
        if not path.is_file():
            raise ModelError(f"{path}: no such file; give the one that goes with {weights.name} as {option} FILE")
    classes = darknet.read_names(names)
    if len(classes) != count:
        raise ModelError(f"{names}: has {len(classes)} names, one a line, but {weights.name} has {count} classes")
    section = {**darknet.read_cfg(cfg), "backbone": "darknet", "view": "whole"}
    # Nothing is validated here, so the arithmetic stays exact.
    config = backend.start(
        load_config(None, {"detector": section, "predict.precision": "f32"}, DEFAULTS, DetectorConfig)
    )
    from lizardseg.models.yolo import from_darknet

    with atomic(out.resolve()) as draft:
        draft.mkdir()
        model = save_detector(from_darknet(convolutions, count, config.detector), draft, classes, config)
        save_model(model)
    return replace(model, folder=out)
