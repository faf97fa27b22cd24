"""An open picture or mosaic."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
import rasterio

from lizardseg.errors import ImageError
from lizardseg.files import PathLike
from lizardseg.imagery.georef import Georef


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

    def clipped(self, width: int, height: int) -> "Window":
        return Window(max(self.x0, 0), max(self.y0, 0), min(self.x1, width), min(self.y1, height))


class Pixels(NamedTuple):
    """(H, W, 3) RGB uint8, and an (H, W) bool that is False on nodata; `valid` is None when every pixel is valid."""

    rgb: np.ndarray
    valid: np.ndarray | None


class Raster:
    """Reads windows of one image, upright. One thread at a time: open another for each thread.

    `width`, `height`: pixels. `georef`: None when the file does not place itself on Earth.
    `pixel_size_m`: the true (x, y) size of a pixel, or None. `chunk`: the (width, height) that the file decodes
    at a time, which is the whole image for a photo. `bands`: the 1-based numbers of red, green and blue.
    """

    def __init__(self, path: PathLike, bands: Sequence[int] | None = None) -> None:
        self.path = Path(path)
        try:
            with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
                self._source = source = rasterio.open(self.path)
        except rasterio.errors.RasterioError as error:
            raise ImageError(f"{self.path}: not a readable image ({error})") from None
        self._bands = list(bands or ((1, 2, 3) if source.count > 2 else (1, 1, 1)))
        self.width: int = source.width
        self.height: int = source.height
        self.chunk: tuple[int, int] = source.block_shapes[0][::-1] if source.driver == "GTiff" else source.shape[::-1]
        self.georef = Georef(source.crs.to_wkt(), tuple(source.transform)) if source.crs else None
        self.pixel_size_m = self.georef.pixel_size_m(self.width / 2, self.height / 2) if self.georef else None

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        """A window that lies inside the image (default: all), resampled to `size` (width, height) if that is given.

        The arrays are C-contiguous and must not be written to. Raises ImageError where the file is damaged.
        """
        window = window or Window(0, 0, self.width, self.height)
        box = rasterio.windows.Window(window.x0, window.y0, window.width, window.height)
        try:
            rgb = cv2.merge(list(self._source.read(self._bands, window=box)))
            valid = self._source.dataset_mask(window=box)
        except rasterio.errors.RasterioError as error:
            raise ImageError(f"{self.path}: damaged at {tuple(window)} ({error})") from None
        if size and size != (window.width, window.height):
            rgb, valid = (cv2.resize(a, size, interpolation=cv2.INTER_AREA) for a in (rgb, valid))
        return Pixels(rgb, None if valid.all() else valid > 0)

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
