"""The plain white or black around a mosaic that was exported without transparency."""

from collections import Counter
from collections.abc import Callable, Iterable

import cv2
import numpy as np

from lizardseg.imagery.windows import Patch, Window

Colour = tuple[int, ...]

_CORNER_PX = 16
_JPEG_LEVELS = 2  # how far compression moves a flat black or white
_REACH_PX = 64  # of a square that is larger than any overexposed animal


def corners(width: int, height: int) -> list[Window]:
    """The places that show whether an image has a collar; none, if it is too small to have one."""
    if min(width, height) <= 2 * _REACH_PX:
        return []
    corner = Window(0, 0, _CORNER_PX, _CORNER_PX)
    return [corner.moved(x, y) for y in (0, height - _CORNER_PX) for x in (0, width - _CORNER_PX)]


def collar_colour(patches: Iterable[Patch]) -> Colour | None:
    """The black or white that fills at least two of an image's corners."""
    flat = Counter(tuple(rgb[0, 0].tolist()) for rgb, alpha in patches if alpha is None and (rgb == rgb[0, 0]).all())
    plain = (colour for colour in flat if max(colour) <= _JPEG_LEVELS or min(colour) >= 255 - _JPEG_LEVELS)
    return next((colour for colour in plain if flat[colour] > 1), None)


def without_collar(read: Callable[[Window], Patch], window: Window, colour: Colour, size: tuple[int, int]) -> Patch:
    """The window, transparent wherever a square of `colour` fits. The square may overhang the image, of `size`.

    The result does not depend on the window: where that is in doubt, its surroundings are read as well.
    """
    patch = read(window)
    collar = cv2.inRange(patch.rgb, colour, colour)
    if not collar.any() or not (collar := _in_squares(collar)).any():
        return patch
    if (around := window.grown(2 * _REACH_PX).clipped(*size)) != window:
        wider = np.empty((around.height, around.width), np.uint8)
        wider[window.within(around)] = collar
        above, below = around._replace(y1=window.y0), around._replace(y0=window.y1)
        left, right = window._replace(x0=around.x0, x1=window.x0), window._replace(x0=window.x1, x1=around.x1)
        for side in (side for side in (above, left, right, below) if side.width and side.height):
            wider[side.within(around)] = cv2.inRange(read(side).rgb, colour, colour)
        collar = _in_squares(wider)[window.within(around)]
    return Patch(patch.rgb, ~collar if patch.alpha is None else patch.alpha & ~collar)


def _in_squares(mask: np.ndarray) -> np.ndarray:
    """An opening that takes all beyond the array for set. Box sums, unlike erosion, cost the same at any size."""

    def near(pixels: np.ndarray) -> np.ndarray:
        square = (2 * _REACH_PX + 1,) * 2
        return cv2.boxFilter(pixels, -1, square, normalize=False, borderType=cv2.BORDER_CONSTANT)  # saturates at 255

    return near(~near(np.pad(~mask, _REACH_PX)))[_REACH_PX:-_REACH_PX, _REACH_PX:-_REACH_PX]
