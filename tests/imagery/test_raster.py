import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil

from lizardseg.errors import ImageError
from lizardseg.imagery import Raster, Window, raster, read_picture
from lizardseg.imagery.chunks import ChunkCache
from lizardseg.imagery.datasets import Dataset
from lizardseg.imagery.windows import Patch

TILED = {"tiled": True, "blockxsize": 64, "blockysize": 64}
YCBCR = {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 98}
LAYOUTS = {
    "plain": {},
    "striped LZW": {"compress": "lzw"},
    "one strip": {"compress": "deflate", "blockysize": 200},
    "tiled DEFLATE": {"compress": "deflate", "predictor": 2, **TILED},
    "planar BigTIFF": {"compress": "zstd", "interleave": "band", "bigtiff": "yes", **TILED},
    "DEFLATE strips": {"compress": "deflate", "predictor": 2, "blockysize": 7},
    "DEFLATE planar": {"compress": "deflate", "interleave": "band", **TILED},
    "big-endian": {"endianness": "big"},
    "JPEG tiles": YCBCR | TILED,
    "JPEG strips": YCBCR | {"blockysize": 16},
    "JPEG without tables": YCBCR | TILED | {"jpegtablesmode": 0},
    "JPEG in RGB": {"compress": "jpeg", "jpeg_quality": 98, **TILED},
    "JPEG planar": {"compress": "jpeg", "jpeg_quality": 98, "interleave": "band", **TILED},
    "JPEG file": {"driver": "JPEG", "quality": 98},
    "PNG": {"driver": "PNG"},
    "BMP": {"driver": "BMP"},
    "WebP": {"driver": "WEBP", "lossless": True},
    "2000": {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100},
}


def read(path, *args, bands=None):
    with Raster(path, bands) as opened:
        return opened.read(*args)


def error(pixels, expected):
    return np.abs(pixels.astype(int) - expected).mean()


@pytest.fixture
def inside():
    valid = np.ones((200, 300), bool)
    valid[:70, :130] = False
    return valid


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_window_of_any_layout_is_that_part_of_the_scene(save, scene, layout):
    rng = np.random.default_rng(1)
    with Raster(save(scene, "Île de Ré #1.TIF", **LAYOUTS[layout])) as opened:
        whole, valid = opened.read()
        assert valid is None
        assert error(whole, scene) <= (1.5 if "JPEG" in layout else 0)
        for _ in range(20):
            (x0, x1), (y0, y1) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in (300, 200))
            part = opened.read(Window(x0, y0, x1, y1)).rgb
            assert part.flags.c_contiguous
            assert np.array_equal(part, whole[y0:y1, x0:x1])


@pytest.mark.parametrize("layout", ["JPEG tiles", "JPEG strips", "JPEG without tables", "JPEG in RGB"])
def test_jpeg_tiles_are_not_left_to_gdal(save, scene, layout, monkeypatch):
    monkeypatch.delattr(Dataset, "_planes")
    assert error(read(save(scene, **LAYOUTS[layout])).rgb, scene) < 1.5


@pytest.mark.parametrize(
    ("dtype", "white", "options"),
    [
        ("uint16", 65535, {}),
        ("uint16", 65535, {"driver": "PNG"}),
        ("uint16", 4095, TILED),
        ("uint16", 4095, {"nbits": 12}),
        ("uint16", 255, {}),
        ("int16", 16383, {}),
        ("uint16", 10_000, {}),
        ("uint16", 32_768, {}),
        ("uint32", 65535, {}),
        ("float32", 100, {}),
        ("float32", 1, TILED),
        ("float64", 255, {}),
    ],
)
def test_every_depth_gives_the_same_pixels_even_in_a_dark_corner(save, scene, dtype, white, options):
    scene = scene.copy()
    scene[:64, :64] //= 20
    values = scene * (white / 255)
    path = save((values if "float" in dtype else values.round()).astype(dtype), **options)
    assert np.array_equal(read(path, Window(0, 0, 30, 30)).rgb, scene[:30, :30])
    assert np.array_equal(read(path).rgb, scene)


