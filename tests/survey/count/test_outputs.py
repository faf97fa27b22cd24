"""What a count finds, and what it writes."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
from rasterio import Affine

import lizardseg
from lizardseg.errors import ConfigError, ImageError
from lizardseg.imagery import read_picture, write_picture
from lizardseg.names import distinct_names
from lizardseg.predict import blocks
from lizardseg.survey.count import planning
from tests import flights
from tests.standin import make_model, scene
from tests.survey.count.surveys import (
    ANIMALS,
    EAST,
    ENVIRONMENT,
    GSD_M,
    SIDE,
    UPRIGHT,
    UTM,
    assert_found,
    mosaic,
    rows,
)

GEOD = pyproj.Geod(ellps="WGS84")
PIXEL_HA = (GSD_M / 0.9996) ** 2 / 1e4  # UTM shrinks its central meridian by that factor


def layer(folder, name):
    meta, _, shapes, columns = pyogrio.raw.read(folder / "detections.gpkg", layer=name)
    return meta["crs"], shapely.from_wkb(shapes), dict(zip(meta["fields"], columns, strict=True))


def polygon_file(path, window, **properties):
    x0, y0, x1, y1 = window
    shape = shapely.box(*UPRIGHT @ (x0, y0), *UPRIGHT @ (x1, y1))
    lonlat = shapely.transform(
        shape, pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform, interleaved=False
    )
    feature = {"type": "Feature", "properties": properties, "geometry": shapely.geometry.mapping(lonlat)}
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    return path


def test_a_mosaic_gives_every_output(tmp_path, model):
    rgb = scene(0, 0, [(400, 120)], "skink", onto=scene(SIDE, SIDE, ANIMALS))
    scene(0, 0, [(400, 380)], strength=0.5, onto=rgb)
    results = lizardseg.count(mosaic(tmp_path / "site.tif", rgb), model, out := tmp_path / "out")
    assert_found(results, [*ANIMALS, (400, 120)])
    assert len(results.candidates) == 20  # the near miss is kept for review
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["count"], summary["classes"], summary["complete"]) == (19, {"lizard": 18, "skink": 1}, True)
    assert summary["area_ha"] == pytest.approx(SIDE**2 * PIXEL_HA, rel=1e-5)
    assert summary["density_per_ha"] == pytest.approx(19 / summary["area_ha"])
    assert [float(row["length_m"]) for row in rows(out)] == pytest.approx([0.042] * 19, abs=0.003)
    crs, points, columns = layer(out, "detections")
    assert crs == UTM
    assert shapely.get_x(points) == pytest.approx(EAST + GSD_M * columns["x_px"], abs=1e-6, rel=0)
    outlines = layer(out, "outlines")[1]
    assert shapely.contains(outlines, points).all()
    assert shapely.area(outlines) == pytest.approx(math.pi * 0.02**2, rel=0.15)
    assert (out / "report.html").read_text().count("data:image/jpeg") >= 19
    stored = lizardseg.load_results(out)
    assert (stored.inputs, stored.candidates, stored.settings) == (results.inputs, results.candidates, results.settings)


@pytest.mark.usefixtures("small_blocks")
def test_animals_on_seams_are_counted_once(tmp_path, model, searched):
    path = mosaic(tmp_path / "site.tif")
    lizardseg.count(path, model, tmp_path / "plain")
    seam = max(task.block.core.x0 for task in searched)
    assert len(searched) == 9
    places = [(seam + step - 5, 30 + 40 * step) for step in range(11)] + [(seam, seam)]
    places += [(y, x) for x, y in places[:-1]]
    results = lizardseg.count(mosaic(path, scene(SIDE, SIDE, places)), model, tmp_path / "out")
    assert_found(results, places)
    assert results.inputs[0].searched.equals(shapely.box(0, 0, SIDE, SIDE))
    preview = read_picture(tmp_path / "out" / results.inputs[0].preview)
    assert preview[seam, seam].tolist() == pytest.approx([255, 0, 0], abs=25)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("scale", [1, 2])
def test_nodata_gives_no_detections_and_no_area(tmp_path, model, scale):
    y, x = np.ogrid[: SIDE * scale, : SIDE * scale]
    valid = (x + y) / scale < 860
    if scale == 1:
        valid = valid & ((np.random.default_rng(0).random(valid.shape) > 0.05) | (x > 30))
    rgb = scene(SIDE * scale, SIDE * scale, np.multiply(ANIMALS, scale), radius=10 * scale)
    path = mosaic(tmp_path / "site.tif", rgb, transform=UPRIGHT @ Affine.scale(1 / scale), valid=valid)
    results = lizardseg.count(path, model, tmp_path / "out")
    assert_found(results, [(x * scale, y * scale) for x, y in ANIMALS if x + y < 860], 1.5 * scale)
    assert results.area_ha == pytest.approx(valid.sum() * PIXEL_HA / scale**2, rel=1e-3)
    assert results.inputs[0].resampled == (scale != 1)
    assert [one.length_m for one in results.detections] == pytest.approx([0.042] * results.count, abs=0.004)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        (UTM, UPRIGHT),
        (UTM, UPRIGHT @ Affine.rotation(33)),
        ("EPSG:4326", Affine(3.6e-8, 0, 10, 0, -1.8e-8, 60)),
        ("EPSG:2229", Affine(GSD_M / 0.3048, 0, 6_500_000, 0, -GSD_M / 0.3048, 1_800_000)),
    ],
)
def test_known_pixels_land_on_known_coordinates(tmp_path, model, crs, transform):
    path = mosaic(tmp_path / "site.tif", scene(300, 200, [(220, 60)]), crs, transform)
    results = lizardseg.count(path, model, tmp_path / "out")
    to_lonlat = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform
    (row,) = rows(tmp_path / "out")
    assert GEOD.inv(float(row["lon"]), float(row["lat"]), *to_lonlat(*transform @ (220, 60)))[2] < 0.003
    assert results.area_ha == pytest.approx(300 * 200 * PIXEL_HA, rel=0.01)
    (point,) = layer(tmp_path / "out", "detections")[1]
    assert ~transform @ (point.x, point.y) == pytest.approx((220, 60), abs=1.5)


def test_a_photo_is_resampled_only_when_both_resolutions_are_known(tmp_path, model, caplog):
    write_picture(path := tmp_path / "photo.png", scene(300, 200, [(100, 60)], radius=5))
    plain = lizardseg.count(path, model, tmp_path / "plain")
    assert (plain.count, plain.inputs[0].gsd_m, plain.inputs[0].resampled, plain.area_ha) == (0, None, False, None)
    assert "used as they are" in caplog.text
    known = lizardseg.count(path, model, tmp_path / "known", gsd_mm=4)
    assert_found(known, [(100, 60)])
    assert known.detections[0].length_m == pytest.approx(0.04, abs=0.006)
    assert (known.detections[0].lon, known.area_ha, known.density_per_ha) == (None, None, None)
    crs, (point,), _ = layer(tmp_path / "known", "detections")
    assert (crs, point.x, point.y) == (None, known.detections[0].x_px, -known.detections[0].y_px)
    unscaled = lizardseg.count(path, make_model(tmp_path / "model", gsd_m=None), tmp_path / "unscaled", gsd_mm=4)
    assert not unscaled.inputs[0].resampled


@pytest.mark.parametrize("valid", [None, np.zeros((99, 99), bool)])
def test_zero_detections_give_valid_empty_files(tmp_path, model, valid):
    results = lizardseg.count(mosaic(tmp_path / "bare.tif", scene(99, 99, []), valid=valid), model, tmp_path / "out")
    assert (results.count, results.complete, results.density_per_ha) == (0, True, 0 if valid is None else None)
    assert (tmp_path / "out/detections.csv").read_text().startswith("image,x_px,y_px,score,class,")
    for name in ("detections", "outlines"):
        crs, shapes, columns = layer(tmp_path / "out", name)
        assert (crs, len(shapes), "score" in columns) == (UTM, 0, True)


def test_inputs_in_different_systems_share_one_geopackage(tmp_path, model):
    rgb = scene(99, 99, [(50, 50)])
    mosaic(tmp_path / "in/a.tif", rgb)
    mosaic(tmp_path / "in/b.tif", rgb, "EPSG:32734")
    write_picture(tmp_path / "in/c.png", rgb)
    results = lizardseg.count(tmp_path / "in", model, tmp_path / "out")
    crs, points, columns = layer(tmp_path / "out", "detections")
    assert (crs, list(columns["image"]), points[2]) == ("EPSG:4326", ["a.tif", "b.tif", "c.png"], None)
    assert shapely.get_x(points[:2]) == pytest.approx([15, 21], abs=1e-4)
    assert results.area_ha is None


def test_overlapping_mosaics_count_shared_ground_once(tmp_path, model):
    rgb = scene(SIDE, SIDE, ANIMALS)
    west = mosaic(tmp_path / "west.tif", rgb[:, :500])
    east = mosaic(tmp_path / "east.tif", rgb[:, 200:], transform=UPRIGHT @ Affine.translation(200, 0))
    results = lizardseg.count([west, east], model, tmp_path / "out")
    assert results.count == len(layer(tmp_path / "out", "outlines")[1]) == len(ANIMALS)
    assert results.area_ha == pytest.approx(SIDE**2 * PIXEL_HA, rel=1e-3)


def test_raw_frames_are_placed_and_measured(tmp_path, frame_model, searched):
    model = frame_model
    texture, places_m = flights.ground_texture(), np.array([(-3.0, 4), (5, 2), (0, -15)])
    (tmp_path / "in").mkdir()
    for number, shot in enumerate([flights.Shot(0, -5), flights.Shot(1, 8, 20)]):
        rgb = scene(0, 0, shot.to_pixels(places_m), onto=shot.render(texture))
        position = flights.lonlat(shot.east_m, shot.north_m)
        flights.save_photo(tmp_path / f"in/{number}.jpg", rgb, *position, GimbalYawDegree=shot.yaw_deg + 15 * number)
    results = lizardseg.count(tmp_path / "in", model, tmp_path / "out")
    assert results.count == 3
    assert {(item.placement, item.resampled) for item in results.inputs} == {("frame", False)}
    assert [one.length_m for one in results.detections] == pytest.approx([20 * 30 / flights.FOCAL_PX] * 3, rel=0.2)
    assert layer(tmp_path / "out", "detections")[0] == "EPSG:4326"
    assert lizardseg.count(tmp_path / "in", model, tmp_path / "out").candidates == results.candidates
    assert len(searched) == 2


def test_frames_of_several_blocks_are_matched_despite_a_wrong_yaw(tmp_path, frame_model, searched, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_PIXELS", 1 << 16)
    texture, places_m = flights.ground_texture(), np.array([(-3.0, 4), (5, 2), (-7, 0)])
    (tmp_path / "in").mkdir()
    for number, shot in enumerate([flights.Shot(0, -3), flights.Shot(1, 6, 20)]):
        rgb = scene(0, 0, shot.to_pixels(places_m), onto=shot.render(texture))
        position = flights.lonlat(shot.east_m, shot.north_m)
        flights.save_photo(tmp_path / f"in/{number}.jpg", rgb, *position, GimbalYawDegree=shot.yaw_deg + 180 * number)
    assert lizardseg.count(tmp_path / "in", frame_model, tmp_path / "out").count == 3
    assert len(searched) > 2


def test_the_gallery_is_filled_when_the_boundary_leaves_out_the_crops(tmp_path, model, monkeypatch):
    monkeypatch.setattr(planning, "MOST_PICTURED", 2)
    area = polygon_file(tmp_path / "area.geojson", (0, 0, 100, 400))
    results = lizardseg.count(mosaic(tmp_path / "site.tif"), model, tmp_path / "out", area=area)
    assert results.count == 3
    assert "3 of 3 detections" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("small_blocks")
def test_a_boundary_limits_the_count_and_the_reading(tmp_path, model, searched):
    path, area = mosaic(tmp_path / "site.tif"), polygon_file(tmp_path / "area.geojson", (-50, -50, 200, 400))
    habitats = polygon_file(tmp_path / "habitats.geojson", (0, 0, 200, 100), name="scree")
    results = lizardseg.count(path, model, tmp_path / "out", area=area, habitats=habitats, overlays=True)
    assert_found(results, [(x, y) for x, y in ANIMALS if x < 200 and y < 400])
    assert results.area_ha == pytest.approx(200 * 400 * PIXEL_HA, rel=1e-3)
    assert len(searched) == 2
    assert "scree" in (tmp_path / "out/habitats.csv").read_text()
    assert len(list((tmp_path / "out/overlays").iterdir())) == 1
    with pytest.raises(ConfigError, match="covers none"):
        lizardseg.count(path, model, tmp_path / "out", area=polygon_file(area, (900, 0, 999, 99)))
    write_picture(tmp_path / "photo.png", scene(64, 64, []))
    with pytest.raises(ImageError, match="no position"):
        lizardseg.count(tmp_path / "photo.png", model, tmp_path / "other", area=area)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("scale", [1, 2])
def test_the_probability_map_lies_on_the_inputs_grid(tmp_path, model, scale):
    rgb = scene(600 * scale, 200 * scale, [(300 * scale, 100 * scale)], radius=10 * scale)
    valid = np.ones(rgb.shape[:2], bool)
    valid[:, :40] = False
    transform = UPRIGHT @ Affine.rotation(10) @ Affine.scale(1 / scale)
    path = mosaic(tmp_path / "site.tif", rgb, transform=transform, valid=valid)
    lizardseg.count(path, model, tmp_path / "out", probability=True)
    assert [path.name for path in (tmp_path / "out/probability").iterdir()] == ["site-probability.tif"]
    with rasterio.open(tmp_path / "out/probability/site-probability.tif") as file:
        assert (file.crs, file.transform, file.scales) == (UTM, transform, (0.01,))
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        percent = file.read(1, masked=True)
        far = file.read(1, out_shape=(100 * scale, 300 * scale), masked=True)
    assert (far.filled(0) == percent.filled(0).reshape(len(far), 2, -1, 2).max((1, 3))).mean() > 0.995
    assert far.mask[:, :20].all()
    assert (percent.mask == ~valid).all()
    animal, high = rgb[..., 0] == 255, percent.filled(0) > 50
    assert (animal & high).sum() / (animal | high).sum() > 0.9


def test_images_are_named_by_as_little_as_tells_them_apart(tmp_path):
    names = ["x/a/1.jpg", "y/a/1.jpg", "y/b/1.jpg", "y/b/2.jpg"]
    assert distinct_names([tmp_path / name for name in names]) == ["x/a/1.jpg", "y/a/1.jpg", "b/1.jpg", "2.jpg"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_awkward_names_stay_text(tmp_path, model):
    for name in ("=1+1.png", os.fsdecode(b"\xe9t\xe9.png")):
        write_picture(tmp_path / "in" / name, scene(64, 64, [(32, 32)]))
    lizardseg.count(tmp_path / "in", model, tmp_path / "out")
    assert [row["image"] for row in rows(tmp_path / "out")] == ["'=1+1.png", r"\udce9t\udce9.png"]
    assert all(os.path.exists(item.path) for item in lizardseg.load_results(tmp_path / "out").inputs)  # noqa: PTH110


def test_counting_loads_no_training_library(tmp_path, model):
    script = "import sys, lizardseg; print(lizardseg.count(*sys.argv[1:]).count, *sys.modules)"
    command = [sys.executable, "-c", script, mosaic(tmp_path / "site.tif"), model, tmp_path / "out"]
    count, *modules = subprocess.check_output(command, text=True, env=ENVIRONMENT, timeout=120).split()
    assert int(count) == len(ANIMALS)
    assert not {"tensorflow", "keras", "distributed", "lizardseg.labels.reading"} & set(modules)
