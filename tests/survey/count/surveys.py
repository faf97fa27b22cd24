"""Small mosaics for the stand-in model, and ways to look at what a count made of them."""

import csv
import os
from functools import cache
from pathlib import Path

import numpy as np
import rasterio

from tests import flights
from tests.standin import scene

UTM, EAST, NORTH, GSD_M = "EPSG:32633", 500_000.0, 4_000_000.0, 0.002
UPRIGHT = rasterio.Affine(GSD_M, 0, EAST, 0, -GSD_M, NORTH)
SIDE = 768
ANIMALS = [(x + 0.5, y + 0.5) for y in range(60, SIDE, 128) for x in range(50, SIDE, 250)]
SMALL_BLOCKS = "from lizardseg.predict import blocks; blocks.BLOCK_PIXELS, blocks.BLOCK_WIDTH_PX = 1 << 16, 256"
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])}


def mosaic(path, rgb=None, crs=UTM, transform=UPRIGHT, valid=None):
    rgb = scene(SIDE, SIDE, ANIMALS) if rgb is None else rgb
    planes = np.moveaxis(rgb if valid is None else np.dstack([rgb, valid * np.uint8(255)]), 2, 0)
    options = {"tiled": True, "blockxsize": 128, "blockysize": 128, "compress": "deflate", "photometric": "rgb"}
    options |= {} if valid is None else {"alpha": "yes"}
    path.parent.mkdir(exist_ok=True)
    with rasterio.open(path, "w", "GTiff", *rgb.shape[1::-1], len(planes), crs, transform, "uint8", **options) as file:
        file.write(planes)
    return path


def rows(folder):
    with (folder / "detections.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def assert_found(results, places, within_px=1.5):
    found = np.reshape([(one.x_px, one.y_px) for one in results.detections], (-1, 2))
    assert len(found) == len(places)
    assert (np.linalg.norm(found[:, None] - np.array(places), axis=2).min(0) < within_px).all()


def contents(folder):
    """The bytes of each file that a user sees."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {name: path.read_bytes() for path in paths if (name := path.relative_to(folder).as_posix())[0] != "."}


def flight(folder, shots, places_m, taken=None, recorded_height_m=None, **other_tags):
    """Photos of discs that are 20 px across from a height of 30 m."""
    folder.mkdir(parents=True, exist_ok=True)
    lens = {0xA405: 24} | ({0x9003: taken} if taken else {})
    for number, shot in enumerate(shots):
        discs = shot.to_pixels(np.array(places_m, float))
        rgb = scene(0, 0, discs, onto=shot.render(_texture()), radius=10 * 30 / shot.height_m)
        tags = {"RelativeAltitude": recorded_height_m or shot.height_m, "lens": lens} | other_tags
        flights.save_photo(folder / f"{number}.jpg", rgb, *flights.lonlat(shot.east_m, shot.north_m), **tags)
    return folder


_texture = cache(flights.ground_texture)