def test_scaling_is_not_swayed_by_darkness_a_hot_pixel_or_nodata(save, scene):
    assert np.array_equal(read(save((scene // 8).astype("uint16") * 257)).rgb, scene // 8)
    twelve_bit = (scene * (4095 / 255)).round().astype("uint16")
    twelve_bit[0, 0], twelve_bit[1:50] = 60000, 65535
    assert np.array_equal(read(save(twelve_bit, nodata=65535)).rgb[50:], scene[50:])


def test_grey_and_palette_become_rgb(save, scene):
    assert np.array_equal(read(save(scene[..., 0])).rgb, scene[..., [0, 0, 0]])
    palette = {0: (0, 0, 0), 1: (200, 10, 30), 2: (5, 6, 7)}
    rgb, valid = read(save(np.array([[0, 1, 2]], np.uint8), palette=palette, nodata=0))
    assert rgb[0, 1:].tolist() == [[200, 10, 30], [5, 6, 7]]
    assert valid.tolist() == [[False, True, True]]


def test_every_way_to_mark_empty_ground_gives_the_same_validity(save, scene, inside):
    rgba = np.dstack([scene, inside * np.uint8(255)])
    blank = lambda value, pixels=scene: np.where(inside[..., None], pixels, value).astype(pixels.dtype)  # noqa: E731
    floats = scene.astype("float32") / 255
    paths = [
        save(rgba, "alpha.tif", compress="lzw"),
        save(rgba, "alpha-jpeg.tif", compress="jpeg", jpeg_quality=98, **TILED),
        save(rgba.astype("uint16") * 257, "alpha16.tif", photometric="rgb", alpha="yes"),
        save(rgba.astype("uint16") * 257, "unmarked16.tif"),
        save(rgba, "unmarked.tif", photometric="rgb", alpha="unspecified"),
        save(rgba, "alpha-deflate.tif", compress="deflate", predictor=2, **TILED),
        save(rgba, "alpha.png", driver="PNG"),
        save(blank(0), "zero.tif", nodata=0, **TILED),
        save(blank(0), "zero.png", nodata=0, driver="PNG"),
        save(blank(255), "white.tif", nodata=255),
        save(blank(-9999, floats), "float.tif", nodata=-9999),
        save(blank(np.nan, floats), "nan.tif"),
        save(scene, "mask.tif", mask=inside, **YCBCR, **TILED),
    ]
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        paths.append(save(scene, "outside.tif", mask=inside))
    paths.append(save(scene, "masked.jpg", mask=inside, driver="JPEG", quality=98))
    for name in ("alpha", "zero", "mask"):
        paths.append(paths[0].with_name(f"{name}.vrt"))
        rasterio.shutil.copy(paths[0].with_name(f"{name}.tif"), paths[-1], driver="VRT")
    for path in paths:
        rgb, valid = read(path)
        assert np.array_equal(valid, inside), path.name
        assert error(rgb[inside], scene[inside]) < 1.5, path.name
        assert read(path, Window(140, 0, 300, 200)).valid is None, path.name


@pytest.fixture
def footprint():
    """A slanted survey that touches each side of a 600 × 400 px mosaic."""
    corners = np.array([[200, 0], [599, 130], [420, 399], [0, 260]])
    return cv2.fillPoly(np.zeros((400, 600), np.uint8), [corners], 1) > 0


@pytest.mark.parametrize(
    ("collar", "dtype", "white", "options"),
    [
        (255, "uint8", 255, TILED),
        (0, "uint8", 255, {"compress": "lzw"}),
        (255, "uint8", 255, {"driver": "PNG"}),
        (65535, "uint16", 4095, {}),
        (-10000, "float32", 1, {}),
    ],
)
def test_an_unmarked_collar_is_not_ground_in_any_window(save, scene, footprint, collar, dtype, white, options):
    ground = np.tile(scene, (2, 2, 1))
    ground[150:250, 250:350] = 255 * (collar > 0)  # an animal of the collar's own colour
    values = ground * (white / 255) if dtype == "float32" else (ground * (white / 255)).round()
    path = save(np.where(footprint[..., None], values, collar).astype(dtype), **options)
    assert np.array_equal(read(path).rgb[footprint], ground[footprint])
    for window in [Window(0, 0, 600, 400), *Window(0, 0, 600, 400).cells(150, 100)]:
        valid = read(path, window).valid
        assert footprint[window.slices].all() if valid is None else np.array_equal(valid, footprint[window.slices])


def test_white_is_ground_in_a_photo_and_in_a_mosaic_that_marks_its_nodata(save, scene, footprint):
    snow = np.where(footprint[..., None], np.tile(scene, (2, 2, 1)), np.uint8(255))
    assert read(save(snow, "photo.tif", crs=None, transform=None)).valid is None
    assert read(save(snow, nodata=0)).valid is None


def test_an_unmarked_alpha_may_follow_five_bands(save, scene, inside):
    planes = np.dstack([scene[..., ::-1], scene[..., :2], inside * np.uint8(255)]).astype("uint16") * 257
    rgb, valid = read(save(planes, descriptions=["Blue 475", "Green 560", "Red 668", "Red edge", "NIR", None]))
    assert np.array_equal(rgb, scene)
    assert np.array_equal(valid, inside)


def test_a_pixel_is_nodata_only_if_all_of_its_bands_are(save):
    pixels = np.array([[[0, 0, 0], [0, 9, 0], [9, 9, 0]]], np.uint8)
    assert read(save(pixels, nodata=0)).valid.tolist() == [[False, True, True]]


def test_tiles_that_a_sparse_file_leaves_out_are_not_ground(save, scene):
    scene = scene.copy()
    scene[:64, :128] = 0
    path = save(scene, sparse_ok=True, compress="deflate", **TILED)
    assert np.array_equal(read(path).valid, scene.any(axis=2))
    assert not read(path, Window(3, 3, 100, 60)).valid.any()


def test_band_order_comes_from_the_file(save, scene):
    bgr, infrared = scene[..., ::-1], cv2.subtract(scene[..., 0], 60)
    for path in (
        save(bgr, "colours.tif", colours="blue green red"),
        save(bgr, "described.tif", descriptions=["Blue", "Green", "Red"]),
        save(np.dstack([bgr, infrared]), "nir.tif", descriptions=["B", "G", "R", "NIR"]),
        save(np.dstack([scene, infrared]), "labelled-alpha.tif"),
        save(np.dstack([infrared, infrared, bgr]), "five.tif", descriptions=["Red edge", "b5", "blue", "green", "red"]),
    ):
        rgb, valid = read(path)
        assert np.array_equal(rgb, scene), path.name
        assert valid is None, path.name


def test_bands_must_be_given_where_the_file_does_not_say(save, scene):
    path = save(np.dstack([scene[..., ::-1], scene[..., :2]]))
    assert np.array_equal(read(path, bands=(3, 2, 1)).rgb, scene)
    assert np.array_equal(read(save(scene[..., ::-1], "bgr.png", driver="PNG"), bands=(3, 2, 1)).rgb, scene)
    infrared = save(scene, "cir.tif", descriptions=["nir", "red", "green"])
    for file, bands in ((path, None), (path, (1, 2, 6)), (path, (1, 2)), (infrared, None)):
        with pytest.raises(ImageError, match=f"{file.name}.*--bands"):
            Raster(file, bands)


def test_damage_elsewhere_does_not_stop_a_sound_window_from_being_scaled(save, scene):
    path = save(scene.astype("uint16") * 257, compress="deflate", **TILED)
    path.write_bytes(path.read_bytes()[:-3000])
    assert np.array_equal(read(path, Window(0, 0, 30, 30)).rgb, scene[:30, :30])


def test_a_vrt_joins_its_sources_and_its_gaps_are_not_ground(save, save_vrt, scene):
    save(scene, "a.tif")
    save(scene[::-1], "b.tif", **TILED)
    rgb, valid = read(save_vrt({"a.tif": 0, "b.tif": 350}, width=650))
    assert np.array_equal(rgb[:, :300], scene)
    assert np.array_equal(rgb[:, 350:], scene[::-1])
    assert np.flatnonzero(~valid.any(axis=0)).tolist() == list(range(300, 350))


def test_shrinking_averages_and_growing_interpolates(save):
    stripes = save(np.tile(np.array([0, 0, 0, 200], np.uint8), (8, 2)))
    assert (read(stripes, None, (2, 2)).rgb == 50).all()
    ramp = save(np.array([[0, 200]], np.uint8))
    assert read(ramp, None, (4, 1)).rgb[0, :, 0].tolist() == [0, 45, 155, 221]  # cubic


@pytest.mark.parametrize("options", [{}, TILED])
@pytest.mark.parametrize("size", [(150, 100), (111, 83), (1, 1), (400, 20)])
def test_shrinking_in_pieces_equals_shrinking_at_once(save, scene, inside, monkeypatch, options, size):
    path = save(scene, mask=inside, **options)
    at_once = read(path, None, size)
    monkeypatch.setattr(raster, "_PIECE_PX", 5000)
    in_pieces = read(path, None, size)
    assert error(in_pieces.rgb, at_once.rgb) < 1
    assert size == (1, 1) or in_pieces.valid.mean() == pytest.approx(inside.mean(), abs=0.01)


def test_a_large_reduction_holds_little_of_the_mosaic(save, monkeypatch):
    path = save(np.full((4096, 4096), 77, np.uint8), tiled=True, compress="deflate")
    monkeypatch.setattr(raster, "_PIECE_PX", 1 << 19)
    monkeypatch.setattr(raster, "_RIMS", ChunkCache(1 << 20))
    tracemalloc.start()
    small = read(path, None, (4, 4)).rgb
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (small == 77).all()
    assert peak < 4096 * 4096 * 3 / 10


def test_overlapping_windows_decode_each_tile_once_even_from_two_rasters(save, scene, monkeypatch):
    path, decoded, decode = save(np.tile(scene, (4, 3, 1))[:700, :700], nodata=0, **TILED), [], Dataset.decode
    monkeypatch.setattr(Dataset, "decode", lambda self, cell: decoded.append(cell) or decode(self, cell))
    for cell in Window(0, 0, 700, 700).cells(256, 256):
        read(path, Window(cell.x0, cell.y0, cell.x1 + 100, cell.y1 + 100).clipped(700, 700))
    assert len(decoded) == len(set(decoded)) == 121


def test_a_rewritten_file_is_not_served_from_the_cache(save, scene):
    window = Window(5, 5, 40, 40)
    for pixels in (scene, 255 - scene):
        assert np.array_equal(read(save(pixels, **TILED), window).rgb, pixels[window.slices])


def test_the_cache_drops_its_oldest_chunks():
    cache, patch = ChunkCache(2_500_000), Patch(np.zeros((1000, 333, 3), np.uint8), None)
    for key in "abc":
        cache.put(key, patch)
    assert [cache.take(key) is patch for key in "abcc"] == [False, True, True, False]


def test_threads_agree(save, scene):
    path = save(scene, compress="deflate", **TILED)
    windows = [Window(x, x // 2, x + 90, x // 2 + 70) for x in range(0, 200, 5)]
    with ThreadPoolExecutor(4) as pool:
        for window, pixels in zip(windows, pool.map(lambda window: read(path, window), windows), strict=True):
            assert np.array_equal(pixels.rgb, scene[window.slices])


def test_a_photo_is_read_without_loading_gdal_or_proj(save, scene, tmp_path):
    cv2.imwrite(str(tmp_path / "a.jpg"), scene)
    code = (
        "import sys; from lizardseg.imagery import Raster; photo = Raster('a.jpg'); photo.read(); "
        "print(photo.georef, {'rasterio', 'pyproj', 'shapely'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "None set()\n"


@pytest.mark.skipif("LIZARDSEG_DATA" not in os.environ, reason="needs real files")
def test_real_8_bit_files_read_as_in_gdal():
    paths = sorted(Path(os.environ["LIZARDSEG_DATA"], "formats").rglob("*.tif"))
    assert paths
    for path in paths:
        ours = read_picture(path, alpha=True)
        with rasterio.open(path) as source:
            assert (
                (ours[..., 3] > 127) == (source.dataset_mask() > (127 if source.dtypes[0] == "uint8" else 0))
            ).mean() > 0.999, path.name
            if source.count > 2 and source.dtypes[0] == "uint8":
                assert error(ours[..., :3], np.moveaxis(source.read([1, 2, 3]), 0, 2)) < 1.5, path.name


@pytest.mark.parametrize("inner_reaches_corners", [True, False])
def test_a_collar_may_be_both_black_and_white(save, scene, inner_reaches_corners):
    mosaic = np.full((900, 900, 3), 255, np.uint8)
    mosaic[:, :140] = 0
    if not inner_reaches_corners:
        mosaic[:, -140:] = mosaic[:140] = mosaic[-140:] = 0
    mosaic[350:550, 300:600] = scene
    assert read(save(mosaic, **TILED)).valid.sum() == 200 * 300


def test_snow_within_the_ground_is_no_part_of_a_black_collar(save, scene):
    ground = np.tile(scene, (2, 2, 1))
    ground[120:280, 220:380] = 255
    assert read(save(np.pad(ground, ((100, 100), (100, 100), (0, 0))))).valid.sum() == 400 * 600


def test_a_declared_scale_and_offset_are_applied(save, scene):
    with rasterio.open(path := save(scene.astype("uint16") * 20 + 1000), "r+") as file:
        file.scales, file.offsets = [1 / 5100] * 3, [-1000 / 5100] * 3
    assert np.array_equal(read(path).rgb, scene)


@pytest.fixture
def celsius():
    """Ground at 18.5 °C, with an animal 4° warmer."""
    degrees = np.random.default_rng(0).normal(18.5, 0.1, (200, 300))
    degrees[50:60, 50:80] += 4
    return degrees


@pytest.mark.parametrize(
    ("dtype", "zero", "degree"),
    [("float32", 0, 1), ("float32", -27, 1), ("float32", -18.5, 1), ("float64", 273.15, 1), ("uint16", 27315, 100)],
)
def test_a_warm_animal_looks_the_same_in_any_unit_on_any_day_and_in_any_tile(save, celsius, dtype, zero, degree):
    values = (celsius * degree + zero).astype(dtype)
    whole = read(save(values)).rgb
    assert (np.median(whole), np.median(whole[50:60, 50:80])) == pytest.approx((64, 183), abs=1)
    assert error(read(save(values[:100, :100], "tile.tif")).rgb, whole[:100, :100]) < 1
    assert error(read(save(values[100:], "empty.tif")).rgb, whole[100:]) < 1


def test_a_thermal_sensor_s_counts_show_the_animal_and_their_collar_is_no_ground(save, celsius):
    rgb, valid = read(save(np.pad((celsius * 25 + 7000).astype("uint16"), 100)))
    assert np.median(rgb[150:160, 150:180]) - np.median(rgb[valid]) > 100
    assert valid.sum() == celsius.size


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 4095), ("float32", 1), ("float32", 255)])
def test_one_band_of_light_is_not_taken_for_temperatures(save, scene, dtype, white):
    assert error(read(save((scene[..., 0] * (white / 255)).astype(dtype))).rgb, scene[..., [0, 0, 0]]) < 0.1


def test_a_jpeg_s_ringing_along_a_collar_is_not_ground_in_any_window(save, scene):
    path = save(np.pad(scene // 2 + 50, ((135, 135), (135, 135), (0, 0)), constant_values=255), **YCBCR, **TILED)
    valid = read(path).valid
    assert valid.sum() == pytest.approx(200 * 300, rel=0.01)
    window = Window(130, 130, 300, 300)
    assert np.array_equal(read(path, window).valid, valid[window.slices])
