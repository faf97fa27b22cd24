import csv

import numpy as np
import pyproj
import pytest
import shapely
from scipy import stats

from lizardseg.errors import LizardsegError
from lizardseg.files import write_json
from lizardseg.survey.boundary import Boundary
from lizardseg.survey.report.habitat_use import habitat_table
from lizardseg.survey.report.habitats import OUTSIDE, Habitats, load_habitats, read_habitats
from lizardseg.survey.report.reporting import report
from lizardseg.survey.report.selection import NOT_MEASURED, selection
from tests.survey.report_surveys import (
    EAST,
    GRID_HA,
    NORTH,
    UTM,
    animal,
    layer,
    mosaic,
    photo,
    reprojected,
    strip,
    survey,
)


def table_of(folder, inputs, animals, features, crs=UTM, **options):
    results = survey(folder, inputs, animals, **options)
    return habitat_table(results, read_habitats(layer(folder / "h.geojson", features, crs)), results.detections)


def shares(table):
    """Each habitat's count and its area in hectares of the grid."""
    return {row.habitat: (row.count, round(row.area_ha / GRID_HA, 5)) for row in table.rows}


def test_selection_agrees_with_a_worked_example(tmp_path):
    # 100 animals on 10%, 30% and 60% of the ground: ratios 0.4/0.1, 0.3/0.3 and 0.3/0.6, which sum to 5.5.
    animals = [animal(x, y) for x, many in ((50, 40), (250, 30), (700, 30)) for y in range(100, 100 + many)]
    features = [(strip(-9, 10), "a"), (strip(10, 40), "b"), (strip(40, 109), "c")]
    rows = table_of(tmp_path, [mosaic()], animals, features).rows
    assert [row.selection_ratio for row in rows] == pytest.approx([4, 1, 0.5], rel=1e-5)
    assert [row.standardised_ratio for row in rows] == pytest.approx([8 / 11, 2 / 11, 1 / 11], rel=1e-5)
    assert [row.selection_se for row in rows] == pytest.approx([0.48990, 0.15275, 0.07638], abs=1e-5)
    assert [row.density_per_ha * GRID_HA for row in rows] == pytest.approx([400, 100, 50], rel=1e-5)
    assert [row.verdict for row in rows] == [NOT_MEASURED] * 3
    for row, share in zip(rows, (0.1, 0.3, 0.6), strict=True):
        exact = np.array(stats.binomtest(row.count, 100).proportion_ci(1 - 0.05 / 3)) / share
        assert (row.selection_low, row.selection_high) == pytest.approx(exact, rel=1e-5)
        assert stats.poisson.cdf(row.count, row.density_high * row.area_ha) == pytest.approx(0.025)
        assert stats.poisson.sf(row.count - 1, row.density_low * row.area_ha) == pytest.approx(0.025)


@pytest.mark.parametrize("animals", [8, 300])
def test_the_intervals_hold_all_true_ratios_together(animals):
    areas, ratios = {"a": 0.02, "b": 0.28, "c": 0.7}, np.array([5, 2, 0.34 / 0.7])
    draws = np.random.default_rng(0).multinomial(animals, ratios * list(areas.values()), 1000)
    held = [
        all(
            row.selection_low <= true <= row.selection_high
            for row, true in zip(selection(areas, counts, ""), ratios, strict=True)
        )
        for counts in draws.tolist()
    ]
    assert np.mean(held) >= 0.94


CRSS = {
    "metres": ("EPSG:32610", 0.5),
    "feet": ("EPSG:2285", 1.5),
    "degrees": ("EPSG:4326", 5e-6),
    "mercator": ("EPSG:3857", 0.7),
}


