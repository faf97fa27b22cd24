import numpy as np
import pytest
import shapely

from lizardseg.errors import LizardsegError
from lizardseg.imagery import Georef
from lizardseg.survey.boundary import Boundary, read_boundary
from tests.survey.report_surveys import EAST, NORTH, UTM, layer, mosaic, reprojected, strip

HECTARE = mosaic().georef


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857", "EPSG:3035"])
def test_a_boundary_in_any_crs_is_clipped_to_the_image(tmp_path, crs):
    shape = reprojected(strip(-20, 30, 10, 60), UTM, crs)
    inside = read_boundary(layer(tmp_path / "a.geojson", [(shape, {})], crs)).in_pixels(HECTARE, 1000, 1000)
    assert inside.hausdorff_distance(shapely.box(0, 100, 300, 600)) < 0.01


def test_overlaps_count_once_holes_are_left_out_and_points_are_passed_over(tmp_path):
    holed = strip(0, 40, 0, 100) - strip(10, 20, 10, 20)
    features = [(holed, {}), (strip(30, 50, 0, 100), {}), (shapely.Point(EAST + 90, NORTH - 90), {})]
    assert read_boundary(layer(tmp_path / "a.geojson", features)).in_pixels(HECTARE, 1000, 1000).area == pytest.approx(
        490_000
    )


def test_both_halves_of_a_polygon_that_crosses_itself_are_kept(tmp_path):
    bow = shapely.Polygon(np.add([(0, 0), (100, -100), (100, 0), (0, -100)], (EAST, NORTH)))
    assert read_boundary(layer(tmp_path / "a.geojson", [(bow, {})])).in_pixels(
        HECTARE, 1000, 1000
    ).area == pytest.approx(500_000)


@pytest.mark.parametrize(
    ("shape", "crs", "area"),
    [
        (shapely.box(-180, -90, 180, 90), "EPSG:4326", 1e6),
        (shapely.box(-170, -50, -160, -40), "EPSG:4326", 0),
        (shapely.box(100, -1, 110, 1), "EPSG:4326", 0),
        (strip(0, 100), "EPSG:32618", 0),
        (strip(0, 100), "EPSG:32648", 0),
        (strip(100, 200), UTM, 0),
    ],
)
def test_polygons_that_are_vast_far_away_or_only_touching(shape, crs, area):
    inside = Boundary(crs, (shape,)).in_pixels(HECTARE, 1000, 1000)
    assert inside.area == pytest.approx(area, abs=0.01)
    assert inside.geom_type == "Polygon"


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_an_image_on_the_180th_meridian(crs):
    east, north = reprojected(shapely.Point(180, -16.8), "EPSG:4326", "EPSG:32760").coords[0]
    georef = mosaic(east=east - 50, north=north + 50, crs="EPSG:32760").georef
    halves = [reprojected(shapely.box(lon, -17, lon + 1, -16), "EPSG:4326", crs) for lon in (179, -180)]
    assert Boundary(crs, tuple(halves)).in_pixels(georef, 1000, 1000).area == pytest.approx(1e6)
    assert Boundary(crs, (halves[1],)).in_pixels(georef, 1000, 1000).area == pytest.approx(5e5, rel=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_a_pixel_of_a_tilted_frame_is_inside_when_its_ground_is(seed):
    rng = np.random.default_rng(seed)
    tilt = np.array([[0.1, 0.02, 0], [0.02, -0.1, 0], [*rng.uniform(-3e-4, 3e-4, 2), 1]])
    georef = Georef(UTM, tuple((np.array([[1, 0, EAST], [0, 1, NORTH], [0, 0, 1]]) @ tilt).ravel()))
    # Far corners reach behind the camera.
    corners = rng.normal(0, 1, (7, 2)) * rng.choice([50, 5000], (7, 1)) + (EAST + 50, NORTH - 50)
    shape = shapely.make_valid(reprojected(shapely.Polygon(corners), UTM, "EPSG:4326"), method="structure")
    inside = Boundary("EPSG:4326", (shape,)).in_pixels(georef, 1000, 800)
    xy = rng.random((500, 2)) * (1000, 800)
    assert inside.is_valid
    assert (shapely.contains_xy(inside, xy) == shapely.contains_xy(shape, georef.to_ground(xy))).all()


@pytest.mark.parametrize(
    ("shape", "crs", "message"),
    [
        (shapely.LineString([(0, 0), (1, 1)]), UTM, "no polygons"),
        (strip(0, 1), None, "no CRS"),
        (strip(0, 1), "EPSG:4258", "not a longitude"),
    ],
)
def test_a_file_that_bounds_no_ground_is_refused(tmp_path, shape, crs, message):
    with pytest.raises(LizardsegError, match=rf"a\.geojson.*{message}"):
        read_boundary(layer(tmp_path / "a.geojson", [(shape, {})], crs))


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_a_shapefile_without_its_prj_is_refused(tmp_path):
    import pyogrio

    pyogrio.raw.write(tmp_path / "a.shp", shapely.to_wkb([strip(0, 1)]), [], [], geometry_type="Polygon")
    with pytest.raises(LizardsegError, match="no CRS"):
        read_boundary(tmp_path / "a.shp")
