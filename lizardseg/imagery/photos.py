"""JPEG, PNG, BMP and WebP files, which decode in one piece, and EXIF orientation."""

import io
import re
import struct
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from lizardseg.errors import ImageError
from lizardseg.imagery.bands import checked_bands
from lizardseg.imagery.formats import MAX_CHUNK_BYTES, RAW_PHOTO, RETILE, damaged
from lizardseg.imagery.windows import Patch, Window

PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "BMP": "Bmp", "WEBP": "WebP"}
# What libjpeg says of sound files from some cameras: odd headers, or a little padding after the pixels.
HARMLESS_JPEG = re.compile(
    r"Invalid SOS|JFIF revision|subsampling|extraneous bytes before marker 0x(?!d\d)| [12]?\d extraneous .* 0xd9"
)
PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error)
_ORIENTATION_TAG = 274
_WARNINGS_LOCK = threading.RLock()


@contextmanager
def no_warnings() -> Iterator[None]:
    """`catch_warnings` swaps a global, so threads must take turns."""
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        yield


def _open(file: Path | io.BytesIO, driver: str) -> Any:
    """Not `Image.open`, whose process-wide size limit is below ours."""
    name = PLUGINS[driver]
    plugin = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    with no_warnings():
        return plugin(file)


def _orientation(read_exif: Callable[[], Any]) -> int:
    try:
        with no_warnings():
            value = read_exif().get(_ORIENTATION_TAG)
    except PILLOW_ERRORS:
        return 1  # as viewers do when EXIF is broken
    return int(value) if value in range(1, 9) else 1


def tiff_orientation(path: Path) -> int:
    """The orientation of a TIFF photo, which GDAL does not report.

    Raises ImageError for a raw photo under a TIFF's name, of which GDAL would read only the preview.
    """

    def read_exif() -> Image.Exif:
        exif.load_from_fp(file)
        return exif

    exif = Image.Exif()
    with path.open("rb") as file:
        orientation = _orientation(read_exif)
    if ExifTags.Base.DNGVersion in exif:
        raise ImageError(f"{path}: {RAW_PHOTO}")
    return orientation


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Stored pixels as a viewer shows them, for an EXIF orientation from 1 to 8."""
    if orientation > 4:
        pixels = cv2.transpose(pixels) if pixels.dtype == np.uint8 else pixels.swapaxes(0, 1)
    flip = (None, 1, -1, 0)[(orientation - 1) % 4]
    return np.ascontiguousarray(pixels) if flip is None else cv2.flip(pixels, flip)


def upright_to_stored(orientation: int, width: int, height: int) -> np.ndarray:
    """The 3×3 matrix from pixel coordinates in an upright image of this size to those in the file."""
    turn = (orientation - 1) % 4
    x = (-1, 0, width) if turn in (1, 2) else (1, 0, 0)
    y = (0, -1, height) if turn in (2, 3) else (0, 1, 0)
    return np.array([y, x, (0, 0, 1)] if orientation > 4 else [x, y, (0, 0, 1)], float)


class Photo:
    """Opening reads only the header. Sizes and pixels are as stored, not upright."""

    def __init__(self, path: Path, driver: str, bands: Sequence[int] | None) -> None:
        self.path, self._driver, self._bands = path, driver, bands
        if path.stat().st_size > MAX_CHUNK_BYTES:
            raise ImageError(f"{path}: is over the limit of {MAX_CHUNK_BYTES >> 30} GB for one piece; {RETILE}")
        try:
            with _open(path, driver) as image:
                self.width, self.height = image.size
                self.orientation = _orientation(lambda: Image.Image.getexif(image))  # PNG's own would decode it all
                self._mode = image.mode
                self.is_grey: bool = image.mode in ("1", "L", "LA")
                self.marks_nodata: bool = image.has_transparency_data
                self.is_16_bit = driver == "PNG" and any(";16" in tile[3] for tile in image.tile)
        except PILLOW_ERRORS as error:
            raise damaged(path, error) from None
        self.lossy = driver == "JPEG"
        self.chunk = self.step = (self.width, self.height)
        if bands:
            self._bands = checked_bands(path, bands, 4 if self._mode == "RGBA" else 3)

    def decode(self, window: Window) -> Patch:
        """`window` is the whole picture, since that is the only step."""
        pixels = self._decode(as_colour=True)
        has_alpha = pixels.shape[2] == 4 and 4 not in (self._bands or ())
        alpha = cv2.extractChannel(pixels, 3) if has_alpha else None
        if self._bands and self._bands != (1, 2, 3):
            return Patch(cv2.merge([cv2.extractChannel(pixels, band - 1) for band in self._bands]), alpha)
        return Patch(cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB) if has_alpha else pixels, alpha)

    def values(self) -> np.ndarray:
        """(H, W, bands), with no palette applied."""
        pixels = self._decode(as_colour=False)
        return np.atleast_3d(pixels.astype(np.uint8) if pixels.dtype == bool else pixels)

    def _decode(self, as_colour: bool) -> np.ndarray:
        try:
            data = self.path.read_bytes()
            if self._driver == "JPEG":
                try:
                    space = "GRAY" if self._mode == "L" and not as_colour else "RGB"
                    pixels = simplejpeg.decode_jpeg(data, "CMYK" if self._mode == "CMYK" else space)
                    if self._mode != "CMYK":
                        return pixels
                except ValueError as error:
                    if not HARMLESS_JPEG.search(str(error)):
                        raise
            if self._driver == "PNG":
                _open(io.BytesIO(data), "PNG").verify()  # decoding does not look at the checksums
            image = _open(io.BytesIO(data), self._driver)
            mode = "RGBA" if image.has_transparency_data else "RGB"
            return np.asarray(image.convert(mode) if as_colour and image.mode != mode else image)
        except PILLOW_ERRORS as error:
            raise damaged(self.path, error) from None

    def close(self) -> None:
        """No file is held open."""
