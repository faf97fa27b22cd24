"""An open picture or mosaic."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Self

import cv2
import numpy as np

from lizardseg.errors import ImageError
from lizardseg.files import PathLike
from lizardseg.imagery import collars, formats
from lizardseg.imagery.camera import photo_gsd_m
from lizardseg.imagery.chunks import ChunkCache
from lizardseg.imagery.georef import Georef, on_earth
from lizardseg.imagery.photos import PLUGINS, Photo, upright, upright_to_stored
from lizardseg.imagery.windows import Patch, Pixels, Window
from lizardseg.remote import RemotePath, as_path

if TYPE_CHECKING:
    from lizardseg.imagery.datasets import Dataset

_RIM_PX = 128
_RIMS = ChunkCache(96 << 20)
_PIECE_PX = 1 << 25  # the most that is held at full resolution in order to shrink it
_MAX_SHRINK = 256  # in one go: an output pixel's sources must fit in a piece


def open_source(path: Path, driver: str, bands: Sequence[int] | None = None) -> "Photo | Dataset":
    """The quickest reader that understands the file. Raises ImageError past a limit on size."""
    if isinstance(path, RemotePath) and driver != "GTiff":
        raise formats.not_a_cog(path)
    source: Photo | Dataset | None = Photo(path, driver, bands) if driver in PLUGINS else None
    if not isinstance(source, Photo) or source.is_16_bit or _has_outside_mask(path):
        from lizardseg.imagery import datasets  # GDAL takes longer to load than a photo to decode

        source = datasets.Dataset(path, driver, bands, source.orientation if source else 1)
    size = (source.width, source.height)
    chunk = source.chunk if source.orientation == 1 else size
    if max(size) > formats.MAX_SIDE_PX:
        raise ImageError(f"{path}: is {size[0]} × {size[1]} px; split it into parts up to {formats.MAX_SIDE_PX} px")
    formats.require_small_chunk(path, chunk)
    return source


def _has_outside_mask(path: Path) -> bool:
    """Whether GDAL has saved a mask or a nodata value that only it reads."""
    notes = Path(f"{path}.aux.xml")
    if Path(f"{path}.msk").is_file() or (notes.is_file() and b"NoDataValue" in formats.read_sidecar(notes)):
        return True
    with path.open("rb") as file:  # after a JPEG it appends the mask, then the JPEG's length
        size = file.seek(-4, os.SEEK_END)
        length = int.from_bytes(file.read(4), "little")
        file.seek(max(length - 2, 0))
        return size // 2 < length < size and file.read(2) == b"\xff\xd9"


class Raster:
    """Reads windows of one image, upright. One thread at a time: open another for each thread.

    `width`, `height`: pixels. `georef`: None when the file does not place itself on Earth.
    `keep_collar`: take an unmarked collar for ground. `chunk`: the (width, height) that the file decodes
    at a time, which is the whole image for a photo. `bands`: the 1-based numbers of red, green and blue.
    `orientation`: the EXIF value, 1 to 8, that is applied; 1 means as stored. `grid`: like `georef`, but also for a
    site grid, or a world file alone, whose `crs` is empty.

    A partly used chunk costs as much as a whole one, so a narrow window of a striped file costs its full width. Chunks
    that a window cuts, or that lie along its right or bottom side, stay in a 96 MB cache shared by all of the
    process's Rasters. Overlap of up to 128 px is therefore free when windows come row by row and a row of chunks fits
    there: up to 50,000 px for 512 px tiles, if windows start on chunk corners and overlap to the right and downwards.
    Opening reads only headers. A photo is decoded at its first read and held until `close`.
    """

    def __init__(self, path: PathLike, bands: Sequence[int] | None = None, keep_collar: bool = False) -> None:
        self.path, self._keep_collar = as_path(path), keep_collar
        self._driver = formats.identify(self.path)
        self._source = source = open_source(self.path, self._driver, bands)
        self.orientation: int = source.orientation
        size = (source.height, source.width) if self.orientation > 4 else (source.width, source.height)
        self.width: int = size[0]
        self.height: int = size[1]
        self.chunk: tuple[int, int] = source.chunk if self.orientation == 1 else size
        self._step = source.step if self.orientation == 1 else size
        self._whole: Patch | None = None
        stat = self.path.stat()
        rgb = None if isinstance(source, Photo) else source.bands
        self._key = (self.path.absolute(), stat.st_ino, stat.st_size, stat.st_ctime_ns, rgb)

    @cached_property
    def grid(self) -> Georef | None:
        suffix = self.path.suffix
        placers = (".wld", f"{suffix}w", f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}.aux.xml")
        if isinstance(self._source, Photo) and not (suffix and formats.sidecar(self.path, *placers)):
            return None
        from lizardseg.imagery.gdal import placement

        if not (placed := placement(self.path, self._driver)):
            return None
        matrix = np.reshape(placed[1], (3, 3)) @ upright_to_stored(self.orientation, self.width, self.height)
        return Georef(placed[0], tuple(matrix.ravel().tolist()))

    @cached_property
    def georef(self) -> Georef | None:
        return self.grid if self.grid and on_earth(self.grid, self.width / 2, self.height / 2) else None

    @cached_property
    def collar(self) -> tuple[collars.Colour, ...]:
        """The white and black that are taken for nodata, around a mosaic that marks none. This reads its corners."""
        if self._keep_collar or self._source.marks_nodata or not self.grid:
            return ()

        def read(window: Window) -> Patch:
            with self._reading():
                return self._full_size(window)

        return collars.collar_colours(read, self.width, self.height)

    @property
    def is_grey(self) -> bool:
        """Whether it is read from a single band."""
        return self._source.is_grey

    @cached_property
    def pixel_size_m(self) -> tuple[float, float] | None:
        """The (x, y) ground size of a pixel: by the georeferencing, or else by a drone photo's height and lens."""
        if self.georef:
            return self.georef.pixel_size_m(self.width / 2, self.height / 2)
        gsd_m = None if self.grid else photo_gsd_m(self.path)
        return (gsd_m, gsd_m) if gsd_m else None

    def stored_parts(self) -> np.ndarray | None:
        """Rows of x0, y0, x1 and y1 outside which all is nodata, by the file's index alone; None if it does not say."""
        return None if isinstance(self._source, Photo) or self.orientation != 1 else self._source.stored_parts()

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        """A window that lies inside the image (default: all), resampled to `size` (width, height) if that is given.

        Shrinking averages, in bounded memory; growing is cubic. The arrays are C-contiguous and must not be
        written to. Raises ImageError where the file is damaged.
        """
        rgb, alpha = self.read_patch(window, size, hard=True)
        valid = None if alpha is None else alpha > 127
        return Pixels(rgb, None if valid is None or valid.all() else valid)

    def read_patch(
        self, window: Window | None = None, size: tuple[int, int] | None = None, hard: bool = False
    ) -> Patch:
        """As `read`, with opacity in place of validity. With `hard`, all that is not fully transparent is opaque."""
        window = Window(*map(int, window or (0, 0, self.width, self.height)))
        if window != window.clipped(self.width, self.height) or min(window.width, window.height, *(size or ())) < 1:
            raise ValueError(f"{self.path}: cannot read {window} at size {size} from {self.width} × {self.height} px")
        size = (int(size[0]), int(size[1])) if size else (window.width, window.height)
        formats.require_fits(self.path, *size)

        collar = self.collar

        def full_size(part: Window) -> Patch:
            if collar:
                whole = (self.width, self.height)
                rgb, alpha = collars.without_collar(self._full_size, part, collar, whole, self._source.lossy)
            else:
                rgb, alpha = self._full_size(part)
            return Patch(
                rgb, cv2.threshold(alpha, 0, 255, cv2.THRESH_BINARY)[1] if hard and alpha is not None else alpha
            )

        with self._reading():
            return _resampled(full_size, window, size, by_rows=self.chunk[0] >= self.width)

    def _reading(self) -> AbstractContextManager[None]:
        return nullcontext() if isinstance(self._source, Photo) else self._source.reading()

    def _full_size(self, window: Window) -> Patch:
        if not isinstance(self._source, Photo):
            self._source.expect(window)
        if self._step is None:
            return _joined(window, [(window, self._source.decode(window))])
        if self._step[0] >= self.width and self._step[1] >= self.height:
            if self._whole is None:
                stored = Window(0, 0, self._source.width, self._source.height)
                whole = _joined(stored, [(stored, self._source.decode(stored))])
                self._whole = _each(whole, lambda plane: upright(plane, self.orientation))
            return _each(self._whole, lambda plane: np.ascontiguousarray(plane[window.slices]))
        # The next window may start a little way back. Large tiles are too dear to keep on that chance alone.
        across, down = (_RIM_PX if side <= 2 * _RIM_PX else 1 for side in self._step)
        x1, y1 = window.x1 - across * (window.x1 < self.width), window.y1 - down * (window.y1 < self.height)
        core = window._replace(x1=x1, y1=y1)
        cells = (cell.clipped(self.width, self.height) for cell in window.cells(*self._step))
        return _joined(window, ((cell, self._chunk(cell, keep=cell.overlap(core) != cell)) for cell in cells))

    def _chunk(self, cell: Window, keep: bool) -> Patch | None:
        key = (self._key, cell)
        patch = _RIMS.take(key) or self._source.decode(cell)
        if keep and patch:
            _RIMS.put(key, patch)
        return patch

    def close(self) -> None:
        self._whole = None
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _each(patch: Patch, change: Callable[[np.ndarray], np.ndarray]) -> Patch:
    return Patch(change(patch.rgb), None if patch.alpha is None else change(patch.alpha))


