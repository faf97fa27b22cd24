import os
import time

import cv2
import numpy as np
import pytest
import rasterio

from lizardseg.app.images import Images
from lizardseg.app.viewing import overviews, tiles
from lizardseg.app.viewing.pixels import NO_IMAGERY
from lizardseg.app.viewing.tiles import Tiles
from lizardseg.imagery import Window
from tests.survey.count.surveys import UPRIGHT, UTM

WIDTH, HEIGHT = 2600, 2200  # No multiple of a tile or a block.
RGB = cv2.resize(np.random.default_rng(0).integers(0, 256, (11, 13, 3), np.uint8), (WIDTH, HEIGHT))
LAYOUTS = {"tiled": {"tiled": True}, "striped": {"blockysize": 16}}


def write(path, rgb=RGB, **layout):
    with rasterio.open(path, "w", "GTiff", *rgb.shape[1::-1], 3, UTM, UPRIGHT, "uint8", **layout) as file:
        file.write(np.moveaxis(rgb, 2, 0))
    return path


def decoded(picture):
    return cv2.imdecode(np.frombuffer(picture.content, np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)


def final_tile(source, *place):
    while not (picture := source.tile(0, *place)).final:
        time.sleep(0.02)
    return decoded(picture)


def assert_shows(shown, window):
    expected = cv2.resize(RGB[window.slices], shown.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(shown - expected).mean() < 4


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(tiles, "_READ_WHOLE_PX", 0)
    monkeypatch.setattr(overviews, "SKETCH_S", 0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tiles_show_the_image_at_every_level_and_exactly_at_full_size(tmp_path, layout):
    source = Tiles(Images([write(tmp_path / "a.tif", **LAYOUTS[layout])], {}), tmp_path / "overviews")
    assert (final_tile(source, 0, 5, 4) == RGB[2048:, 2560:]).all()
    assert_shows(final_tile(source, 1, 1, 2), Window(1024, 2048, 2048, HEIGHT))
    whole = final_tile(source, 3, 0, 0)
    assert whole.shape == (275, 325, 3)
    assert_shows(whole, Window(0, 0, WIDTH, HEIGHT))
    source.close()


def test_an_overview_is_sketched_at_once_and_kept_when_it_is_built(tmp_path, monkeypatch):
    images = Images([write(tmp_path / "a.tif", np.full_like(RGB, 140), tiled=True)], {})
    with monkeypatch.context() as patched:
        patched.setattr(overviews.BuiltOverview, "_build", lambda _: None)
        sketch = Tiles(images, tmp_path / "overviews").tile(0, 3, 0, 0)
    assert not sketch.final
    assert np.abs(decoded(sketch) - 140).max() <= 2
    final_tile(Tiles(images, tmp_path / "overviews"), 3, 0, 0)
    monkeypatch.setattr(overviews.BuiltOverview, "_build", lambda _: None)
    assert Tiles(images, tmp_path / "overviews").tile(0, 3, 0, 0).final


def test_a_files_own_overviews_are_used(tmp_path):
    with rasterio.open(write(tmp_path / "a.tif", tiled=True), "r+") as file:
        file.build_overviews([2, 4, 8], rasterio.enums.Resampling.average)
    picture = Tiles(Images([tmp_path / "a.tif"], {}), tmp_path / "overviews").tile(0, 3, 0, 0)
    assert (picture.final, (tmp_path / "overviews").exists()) == (True, False)
    assert_shows(decoded(picture), Window(0, 0, WIDTH, HEIGHT))


def test_ground_beside_damage_or_an_edge_can_still_be_shown(tmp_path):
    path = write(tmp_path / "cut.tif", np.full((512, 512, 3), 200, np.uint8), tiled=True)
    os.truncate(path, path.stat().st_size - 100_000)
    source = Tiles(Images([path], {}), tmp_path)
    beside_damage, at_edge = (decoded(source.crop(0, Window(at, at, at + 100, at + 100))) for at in (200, -56))
    assert (beside_damage[:56] == 200).all() and (beside_damage[56:, 56:] == NO_IMAGERY).all()
    assert (at_edge[:56] == NO_IMAGERY).all() and (at_edge[56:, 56:] == 200).all()
