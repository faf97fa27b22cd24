"""Small copies of a mosaic, for looking at much of it at once: the file's own, or ones built in the background."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import rasterio

from lizardseg.app.viewing.pixels import BAND_PX, NO_IMAGERY, is_striped, painted, read_around_damage, shrunk_size
from lizardseg.errors import ImageError
from lizardseg.imagery import Pixels, Raster, Window, formats, gdal

SHRINKS = (8, 64, 512)
BLOCK_PX = 2048
SKETCH_S = 0.6
_SKETCH_SIDES = (2, 4, 8, 16, 32, 64, 128)  # samples along a side, tried in turn while there is time
_SAMPLE_PX = 64


def has_own_overviews(path: Path) -> bool:
    """Whether a file has 8-bit colour overviews, from as fine as ours would be to a size that is read at once."""
    if formats.identify(path) != "GTiff":
        return False
    with gdal.session(path), gdal.open_dataset(path, "GTiff") as source:
        shrinks, colours = source.overviews(1), [colour.name for colour in source.colorinterp[:3]]
        plain = colours == ["red", "green", "blue"] and source.dtypes[0] == "uint8"
        return plain and bool(shrinks) and shrinks[0] <= SHRINKS[0] and max(source.shape) / shrinks[-1] <= BLOCK_PX


def read_own_overview(path: Path, window: Window, shrink: int) -> np.ndarray:
    box, shape = rasterio.windows.Window.from_slices(*window.slices), shrunk_size(window, shrink)[::-1]
    with gdal.session(path), gdal.open_dataset(path, "GTiff") as source:
        planes = source.read((1, 2, 3), window=box, out_shape=(3, *shape))
        valid = source.read_masks(1, window=box, out_shape=shape) > 0
    return np.ascontiguousarray(painted(Pixels(np.moveaxis(planes, 0, 2), valid)))


def sketch(raster: Raster) -> np.ndarray:
    """A few pixels for the whole image, from as many scattered samples as can be decoded in a moment."""
    began, picture = time.monotonic(), np.full((1, 1, 3), NO_IMAGERY, np.uint8)
    for side in _SKETCH_SIDES:
        started = time.monotonic()
        picture = np.concatenate([_sketch_row(raster, (row + 0.5) / side, side) for row in range(side)])
        next_s = (time.monotonic() - started) * (2 if is_striped(raster) else 4)
        if time.monotonic() + next_s > began + SKETCH_S:
            break
    return picture


def _sketch_row(raster: Raster, share_down: float, samples: int) -> np.ndarray:
    def mean(window: Window, width: int) -> np.ndarray:
        rgb = painted(read_around_damage(raster, window.clipped(raster.width, raster.height)))
        return cv2.resize(rgb, (width, 1), interpolation=cv2.INTER_AREA)

    y = int(share_down * raster.height)
    if is_striped(raster):
        return mean(Window(0, y, raster.width, y + 1), _SKETCH_SIDES[-1])
    xs = [int((column + 0.5) / samples * raster.width) for column in range(samples)]
    # On this grid a sample lies within one of the file's tiles.
    cells = [next(Window(x, y, x + 1, y + 1).cells(_SAMPLE_PX, _SAMPLE_PX)) for x in xs]
    return np.concatenate([mean(cell, 1) for cell in cells], axis=1)


class BuiltOverview:
    """An image at each of the SHRINKS, as RGBA files in `folder`, filled block by block; alpha is 255 once built.

    What was asked for last is built first, and a later run goes on where this one stopped.
    """

    def __init__(self, open_raster: Callable[[], Raster], folder: Path) -> None:
        self._open_raster, self._folder = open_raster, folder
        with open_raster() as raster:
            self._whole = Window(0, 0, raster.width, raster.height)
            self._block_px = BAND_PX if is_striped(raster) else (BLOCK_PX, BLOCK_PX)
            self._create_files()
            built = self._map(SHRINKS[-1])[..., 3]
            blocks = self._blocks(self._whole)
            # A dict keeps its order, and gives up its last item first.
            self._waiting = dict.fromkeys(b for b in blocks[::-1] if not built[_place(b, SHRINKS[-1]).slices].all())
            self._sketch = sketch(raster) if self._waiting else None
        self._lock, self._stopped = threading.Lock(), False
        self._builder = threading.Thread(target=self._build, daemon=True)
        self._builder.start()

    def _blocks(self, window: Window) -> list[Window]:
        return [cell.overlap(self._whole) for cell in window.cells(*self._block_px)]

    def _shape(self, shrink: int) -> tuple[int, int, int]:
        return (*shrunk_size(self._whole, shrink)[::-1], 4)

    def _create_files(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for shrink in SHRINKS:
            with (self._folder / f"{shrink}.rgba").open("ab") as file:
                file.truncate(math.prod(self._shape(shrink)))

    def _map(self, shrink: int) -> np.ndarray:
        """Mapped anew for each use, so that the pages do not pile up in this process."""
        return np.memmap(self._folder / f"{shrink}.rgba", np.uint8, "r", shape=self._shape(shrink))

    def _store(self, shrink: int, place: Window, rgba: np.ndarray) -> None:
        """By plain writes: on a full disk, one through the map would end the process."""
        with (self._folder / f"{shrink}.rgba").open("r+b") as file:
            for y, row in enumerate(rgba, place.y0):
                file.seek((y * self._shape(shrink)[1] + place.x0) * 4)
                file.write(row.tobytes())

    def _build(self) -> None:
        with suppress(OSError, ImageError), self._open_raster() as raster:  # then the sketch has to do
            while self._waiting and not self._stopped:
                with self._lock:
                    block = next(reversed(self._waiting))
                rgb = painted(read_around_damage(raster, block))
                for shrink in SHRINKS:
                    rgb = cv2.resize(rgb, shrunk_size(block, shrink), interpolation=cv2.INTER_AREA)
                    self._store(shrink, _place(block, shrink), cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA))
                with self._lock:
                    del self._waiting[block]

    def read(self, window: Window, shrink: int) -> tuple[np.ndarray, bool]:
        """RGB of a window inside the image, and whether it is final. What is not yet built is sketched."""
        with self._lock:
            missing = [block for block in self._blocks(window) if block in self._waiting]
            if len(missing) < len(self._waiting):
                for block in missing[::-1]:
                    self._waiting[block] = self._waiting.pop(block)
        level, size = max(own for own in SHRINKS if own <= shrink), shrunk_size(window, shrink)
        rgba = cv2.resize(self._map(level)[_place(window, level).slices], size, interpolation=cv2.INTER_AREA)
        rgb = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
        if missing:
            unbuilt = 1 - rgba[..., 3:] / 255
            rgb = (rgb + unbuilt * self._sketched(window, size)).clip(0, 255).astype(np.uint8)
        return rgb, not missing

    def _sketched(self, window: Window, size: tuple[int, int]) -> np.ndarray:
        assert self._sketch is not None
        across, down = np.divide(self._sketch.shape[1::-1], self._whole[2:])
        to_sketch = [
            [across * window.width / size[0], 0, across * window.x0 - 0.5],
            [0, down * window.height / size[1], down * window.y0 - 0.5],
        ]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self._sketch, np.array(to_sketch), size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def close(self) -> None:
        self._stopped = True
        self._builder.join()


def _place(window: Window, shrink: int) -> Window:
    """A window's pixels in a copy that is `shrink` times smaller."""
    return Window(0, 0, *shrunk_size(window, shrink)).moved(window.x0 // shrink, window.y0 // shrink)
