"""Using GDAL so that it stays small, quiet and offline, and never passes filler off as pixels."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError

from lizardseg.imagery import formats
from lizardseg.imagery.photos import HARMLESS_JPEG, no_warnings
from lizardseg.imagery.remote_source import RemoteSource
from lizardseg.remote import RemotePath

_CACHE_BYTES = 32 << 20
_FARTHEST = 1e12  # map units; a transform with more than this, or with NaN, is damaged
_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # folders hold thousands of tiles
    "GDAL_ENABLE_TIFF_SPLIT": "NO",  # or a single strip poses as rows, each of which decodes all those above it
    "GDAL_NUM_THREADS": "1",  # warnings must arrive on the thread that reads
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # that path does not notice a short file
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
}
_SIGNS_OF_FILLER = ("Corrupt JPEG", "Premature end", "IO error", "Not enough data", "PackBitsDecode")
_listening = threading.local()


def _intercept(record: logging.LogRecord) -> bool:
    heard = getattr(_listening, "heard", None)
    if heard is not None and record.levelno >= logging.WARNING:
        heard.append(record.getMessage())
    return heard is None


@cache
def _set_up() -> None:
    if "GDAL_CACHEMAX" not in os.environ:
        rasterio.env.set_gdal_config("GDAL_CACHEMAX", _CACHE_BYTES)
    for name in ("rasterio._env", "rasterio._err"):
        logging.getLogger(name).addFilter(_intercept)


@contextmanager
def session(path: Path) -> Iterator[None]:
    """Every use of GDAL runs inside one. Its errors become ImageErrors that name `path`."""
    _set_up()
    outer, _listening.heard = getattr(_listening, "heard", None), []
    try:
        with rasterio.Env(**_OPTIONS):
            yield
        check_warnings(path)
    except (rasterio.errors.RasterioError, rasterio.errors.CRSError, CPLE_BaseError, OSError, UnicodeError) as error:
        check_fetched(path)
        raise formats.damaged(path, error.__cause__ or error) from None
    finally:
        _listening.heard = outer


def check_warnings(path: Path) -> None:
    """Raise ImageError if GDAL has made up pixels in this session, which it only warns of."""
    check_fetched(path)
    while _listening.heard:
        message = _listening.heard.pop()
        if any(sign in message for sign in _SIGNS_OF_FILLER) and not HARMLESS_JPEG.search(message):
            raise formats.damaged(path, message)


def check_fetched(path: Path) -> None:
    """Raise RemoteError if any range of this open file has failed, which GDAL may have taken for an empty tile."""
    if isinstance(path, RemotePath):
        path.cache.check()


def open_dataset(path: Path, driver: str) -> Any:
    if isinstance(path, RemotePath):
        return RemoteSource(path)
    with no_warnings():
        return rasterio.open(path.absolute(), driver=driver)


def placement(path: Path, driver: str) -> tuple[str, tuple[float, ...]] | None:
    """A file's CRS, or "", and the 3×3 matrix from stored pixels to it, if its header or sidecars give a matrix."""
    with session(path), open_dataset(path, driver) as source, no_warnings():
        crs, transform = source.crs.to_wkt() if source.crs else "", source.transform
        if not crs and (prj := formats.sidecar(path, ".prj")):
            crs = formats.read_sidecar(prj).decode("utf-8-sig", errors="replace")
    usable = all(abs(term) < _FARTHEST for term in transform) and not transform.is_degenerate
    return (crs, tuple(transform)) if usable and not transform.is_identity else None
