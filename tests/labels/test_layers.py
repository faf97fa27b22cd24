import tracemalloc
import warnings

import numpy as np
import pyogrio.raw
import pytest
import shapely
from affine import Affine

from lizardseg.errors import LabelError
from lizardseg.labels import read_labels
from lizardseg.labels.parsing.layers import read_layer
from tests.labels.label_writers import CRS, TRANSFORM, mosaic, picture, save, write


def points(*coordinates, crs=None):
    features = [{"geometry": xy and {"type": "Point", "coordinates": xy}, "properties": {"n": 1}} for xy in coordinates]
    return {"type": "FeatureCollection", "features": features} | ({"crs": crs} if crs else {})


def found(labels):
    return {i.path.name: [np.round(n.shape.coords[0], 1).tolist() for n in i.annotations] for i in labels.images}


def test_a_layer_drops_heights_and_features_without_a_shape(tmp_path):
    layer = read_layer(save(tmp_path / "a.geojson", points([15, 36, 120], None)))
    assert (layer.crs, [s.wkt for s in layer.shapes], list(layer.fields["n"])) == ("EPSG:4326", ["POINT (15 36)"], [1])


def test_a_file_of_several_layers_is_refused_with_their_names(tmp_path):
    for x, name in enumerate(["nests", "plots"]):
        shapes = shapely.to_wkb([shapely.Point(x, 0)])
        pyogrio.raw.write(tmp_path / "a.gpkg", shapes, [], [], layer=name, crs=CRS, geometry_type="Point")
    with pytest.raises(LabelError, match="nests, plots"):
        read_layer(tmp_path / "a.gpkg")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<OGRVRTDataSource/>", "not a GeoJSON"),
        (points([1, 2], crs={"type": "link", "properties": {"href": "other.prj"}}), "CRS"),
        ('{"type": "Point", "coordinates": [NaN, 1]}', "not a number"),
        ("SQLite format 3\0 and no more", "not a readable layer"),
    ],
)
def test_an_unusable_layer_names_the_cause(tmp_path, content, cause):
    with pytest.raises(LabelError, match=cause):
        read_layer(save(tmp_path / "a.geojson", content))


def test_a_shapefile_needs_its_index_and_fields_but_not_its_crs(tmp_path):
    path, _ = write("shapefile", tmp_path)
    path.with_suffix(".prj").unlink()
    assert read_labels(path).images[0].annotations[0].shape.bounds == pytest.approx((10, 20, 30, 28), abs=1e-3)
    for suffix in (".dbf", ".shx"):
        path.with_suffix(suffix).unlink()
        with pytest.raises(LabelError, match=f"layer{suffix} is missing"):
            read_labels(path)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_shapefile_with_a_damaged_coordinate_is_refused(tmp_path):
    path, _ = write("shapefile", tmp_path)
    data = bytearray(path.read_bytes())
    data[172:180] = b"\xff" * 8  # the x of the first shape's second vertex
    path.write_bytes(data)
    with pytest.raises(LabelError, match="not a number"):
        read_layer(path)


def test_a_small_layer_takes_little_memory_and_one_past_the_limit_is_refused(tmp_path, monkeypatch):
    path, _ = write("shapefile", tmp_path)
    count = len(read_layer(path).shapes)
    tracemalloc.start()
    read_layer(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2e6
    monkeypatch.setattr("lizardseg.labels.parsing.layers.MAX_OBJECTS", count - 1)
    with pytest.raises(LabelError, match="features is past the limit"):
        read_layer(path)


def test_shapes_go_to_the_mosaic_that_they_lie_on(tmp_path):
    mosaic(tmp_path / "west.tif")
    mosaic(tmp_path / "east.tif", Affine(0, 0.01, 500_001, 0.01, 0, 4_000_000))
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}
    layer = points([500_000.1, 3_999_999.8], [500_001.3, 4_000_000.4], [600_000, 0], crs=crs)
    labels = read_labels(save(tmp_path / "a.geojson", layer))
    assert found(labels) == {"west.tif": [[10, 20]], "east.tif": [[40, 30]]}
    assert "1 of 3 shapes lie off" in labels.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        *["Latitude,Longitude\n0,15\n", "X,Y\n15,0\n", "easting;northing\n500000;0\n", "x,y\n10,20\n"],
        "X,Y,image\n500000,0,site.tif\n",
    ],
)
def test_a_table_of_places_lands_on_its_mosaic(tmp_path, text):
    mosaic(tmp_path / "site.tif", Affine(0.01, 0, 499_999.9, 0, -0.01, 0.2))
    assert found(read_labels(save(tmp_path / "a.csv", text))) == {"site.tif": [[10, 20]]}


