"""The probability of an animal at each pixel, as a cloud-optimized GeoTIFF on the input's own grid."""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError

from lizardseg.imagery import Window
from lizardseg.machine import cores
from lizardseg.survey.count.blocks import NODATA
from lizardseg.survey.count.journal import Journal
from lizardseg.survey.count.planning import InputPlan
from lizardseg.survey.results import Input

_CACHE_BYTES = 64 << 20
_PIECE_PX, _TILE_PX = 4096, 512
_DRAFT = {"count": 1, "dtype": "uint8", "nodata": NODATA, "compress": "zstd", "zstd_level": 1, "sparse_ok": True}
_DRAFT |= {"tiled": True, "blockxsize": _TILE_PX, "blockysize": _TILE_PX, "bigtiff": "if_safer"}


def write_probability(path: Path, plan: InputPlan, journal: Journal) -> None:
    """Percentages, with NODATA where nothing was searched. Holds one block at a time. Raises OSError."""
    item = plan.item
    # GDAL takes `name.ovr` for the overview of `name`. Its own resampling would take longer than the search.
    levels = max(math.ceil(math.log2(max(item.width_px, item.height_px) / _TILE_PX)), 0) + 1
    drafts = [path.with_suffix(".draft" + ".ovr" * level) for level in range(levels)]
    try:
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            checksums = _write_drafts(drafts, item, _pieces(plan, journal))
            options = {"compress": "deflate", "level": 1, "sparse_ok": True, "num_threads": cores()}
            rasterio.shutil.copy(drafts[0], path, "COG", bigtiff="if_safer", **options)
            # GDAL only logs a write that fails as a file is closed.
            with rasterio.open(path) as file:
                if any(_checksum(file.read(1, window=_rows_columns(part))) != total for part, total in checksums):
                    raise OSError(f"{path.name} does not hold what was written; the disk may be full")
    except (CPLE_BaseError, rasterio.errors.RasterioError) as error:
        raise OSError(f"{path.name}: {error}") from None
    for draft in drafts:
        draft.unlink()


def _pieces(plan: InputPlan, journal: Journal) -> Iterator[tuple[Window, np.ndarray]]:
    """The searched parts of the input, with their percentages."""
    for task in plan.tasks:
        core, source = task.block.core, task.block.in_source(plan.item.width_px, plan.item.height_px)
        values = np.frombuffer(imagecodecs.zstd_decode(journal.probability(task.key)), np.uint8)
        for part in map(source.overlap, source.cells(_PIECE_PX, _PIECE_PX)):
            yield part, _part(values.reshape(core.height, core.width), source, part)


def _write_drafts(
    drafts: list[Path], item: Input, pieces: Iterator[tuple[Window, np.ndarray]]
) -> list[tuple[Window, int]]:
    """The map, and then each overview at half the size of the last. Returns each piece's checksum."""
    checksums = []
    with ExitStack() as stack:
        files = []
        for level, draft in enumerate(drafts):
            size = (math.ceil(side / 2**level) for side in (item.width_px, item.height_px))
            files.append(stack.enter_context(rasterio.open(draft, "w", "GTiff", *size, num_threads=cores(), **_DRAFT)))
        files[0].scales, files[0].descriptions = (0.01,), ("probability of an animal",)
        if item.georef and item.placement == "georeferenced":
            files[0].crs, files[0].transform = item.georef.crs, rasterio.Affine(*item.georef.matrix[:6])
        for part, piece in pieces:
            checksums.append((part, _checksum(piece)))
            for file in files:
                file.write(piece, 1, window=_rows_columns(part))
                part, piece = _halved(part, piece)
    return checksums


def _halved(part: Window, values: np.ndarray) -> tuple[Window, np.ndarray]:
    """The highest of each two by two pixels, so that an animal still shows from afar."""
    half = Window(part.x0 // 2, part.y0 // 2, (part.x1 + 1) // 2, (part.y1 + 1) // 2)
    borders = (side % 2 for side in (part.y0, part.y1, part.x0, part.x1))
    ranks = cv2.copyMakeBorder(values + 1, *borders, cv2.BORDER_CONSTANT)  # NODATA wraps round to the lowest
    rows = np.maximum(ranks[::2], ranks[1::2])
    return half, np.maximum(rows[:, ::2], rows[:, 1::2]) - 1


def _rows_columns(part: Window) -> tuple[tuple[int, int], tuple[int, int]]:
    return (part.y0, part.y1), (part.x0, part.x1)


def _checksum(values: np.ndarray) -> int:
    return round(cv2.sumElems(values)[0])


def _part(values: np.ndarray, source: Window, part: Window) -> np.ndarray:
    """The nearest of `values`, which span `source`, to each pixel of `part`."""
    if values.shape == (source.height, source.width):
        return values[part.within(source)]
    rows, columns = (
        ((np.arange(span.start, span.stop) + 0.5) * new / old).astype(int)
        for span, new, old in zip(part.within(source), values.shape, (source.height, source.width), strict=True)
    )
    return values[rows].take(columns, axis=1)
