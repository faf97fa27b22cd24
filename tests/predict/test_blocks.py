import numpy as np
import pytest
import rasterio

from lizardseg.imagery import Raster
from lizardseg.predict import blocks
from lizardseg.predict.cascade import Searcher
from tests.standin import make_model, scene

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def search(model, path):
    searcher = Searcher(model)
    with Raster(path) as raster:
        plan = blocks.plan_blocks(raster, model, None)
        found = blocks.join_blocks(model, [blocks.search_block(searcher, raster, block).detections for block in plan])
    return plan, sorted((round(d.x, 6), round(d.y, 6), d.score) for d in found)


def test_scores_are_exactly_the_same_whatever_the_blocks_and_threads(tmp_path, monkeypatch):
    rng, model = np.random.default_rng(0), make_model(tmp_path / "model", tile_px=192)
    rgb = rng.integers(60, 120, (400, 500, 3), np.uint8)
    for x, y, strength in rng.uniform((0, 0, 0.4), (500, 400, 1), (80, 3)):
        scene(0, 0, [(x, y)], strength=strength, onto=rgb)
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 500, 400, 3, dtype="uint8", tiled=True) as file:
        file.write(rgb.transpose(2, 0, 1))
    (_,), whole = search(model, tmp_path / "a.tif")
    monkeypatch.setattr(blocks, "BLOCK_PIXELS", 256 * 256)
    monkeypatch.setattr(blocks, "BLOCK_WIDTH_PX", 256)
    monkeypatch.setenv("LIZARDSEG_THREADS", "1")
    plan, in_blocks = search(model, tmp_path / "a.tif")
    assert len(plan) == 4
    assert len(whole) > 50
    assert in_blocks == whole


@pytest.mark.parametrize("options", [{}, {"bigtiff": "yes"}, {"endianness": "big"}, {"interleave": "band"}])
def test_a_sparse_file_is_searched_only_where_it_stores_tiles(tmp_path, options):
    corners, side = [(5120, 7680), (29_952, 512)], 40_000
    profile = {"dtype": "uint8", "tiled": True, "sparse_ok": True, "compress": "deflate", **options}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", side, side, 3, **profile) as file:
        for x, y in corners:
            file.write(scene(256, 256, [(100, 50)]).transpose(2, 0, 1), window=((y, y + 256), (x, x + 256)))
    plan, found = search(make_model(tmp_path / "model"), tmp_path / "a.tif")
    assert [(round(x) - 100, round(y) - 50) for x, y, _ in found] == corners
    assert sum(block.core.width * block.core.height for block in plan) == 2 * 960**2


def test_a_file_that_stores_nothing_has_one_block(tmp_path):
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 9000, 300, 3, dtype="uint8", tiled=True, sparse_ok=True).close()
    plan, found = search(make_model(tmp_path / "model"), tmp_path / "a.tif")
    assert (len(plan), found) == (1, [])