def test_the_wrong_imagery_is_refused(tmp_path):
    path, _ = write("geojson", tmp_path)
    with pytest.raises(LabelError, match="has no CRS"):
        read_labels(path, picture(tmp_path / "plain.png"))
    with pytest.raises(LabelError, match=r"lies on far\.tif"):
        read_labels(path, mosaic(tmp_path / "far.tif", TRANSFORM, "EPSG:32634"))
    mosaic(tmp_path / "last year.tif")
    with pytest.raises(LabelError, match="several images"):
        read_labels(path)


def geopackage(path, places, crs, **fields):
    columns = [np.array(column, object) for column in fields.values()]
    with warnings.catch_warnings(action="ignore"):
        pyogrio.raw.write(
            path, shapely.to_wkb(shapely.points(places)), columns, list(fields), crs=crs, geometry_type="Point"
        )
    return path


SITE_GRID = 'LOCAL_CS["Local Coordinates (m)",UNIT["metre",1]]'


@pytest.mark.parametrize(("mosaic_crs", "layer_crs"), [(SITE_GRID, None), (SITE_GRID, SITE_GRID), (None, CRS)])
def test_a_layer_follows_a_mosaic_that_is_not_placed_on_earth(tmp_path, mosaic_crs, layer_crs):
    mosaic(tmp_path / "site.tif", Affine(0.1, 0, 5, 0, -0.1, 30), mosaic_crs)
    layer = geopackage(tmp_path / "a.gpkg", [(6, 28), (9, 26)], layer_crs)
    assert found(read_labels(layer)) == {"site.tif": [[10, 20], [40, 40]]}


def test_pixels_stay_pixels_where_a_few_of_them_fit_a_site_grid(tmp_path):
    mosaic(tmp_path / "site.tif", Affine(0.1, 0, 5, 0, -0.1, 30), SITE_GRID)
    table = save(tmp_path / "a.csv", "x,y\n6,28\n50,10\n70,40\n")
    assert found(read_labels(table)) == {"site.tif": [[6, 28], [50, 10], [70, 40]]}


@pytest.mark.parametrize("crs", [None, "EPSG:4326"])
def test_points_drawn_in_a_gis_over_a_plain_photo(tmp_path, crs):
    picture(tmp_path / "a.png", (400, 300))
    assert found(read_labels(geopackage(tmp_path / "b.gpkg", [(10, -200)], crs))) == {"a.png": [[10, 200]]}


def test_a_layer_in_pixels_may_name_its_images(tmp_path):
    picture(tmp_path / "a.png"), picture(tmp_path / "b.png")
    layer = geopackage(tmp_path / "c.gpkg", [(1, 2), (30, 40)], None, image=["a.png", "b.png"])
    assert found(read_labels(layer)) == {"a.png": [[1, 2]], "b.png": [[30, 40]]}


def test_the_close_ups_of_a_field_table_are_not_its_imagery(tmp_path):
    site = mosaic(tmp_path / "site.tif", Affine(0.01, 0, 499_999.9, 0, -0.01, 0.2))
    table = save(tmp_path / "a.csv", "lat,lon,photo\n0,15,IMG_1.jpg\n1,15,IMG_2.jpg\n")
    assert found(read_labels(table, site)) == {"site.tif": [[10, 20]]}
