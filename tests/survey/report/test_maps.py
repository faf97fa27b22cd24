import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely

from lizardseg.imagery import Georef, write_picture
from lizardseg.survey.report.maps import draw_maps
from tests.survey.report_surveys import EAST, NORTH, UTM, animal, mosaic, photo, reprojected, survey


def maps_of(folder, inputs, animals):
    return draw_maps(survey(folder, inputs, animals), animals, None)


def test_a_south_up_image_is_turned_north_up_with_its_animals(tmp_path):
    preview = np.zeros((100, 100, 3), np.uint8)
    preview[10:30, 10:30, 0] = 255
    write_picture(tmp_path / "preview.png", preview)
    turned = Georef(UTM, (-0.1, 0, EAST, 0, 0.1, NORTH, 0, 0, 1))
    (drawn,) = maps_of(tmp_path, [replace(mosaic(), georef=turned, preview="preview.png")], [animal(200, 200)])
    x, y = map(float, re.findall(r"[\d.]+", "".join(drawn.marks.values()))[:2])
    assert (x, y) == pytest.approx((900, 800), abs=1)
    assert cv2.imdecode(np.frombuffer(drawn.jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)[800, 900, 0] > 240


def test_the_scale_bar_is_true_in_web_mercator(tmp_path):
    east, north = reprojected(shapely.Point(10, 60), "EPSG:4326", "EPSG:3857").coords[0]
    (drawn,) = maps_of(tmp_path, [mosaic(east=east, north=north, size=(2000, 1000), crs="EPSG:3857")], [])
    metres, pixels = drawn.scale
    assert metres / pixels * drawn.width == pytest.approx(100, rel=0.005)
    assert drawn.centre == pytest.approx((10, 60), abs=0.002)


def test_an_even_density_is_level_up_to_the_edge_of_the_searched_ground(tmp_path):
    animals = [animal(x, y) for x in range(4, 1000, 8) for y in range(5, 500, 10)]  # 12,500 a hectare
    searched = shapely.box(0, 0, 1000, 500)
    (drawn,) = maps_of(tmp_path, [mosaic(searched=searched)], animals)
    assert drawn.levels[-1] == 10_000
    ring = np.reshape(re.findall(r"\d+", drawn.bands[-1]), (-1, 2)).astype(int)
    assert shapely.Polygon(ring).area == pytest.approx(drawn.width * drawn.height, rel=0.02)


def test_distant_sites_get_a_map_each_and_neighbours_share_one(tmp_path):
    inputs = [mosaic(), mosaic("next.tif", EAST + 100), mosaic("far.tif", crs="EPSG:32718"), photo()]
    maps = maps_of(tmp_path, inputs, [animal(5, 5, item.image) for item in inputs])
    assert [(m.title, m.count, m.unit) for m in maps] == [
        ("Site 1: far.tif", 1, "m"),
        ("Site 2: site.tif and 1 more", 2, "m"),
        ("photo.jpg", 1, "px"),
    ]


@pytest.mark.parametrize("seed", range(15))
def test_any_shape_of_ground_can_be_drawn(tmp_path, seed):
    rng = np.random.default_rng(seed)
    inputs, animals = [], []
    for i in range(rng.integers(1, 10)):
        size = tuple(rng.choice([1, 7, 900, 60_000], 2).tolist())
        ground = shapely.MultiPoint(rng.random((5, 2)) * size).convex_hull
        item = mosaic(f"{i}.tif", EAST + int(rng.choice([0, 300, 90_000])) * i, size=size, searched=ground)
        inputs.append(item if rng.random() < 0.8 else replace(photo(item.image, size), searched=ground))
        animals += [animal(*ground.centroid.coords[0], item.image)] * rng.integers(3)
    maps = maps_of(tmp_path, inputs, animals)
    assert sum(drawn.count for drawn in maps) == len(animals)
    assert all(0 < drawn.scale[1] < drawn.width / 3 for drawn in maps)


def test_an_animal_of_a_frame_that_kept_no_ground_is_marked(tmp_path):
    (drawn,) = maps_of(tmp_path, [mosaic(), mosaic("b.tif", searched=shapely.Polygon())], [animal(200, 300, "b.tif")])
    x, y = map(float, re.findall(r"[\d.]+", "".join(drawn.marks.values()))[:2])
    assert (x, y) == pytest.approx((300, 300), abs=1)


def test_sites_share_one_scale_of_colours(tmp_path):
    crowd = [animal(x, y) for x in range(10, 1000, 20) for y in range(10, 1000, 20)]
    few = [animal(x, 500, "far.tif") for x in (100, 900)]
    dense, sparse = maps_of(tmp_path, [mosaic(), mosaic("far.tif", EAST + 9000)], crowd + few)
    assert dense.levels == sparse.levels
    assert all(dense.bands[-1:]) and not any(sparse.bands)


def test_a_row_of_small_plots_far_apart_gets_a_map_each(tmp_path):
    inputs = [mosaic(f"{i}.tif", EAST + 2000 * i, size=(100, 100)) for i in range(9)]
    assert len(maps_of(tmp_path, inputs, [])) == 9


def test_ground_that_failed_is_marked(tmp_path):
    item = replace(mosaic(searched=shapely.box(0, 0, 500, 1000)), error="damaged")
    (drawn,) = maps_of(tmp_path, [item], [])
    rgb = cv2.imdecode(np.frombuffer(drawn.jpeg, np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)
    redness = rgb[500, :, 0] - rgb[500, :, 2]
    assert drawn.failed and redness[350] < 30 < redness[850]
