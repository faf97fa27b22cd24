"""The probability of an animal at each pixel, as a cloud-optimized GeoTIFF on the input's own grid."""

import warnings
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError

from lizardseg.imagery import Window
from lizardseg.survey.count.blocks import NODATA
from lizardseg.survey.count.journal import Journal
from lizardseg.survey.count.planning import InputPlan

_CACHE_BYTES = 64 << 20
_PIECE_PX = 4096


def write_probability(path: Path, plan: InputPlan, journal: Journal) -> None:
    """Percentages, with NODATA where nothing was searched. Holds one block at a time. Raises OSError."""
    item, draft, expected = plan.item, path.with_suffix(".draft"), 0
    profile: dict[str, Any] = {"width": item.width_px, "height": item.height_px, "count": 1, "dtype": "uint8"}
    profile |= {"nodata": NODATA, "tiled": True, "compress": "zstd", "zstd_level": 1, "sparse_ok": True}
    if item.georef and item.placement == "georeferenced":
        profile |= {"crs": item.georef.crs, "transform": rasterio.Affine(*item.georef.matrix[:6])}
    try:
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            with rasterio.open(draft, "w", "GTiff", bigtiff="if_safer", **profile) as file:
                file.scales, file.descriptions = (0.01,), ("probability of an animal",)
                for task in plan.tasks:
                    values = cv2.imdecode(np.frombuffer(journal.probability(task.key), np.uint8), cv2.IMREAD_GRAYSCALE)
                    source = task.block.in_source(item.width_px, item.height_px)
                    for cell in source.cells(_PIECE_PX, _PIECE_PX):
                        part = cell.overlap(source)
                        piece = _part(values, source, part)
                        expected += _checksum(piece)
                        file.write(piece, 1, window=((part.y0, part.y1), (part.x0, part.x1)))
            options = {"compress": "deflate", "level": 1, "overview_resampling": "average", "num_threads": "all_cpus"}
            rasterio.shutil.copy(draft, path, "COG", bigtiff="if_safer", **options)
            # GDAL only logs a write that fails as a file is closed.
            with rasterio.open(path) as file:
                if sum(_checksum(file.read(1, window=window)) for _, window in file.block_windows(1)) != expected:
                    raise OSError(f"{path.name} does not hold what was written; the disk may be full")
    except (CPLE_BaseError, rasterio.errors.RasterioError) as error:
        raise OSError(f"{path.name}: {error}") from None
    draft.unlink()


def _checksum(values: np.ndarray) -> int:
    """A sum to which NODATA adds nothing."""
    return NODATA * values.size - round(cv2.sumElems(values)[0])


def _part(values: np.ndarray, source: Window, part: Window) -> np.ndarray:
    """The nearest of `values`, which span `source`, to each pixel of `part`."""
    if values.shape == (source.height, source.width):
        return values[part.within(source)]
    rows, columns = (
        ((np.arange(span.start, span.stop) + 0.5) * new / old).astype(int)
        for span, new, old in zip(part.within(source), values.shape, (source.height, source.width), strict=True)
    )
    return values[rows].take(columns, axis=1)
