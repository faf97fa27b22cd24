"""A TIFF's tiles or strips, decoded without GDAL where that is quicker or safer.

GDAL's libjpeg takes three times as long as libjpeg-turbo, and its DEFLATE can skip the checksum of a damaged tile.
"""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import simplejpeg
from PIL import TiffImagePlugin

from lizardseg.imagery.formats import damaged
from lizardseg.imagery.photos import HARMLESS_JPEG, PILLOW_ERRORS, no_warnings
from lizardseg.imagery.windows import Window

_COG_MARK_BYTES = 4
_BIGTIFF, _BIGTIFF_HEADER_BYTES = 43, 16


def _chunk_offsets(path: Path) -> np.ndarray:
    """Where each chunk of a TIFF's first image starts: 0 if it is absent. Empty if the index cannot be read."""
    with path.open("rb") as file, no_warnings(), suppress(*PILLOW_ERRORS):
        header = file.read(_BIGTIFF_HEADER_BYTES)
        tags = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == _BIGTIFF else header[:8])
        file.seek(tags.next)
        tags.load(file)
        return np.atleast_1d(tags.get(TiffImagePlugin.TILEOFFSETS) or tags.get(TiffImagePlugin.STRIPOFFSETS, ()))
    return np.empty(0)


class TiffChunks:
    """`source` is the same file open in rasterio, which is asked where each chunk lies."""

    def __init__(self, path: Path, source: Any) -> None:
        self._path, self._source = path, source
        self._size: tuple[int, int] = source.block_shapes[0][::-1]
        structure = source.tags(ns="IMAGE_STRUCTURE")
        self._codec = structure.get("COMPRESSION")
        self._predictor = structure.get("PREDICTOR", "1")
        self._planes = source.indexes if structure.get("INTERLEAVE") == "BAND" else (1,)
        self._room = math.prod(self._size) * source.count // len(self._planes) * np.dtype(source.dtypes[0]).itemsize
        self._is_plain = (
            source.count in (3, 4)
            and source.dtypes[0] == "uint8"
            and len(self._planes) == 1
            and "NBITS" not in source.tags(1, ns="IMAGE_STRUCTURE")
            and (
                self._codec == "YCbCr JPEG"
                or (self._codec in ("JPEG", "DEFLATE") and "SOURCE_COLOR_SPACE" not in structure)
            )
        )
        self._jpeg_head = bytes.fromhex(source.get_tag_item("JPEGTABLES", "TIFF", bidx=1) or "")[:-2] or b"\xff\xd8"
        self._file: BinaryIO | None = None

    def stored(self, window: Window) -> list[Window] | None:
        """The window's chunks that a sparse file holds; None if it holds them all."""
        cells = list(window.cells(*self._size))
        held = [cell for cell in cells if any(self._look_up("OFFSET", cell, plane) for plane in self._planes)]
        return None if len(held) == len(cells) else held

    def all_stored(self) -> np.ndarray | None:
        """As `stored` for the whole file, as rows of x0, y0, x1 and y1. To ask GDAL of each would take seconds."""
        width, height = self._size
        shape = (len(self._planes), -(-self._source.height // height), -(-self._source.width // width))
        offsets = _chunk_offsets(self._path)
        if len(offsets) != math.prod(shape) or offsets.all():
            return None
        rows, columns = np.nonzero(offsets.reshape(shape).any(0))
        return np.column_stack([columns, rows, columns + 1, rows + 1]) * (width, height, width, height)

    def spans(self, window: Window) -> list[range]:
        """Where the window's chunks lie in the file, with the marks that a COG has on either side of each."""
        return [
            range(start - _COG_MARK_BYTES, start + self._stored_bytes(cell, plane) + _COG_MARK_BYTES)
            for cell in window.cells(*self._size)
            for plane in self._planes
            if (start := self._look_up("OFFSET", cell, plane))
        ]

    def decode(self, window: Window) -> np.ndarray | None:
        """(H, W, bands) for a tile or a run of strips. None leaves anything unusual to GDAL, after `verify`."""
        cells = list(window.cells(*self._size))
        if not self._is_plain or cells[0].x0 != cells[-1].x0:
            return None
        width, height = self._size
        pixels = np.empty((len(cells) * height, width, self._source.count), np.uint8)
        for cell, out in zip(cells, pixels.reshape(len(cells), -1), strict=True):
            fill = self._inflate if self._codec == "DEFLATE" else self._decode_jpeg
            if fill(self._bytes(cell, 1), out) < cell.overlap(window).y1 - cell.y0:
                return None
        if self._codec == "DEFLATE" and self._predictor == "2":
            imagecodecs.delta_decode(pixels, axis=1, out=pixels)
        return pixels[window.within(cells[0])]

    def verify(self, window: Window) -> None:
        """Raise ImageError if a DEFLATE chunk in the window fails its checksum."""
        if self._codec == "DEFLATE":
            out = np.empty(self._room, np.uint8)
            for cell in window.cells(*self._size):
                for plane in self._planes:
                    self._inflate(self._bytes(cell, plane), out)

    def _look_up(self, item: str, cell: Window, plane: int) -> int:
        name = f"BLOCK_{item}_{cell.x0 // self._size[0]}_{cell.y0 // self._size[1]}"
        return int(self._source.get_tag_item(name, "TIFF", bidx=plane) or 0)

    def _bytes(self, cell: Window, plane: int) -> bytes:
        self._file = self._file or self._path.open("rb")
        self._file.seek(min(self._look_up("OFFSET", cell, plane), 1 << 62))
        return self._file.read(self._stored_bytes(cell, plane))

    def _stored_bytes(self, cell: Window, plane: int) -> int:
        return min(self._look_up("SIZE", cell, plane), 2 * self._room + 4096)

    def _inflate(self, data: bytes, out: np.ndarray) -> int:
        """Returns the number of rows filled."""
        try:
            return len(imagecodecs.deflate_decode(data, out=out.data)) * self._size[1] // len(out) if data else 0
        except imagecodecs.DeflateError as error:
            raise damaged(self._path, error) from None

    def _decode_jpeg(self, data: bytes, out: np.ndarray) -> int:
        """Returns the number of rows filled."""
        four = self._source.count == 4
        # Unless its components are named R, G and B, libjpeg takes three for YCbCr. Four it leaves as they are.
        if not four and (self._codec == "JPEG") != (b"R\x11\x00G\x11" in data[:1024]):
            return 0
        try:
            tile = simplejpeg.decode_jpeg(self._jpeg_head + data[2:], "CMYK" if four else "RGB", buffer=out)
        except ValueError as error:
            if str(error).startswith(("Corrupt", "Premature")) and not HARMLESS_JPEG.search(str(error)):
                raise damaged(self._path, error) from None
            return 0
        return len(tile) if tile.shape[1] == self._size[0] else 0

    def close(self) -> None:
        if self._file:
            self._file.close()
