import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

from lizardseg.config import load_config
from lizardseg.errors import ConfigError, LabelError
from lizardseg.training.counter.few_clicks.clicks import read_clicks
from lizardseg.training.counter.few_clicks.cutouts import cut_out
from lizardseg.training.counter.few_clicks.finds import SAME_ANIMAL, non_max_suppressed, on_searched_ground
from lizardseg.training.counter.few_clicks.probe import Scan
from lizardseg.training.counter.few_clicks.thinning import thinned
from lizardseg.training.counter.few_clicks.tiles import TileSample, sample_tiles
from lizardseg.training.counter.options import LabelOptions, PasteOptions
from tests.training.few_clicks.colonies import LENGTHS, write_points

MARKS = [(100.5, 3.5), (1500.5, 1200.5), (2990.5, 1990.5)]


def clicks_of(labels, images, length_px=LENGTHS, searched=None):
    return read_clicks(
        LabelOptions(labels, images=images, searched=searched), PasteOptions(length_px=length_px), load_config()
    )


def mosaic(path, **layout):
    """3,000 by 2,000 px of green, with a red square on each mark and nodata in the lower left."""
    rgba = np.tile(np.array([40, 120, 40, 255], np.uint8)[:, None, None], (1, 2000, 3000))
    for x, y in np.array(MARKS, int):
        rgba[0, max(y - 8, 0) : y + 9, x - 8 : x + 9] = 255
    rgba[:, 1000:, :1000] = 0
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.01, 0, 4e5, 0, -0.01, 58e5)}
    with rasterio.open(
        path, "w", "GTiff", 3000, 2000, 4, dtype="uint8", photometric="rgb", alpha="yes", **place, **layout
    ) as file:
        file.write(rgba)
    return path


@pytest.mark.parametrize("layout", [{"tiled": True}, {}])
@pytest.mark.parametrize("length_px", [12, 200])
def test_a_sample_is_bounded_and_has_each_mark_on_its_animal(tmp_path, layout, length_px):
    labels = write_points(tmp_path / "clicks.csv", [("site.tif", *mark) for mark in MARKS])
    clicks = clicks_of(labels, mosaic(tmp_path / "site.tif", **layout), (length_px, length_px))
    sample = sample_tiles(clicks, 0.2, np.random.default_rng(0))
    assert sample.length_px == pytest.approx(min(length_px, 48))
    assert 0.2 <= sample.megapixels < 2
    for (number, x, y), mark in zip(sample.marks, MARKS, strict=True):
        tile = sample.tiles[int(number)]
        assert tile.pixels.rgb[int(y), int(x), 0] > 200
        np.testing.assert_allclose(tile.to_file(np.array([x, y])), mark, atol=0.01)


def test_a_click_on_nodata_or_off_the_image_is_named(tmp_path):
    site = mosaic(tmp_path / "site.tif", tiled=True)
    labels = write_points(tmp_path / "clicks.csv", [("site.tif", *mark) for mark in (*MARKS, (500, 1500))])
    with pytest.raises(LabelError, match=r"\(500, 1500\) px lies off the imagery"):
        sample_tiles(clicks_of(labels, site), 0.2, np.random.default_rng(0))
    write_points(labels, [("site.tif", x + 2000, y) for x, y in MARKS])
    with pytest.raises(LabelError, match="lie off their image"):
        clicks_of(labels, site)


def test_too_few_marks_and_points_without_a_length_are_refused(colony, tmp_path):
    with pytest.raises(LabelError, match="mark 2 animals; mark at least 3"):
        clicks_of(write_points(tmp_path / "two.csv", colony.animals[:2]), colony.images)
    with pytest.raises(ConfigError, match="--length-px MIN MAX"):
        clicks_of(colony.clicks, colony.images, None)


def test_lines_give_the_length(colony, tmp_path):
    rows = [f'0.png,"LINESTRING (10 {y}, 100 {y})"' for y in (20, 60, 100)]
    (tmp_path / "lines.csv").write_text("\n".join(["image,wkt", *rows]))
    clicks = clicks_of(tmp_path / "lines.csv", colony.images, None)
    assert (clicks.length_px, clicks.seen_length_px) == pytest.approx((90, 48), abs=0.01)


def test_finds_inside_a_searched_polygon_are_known_to_be_false(colony, tmp_path):
    (tmp_path / "plots.csv").write_text('image,wkt\n3.png,"POLYGON ((0 0, 200 0, 0 200, 0 0))"\n')
    clicks = clicks_of(colony.clicks, colony.images, searched=tmp_path / "plots.csv")
    tiles = sample_tiles(clicks, 9, np.random.default_rng(0)).tiles
    finds = np.array([(number, xy, xy) for number in range(len(tiles)) for xy in (90, 110)])
    inside = finds[on_searched_ground(tiles, finds)]
    assert [(tiles[number].truth.path.name, x) for number, x, _ in inside] == [("3.png", 90)]
    with pytest.raises(LabelError, match="takes polygons"):
        clicks_of(colony.clicks, colony.images, searched=colony.clicks)


def test_an_animal_is_cut_out_from_its_point_and_bare_ground_is_not(colony):
    sample = sample_tiles(clicks_of(colony.clicks, colony.images), 9, np.random.default_rng(0))
    for site in sample.marks:
        rgba = cut_out(sample, site, 0, LENGTHS).rgba
        body = rgba[rgba[..., 3] > 0]
        assert (body[:, 0] > 200).all()
        assert np.pi / 8 * LENGTHS[0] ** 2 < len(body) < np.pi / 8 * (LENGTHS[1] + 4) ** 2
    assert cut_out(sample, np.array([0, 104, 104]), 0, LENGTHS) is None


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.integers(0, 60))
def test_suppression_keeps_finds_apart_and_drops_only_those_beside_a_surer_one(seed, count):
    found = np.random.default_rng(seed).uniform((0, 0, -3, 10), (80, 80, 3, 60), (count, 4))
    kept = non_max_suppressed(found)

    def same(a, b):
        return np.hypot(*(a[:2] - b[:2])) < SAME_ANIMAL * (a[3] + b[3]) / 2

    assert not any(same(a, b) for i, a in enumerate(kept) for b in kept[:i])
    assert all(any(same(one, other) and other[2] >= one[2] for other in kept) for one in found)


def test_thinning_keeps_each_mark_and_find_on_its_own_tile():
    rng, tiles = np.random.default_rng(0), tuple(f"tile {number}" for number in range(200))
    # A site's x is the number that its tile began with.
    numbers = rng.integers(200, size=3000)
    finds = np.column_stack([numbers, numbers, np.zeros((3000, 3))])
    marks = np.array([[7, 7, 0], [199, 199, 0]])
    sample = TileSample(tiles, marks, np.zeros(2, int), np.zeros(2, bool), ("seal",), 30)
    fewer, scan, animals = thinned(sample, Scan(finds, numbers, finds[:0], np.zeros(2)), 1200, rng)
    assert (len(fewer.marks), len(fewer.tiles), animals) == (2, pytest.approx(100, abs=20), pytest.approx(600, abs=120))
    assert all(fewer.tiles[int(tile)] == f"tile {int(x)}" for tile, x in [*fewer.marks[:, :2], *scan.finds[:, :2]])
    assert scan.labels.tolist() == scan.finds[:, 1].tolist()
    assert thinned(sample, Scan(finds, numbers, finds[:0], np.zeros(2)), 500, rng)[0].tiles == tiles
