from dataclasses import replace

import numpy as np
import pytest
import rasterio
import shapely

from lizardseg.imagery import Pixels, Raster, Window
from lizardseg.labels import rasterise
from lizardseg.models.decoding import Decoding
from lizardseg.predict import blocks
from lizardseg.predict.cascade import Searcher
from lizardseg.predict.nms import suppress_duplicates
from lizardseg.predict.objects import from_mask, logit, sigmoid
from tests.discs import disc_scene
from tests.standin import make_model, scene


def places(detections, threshold=0.5):
    return np.array(sorted((d.x, d.y) for d in detections if d.score >= threshold)).reshape(-1, 2)


def assert_same_places(found, truth, within):
    distances = np.linalg.norm(found[:, None] - np.array(truth), axis=2)
    assert len(found) == len(truth)
    assert distances.min(0).max() < within


def record_looks(searcher):
    """The (height, width) of each picture that the second look is given from now on."""
    network, shapes = searcher._second._network, []
    searcher._second._network = lambda pictures: shapes.append(pictures.shape[1:3]) or network(pictures)
    return shapes


@pytest.mark.parametrize(("exhaustive", "shrink"), [(False, 1), (True, 1), (False, 2), (True, 2)])
def test_animals_on_tile_seams_are_found_once(tmp_path, exhaustive, shrink):
    truth = [(64 * i + dx, 64 * j + dx) for i in range(1, 6) for j, dx in enumerate((0, -0.5, 3, -7), 1)]
    searcher = Searcher(make_model(tmp_path, tile_px=128, shrink=shrink), exhaustive=exhaustive)
    assert_same_places(places(searcher.search(Pixels(scene(371, 301, truth), None)).detections), truth, 1)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("scale", [1, 1.6])
def test_blocks_tile_the_image_and_share_no_animal(tmp_path, monkeypatch, tiled, scale):
    monkeypatch.setattr(blocks, "BLOCK_PIXELS", 256 * 256)
    monkeypatch.setattr(blocks, "BLOCK_WIDTH_PX", 256)
    model, truth = (
        make_model(tmp_path / "model"),
        [(30 + 47.3 * i, 30 + 53.7 * j) for i in range(19) for j in range(16)],
    )
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 933, 901, 3, dtype="uint8", tiled=tiled) as file:
        file.write(scene(933, 901, truth, radius=10 * scale).transpose(2, 0, 1))
    searcher, covered = Searcher(model), np.zeros((901, 933), int)
    with Raster(tmp_path / "a.tif") as raster:
        plan = blocks.plan_blocks(raster, model, (0.002 / scale,) * 2)
        found = suppress_duplicates(
            [d for block in plan for d in blocks.search_block(searcher, raster, block).detections], model.decoding
        )
    for block in plan:
        covered[block.in_source(933, 901).slices] += 1
    assert len(plan) > 2
    assert (covered == 1).all()
    assert_same_places(places(found), truth, 2)


def test_nodata_is_neither_searched_nor_counted(tmp_path):
    searcher, calls = Searcher(make_model(tmp_path, tile_px=128)), []
    scan = searcher._first._with_mask
    searcher._first._with_mask = lambda pictures: calls.append(1) or scan(pictures)
    valid = np.zeros((256, 256), bool)
    valid[:60, :60] = True
    found = searcher.search(Pixels(scene(256, 256, [(30, 30), (80, 30), (200, 200)]), valid), probability=True)
    assert_same_places(places(found.detections), [(30, 30)], 1)
    assert len(calls) == 1
    assert found.probability[30, 30] > 250
    assert not found.probability[~valid].any()


def test_a_crowd_is_looked_at_whole_and_a_lone_animal_in_a_window(tmp_path):
    truth = [(50 + 24 * i, 50 + 24 * j) for i in range(10) for j in range(6)] + [(500, 300)]
    searcher = Searcher(replace(make_model(tmp_path), decoding=Decoding(tta_above=0.5)))
    shapes = record_looks(searcher)
    assert_same_places(places(searcher.search(Pixels(scene(600, 400, truth), None)).detections), truth, 1)
    assert sorted(shapes) == [(64, 64), (192, 288)]


@pytest.mark.parametrize(("tta_above", "off_threshold", "views"), [(0.5, 2, 1), (None, 2, 2), (1, 0.4, 4), (1, 0, 8)])
def test_the_closer_the_call_the_more_views_it_gets(tmp_path, tta_above, off_threshold, views):
    pixels, model = Pixels(scene(96, 96, [(48, 48)]), None), make_model(tmp_path)
    (found,) = Searcher(model).search(pixels).detections
    threshold = float(sigmoid(logit(found.score) - off_threshold))
    searcher = Searcher(replace(model, threshold=threshold, decoding=Decoding(tta_above=tta_above)))
    shapes = record_looks(searcher)
    assert searcher.search(pixels).detections[0].score == pytest.approx(found.score, abs=1e-4)
    assert len(shapes) == views


