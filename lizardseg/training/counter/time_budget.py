"""How much of a time budget to keep for calibration, and how much validation data that affords."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from lizardseg.config import Config, load_config
from lizardseg.models.folder import Look
from lizardseg.training.corpus import Part
from lizardseg.training.counter.validation import GROUND_ZOOMS
from lizardseg.training.engine.checkpoints import SPARE_SHARE

if TYPE_CHECKING:
    import keras

CALIBRATION_SHARE = 0.2  # the most of a budget that the searches below may take
LEAST_MEGAPIXELS, LEAST_COMPOSITES = 0.5, 30
# Calibration's searches, in passes of the Keras network over the same pixels.
FIRST_LOOK_PASSES, SECOND_LOOK_PASSES, PASSES_PER_VIEW = 2.5, 1.3, 0.4
MEAN_VIEWS = {"never": 1, "close": 3, "always": 8}  # of test-time augmentation
WINDOWS_PER_ANIMAL, WINDOW_OVERHEAD_S = 2, 0.002
GROUND_PER_COMPOSITE = 4.5  # in squares of the longest animal's length
EXPORT_S, SAFETY_FACTOR = 6, 1.7


def reserve_calibration(
    config: Config,
    networks: Mapping[Look, "keras.Model"],
    valid: Part,
    longest_px: float,
    window_px: int,
    budget_s: float,
) -> tuple[Config, float]:
    """The config with the validation set cut down to its share of the budget, and the seconds to keep back for it."""
    first_s_per_px = _seconds_per_pixel(networks["first"])
    second_s_per_px = _seconds_per_pixel(networks.get("second", networks["first"]))

    held_px = sum(piece.pixels * (1 + len(GROUND_ZOOMS) * piece.ground) for piece in valid.pieces)
    used_share = min(config.validation.max_megapixels * 1e6 / held_px, 1)
    composites = config.validation.composites if valid.cutouts else 0
    searched_px = used_share * held_px + composites * GROUND_PER_COMPOSITE * longest_px**2
    animals = used_share * sum(len(piece.hulls) for piece in valid.pieces) + composites
    windows = WINDOWS_PER_ANIMAL * animals + config.predict.false_candidates * searched_px / 1e6

    window_passes = SECOND_LOOK_PASSES + PASSES_PER_VIEW * MEAN_VIEWS[config.predict.averaging]
    window_s = window_passes * window_px**2 * second_s_per_px + WINDOW_OVERHEAD_S
    search_s = FIRST_LOOK_PASSES * searched_px * first_s_per_px + windows * window_s

    affordable = CALIBRATION_SHARE * budget_s / search_s
    if 0 < affordable < 1:
        fewer = {
            "validation.max_megapixels": max(round(affordable * used_share * held_px / 1e6, 2), LEAST_MEGAPIXELS),
            "validation.composites": max(int(affordable * config.validation.composites), LEAST_COMPOSITES),
        }
        config, search_s = load_config(config, fewer), search_s * affordable
    return config, EXPORT_S + SAFETY_FACTOR * search_s + SPARE_SHARE * budget_s


def _seconds_per_pixel(network: "keras.Model") -> float:
    pictures = np.zeros((4, 256, 256, 3), np.uint8)
    network.predict_on_batch(pictures)  # the first call traces the graph
    began = time.monotonic()
    network.predict_on_batch(pictures)
    return (time.monotonic() - began) / pictures[..., 0].size
