"""A remote TIFF open in GDAL, which reads it through our ranges and so never touches the network itself."""

import contextvars
import errno
import weakref
from typing import Any, Self

import rasterio

from lizardseg.errors import RemoteError
from lizardseg.imagery.photos import no_warnings
from lizardseg.remote import RemotePath
from lizardseg.remote.ranges import RangeFile

_NAME = "remote.tif"


class _QuietFile(RangeFile):
    """No exception can pass through GDAL. The cache keeps it, and `gdal.session` raises it."""

    def read(self, size: int = -1) -> bytes:
        try:
            return super().read(size)
        except RemoteError:
            return b""


class RemoteSource:
    """Stands for the rasterio dataset.

    rasterio keeps an opener in context variables, and registers it with GDAL without a lock. So each dataset is opened
    and closed in a context of its own, under our lock, whichever thread or Dask task does that.
    """

    def __init__(self, path: RemotePath) -> None:
        ranges, context = path.cache, contextvars.Context()
        path.stat()

        def opener(name: str, mode: str = "rb") -> RangeFile:
            if name.strip("/") != _NAME:
                raise FileNotFoundError(errno.ENOENT, "no sidecar is fetched", name)
            return _QuietFile(ranges)

        with no_warnings(), rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
            self._dataset = context.run(rasterio.open, _NAME, driver="GTiff", opener=opener)
        self.close = weakref.finalize(self, _close, context, self._dataset)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close(context: contextvars.Context, dataset: Any) -> None:
    with no_warnings():
        context.run(dataset.close)
