"""The plain white or black around a mosaic that was exported without transparency."""

from collections.abc import Callable
from contextlib import suppress
from functools import reduce

import cv2
import numpy as np

from lizardseg.errors import ImageError
from lizardseg.imagery.windows import Patch, Window

Colour = tuple[int, ...]

_CORNER_PX = 16
_JPEG_LEVELS = 2  # how far compression moves a flat black or white
_RINGING_PX, _RINGING_LEVELS = 16, 64  # how far it disturbs them beside an edge
_REACH_PX = 64  # of a square that is larger than any overexposed animal


def collar_colours(read: Callable[[Window], Patch], width: int, height: int) -> tuple[Colour, ...]:
    """The blacks and whites of an image's collar; none unless they fill two of its corners.

    A mosaic that was reprojected or merged has a new collar beside its old one, or all around it.
    """
    if min(width, height) <= 2 * _REACH_PX:
        return ()

    def colour_at(place: np.ndarray) -> Colour | None:
        with suppress(ImageError):  # damage is for whoever asks for that window to hear of
            return _plain_colour(read(Window(0, 0, _CORNER_PX, _CORNER_PX).moved(*map(int, place))))
        return None

    last = np.array([width, height]) - _CORNER_PX
    corners = [last * corner for corner in ((0, 0), (1, 0), (0, 1), (1, 1))]
    filled = [(corner, colour) for corner in corners if (colour := colour_at(corner))]
    if len(filled) < 2:
        return ()
    inner = (_next_inwards(colour_at, colour, corner, last / 2) for corner, colour in filled)
    return tuple(sorted({colour for _, colour in filled}.union(filter(None, inner))))


def _plain_colour(patch: Patch) -> Colour | None:
    colour = tuple(patch.rgb[0, 0].tolist())
    black_or_white = max(colour) <= _JPEG_LEVELS or min(colour) >= 255 - _JPEG_LEVELS
    return colour if black_or_white and patch.alpha is None and (patch.rgb == colour).all() else None


def _next_inwards(
    colour_at: Callable[[np.ndarray], Colour | None], colour: Colour, corner: np.ndarray, centre: np.ndarray
) -> Colour | None:
    """The black or white just past the end of a corner's `colour`, on the way to the centre. Found by bisection."""
    outside, inside = corner, centre
    while np.abs(inside - outside).max() > _CORNER_PX:
        middle = (outside + inside) / 2
        outside, inside = (middle, inside) if colour_at(middle) == colour else (outside, middle)
    return colour_at(inside + 2 * _CORNER_PX * np.sign(centre - corner))


def without_collar(
    read: Callable[[Window], Patch], window: Window, colours: tuple[Colour, ...], size: tuple[int, int], lossy: bool
) -> Patch:
    """The window, transparent wherever a square of `colours` fits. The square may overhang the image, of `size`.

    If the file is `lossy`, so is what compression has made of those colours just beside that.
    The result does not depend on the window: where that is in doubt, its surroundings are read as well.
    """

    def within(levels: int, rgb: np.ndarray) -> np.ndarray:
        bounds = (tuple(tuple(value + step for value in colour) for step in (-levels, levels)) for colour in colours)
        return reduce(cv2.bitwise_or, (cv2.inRange(rgb, low, high) for low, high in bounds))

    patch, fringe_px = read(window), _RINGING_PX * lossy
    alike = within(_RINGING_LEVELS * lossy, patch.rgb)
    if not alike.any() or not _in_squares(alike).any():
        return patch
    around = window.grown(2 * _REACH_PX + fringe_px).clipped(*size)
    plain = np.empty((around.height, around.width), np.uint8)
    plain[window.within(around)] = within(0, patch.rgb) if lossy else alike
    above, below = around._replace(y1=window.y0), around._replace(y0=window.y1)
    left, right = window._replace(x0=around.x0, x1=window.x0), window._replace(x0=window.x1, x1=around.x1)
    for side in (side for side in (above, left, right, below) if side.width and side.height):
        plain[side.within(around)] = within(0, read(side).rgb)
    collar = _near(_in_squares(plain), fringe_px)[window.within(around)] & alike
    return Patch(patch.rgb, ~collar if patch.alpha is None else patch.alpha & ~collar)


def _in_squares(mask: np.ndarray) -> np.ndarray:
    """An opening that takes all beyond the array for set."""
    inside = np.s_[_REACH_PX:-_REACH_PX, _REACH_PX:-_REACH_PX]
    return _near(~_near(np.pad(~mask, _REACH_PX), _REACH_PX), _REACH_PX)[inside]


def _near(mask: np.ndarray, reach_px: int) -> np.ndarray:
    """A dilation by box sums, which cost the same at any size and saturate at 255."""
    return cv2.boxFilter(mask, -1, (2 * reach_px + 1,) * 2, normalize=False, borderType=cv2.BORDER_CONSTANT)
