import math

import numpy as np
import pytest
import shapely
from PIL import Image
from rasterio import Affine
from rasterio.crs import CRS

from lizardseg.imagery import Georef, Raster

# WGS 84's radii of curvature at 60° north, along the meridian and across it.
A, E2, LATITUDE = 6378137.0, 0.00669437999014, math.radians(60)
ACROSS = A / math.sqrt(1 - E2 * math.sin(LATITUDE) ** 2)
ALONG = ACROSS**3 * (1 - E2) / A**2
FOOT = 1200 / 3937
MERCATOR_Y = A * math.log(math.tan(math.pi / 4 + LATITUDE / 2))
ON_MERIDIAN = Affine(0.002, 0, 500_000, 0, -0.002, 5_800_000)
PLACES = {
    "UTM": ("EPSG:32633", ON_MERIDIAN, (0.002 / 0.9996,) * 2),
    "compound": ("EPSG:32633+5773", ON_MERIDIAN, (0.002 / 0.9996,) * 2),
    "rotated": ("EPSG:32633", ON_MERIDIAN @ Affine.rotation(30), (0.002 / 0.9996,) * 2),
    "south up": ("EPSG:32633", ON_MERIDIAN @ Affine.scale(1, -1), (0.002 / 0.9996,) * 2),
    "feet": ("EPSG:2263", Affine(0.01, 0, 984_250, 0, -0.01, 182_000), (0.01 * FOOT,) * 2),
    "degrees": (
        "EPSG:4326",
        Affine(2e-8, 0, 15, 0, -2e-8, 60),
        (math.radians(2e-8) * ACROSS / 2, math.radians(2e-8) * ALONG),
    ),
    "Web Mercator": (
        "EPSG:3857",
        Affine(0.004, 0, 1e6, 0, -0.004, MERCATOR_Y),
        (0.002 * ACROSS / A, 0.002 * ALONG / A),
    ),
}


def georef_of(path):
    with Raster(path) as raster:
        return raster.georef


@pytest.mark.parametrize("place", PLACES)
def test_sizes_and_areas_are_those_on_the_ground(save, scene, place):
    crs, transform, (x_m, y_m) = PLACES[place]
    with Raster(save(scene, crs=crs, transform=transform)) as raster:
        assert raster.pixel_size_m == pytest.approx((x_m, y_m), rel=1e-4)
        for side in (10, 300, 50_000):
            assert raster.georef.area_m2(shapely.box(0, 0, side, side)) == pytest.approx(side**2 * x_m * y_m, rel=1e-3)
        points = np.random.default_rng(0).uniform(0, 50_000, (50, 2))
        assert raster.georef.to_pixels(raster.georef.to_ground(points)) == pytest.approx(points, abs=0.01)


def test_area_leaves_out_holes_and_crosses_the_date_line():
    georef = Georef("EPSG:4326", (1e-5, 0, 179.9995, 0, -1e-5, 60, 0, 0, 1))
    pixel_m2 = math.radians(1e-5) ** 2 * ACROSS / 2 * ALONG
    shape = shapely.box(0, 0, 100, 100) - shapely.box(10, 10, 60, 60) | shapely.box(200, 0, 210, 10)
    assert georef.area_m2(shape) == pytest.approx(7600 * pixel_m2, rel=1e-4)
    assert georef.area_m2(shapely.Polygon()) == 0


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        # Zone 33's false origin is 15° east on the equator; each of these puts pixel (100, 50) there.
        ("EPSG:32633", Affine(2, 0, 499_800, 0, -2, 100)),
        ("EPSG:32633", Affine(0, 2, 499_900, 2, 0, -200)),
        ("EPSG:32633", Affine(1.6, 1.2, 499_780, 1.2, -1.6, -40)),
        ("EPSG:4326", Affine(0.001, 0, 14.9, 0, -0.001, 0.05)),
    ],
)
def test_a_known_pixel_lands_on_known_coordinates(save, scene, crs, transform):
    georef = georef_of(save(scene, crs=crs, transform=transform))
    assert georef.to_ground([[100, 50]])[0] == pytest.approx([15, 0], abs=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"crs": None},
        {"transform": None},
        {"crs": 'LOCAL_CS["site",UNIT["metre",1]]'},
        {"crs": "+proj=eqc +R=3396190"},
        {"crs": "EPSG:4326"},  # with coordinates in metres
        {"transform": Affine(float("inf"), 0, 500_000, 0, -0.01, 0)},
        {"transform": Affine(0.01, 0, float("nan"), 0, -0.01, 0)},
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_image_that_is_not_placed_on_earth_has_no_georef(save, scene, options):
    with Raster(save(scene, **options)) as raster:
        assert raster.georef is raster.pixel_size_m is None


@pytest.mark.parametrize(
    ("name", "world"), [("a.jpg", "a.jgw"), ("A.JPG", "A.JGW"), ("a.png", "a.wld"), ("a.tif", "a.tfw")]
)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_world_file_places_the_stored_pixels_once_a_prj_names_the_crs(tmp_path, name, world, orientation):
    path, pixels, exif = tmp_path / name, np.zeros((20, 30), np.uint8), Image.Exif()
    pixels[4, 7], exif[274] = 255, orientation
    Image.fromarray(pixels).save(path, exif=exif)
    (tmp_path / world).write_text("2\n0\n0\n-2\n500001\n999\n")  # the centre of the first pixel
    assert georef_of(path) is None
    path.with_suffix(".prj").write_text(CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI"))
    with Raster(path) as raster:
        y, x = np.argwhere(raster.read().rgb[..., 0] > 100)[0] + 0.5
        assert raster.georef.to_ground([[x, y]], "EPSG:32633")[0] == pytest.approx([500_015, 991], abs=1e-6)


def test_a_photo_is_placed_by_gdal_s_own_sidecar(save, scene):
    georef = georef_of(save(scene, "a.jpg", driver="JPEG"))
    assert georef.to_ground([[0, 0]], "EPSG:32633")[0] == pytest.approx([500_000, 5_800_000], abs=1e-6)
