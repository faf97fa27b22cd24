"""Sharing a time budget between training and calibration.

Training gets all but an estimate of what calibration needs. Calibration then searches as much of the validation set as
the time left allows, so a wrong estimate costs a few validation images, and not an overrun.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from lizardseg.config import Config
from lizardseg.machine import cores
from lizardseg.models.folder import Look, Model
from lizardseg.predict.runtime import load_network
from lizardseg.training.counter.calibration import QUANTIZATION_SAMPLES, TRIAL_ANIMALS, faster_precisions
from lizardseg.training.counter.looks import export_look
from lizardseg.training.counter.own_network import OwnNetwork
from lizardseg.training.counter.validation import ValidationImage
from lizardseg.training.engine.checkpoints import SPARE_SHARE

if TYPE_CHECKING:
    import keras

SEARCH_SHARE = 0.15  # the most of a budget that calibration's searches may take
TIMED_PX = 256  # the side of the picture on which a network is timed
# A search, in passes of the second look over one window: a view, and what test-time augmentation adds on average.
MEAN_VIEWS = {"never": 1, "close": 3, "always": 8}
WINDOWS_PER_ANIMAL, WINDOW_OVERHEAD_S = 2, 0.002
SEARCHES = 4  # each compiles the networks anew
QUANTIZATION_COMPILES = 8  # Quantizing a network takes about as long as compiling it so many times.


@dataclass(frozen=True)
class CalibrationCost:
    """Seconds: those that a calibration takes whatever it searches, and those to search all of its images."""

    fixed_s: float
    search_s: float


def estimate_calibration(
    model: Model,
    networks: Mapping[Look, "keras.Model"],
    images: Sequence[ValidationImage],
    config: Config,
    own: OwnNetwork | None = None,
) -> CalibrationCost:
    """By exporting and timing the untrained networks on the CPU, where calibration runs whatever device trains."""
    quantized = any("int8" in precision.values() for precision in faster_precisions(model, config))
    fixed_s, s_per_px = 0.0, dict[Look, float]()
    for look, network in networks.items():
        export_s, compile_s, s_per_px[look] = _time_network(model, look, network, own)
        fixed_s += export_s + SEARCHES * compile_s
        if quantized:
            side_px = model.window_px if look == "second" else config.data.crop_px
            fixed_s += QUANTIZATION_COMPILES * compile_s + QUANTIZATION_SAMPLES * side_px**2 * s_per_px[look]
    if quantized:
        import_module("nncf")  # now, so that its time is not an unknown at the end

    pixels, animals = sum(image.pixels for image in images), sum(image.animals for image in images)
    windows = WINDOWS_PER_ANIMAL * animals + config.predict.false_candidates * pixels / 1e6
    view_s = model.window_px**2 * s_per_px[model.deciding_look]
    first_look_s = pixels / config.model.shrink**2 * s_per_px["first"]
    pass_s = first_look_s + windows * (MEAN_VIEWS[config.predict.averaging] * view_s + cores() * WINDOW_OVERHEAD_S)
    trial_passes = (2 if quantized else 1) * min(TRIAL_ANIMALS / max(animals, 1), 1)
    return CalibrationCost(fixed_s, (first_look_s + (1 + trial_passes) * pass_s) / cores())


def _time_network(
    model: Model, look: Look, network: "keras.Model", own: OwnNetwork | None
) -> tuple[float, float, float]:
    """The seconds to export it, to compile it, and to run it on a pixel with one core."""
    picture = np.zeros((1, TIMED_PX, TIMED_PX, 3), np.uint8)
    began = time.monotonic()
    export_look(network, model.graph(look), own)
    exported = time.monotonic()
    run = load_network(model, look, on="CPU")
    run(picture)
    compiled = time.monotonic()
    run(picture)
    return exported - began, compiled - exported, (time.monotonic() - compiled) / TIMED_PX**2


def fold_deadlines(deadline: float, cost: CalibrationCost, folds_left: int, refit: bool) -> tuple[float, float]:
    """When the next fold's training and its calibration must end, for each training to come to have as long.

    The refit, which is quantized but searches nothing, is a fold with no `folds_left`.
    """
    now = time.monotonic()
    left_s, trainings = (1 - SPARE_SHARE) * (deadline - now), folds_left + refit
    search_s = min(cost.search_s, SEARCH_SHARE * left_s / max(folds_left, 1))
    training_s = (left_s - folds_left * search_s) / trainings - cost.fixed_s
    calibrated = deadline if trainings == 1 else now + training_s + cost.fixed_s + search_s
    return now + training_s, calibrated
