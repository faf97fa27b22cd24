"""The first look: one cheap pass over all of a tile, which says where animals may be."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from lizardseg.imagery import Window
from lizardseg.models.folder import Model
from lizardseg.predict.blending import blend_tiles, cut
from lizardseg.predict.objects import heat, logit, peaks
from lizardseg.predict.runtime import Maps, Network, load_network
from lizardseg.predict.tiles import SEAM_PX, STRIDE_PX, Tile, round_up
from lizardseg.predict.tta import look

CELL_PX = 8  # of the heat map, in the pixels that the network sees
BLEND_TILE_PX = 256
LEAST_SHRUNK_CROP_PX = 96  # in a smaller one, every cell sees the padding


def shrunk(rgb: np.ndarray, shrink: int) -> np.ndarray:
    """The means of squares of `shrink` pixels, a power of two that divides both sides."""
    return rgb if shrink == 1 else shrunk(cv2.resize(rgb, None, fx=0.5, fy=0.5), shrink // 2)


def crop_side_px(side_px: int, shrink: int) -> int:
    """The side of the training samples of a first look that shrinks them; `side_px` or more."""
    return side_px if shrink == 1 else round_up(max(side_px, LEAST_SHRUNK_CROP_PX * shrink), STRIDE_PX * shrink)


@dataclass(frozen=True)
class Scan:
    """The first look's `maps` of `area`, their heat as `logits`, and the `candidates`: rows of x, y and logit."""

    area: Window
    maps: Maps
    logits: np.ndarray
    candidates: np.ndarray

    def highest_near(self, xy: np.ndarray, reach_px: float) -> np.ndarray:
        """The highest logit within `reach_px`, and at least two cells, of each of (N, 2) places."""
        cell_px = self.area.height // len(self.logits)
        reach = max(round(reach_px / cell_px), 2)
        cells = np.rint((xy - self.area[:2]) / cell_px).astype(int)[..., None] + np.arange(-reach, reach)
        columns, rows = (cells[:, axis].clip(0, side - 1) for axis, side in enumerate(self.logits.shape[::-1]))
        return self.logits[rows[:, :, None], columns[:, None]].max((1, 2))


class FirstLook:
    """A model's first network. `exhaustive` makes the paper's 32 passes a pixel."""

    def __init__(self, model: Model, exhaustive: bool, device: str | None) -> None:
        self._model, self._exhaustive, self._device = model, exhaustive, device
        self._shrink = model.settings.model.shrink
        self._gate = logit(min(model.gate, model.threshold))
        self._heat_only = self._load(None if model.settings.masks_only else "centres")

    def _load(self, only: str | None) -> Network:
        usual_px = BLEND_TILE_PX if self._exhaustive else round_up(self._model.settings.predict.tile_px / self._shrink)
        return load_network(self._model, "first", only, usual_px, self._device)

    @cached_property
    def _with_mask(self) -> Network:
        return self._load(None)

    def scan(self, tile: Tile, with_mask: bool = False) -> Scan:
        """Its `maps` have the network's mask only on request."""
        network = self._with_mask if with_mask else self._heat_only
        x0, y0, *_ = least = tile.core.grown(self._model.decoding.halo_px)
        width, height = (round_up(side, STRIDE_PX * self._shrink) for side in (least.width, least.height))
        area = Window(x0, y0, x0 + width, y0 + height)

        def shrinking(pictures: np.ndarray) -> Maps:
            return network(shrunk(pictures[0], self._shrink)[None])

        if self._exhaustive:
            side_px = BLEND_TILE_PX * self._shrink
            maps = blend_tiles(shrinking, tile.rgb, area, side_px, side_px // 2, averaged=True)
        else:
            maps = look(shrinking, cut(tile.rgb, area))
        logits, cell_px = heat(maps), CELL_PX * self._shrink
        candidates = peaks(logits, self._gate, cell_px) + np.array([x0, y0, 0])
        # Two tiles can place one peak a cell apart, each on the other's side, so each also looks a little beyond.
        near, xy = tile.core.grown(max(SEAM_PX, cell_px)), candidates[:, :2]
        candidates = candidates[((xy >= near[:2]) & (xy < near[2:])).all(1)]
        candidates[:, :2] = candidates[:, :2].clip(0, np.subtract(tile.rgb.shape[1::-1], 1))
        return Scan(area, maps, logits, candidates[tile.on_ground(candidates[:, :2])])
