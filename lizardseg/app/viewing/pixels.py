"""Windows of a survey's images as the page shows them, for any number of threads, in bounded memory."""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import cv2
import numpy as np

from lizardseg.app.images import Images
from lizardseg.errors import ImageError, RemoteError
from lizardseg.imagery import Pixels, Raster, Window
from lizardseg.imagery.chunks import ChunkCache
from lizardseg.imagery.windows import Patch

NO_IMAGERY = (16, 18, 21)  # the page's background, on nodata and beyond an image's edges
BAND_PX = (65_536, 512)  # a striped file is decoded in bands of this size, since a narrow window costs as much
_OPEN_FILES = 3  # an open photo is held decoded
_BANDS_BYTES = 400 << 20


def shrunk_size(window: Window, shrink: float) -> tuple[int, int]:
    return math.ceil(window.width / shrink), math.ceil(window.height / shrink)


def is_striped(raster: Raster) -> bool:
    return raster.chunk[0] >= raster.width and raster.chunk[1] < raster.height


def painted(pixels: Pixels) -> np.ndarray:
    """RGB with the page's background on nodata."""
    rgb, valid = pixels
    return rgb if valid is None else np.where(valid[..., None], rgb, np.array(NO_IMAGERY, np.uint8))


def read_around_damage(raster: Raster, window: Window) -> Pixels:
    """Damage counts as nodata: searched ground can lie right beside it. Raises ImageError if the file is one chunk."""
    try:
        return raster.read(window)
    except ImageError:
        if raster.chunk == (raster.width, raster.height):
            raise
    rgb, valid = np.zeros((window.height, window.width, 3), np.uint8), np.zeros((window.height, window.width), bool)
    for part in map(window.overlap, window.cells(*raster.chunk)):
        with suppress(ImageError):
            pixels = raster.read(part)
            rgb[part.within(window)] = pixels.rgb
            valid[part.within(window)] = True if pixels.valid is None else pixels.valid
    return Pixels(rgb, valid)


class PixelReader:
    def __init__(self, images: Images) -> None:
        self._images, self._lock = images, threading.Lock()
        self._open: OrderedDict[int, Raster] = OrderedDict()
        self._bands = ChunkCache(_BANDS_BYTES)

    @contextmanager
    def raster(self, number: int) -> Iterator[Raster]:
        """An open image, for one thread at a time."""
        with self._lock:
            if number not in self._open:
                self._open[number] = self._images.open(number)
            self._open.move_to_end(number)
            if len(self._open) > _OPEN_FILES:
                self._open.popitem(last=False)[1].close()
            try:
                yield self._open[number]
            except RemoteError:  # It would fail for good, and the server may come back.
                self._open.pop(number).close()
                raise

    def read(self, number: int, window: Window, shrink: float = 1) -> np.ndarray:
        """RGB of a window, which may reach beyond the image. Raises ImageError."""
        rgb = np.full((window.height, window.width, 3), NO_IMAGERY, np.uint8)
        with self.raster(number) as raster:
            inside = window.clipped(raster.width, raster.height)
            if min(inside.width, inside.height) < 1:
                pass
            elif is_striped(raster):
                for band in (cell.clipped(raster.width, raster.height) for cell in inside.cells(*BAND_PX)):
                    patch = self._bands.take((number, band)) or Patch(self._decode(number, raster, band), None)
                    self._bands.put((number, band), patch)
                    shared = band.overlap(inside)
                    rgb[shared.within(window)] = patch.rgb[shared.within(band)]
            else:
                rgb[inside.within(window)] = self._decode(number, raster, inside)
        return rgb if shrink == 1 else cv2.resize(rgb, shrunk_size(window, shrink), interpolation=cv2.INTER_AREA)

    def _decode(self, number: int, raster: Raster, window: Window) -> np.ndarray:
        # Where a count read everything, a blank would pass for ground without animals.
        return painted(raster.read(window) if self._images.is_sound(number) else read_around_damage(raster, window))

    def has_imagery_at(self, number: int, x: float, y: float) -> bool:
        with self.raster(number) as raster:
            if not (0 <= x < raster.width and 0 <= y < raster.height):
                return False
            if raster.path.suffix.lower() in (".jpg", ".jpeg") and not raster.grid:
                return True  # A photo has no nodata, and is slow to decode.
            return raster.read(Window(int(x), int(y), int(x) + 1, int(y) + 1)).valid is None

    def close(self) -> None:
        with self._lock:
            while self._open:
                self._open.popitem()[1].close()
