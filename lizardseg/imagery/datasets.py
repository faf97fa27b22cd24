"""TIFFs, VRTs and whatever else needs GDAL."""

import logging
import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
import simplejpeg
from rasterio._err import CPLE_BaseError
from rasterio.enums import MaskFlags

from lizardseg.errors import ImageError
from lizardseg.imagery import formats
from lizardseg.imagery.bands import choose_bands, to_bytes, white_level
from lizardseg.imagery.photos import HARMLESS_JPEG, PLUGINS, no_warnings, tiff_orientation
from lizardseg.imagery.windows import Patch, Window

_GDAL_CACHE_BYTES = 32 << 20
_GDAL_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # folders hold thousands of tiles
    "GDAL_ENABLE_TIFF_SPLIT": "NO",  # or a single strip poses as rows, each of which decodes all those above it
    "GDAL_NUM_THREADS": "1",  # warnings must arrive on the thread that reads
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # that path does not notice a short file
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
}
_STEP_PX = 1 << 19  # thin strips are decoded this many pixels at a time
_SAMPLES = 24
_listening = threading.local()


def _intercept(record: logging.LogRecord) -> bool:
    heard = getattr(_listening, "heard", None)
    if heard is not None and record.levelno >= logging.WARNING:
        heard.append(record.getMessage())
    return heard is None


@cache
def _set_up_gdal() -> None:
    if "GDAL_CACHEMAX" not in os.environ:
        rasterio.env.set_gdal_config("GDAL_CACHEMAX", _GDAL_CACHE_BYTES)
    for name in ("rasterio._env", "rasterio._err"):
        logging.getLogger(name).addFilter(_intercept)


@contextmanager
def _gdal(path: Path) -> Iterator[None]:
    """Keep GDAL quiet and offline, and raise ImageError for its errors and for the warnings that mean filler pixels."""
    _set_up_gdal()
    outer, heard = getattr(_listening, "heard", None), list[str]()
    _listening.heard = heard
    try:
        with rasterio.Env(**_GDAL_OPTIONS):
            yield
    except (rasterio.errors.RasterioError, rasterio.errors.CRSError, CPLE_BaseError, OSError, UnicodeError) as error:
        raise formats.damaged(path, error.__cause__ or error) from None
    finally:
        _listening.heard = outer
    for message in heard:
        lost = ("Corrupt JPEG", "Premature end", "IO error", "Not enough data", "PackBitsDecode")
        if any(sign in message for sign in lost) and not HARMLESS_JPEG.search(message):
            raise formats.damaged(path, message)


def _box(window: Window) -> rasterio.windows.Window:
    return rasterio.windows.Window(window.x0, window.y0, window.width, window.height)


def _open(path: Path, driver: str) -> Any:
    with no_warnings():
        return rasterio.open(path.absolute(), driver=driver)


def placement(path: Path, driver: str) -> tuple[str, tuple[float, ...]] | None:
    """A file's CRS and the 3×3 matrix from stored pixels to it, from its header or sidecars, if it has both."""
    with _gdal(path), _open(path, driver) as source, no_warnings():
        crs, transform = source.crs.to_wkt() if source.crs else "", source.transform
        if not crs and (prj := formats.sidecar(path, ".prj")):
            crs = prj.read_text(encoding="utf-8-sig", errors="replace")
    return None if not crs or transform.is_identity or transform.is_degenerate else (crs, tuple(transform))