@pytest.mark.parametrize("image", CRSS)
@pytest.mark.parametrize("polygons", CRSS)
def test_areas_are_geodesic_whatever_the_units(tmp_path, image, polygons):
    crs, step = CRSS[image]
    east, north = reprojected(shapely.Point(-122.3, 48.5), "EPSG:4326", crs).coords[0]
    item = mosaic(east=east, north=north, size=(4000, 4000), gsd_m=step, crs=crs)
    patch = shapely.Polygon([(-122.298, 48.498), (-122.285, 48.497), (-122.29, 48.488)]).segmentize(1e-4)
    features = [(reprojected(patch, "EPSG:4326", CRSS[polygons][0]), "a")]
    inside, outside = table_of(tmp_path, [item], [], features, CRSS[polygons][0]).rows
    assert inside.area_ha * 1e4 == pytest.approx(
        abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(patch)[0]), rel=1e-5
    )
    assert inside.area_ha + outside.area_ha == pytest.approx(item.area_ha)


@pytest.mark.parametrize("order", [1, -1])
def test_where_habitats_overlap_the_smaller_polygon_has_the_ground(tmp_path, order):
    features = [(strip(0, 80), "grass"), (strip(10, 30, 10, 30), "rock"), (strip(70, 90), "grass")][::order]
    table = table_of(tmp_path, [mosaic()], [animal(200, 200), animal(750, 500), animal(950, 500)], features)
    assert shares(table) == {"grass": (1, 0.86), "rock": (1, 0.04), OUTSIDE: (1, 0.1)}
    assert table.overlap_ha == pytest.approx(0.04 * GRID_HA, rel=1e-4)


def test_only_searched_ground_is_available_and_an_animal_on_an_edge_counts_once(tmp_path):
    item = mosaic(searched=shapely.box(0, 0, 600, 500))
    features = [(strip(0, 50), "a"), (strip(50, 60), "b"), (strip(60, 100), "beside"), (strip(900, 999), "far")]
    table = table_of(tmp_path, [item], [animal(500, 200), animal(10, 10, counted=False)], features)
    assert shares(table) == {"a": (0, 0.25), "b": (1, 0.05), "beside": (0, 0), "far": (0, 0)}
    empty, _, beside, _ = table.rows
    assert (empty.selection_ratio, empty.selection_low, empty.verdict) == (0, 0, NOT_MEASURED)
    assert empty.selection_high == pytest.approx((1 - 0.0125) / (5 / 6), rel=1e-4)
    assert (beside.density_per_ha, beside.selection_ratio, beside.verdict) == (None, None, "not searched")
    assert table.overlap_ha == 0


def test_with_no_animals_there_is_a_density_limit_but_no_ratio(tmp_path):
    (row,) = table_of(tmp_path, [mosaic()], [], [(strip(-9, 109), "a")]).rows
    assert (row.density_per_ha, row.selection_ratio, row.verdict) == (0, None, NOT_MEASURED)
    assert row.density_high == pytest.approx(-np.log(0.025) / GRID_HA, rel=1e-4)


def test_inputs_in_different_crss_add_up_and_those_with_no_position_are_left_out(tmp_path):
    east, north = reprojected(shapely.Point(EAST + 300, NORTH), UTM, "EPSG:3857").coords[0]
    inputs = [mosaic(), mosaic("web.tif", east, north, crs="EPSG:3857"), photo()]
    table = table_of(tmp_path, inputs, [animal(5, 5, item.image) for item in inputs], [(strip(-9, 999), "a")])
    assert [(row.count, row.area_ha) for row in table.rows] == [
        (2, pytest.approx(inputs[0].area_ha + inputs[1].area_ha))
    ]
    assert table.unplaced == 1


def test_each_class_has_its_own_rows(tmp_path):
    animals = [animal(100, 5, label="pup"), animal(900, 5, label="adult"), animal(900, 9, label="adult")]
    table = table_of(
        tmp_path, [mosaic()], animals, [(strip(0, 50), "a"), (strip(50, 100), "b")], classes=("adult", "pup")
    )
    expected = [("(all)", 1), ("(all)", 2), ("adult", 0), ("adult", 2), ("pup", 1), ("pup", 0)]
    assert [(row.label, row.count) for row in table.rows] == expected


