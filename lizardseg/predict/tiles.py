"""Tiles: the pieces of a picture that are searched each by itself, so that no result depends on blocks or threads."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from lizardseg.imagery import Pixels, Window
from lizardseg.models.folder import Model

STRIDE_PX = 16  # the sides of a network's input are multiples of this
SEAM_PX = 16  # how far beyond its edge a tile is searched, so that no animal falls between two
TRIM_PX = 192  # nodata is cut from a tile in steps, since each new shape costs the runtime as much as half a tile


def round_up(length_px: float, unit_px: int = STRIDE_PX) -> int:
    """To a side that the networks take."""
    return math.ceil(length_px / unit_px) * unit_px


def margin_px(model: Model) -> int:
    """The context that a search needs around its area; a multiple of 16."""
    return max(round_up(model.window_px / 2) + SEAM_PX, model.decoding.halo_px)


def tile_step_px(model: Model) -> int:
    """The side of a tile's core. Areas that start on multiples of this give together what the whole picture gives."""
    return model.settings.predict.tile_px - 2 * model.decoding.halo_px


@dataclass(frozen=True)
class Tile:
    """`rgb` and `valid` are the part of a picture that lies in `around`. It answers for `core`, in their pixels."""

    rgb: np.ndarray
    valid: np.ndarray | None
    around: Window
    core: Window

    def on_ground(self, xy: np.ndarray) -> np.ndarray:
        """Which of the (N, 2) places in the tile are not on nodata."""
        columns, rows = xy.astype(int).T
        return np.ones(len(xy), bool) if self.valid is None else self.valid[rows, columns]


def tile_cores(area: Window, step_px: int) -> list[Window]:
    """Squares that cover `area` from its corner, cut to it."""
    cells = Window(0, 0, area.width, area.height).cells(step_px, step_px)
    return [cell.moved(area.x0, area.y0).overlap(area) for cell in cells]


def cut_tile(pixels: Pixels, core: Window, context_px: int) -> Tile | None:
    """The tile about the part of `core` that has valid pixels; None if it has none."""
    if pixels.valid is not None:
        x, y, width, height = cv2.boundingRect(pixels.valid[core.slices].view(np.uint8))
        if not width:
            return None
        steps = Window(x // TRIM_PX, y // TRIM_PX, math.ceil((x + width) / TRIM_PX), math.ceil((y + height) / TRIM_PX))
        core = Window(*(TRIM_PX * step for step in steps)).moved(core.x0, core.y0).overlap(core)
    around = core.grown(context_px).clipped(*pixels.rgb.shape[1::-1])
    rgb, valid = pixels.rgb[around.slices], None if pixels.valid is None else pixels.valid[around.slices]
    if valid is None or valid.all():
        valid = None
    else:
        rgb = _filled(rgb, valid.view(np.uint8))
    return Tile(rgb, valid, around, core.moved(-around.x0, -around.y0))


def _filled(rgb: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Nodata in the ground's mean colour: the networks have never seen the hard edge of a black or white void."""
    ground = np.empty(rgb.shape, np.uint8)
    cv2.rectangle(ground, (0, 0), rgb.shape[1::-1], cv2.mean(rgb, valid)[:3], cv2.FILLED)
    return cv2.copyTo(rgb, valid, ground)