class Dataset:
    """Sizes and pixels are as stored. `step` is the grid to decode by; None if any window is as cheap."""

    def __init__(self, path: Path, driver: str, bands: Sequence[int] | None, orientation: int = 1) -> None:
        self.path, self._driver, self._given = path, driver, bands
        formats.check_sidecars(path)
        self._vrt = formats.vrt_contents(path) if driver == "VRT" else None
        with _gdal(path):
            self._source = source = _open(path, driver)
            self.height, self.width = source.shape
            if not 0 < source.count <= formats.MAX_BANDS or "complex" in source.dtypes[0]:
                raise ImageError(f"{path}: needs 1 to {formats.MAX_BANDS} bands of real numbers, not {source.count}")
            self._structure = source.tags(ns="IMAGE_STRUCTURE")
            self._colours = [colour.name for colour in source.colorinterp]
            self._has_mask = source.mask_flag_enums[0] == [MaskFlags.per_dataset]
            self.chunk = self._chunk(source)
            self._jpeg_tables = self._tables()
            is_tiff_photo = driver == "GTiff" and not source.crs
        self.orientation = tiff_orientation(path) if is_tiff_photo else orientation
        self.step: tuple[int, int] | None = None if self._vrt else self.chunk
        if self.step and self._jpeg_tables is None and self.chunk[0] == self.width:
            self.step = (self.width, self.chunk[1] << (_STEP_PX // math.prod(self.chunk) // 2).bit_length())

    def _chunk(self, source: Any) -> tuple[int, int]:
        if self._vrt:
            for first in (path for path in self._vrt.sources if formats.identify(path) == "GTiff"):
                with _open(first, "GTiff") as part:
                    height, width = part.block_shapes[0]
                    return (self.width if width == part.width == self.width else width), height
        in_one_piece = self._driver in PLUGINS and self._driver != "GTiff"
        return (self.width, self.height) if in_one_piece else source.block_shapes[0][::-1]

    def _tables(self) -> bytes | None:
        """What goes before each JPEG tile's own bytes; None unless the tiles are 8-bit JPEG with all bands in one."""
        source = self._source
        packed = self._structure.get("INTERLEAVE") == "PIXEL" and source.count in (3, 4) and source.dtypes[0] == "uint8"
        if self._driver != "GTiff" or not packed or self._structure.get("COMPRESSION") not in ("JPEG", "YCbCr JPEG"):
            return None
        if self._structure.get("SOURCE_COLOR_SPACE", "YCbCr") != "YCbCr":
            return None
        return bytes.fromhex(source.get_tag_item("JPEGTABLES", "TIFF", bidx=1) or "")[:-2] or b"\xff\xd8"

    @cached_property
    def bands(self) -> tuple[tuple[int, ...], int | None]:
        """The numbers of red, green and blue, and of alpha."""
        return choose_bands(self.path, self._colours, self._source.descriptions, self._given)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """`decode` must run inside this. It is apart because it costs as much as a small tile."""
        with _gdal(self.path):
            yield

    def decode(self, window: Window) -> Patch | None:
        """None where the file stores nothing."""
        stored = self._stored(window)
        if stored is not None and not stored.any():
            self._source.read(1, window=_box(window._replace(x1=window.x0 + 1)))  # raises if the index is what is lost
            return None
        colour, alpha = self._colour_and_alpha(window)
        if self._colours[self.bands[0][0] - 1] == "palette":
            rgba = self._palette[colour[..., 0]]
            colour, alpha = np.ascontiguousarray(rgba[..., :3]), _least(alpha, np.ascontiguousarray(rgba[..., 3]))
        elif colour.dtype != np.uint8 or "NBITS" in self._band_structure:
            colour = to_bytes(colour, self._white)
        alpha = _least(alpha, stored)
        return Patch(colour, None if alpha is None or alpha.min() == 255 else alpha)

    def values(self) -> np.ndarray:
        """(H, W, bands), with no palette applied and nothing scaled."""
        with _gdal(self.path):
            return np.moveaxis(self._source.read(), 0, 2)

    def _stored(self, window: Window) -> np.ndarray | None:
        """0 in the gaps of a sparse TIFF or between a VRT's sources, which GDAL paints black; None if it has none."""
        if self._vrt and self._vrt.filled is not None:
            parts = [Window(round(x), round(y), round(x + w), round(y + h)) for x, y, w, h in self._vrt.filled]
        elif self._driver == "GTiff":
            cells = list(window.cells(*self.chunk))
            parts = [cell for cell in cells if any(self._block("OFFSET", cell, band) for band in self._source.indexes)]
            if len(parts) == len(cells):
                return None
        else:
            return None
        stored = np.zeros((window.height, window.width), np.uint8)
        for part in map(window.overlap, parts):
            if part.width > 0 and part.height > 0:
                stored[part.within(window)] = 255
        return stored

    def _block(self, item: str, cell: Window, band: int = 1) -> int:
        name = f"BLOCK_{item}_{cell.x0 // self.chunk[0]}_{cell.y0 // self.chunk[1]}"
        return int(self._source.get_tag_item(name, "TIFF", bidx=band) or 0)

    def _colour_and_alpha(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """(H, W, 3) in the file's own type, and opacity from the alpha band, the nodata value and the mask."""
        rgb, alpha_band = self.bands
        pixels = self._jpeg_tile(window)
        if pixels is not None and rgb == (1, 2, 3) and pixels.shape[2] == 3:
            colour, alpha = pixels, None
        else:
            if pixels is None:
                wanted = sorted({*rgb, alpha_band or rgb[0]})
                planes = dict(zip(wanted, self._planes(wanted, window), strict=True))
            else:
                planes = dict(enumerate(cv2.split(pixels), 1))
            merge = cv2.merge if planes[rgb[0]].itemsize <= 2 else np.dstack
            colour, alpha = merge([planes[band] for band in rgb]), planes[alpha_band] if alpha_band else None
        if alpha is not None and alpha.dtype != np.uint8:
            alpha = to_bytes(alpha, white_level(alpha.max(keepdims=True)))
        elif alpha is not None and pixels is not None:
            alpha = cv2.threshold(alpha, 127, 255, cv2.THRESH_BINARY)[1]  # JPEG rings around the edge
        nodata = [self._source.nodatavals[band - 1] for band in rgb]
        if None not in nodata and colour.itemsize <= 2:
            alpha = _least(alpha, ~cv2.inRange(colour, tuple(nodata), tuple(nodata)))
        elif None not in nodata or colour.dtype.kind == "f":
            red, green, blue = (~np.isfinite(colour[..., n]) | (colour[..., n] == nodata[n]) for n in range(3))
            alpha = _least(alpha, ~(red & green & blue) * np.uint8(255))
        if self._has_mask:
            alpha = _least(alpha, self._source.read_masks(1, window=_box(window)))
        return colour, alpha

    def _planes(self, bands: list[int], window: Window) -> Any:
        if len({self._source.dtypes[band - 1] for band in bands}) > 1:  # a VRT's alpha need not be as deep as the rest
            return [self._source.read(band, window=_box(window)) for band in bands]
        return self._source.read(bands, window=_box(window))

    def _jpeg_tile(self, window: Window) -> np.ndarray | None:
        """One tile through libjpeg-turbo, thrice as fast as GDAL's libjpeg. None leaves anything odd to GDAL."""
        if self._jpeg_tables is None or len(list(window.cells(*self.chunk))) > 1:
            return None
        room = math.prod(self.chunk) * self._source.count
        self._file.seek(self._block("OFFSET", window))
        data = self._jpeg_tables + self._file.read(min(self._block("SIZE", window), 2 * room + 4096))[2:]
        four = self._source.count == 4
        # Unless its components are named R, G and B, libjpeg takes a three-band tile for YCbCr.
        if not four and ("SOURCE_COLOR_SPACE" in self._structure) == (b"R\x11\x00G\x11" in data[:1024]):
            return None
        try:
            tile = simplejpeg.decode_jpeg(data, "CMYK" if four else "RGB", buffer=np.empty(room, np.uint8))
        except ValueError:
            return None
        x, y = window.x0 % self.chunk[0], window.y0 % self.chunk[1]
        tile = tile[y : y + window.height, x : x + window.width]
        return tile if tile.shape[:2] == (window.height, window.width) else None

    @cached_property
    def _file(self) -> Any:
        return self.path.open("rb")

    @cached_property
    def _band_structure(self) -> dict[str, str]:
        return self._source.tags(self.bands[0][0], ns="IMAGE_STRUCTURE")

    @cached_property
    def _palette(self) -> np.ndarray:
        table = np.zeros((1 << 16, 4), np.uint8)
        entries = self._source.colormap(self.bands[0][0])
        table[list(entries)] = list(entries.values())
        return table

    @cached_property
    def _white(self) -> float:
        """Judged from the same scattered places whichever window is asked for, so that every reader agrees."""
        if "NBITS" in self._band_structure and "int" in self._source.dtypes[0]:
            return 2.0 ** int(self._band_structure["NBITS"]) - 1
        cells = list(Window(0, 0, self.width, self.height).cells(*(self.step or (512, 512))))
        samples = []
        for index in np.random.RandomState(0).permutation(len(cells)):  # its sequence is fixed for all time
            cell = cells[index].clipped(self.width, self.height)
            if (stored := self._stored(cell)) is not None and not stored.any():
                continue
            colour, alpha = self._colour_and_alpha(cell)
            every = max(1, math.isqrt(cell.width * cell.height * min(len(cells), _SAMPLES) >> 18))
            values = (
                colour[::every, ::every] if alpha is None else colour[::every, ::every][alpha[::every, ::every] > 0]
            )
            if (values := values[np.isfinite(values)]).any():
                samples.append(values)
            if len(samples) == _SAMPLES:
                break
        return white_level(np.concatenate(samples)) if samples else 255.0

    def close(self) -> None:
        self._source.close()
        if "_file" in vars(self):
            self._file.close()


def _least(alpha: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    return other if alpha is None else alpha if other is None else np.minimum(alpha, other)
