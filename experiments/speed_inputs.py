"""Write the inputs of experiments/speed.py, apart from any that the folder already has.

    python -m experiments.speed_inputs FOLDER [NAME...] [--data DATA]

Without names, all but the three hectares, which take 14 GB. The lizards are rendered, one a megapixel; put mosaics of
your own in their place to time those. The frame and the sparse files are cut from mosaic.tif.
The penguins, seals and lava are real, and need DATA: see docs/speed.md.
"""

import argparse
import json
import math
import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio

from lizardseg.compose.append import Compositor
from lizardseg.compose.extract import render_cutouts
from lizardseg.config import Compose
from lizardseg.demo_survey import CORNER, CRS, GSD_M, render_scene
from lizardseg.imagery import Raster, Window, read_picture, write_picture

CELL_PX, KINDS_OF_CELL = 1000, 24  # not a power of two, so that animals fall on the seams of tiles
NEW_GROUND_PX, LAVA_CELL_PX = 8000, 300
SPARSE_GROUND_PX, FRAME_PX = (4096, 3072), (5472, 3648)
SPARSE_CORNER_PX = 9216
PEBBLES_A_CELL = 6000
TILED = {"tiled": True, "blockxsize": 512, "blockysize": 512}
LAYOUTS: dict[str, dict[str, Any]] = {
    "jpeg": {"count": 3, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90, **TILED},
    "deflate": {"count": 4, "compress": "deflate", "predictor": 2, "zlevel": 1, "alpha": "yes", **TILED},
    "lzw": {"count": 4, "compress": "lzw", "alpha": "yes"},
}
PLACED = {"crs": CRS, "transform": rasterio.Affine(GSD_M, 0, CORNER[0], 0, -GSD_M, CORNER[1])}


@cache
def lizard_cells() -> list[np.ndarray]:
    rng, compositor = np.random.default_rng(0), Compositor(render_cutouts("lizard", 50, 1), Compose(length_px=(48, 96)))
    return [render_scene(rng, compositor, (CELL_PX, CELL_PX), 1).rgb for _ in range(KINDS_OF_CELL)]


def noise_cells() -> list[np.ndarray]:
    return list(np.random.default_rng(0).integers(0, 256, (KINDS_OF_CELL, CELL_PX, CELL_PX, 3), np.uint8))


def gravel_cells() -> list[np.ndarray]:
    """Grey and brown pebbles of 8 to 50 px, each on its shadow."""
    rng, cells = np.random.default_rng(0), np.full((KINDS_OF_CELL, CELL_PX, CELL_PX, 3), 70, np.uint8)
    for cell in cells:
        for x, y, length, angle in rng.uniform((0, 0, 8, 0), (CELL_PX, CELL_PX, 50, 180), (PEBBLES_A_CELL, 4)):
            size, colour = (
                (length, length * rng.uniform(0.5, 1)),
                rng.uniform(90, 200) * rng.normal((1, 0.95, 0.88), 0.02),
            )
            cv2.ellipse(cell, ((x + 2, y + 3), size, angle), (45, 42, 40), -1, cv2.LINE_AA)
            cv2.ellipse(cell, ((x, y), size, angle), colour.tolist(), -1, cv2.LINE_AA)
        cell[:] = (cell + rng.normal(0, 5, (CELL_PX, CELL_PX, 1))).clip(0, 255)
    return list(cells)


def lava_cells(data: Path) -> list[np.ndarray]:
    pictures = map(read_picture, sorted((data / "iguanas" / "ground").glob("*.jpg")))
    large = [rgb[:LAVA_CELL_PX, :LAVA_CELL_PX] for rgb in pictures if min(rgb.shape[:2]) >= LAVA_CELL_PX]
    return [np.rot90(rgb, turns) for rgb in large for turns in range(4)]


def collage(cells: Sequence[np.ndarray], width: int, height: int) -> Iterable[np.ndarray]:
    """Rows of square cells, drawn at random."""
    rng, side = np.random.default_rng(0), len(cells[0])
    for top in range(0, height, side):
        row = np.hstack([cells[number] for number in rng.integers(len(cells), size=math.ceil(width / side))])
        yield row[: height - top, :width]


def write_rows(
    path: Path, rows: Iterable[np.ndarray], size: tuple[int, int], corner_px: int = 0, **profile: Any
) -> None:
    """A GeoTIFF of `size`, filled downwards from (`corner_px`, `corner_px`)."""
    top = corner_px
    with rasterio.open(path, "w", "GTiff", *size, dtype="uint8", bigtiff="if_safer", **profile) as file:
        for row in rows:
            pixels = cv2.cvtColor(row, cv2.COLOR_RGB2RGBA) if profile["count"] == 4 else row
            file.write(np.moveaxis(pixels, 2, 0), window=((top, top + len(row)), (corner_px, corner_px + row.shape[1])))
            top += len(row)