def _joined(window: Window, parts: Iterable[tuple[Window, Patch | None]]) -> Patch:
    """The window, from parts that cover it. A part that is None is empty."""
    rgb = np.zeros((window.height, window.width, 3), np.uint8)  # pages that are never written cost nothing
    alpha = None
    for place, patch in parts:
        if patch and place == window:
            return _each(patch, np.ascontiguousarray)
        shared = place.overlap(window)
        source, target = shared.within(place), shared.within(window)
        if patch:
            rgb[target] = patch.rgb[source]
        if patch is None or patch.alpha is not None:
            alpha = np.full(rgb.shape[:2], 255, np.uint8) if alpha is None else alpha
            alpha[target] = patch.alpha[source] if patch and patch.alpha is not None else 0
    return Patch(rgb, alpha)


def _resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """At `size` (width, height): shrunk by averaging, or grown by cubic interpolation."""
    shrunk = np.minimum(size, pixels.shape[1::-1])
    # Interpolation that no more than halves a side uses every pixel, and is seven times as fast as averaging by area.
    halvings = np.log2(pixels.shape[1::-1] / shrunk).astype(int)
    steps = [(shrunk << np.minimum(halvings, left), cv2.INTER_LINEAR) for left in range(halvings.max(), -1, -1)]
    # Linear enlargement blurs: at twice the size it costs a model several times as many animals as cubic does.
    for (width, height), method in [*steps, (size, cv2.INTER_CUBIC)]:
        if (height, width) != pixels.shape[:2]:
            pixels = cv2.resize(pixels, (int(width), int(height)), interpolation=method)
    return pixels


