"""Smooth blending of overlapping windows."""

import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from lizardseg.imagery import Window
from lizardseg.predict.runtime import Maps, Network
from lizardseg.predict.tta import VIEWS, batch_tta


def cut(rgb: np.ndarray, window: Window) -> np.ndarray:
    """The pixels of a window, mirrored where it reaches outside the image, as in training."""
    source = window.folded(rgb.shape[1], rgb.shape[0])
    if source == window:
        return rgb[window.slices]
    gaps = (source.y0 - window.y0, window.y1 - source.y1, source.x0 - window.x0, window.x1 - source.x1)
    borders = [max(gap, 0) for gap in gaps]
    padded = cv2.copyMakeBorder(rgb[source.slices], *borders, cv2.BORDER_REFLECT)
    return padded[window.moved(borders[2] - source.x0, borders[0] - source.y0).slices]


def _spline(side: int, ramp: float) -> np.ndarray:
    """The squared spline, rising from each end over `ramp` cells, or to the middle if that is nearer."""
    triangle = np.minimum((side / 2 - np.abs(np.arange(side) + 0.5 - side / 2)) / min(ramp, side / 2), 1)
    return np.where(triangle < 0.5, 2 * triangle**2, 1 - 2 * (1 - triangle) ** 2)


@cache
def spline_window(height: int, width: int | None = None, ramp: float = np.inf) -> np.ndarray:
    """(height, width, 1) weights that are never zero. With no `ramp` they sum to a constant at half overlap."""
    return np.outer(_spline(height, ramp), _spline(width or height, ramp)).astype(np.float32)[..., None]


class Canvas:
    """The weighted mean of windows' maps over an area. Windows lie whole inside it, on every map's grid.

    A window's weight falls off within `ramp_px` of its sides.
    """

    def __init__(self, area: Window, ramp_px: float = np.inf) -> None:
        self.area, self._ramp_px = area, ramp_px
        self._sums: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, window: Window, maps: Maps, views: int = 1) -> None:
        """`maps` weigh as much as the `views` of which they are the mean."""
        for name, values in maps.items():
            stride = window.height // len(values)
            if name not in self._sums:
                shape = (self.area.height // stride, self.area.width // stride)
                self._sums[name] = (np.zeros((*shape, values.shape[-1]), np.float32), np.zeros((*shape, 1), np.float32))
            total, weight = self._sums[name]
            place = Window(*(v // stride for v in window.moved(-self.area.x0, -self.area.y0))).slices
            weights = views * spline_window(*values.shape[:2], self._ramp_px / stride)
            total[place] += values * weights
            weight[place] += weights

    def maps(self, unseen: float = -20.0) -> Maps:
        """Dividing by the summed weights, not by a constant, keeps edges right. Where no window lay is `unseen`."""
        return {
            name: np.divide(total, weight, out=np.full_like(total, unseen), where=weight > 0)
            for name, (total, weight) in self._sums.items()
        }


def tile_starts(low: int, high: int, tile: int, step: int, unit: int = 16) -> range:
    """Along one axis, where tiles start so as to cover `low` to `high` and about half an overlap beyond each end."""
    lead = (tile - step) // (2 * unit) * unit
    return range(low - lead, max(high + lead - tile + step, low - lead + 1), step)


def blend_windows(
    network: Network, rgb: np.ndarray, windows: Sequence[Window], area: Window, averaged: bool, batch_size: int = 1
) -> Maps:
    """Maps of `area`, rounded up to their own cells, blended from square `windows` that cover it in reading order."""
    canvas = Canvas(Window(*windows[0][:2], *windows[-1][2:]))
    for start in range(0, len(windows), batch_size):
        some = windows[start : start + batch_size]
        pictures = [np.atleast_3d(cut(rgb, window)) for window in some]
        batches = batch_tta(network, pictures, VIEWS if averaged else VIEWS[:1])
        for number, window in enumerate(some):
            canvas.add(window, {name: batch[number] for name, batch in batches.items()})
    inner, trimmed = area.moved(-canvas.area.x0, -canvas.area.y0), {}
    for name, values in canvas.maps().items():
        stride = canvas.area.height // len(values)
        trimmed[name] = values[Window(*(math.ceil(edge / stride) for edge in inner)).slices]
    return trimmed


def blend_tiles(network: Network, rgb: np.ndarray, area: Window, tile: int, step: int, averaged: bool) -> Maps:
    """The paper's post-processing: maps of `area`, blended from tiles `step` apart, each the mean of eight views.

    `tile` and `step` are multiples of 16. The maps cover `area` rounded up to their own cells.
    """
    xs, ys = (tile_starts(low, high, tile, step) for low, high in (area[::2], area[1::2]))
    return blend_windows(network, rgb, [Window(x, y, x + tile, y + tile) for y in ys for x in xs], area, averaged)
