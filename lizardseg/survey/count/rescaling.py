"""Correcting a photo's resolution by the frames' fit: a drone records its height above take-off, not the ground."""

import math
import statistics
from collections.abc import Sequence
from typing import cast

from lizardseg.imagery import Georef
from lizardseg.models.folder import Model
from lizardseg.predict.suitability import side_m
from lizardseg.survey.results import Input

# Training zooms its samples by more than this, so a smaller error is not worth a second search.
_TOLERATED_ERROR = 1.15
# Corrections come in steps, so that adding a frame to a flight does not change every other frame's blocks.
_STEP = 1.04


def scale_corrections(planned: Sequence[Input], fitted: Sequence[Input], model: Model) -> dict[str, float]:
    """For each frame whose recorded height was wrong or missing, its true pixel size over the one assumed."""
    if not model.gsd_m:
        return {}
    log_errors = {
        before.image: math.log(_pixel_size_m(after) / _pixel_size_m(before))
        for before, after in zip(planned, fitted, strict=True)
        if before.placement == "frame"
    }
    if model.gsd_by_height and log_errors:
        # The model's resolution has the same kind of error, and from this site the very same one. Correcting only the
        # survey would part them, so only what varies within the flight is corrected.
        shared = statistics.median(log_errors.values())
        log_errors = {image: error - shared for image, error in log_errors.items()}
    log_errors = {image: error for image, error in log_errors.items() if abs(error) > math.log(_TOLERATED_ERROR)}
    for before, after in zip(planned, fitted, strict=True):
        if before.gsd_m is None and after.placement == "frame":  # It was searched as if at the model's resolution.
            log_errors[before.image] = math.log(_pixel_size_m(after) / model.gsd_m)
    return {image: _STEP ** round(error / math.log(_STEP)) for image, error in log_errors.items()}


def _pixel_size_m(frame: Input) -> float:
    return side_m(cast(Georef, frame.georef).pixel_size_m(frame.width_px / 2, frame.height_px / 2))