def _resampled(read: Callable[[Window], Patch], window: Window, size: tuple[int, int], by_rows: bool) -> Patch:
    """A large window is shrunk piece by piece, which moves no pixel by more than half of a source pixel."""
    if window.width * window.height <= _PIECE_PX or math.prod(size) >= window.width * window.height:
        return _each(read(window), lambda plane: _resized(plane, size))
    width, height = (
        min(max(new, -(-old // _MAX_SHRINK)), old) for new, old in zip(size, (window.width, window.height), strict=True)
    )
    piece_width = window.width if by_rows else math.isqrt(_PIECE_PX // 2)

    def spans(start: int, old: int, new: int, piece: int) -> list[tuple[tuple[int, int], ...]]:
        cuts = [*range(0, new, max(1, piece * new // old)), new]
        return list(pairwise((cut, start + round(cut * old / new)) for cut in cuts))

    def piece(place: Window, source: Window) -> tuple[Window, Patch]:
        return place, _each(read(source), lambda plane: _resized(plane, (place.width, place.height)))

    pieces = (
        piece(Window(left, top, right, bottom), Window(x0, y0, x1, y1))
        for (top, y0), (bottom, y1) in spans(window.y0, window.height, height, _PIECE_PX // 2 // piece_width)
        for (left, x0), (right, x1) in spans(window.x0, window.width, width, piece_width)
    )
    return _each(_joined(Window(0, 0, width, height), pieces), lambda plane: _resized(plane, size))