@pytest.mark.parametrize("seed", range(10))
def test_random_polygons_share_out_all_ground_and_animals_as_a_grid_of_points_does(tmp_path, seed):
    rng = np.random.default_rng(seed)
    discs = [shapely.Point(EAST + x, NORTH - y).buffer(r) for x, y, r in rng.uniform((0, 0, 5), (100, 100, 40), (8, 3))]
    xy = np.mgrid[5:1000:10, 5:1000:10].reshape(2, -1).T
    homes = np.full(len(xy), OUTSIDE)
    for i in np.argsort(-shapely.area(discs)):
        homes[shapely.contains_xy(discs[i], xy * (0.1, -0.1) + (EAST, NORTH))] = str(i % 3)
    features = [(disc, str(i % 3)) for i, disc in enumerate(discs)]
    rows = table_of(tmp_path, [mosaic()], [animal(x, y) for x, y in xy.tolist()], features).rows
    assert sum(row.area_ha for row in rows) == pytest.approx(GRID_HA, rel=1e-5)
    for row in rows:
        assert row.count == (homes == row.habitat).sum()
        assert row.area_share == pytest.approx(row.count_share, abs=0.002)


@pytest.mark.parametrize(
    ("fields", "asked", "name"),
    [
        ({"name": "plot 1", "HABITAT": " dune "}, None, "dune"),
        ({"id": 1, "veg": "heath"}, None, "heath"),
        ({"code": 2130.0}, None, "2130"),
        ({"name": "plot 1", "Cover": "dune"}, "cover", "dune"),
        ({}, None, "Polygon 1"),
    ],
)
def test_the_field_that_names_habitats(tmp_path, fields, asked, name):
    assert read_habitats(layer(tmp_path / "h.geojson", [(strip(0, 1), fields)]), asked).names == (name,)


def test_a_polygon_with_no_name_is_kept(tmp_path):
    features = [(strip(0, 1), "dune"), (strip(1, 3), {"habitat": None})]
    assert read_habitats(layer(tmp_path / "h.geojson", features)).names == ("dune", "(unnamed)")


@pytest.mark.parametrize("asked", [None, "soil"])
def test_a_doubtful_or_missing_field_is_refused_with_the_choices(tmp_path, asked):
    with pytest.raises(LizardsegError, match="--habitat-field with one of: name, type"):
        read_habitats(layer(tmp_path / "h.geojson", [(strip(0, 1), {"name": "plot 1", "type": "dune"})]), asked)


def test_habitats_outlive_their_file_and_stay_text_in_a_spreadsheet(tmp_path):
    path = layer(tmp_path / "h.geojson", [(strip(0, 100), "=1+1")])
    report(survey(tmp_path / "out", [mosaic()], []), habitats=path)
    path.unlink()
    report(survey(tmp_path / "out", [mosaic()], [animal(5, 5, label="@x")], classes=("@x",)).folder)
    (row,) = csv.DictReader((tmp_path / "out/habitats.csv").read_text().splitlines())
    assert (row["habitat"], row["class"], row["count"]) == ("'=1+1", "'@x", "1")


def test_kept_habitats_of_format_1_open_and_later_ones_are_refused(tmp_path):
    path, shape = tmp_path / "habitats.json", strip(0, 1)
    stored = {"source": "h.gpkg", "crs": UTM, "names": ["dune"], "shapes": [shape.wkb_hex]}
    write_json(path, {"format_version": 1, **stored})
    assert load_habitats(path) == Habitats(Boundary(UTM, (shape,)), ("dune",), "h.gpkg")
    write_json(path, {"format_version": 99, **stored})
    with pytest.raises(LizardsegError, match="later release"):
        load_habitats(path)


def test_an_animal_of_a_frame_that_kept_no_ground_has_a_habitat(tmp_path):
    inputs = [mosaic(), mosaic("b.tif", searched=shapely.Polygon())]
    table = table_of(tmp_path, inputs, [animal(100, 100, "b.tif")], [(strip(-9, 25), "a"), (strip(25, 109), "b")])
    assert (shares(table), table.unplaced) == ({"a": (1, 0.25), "b": (0, 0.75)}, 0)
