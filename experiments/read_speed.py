"""Processor time to read images, beside plain GDAL: python experiments/read_speed.py IMAGE..."""

import sys
import time
import warnings
from collections.abc import Callable

import rasterio

from lizardseg.imagery import Raster, Window

SIDE_PX, OVERLAP_PX, REPEATS = 8192, 128, 3


def windows(path: str) -> list[Window]:
    """Overlapping windows over the image's top-left corner: squares, or bands if it is stored in strips."""
    with Raster(path) as raster:
        striped = raster.chunk[0] >= raster.width
        width, height = raster.width if striped else min(raster.width, SIDE_PX), min(raster.height, SIDE_PX)
        step = (width, max(512, raster.chunk[1])) if striped else (4096, 4096)
    cells = Window(0, 0, width, height).cells(*step)
    return [Window(x0, y0, x1 + OVERLAP_PX, y1 + OVERLAP_PX).clipped(width, height) for x0, y0, x1, y1 in cells]


def ours(path: str, parts: list[Window]) -> None:
    with Raster(path) as raster:
        for part in parts:
            raster.read(part)


def gdal(path: str, parts: list[Window]) -> None:
    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as source:
        for x0, y0, x1, y1 in parts:
            source.read(window=((y0, y1), (x0, x1)))


def seconds(read: Callable[[str, list[Window]], None], path: str, parts: list[Window]) -> float:
    start = time.process_time()
    read(path, parts)
    return time.process_time() - start


if __name__ == "__main__":
    for path in sys.argv[1:]:
        parts = windows(path)
        runs = [[seconds(read, path, parts) for read in (ours, gdal)] for _ in range(REPEATS)]
        best = [min(times) * 1e9 / (parts[-1].x1 * parts[-1].y1) for times in zip(*runs, strict=True)]
        print(f"{path}: lizardseg {best[0]:.1f}, GDAL {best[1]:.1f} core-ms a megapixel")
