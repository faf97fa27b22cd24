"""Rectangles of pixels, and what is read from them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """Whole pixels from (x0, y0) up to, but not including, (x1, y1)."""

    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def width(self) -> int:
        return self.x1 - self.x0

    @property
    def height(self) -> int:
        return self.y1 - self.y0

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    def grown(self, margin: int) -> "Window":
        return Window(self.x0 - margin, self.y0 - margin, self.x1 + margin, self.y1 + margin)

    def moved(self, dx: int, dy: int) -> "Window":
        return Window(self.x0 + dx, self.y0 + dy, self.x1 + dx, self.y1 + dy)

    def folded(self, width: int, height: int) -> "Window":
        """The part of an image that holds every pixel of this window, if the image is mirrored at its edges."""
        x0, y0 = min(self.x0, 2 * width - self.x1), min(self.y0, 2 * height - self.y1)
        return Window(x0, y0, max(self.x1, -self.x0), max(self.y1, -self.y0)).clipped(width, height)

    def clipped(self, width: int, height: int) -> "Window":
        return Window(max(self.x0, 0), max(self.y0, 0), min(self.x1, width), min(self.y1, height))

    def overlap(self, other: "Window") -> "Window":
        """The part in both; its width or height is not positive if they do not meet."""
        return Window(max(self.x0, other.x0), max(self.y0, other.y0), min(self.x1, other.x1), min(self.y1, other.y1))

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Where this window lies in an array that holds `outer`."""
        return self.moved(-outer.x0, -outer.y0).slices

    def cells(self, width: int, height: int) -> Iterator["Window"]:
        """The whole cells that this window touches in a grid which starts at (0, 0), row by row."""
        for y in range(self.y0 // height * height, self.y1, height):
            for x in range(self.x0 // width * width, self.x1, width):
                yield Window(x, y, x + width, y + height)


class Pixels(NamedTuple):
    """(H, W, 3) RGB uint8, and an (H, W) bool that is False on nodata; `valid` is None when every pixel is valid."""

    rgb: np.ndarray
    valid: np.ndarray | None


class Patch(NamedTuple):
    """(H, W, 3) RGB uint8 and (H, W) uint8 opacity, which is 0 on nodata and may be None when all is opaque."""

    rgb: np.ndarray
    alpha: np.ndarray | None