def mosaic(cells: Callable[[], list[np.ndarray]], side: int, layout: str, path: Path) -> None:
    write_rows(path, collage(cells(), side, side), (side, side), **LAYOUTS[layout], **PLACED)


def corner_of(path: Path, size: tuple[int, int]) -> np.ndarray:
    with Raster(path) as raster:
        return raster.read(Window(0, 0, *size)).rgb


def sparse(side: int, path: Path) -> None:
    """13 megapixels of ground, and no tile stored anywhere else."""
    rows = [corner_of(path.with_name("mosaic.tif"), SPARSE_GROUND_PX)]
    write_rows(path, rows, (side, side), SPARSE_CORNER_PX, sparse_ok=True, **LAYOUTS["deflate"], **PLACED)


def frame(path: Path) -> None:
    write_picture(path, corner_of(path.with_name("mosaic.tif"), FRAME_PX))


def penguins(data: Path, path: Path) -> None:
    shutil.copyfile(data / "penguins" / "valid" / "mosaic.tif", path)
    labels = json.loads((data / "penguins" / "valid" / "labels.json").read_text())
    labels["images"][0]["file_name"] = path.name
    path.with_suffix(".json").write_text(json.dumps(labels))


def repeated_penguins(data: Path, megapixels: float, path: Path) -> None:
    with rasterio.open(data / "penguins" / "valid" / "mosaic.tif") as source:
        pixels, mask, profile = source.read(), source.dataset_mask(), source.profile
    height, times = len(mask), math.ceil(megapixels * 1e6 / mask.size)
    profile |= {"height": times * height, "jpeg_quality": 90}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "w", **profile) as file:
        for top in range(0, times * height, height):
            window = ((top, top + height), (0, mask.shape[1]))
            file.write(pixels, window=window)
            file.write_mask(mask, window=window)


def seals(folder: Path, path: Path, across: int = 20, chosen: slice = slice(None)) -> None:
    """A COCO set's square tiles side by side, and their labels."""
    labels = json.loads((folder / "labels.json").read_text())
    images = labels["images"][chosen]
    side, down = images[0]["width"], len(images) // across
    corners = {
        image["id"]: (side * (n % across), side * (n // across)) for n, image in enumerate(images[: down * across])
    }
    tiles = [read_picture(folder / image["file_name"]) for image in images]
    rows = (np.hstack(tiles[row * across : (row + 1) * across]) for row in range(down))
    write_rows(path, rows, (across * side, down * side), **LAYOUTS["jpeg"])
    labels["images"] = [{"id": 0, "file_name": path.name, "width": across * side, "height": down * side}]
    labels["annotations"] = [
        {**note, "image_id": 0, "bbox": np.add(note["bbox"], (*corners[note["image_id"]], 0, 0)).tolist()}
        for note in labels["annotations"]
        if note["image_id"] in corners
    ]
    path.with_suffix(".json").write_text(json.dumps(labels))


def writers(data: Path | None) -> dict[str, Callable[[Path], None]]:
    generated = {
        "mosaic.tif": partial(mosaic, lizard_cells, 24_000, "jpeg"),
        "deflate.tif": partial(mosaic, lizard_cells, 16_000, "deflate"),
        "lzw.tif": partial(mosaic, lizard_cells, 16_000, "lzw"),
        **{f"hectare-{layout}.tif": partial(mosaic, lizard_cells, 50_000, layout) for layout in LAYOUTS},
        "gravel.tif": partial(mosaic, gravel_cells, NEW_GROUND_PX, "jpeg"),
        "noise.tif": partial(mosaic, noise_cells, NEW_GROUND_PX, "jpeg"),
        **{f"sparse-{side}.tif": partial(sparse, side) for side in (20_000, 200_000)},
        "frame.jpg": frame,
    }
    if not data:
        return generated
    return generated | {
        "lava.tif": partial(mosaic, partial(lava_cells, data), NEW_GROUND_PX, "jpeg"),
        "penguins.tif": partial(penguins, data),
        "penguins-repeated.tif": partial(repeated_penguins, data, 200),
        "seals.tif": partial(seals, data / "seals-boxed" / "valid"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--data", type=Path)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    known = writers(args.data)
    for name in args.names or [name for name in known if not name.startswith("hectare")]:
        if not (args.folder / name).exists():
            known[name](args.folder / name)
            print(args.folder / name, flush=True)


if __name__ == "__main__":
    main()