@pytest.mark.parametrize(("animals", "exhaustive", "looked_at"), [(0, False, 5), (1, False, 12), (0, True, 12)])
def test_a_flood_of_faint_candidates_is_given_up_unless_an_animal_is_among_the_surest(
    tmp_path, animals, exhaustive, looked_at
):
    spots = [(48 + 96 * (n % 4), 48 + 96 * (n // 4)) for n in range(12)]
    rgb = scene(0, 0, spots[:animals], onto=scene(384, 288, spots, strength=0.45))
    searcher = Searcher(replace(make_model(tmp_path), decoding=Decoding(flood_from=5)), exhaustive=exhaustive)
    found = searcher.search(Pixels(rgb, None)).detections
    assert (len(found), len(places(found))) == (looked_at, animals)


def test_only_the_first_looks_doubt_changes_the_score(tmp_path):
    pixels = Pixels(scene(100, 100, [(50, 50)]), None)
    (alone,) = Searcher(make_model(tmp_path / "second-only")).search(pixels).detections
    searcher = Searcher(make_model(tmp_path / "both", first_weight=0.25))
    assert searcher.search(pixels).detections[0].score == alone.score
    scan = searcher._first._heat_only
    searcher._first._heat_only = lambda pictures: {"centres": scan(pictures)["centres"] - 5}
    (found,) = searcher.search(pixels).detections
    doubt = searcher.candidates(pixels)[0, 2]
    assert doubt < -0.5
    assert logit(found.score) == pytest.approx(logit(alone.score) + 0.25 * doubt, abs=0.01)


@pytest.mark.parametrize(("length_px", "count"), [(14, 2), (30, 1)])
def test_an_animal_on_an_edge_counts_if_half_a_body_length_shows(tmp_path, length_px, count):
    searcher = Searcher(replace(make_model(tmp_path), length_px=length_px))
    assert len(searcher.search(Pixels(scene(96, 64, [(0, 32), (50, 32)]), None)).detections) == count


def test_touching_animals_get_an_outline_each(tmp_path):
    found = Searcher(make_model(tmp_path)).search(Pixels(scene(200, 100, [(80, 50), (101, 50)]), None)).detections
    assert [shapely.Polygon(d.outline).area for d in found] == pytest.approx([np.pi * 100] * 2, rel=0.1)


def test_an_outline_holds_exactly_its_masks_pixels():
    mask = np.full((40, 50, 1), -5.0)
    mask[5:9, 3:30] = mask[9:33, 7:8] = mask[33:35, 8:20] = 5
    (found,) = from_mask(mask, -1)
    assert (rasterise([shapely.Polygon(found.outline)], Window(0, 0, 50, 40)) == (mask[..., 0] > 0)).all()
    assert tuple(found.box) == (3, 5, 30, 35)


@pytest.mark.parametrize("size", [(1, 1), (5, 300), (17, 9)])
def test_a_sliver_of_an_image_is_searched(tmp_path, size):
    assert Searcher(make_model(tmp_path)).search(Pixels(scene(*size, []), None)).detections == []


def test_a_real_model_finds_the_same_animals_whatever_the_tile_size(trained):
    rgb, discs = disc_scene(np.random.default_rng(5), 700, 520, 40)
    for tile_px, exhaustive in [(128, False), (224, False), (1024, False), (1024, True)]:
        model = replace(
            trained, config={**trained.config, "predict": {**trained.config["predict"], "tile_px": tile_px}}
        )
        found = Searcher(model, exhaustive=exhaustive).search(Pixels(rgb, None)).detections
        assert_same_places(places(found, trained.threshold), [shape.centroid.coords[0] for _, shape in discs], 4)


def test_a_score_does_not_depend_on_the_threshold_asked_for(tmp_path):
    rgb = scene(480, 64, [])
    for number, strength in enumerate(np.linspace(0.3, 0.9, 7)):
        scene(0, 0, [(36 + 64 * number, 32)], strength=strength, onto=rgb)

    def scores(threshold):
        searcher = Searcher(replace(make_model(tmp_path), gate=0.3), threshold)
        network = searcher._second._network

        def lopsided(pictures):
            """As a real network does, it answers differently for each view, and finds more than the first look."""
            maps = network(pictures)
            maps["centres"][..., 0] += np.linspace(0, 2, maps["centres"].shape[2])
            return maps

        searcher._second._network = lopsided
        return [d.score for d in searcher.search(Pixels(rgb, None)).detections]

    own = scores(None)
    assert len(own) >= 4
    assert scores(0.95) == own
    assert scores(0.1) == own
