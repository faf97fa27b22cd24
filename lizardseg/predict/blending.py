"""Smooth blending of overlapping windows."""

from functools import cache

import cv2
import numpy as np

from lizardseg.imagery import Window
from lizardseg.predict.runtime import Maps, Network
from lizardseg.predict.tta import full_tta, look


def cut(rgb: np.ndarray, window: Window) -> np.ndarray:
    """The pixels of a window, mirrored where it reaches outside the image, as in training."""
    source = window.folded(rgb.shape[1], rgb.shape[0])
    if source == window:
        return rgb[window.slices]
    gaps = (source.y0 - window.y0, window.y1 - source.y1, source.x0 - window.x0, window.x1 - source.x1)
    borders = [max(gap, 0) for gap in gaps]
    padded = cv2.copyMakeBorder(rgb[source.slices], *borders, cv2.BORDER_REFLECT)
    return padded[window.moved(borders[2] - source.x0, borders[0] - source.y0).slices]


@cache
def spline_window(side: int) -> np.ndarray:
    """(side, side, 1) weights: the squared spline, which sums to a constant at half overlap and is never zero."""
    triangle = 1 - np.abs(2 * (np.arange(side) + 0.5) / side - 1)
    line = np.where(triangle < 0.5, 2 * triangle**2, 1 - 2 * (1 - triangle) ** 2)
    return np.outer(line, line).astype(np.float32)[..., None]


class Canvas:
    """The weighted mean of square windows' maps over an area. Windows lie whole inside it, on every map's grid."""

    def __init__(self, area: Window) -> None:
        self.area = area
        self._sums: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, window: Window, maps: Maps) -> None:
        for name, values in maps.items():
            stride = window.width // len(values)
            if name not in self._sums:
                shape = (self.area.height // stride, self.area.width // stride)
                self._sums[name] = (np.zeros((*shape, values.shape[-1]), np.float32), np.zeros((*shape, 1), np.float32))
            total, weight = self._sums[name]
            place = Window(*(v // stride for v in window.moved(-self.area.x0, -self.area.y0))).slices
            total[place] += values * spline_window(len(values))
            weight[place] += spline_window(len(values))

    def maps(self, unseen: float = -20.0) -> Maps:
        """Dividing by the summed weights, not by a constant, keeps edges right. Where no window lay is `unseen`."""
        return {
            name: np.divide(total, weight, out=np.full_like(total, unseen), where=weight > 0)
            for name, (total, weight) in self._sums.items()
        }


def blend_tiles(network: Network, rgb: np.ndarray, area: Window, tile: int, step: int, averaged: bool) -> Maps:
    """The paper's post-processing: maps of `area`, blended from tiles `step` apart, each the mean of eight views.

    `tile` and `step` are multiples of 16. The maps cover `area` rounded up to their own cells.
    """
    lead = (tile - step) // 32 * 16
    xs, ys = (
        range(low - lead, max(high + lead - tile + step, low - lead + 1), step) for low, high in (area[::2], area[1::2])
    )
    canvas = Canvas(Window(xs[0], ys[0], xs[-1] + tile, ys[-1] + tile))
    for window in (Window(x, y, x + tile, y + tile) for y in ys for x in xs):
        canvas.add(window, (full_tta if averaged else look)(network, cut(rgb, window)))
    trimmed = {}
    for name, values in canvas.maps().items():
        stride = canvas.area.height // len(values)
        trimmed[name] = values[lead // stride :, lead // stride :][
            : -(-area.height // stride), : -(-area.width // stride)
        ]
    return trimmed
