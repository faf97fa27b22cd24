import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pyproj
import pytest
import shapely

import lizardseg
from lizardseg.imagery import Georef
from lizardseg.imagery.camera import Pose, read_pose
from lizardseg.survey.overlap.frames import describe, first_placement, reconcile
from lizardseg.survey.overlap.matching import neighbours
from lizardseg.survey.overlap.shares import divide
from lizardseg.survey.results import Candidate, Input
from tests.flights import FOCAL_PX, HEIGHT, LAT, LON, WIDTH, Shot, ground_texture, lonlat, save_photo
from tests.standin import COLOURS, RADIUS, make_model

MAP = f"+proj=aeqd +lon_0={LON} +lat_0={LAT} +datum=WGS84"
WHOLE = shapely.box(0, 0, WIDTH, HEIGHT)
TEXTURE = ground_texture()
STRIPS = [Shot(east, north, 180 * (east == 0) + north / 5) for east in (-20, 0, 20) for north in (-18, -6, 6, 18)]


def candidate(image, x, y, score=0.9, label="lizard"):
    return Candidate(image, x, y, score, label, x - 3, y - 3, x + 3, y + 3, 6, None, None, 0.3, score >= 0.5)


def fly(folder, shots, gps_error_m=0.7, yaw_error=lambda shot: 0, blank=(), recorded_height_m=30):
    """Inputs and features, from photos whose tags are somewhat wrong."""
    rng, inputs, features = np.random.default_rng(1), [], {}
    for index, shot in enumerate(shots):
        rgb = np.full((HEIGHT, WIDTH, 3), 90, np.uint8) if index in blank else shot.render(TEXTURE)
        position = lonlat(*rng.normal([shot.east_m, shot.north_m], gps_error_m))
        yaw_deg = (shot.yaw_deg + yaw_error(shot) + rng.normal(0, 2)) % 360
        path = save_photo(
            folder / f"{index}.jpg", rgb, *position, GimbalYawDegree=yaw_deg, RelativeAltitude=recorded_height_m
        )
        georef = first_placement(read_pose(path), WIDTH, HEIGHT)
        area_ha = georef.area_m2(WHOLE) / 10_000
        inputs.append(Input(path.name, str(path), WIDTH, HEIGHT, WHOLE, area_ha, None, False, "frame", georef))
        features[path.name] = describe(rgb)
    return inputs, features


def sightings(shots, places_m):
    """Candidates for every view of every animal, and the number of animals that were seen."""
    found, seen = [], set()
    for index, shot in enumerate(shots):
        for animal, (x, y) in enumerate(shot.to_pixels(np.asarray(places_m, float))):
            if 0 < x < WIDTH and 0 < y < HEIGHT:
                found.append(candidate(f"{index}.jpg", x, y))
                seen.add(animal)
    return found, len(seen)


def scatter(count):
    return np.random.default_rng(count).uniform(-36, 36, (count, 2))


def true_area_ha(shots):
    outline = shapely.get_coordinates(WHOLE.segmentize(50))
    return shapely.union_all([shapely.Polygon(shot.to_ground(outline)) for shot in shots]).area / 10_000


def on_map(item):
    return shapely.transform(item.searched, lambda xy: item.georef.to_ground(xy, MAP))


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    return fly(tmp_path_factory.mktemp("flight"), STRIPS, yaw_error=lambda shot: 180 * (shot.east_m < 20))


@pytest.mark.parametrize(("yaw_deg", "top_m"), [(0, (0, 15)), (90, (15, 0)), (-180, (0, -15))])
def test_the_top_of_a_frame_points_along_its_yaw(yaw_deg, top_m):
    georef = first_placement(Pose(LON, LAT, 30, 600, yaw_deg, -90), WIDTH, HEIGHT)
    assert georef.to_ground([[400, 300], [400, 0]], MAP) == pytest.approx(np.array([(0, 0), top_m]), abs=0.01)
    assert georef.area_m2(WHOLE) == pytest.approx(40 * 30, rel=1e-4)
    assert georef.to_pixels(georef.to_ground([[7, 9]]))[0] == pytest.approx([7, 9], abs=1e-3)


def test_a_tilted_camera_looks_ahead():
    georef = first_placement(Pose(LON, LAT, 30, 600, 90, -80), WIDTH, HEIGHT)
    assert georef.to_ground([[400, 300]], MAP)[0] == pytest.approx([30 * np.tan(np.radians(10)), 0], abs=0.01)


def test_a_photo_turned_by_its_orientation_tag_covers_the_same_ground(tmp_path):
    pose = read_pose(save_photo(tmp_path / "a.jpg", np.zeros((HEIGHT, WIDTH, 3), np.uint8), orientation=6))
    # Turned clockwise, the sensor's top edge, which faced north, is on the right.
    place = first_placement(pose, HEIGHT, WIDTH).to_ground([[HEIGHT, WIDTH / 2]], MAP)[0]
    assert place == pytest.approx([0, 300 * pose.gsd_m], abs=0.01)


@pytest.mark.parametrize("pose", [Pose(LON, LAT, 30, 600, 0, -90), Pose(LON, LAT)])
def test_a_given_resolution_overrides_the_height(pose):
    assert first_placement(pose, WIDTH, HEIGHT, 0.002).pixel_size_m(400, 300) == pytest.approx((0.002, 0.002), rel=1e-3)


@pytest.mark.parametrize("pose", [Pose(LON, LAT, 30, 600, 0, -45), Pose(LON, LAT, 30, 600, 0, 0), Pose(LON, LAT)])
def test_oblique_frames_and_those_of_unknown_scale_are_not_placed(pose):
    assert first_placement(pose, WIDTH, HEIGHT) is None


@pytest.mark.parametrize("shape", [(600, 800, 3), (1, 800, 3), (33, 33, 3)])
def test_a_blank_picture_has_no_features(shape):
    assert [array.shape for array in describe(np.zeros(shape, np.uint8)).values()] == [(0, 2), (0, 32)]


@pytest.mark.parametrize("count", [0, 1, 30, 600])
def test_each_animal_is_counted_once_despite_wrong_yaw(flight, count):
    found, truth = sightings(STRIPS, scatter(count)) if count else ([], 0)
    assert len(reconcile(flight[0], found, flight[1])[1]) == truth


def test_the_shares_cover_the_union_of_the_footprints_once(flight):
    inputs, _, _ = reconcile(flight[0], [], flight[1])
    area_ha = sum(item.area_ha for item in inputs)
    assert area_ha == pytest.approx(true_area_ha(STRIPS), rel=0.03)
    assert shapely.union_all([on_map(item) for item in inputs]).area / 10_000 == pytest.approx(area_ha, rel=1e-4)
    for item in inputs:
        assert item.area_ha == pytest.approx(item.georef.area_m2(item.searched) / 10_000, rel=1e-4)
        assert WHOLE.buffer(0.01).contains(item.searched)


def test_the_view_from_above_is_kept_with_the_median_score(flight):
    found, _ = sightings(STRIPS, [(12, 12)])
    scores = {"6.jpg": 0.9, "7.jpg": 0.6, "10.jpg": 0.2, "11.jpg": 0.7}
    found = [replace(one, score=scores[one.image], counted=scores[one.image] > 0.5) for one in found]
    (kept,) = reconcile(flight[0], found, flight[1])[1]
    assert (kept.score, kept.counted) in [(0.6, True), (0.7, True)] and kept.image in ("10.jpg", "11.jpg")
    assert pyproj.Geod(ellps="WGS84").inv(kept.lon, kept.lat, *lonlat(12, 12))[2] < 1


def counted(flight, found):
    return sum(one.counted for one in reconcile(flight[0], found, flight[1], floor=0.2).candidates)


def test_false_detections_do_not_add_up_with_overlap_and_misses_are_made_good(flight):
    rng = np.random.default_rng(0)
    false = [candidate(item.image, *rng.uniform(0, (WIDTH, HEIGHT))) for item in flight[0] for _ in range(20)]
    as_in_one_picture = 20 * true_area_ha(STRIPS) / true_area_ha(STRIPS[:1])
    assert counted(flight, false) <= as_in_one_picture < len(false) / 2
    found, truth = sightings(STRIPS, scatter(300))
    assert counted(flight, [one for one in found if rng.random() < 0.8]) > 0.8 * truth


def test_a_model_that_misses_half_does_not_make_one_flight_two(flight):
    rng = np.random.default_rng(0)
    for _ in range(5):
        found, _ = sightings(STRIPS, rng.uniform(-30, 30, (12, 2)))
        assert reconcile(flight[0], [one for one in found if rng.random() < 0.5], flight[1]).warnings == []


def test_an_animal_that_walks_between_photos_is_counted_once(flight):
    steps = [sightings(STRIPS, [(10 + 1.5 * number, 1)])[0] for number in range(4)]
    images = ("5.jpg", "6.jpg", "9.jpg", "10.jpg")
    found = [one for image, step in zip(images, steps, strict=True) for one in step if one.image == image]
    assert (len(found), counted(flight, found)) == (4, 1)


def without_position(item, gsd_m=30 / FOCAL_PX):
    """Its path leads to no tags either."""
    return replace(item, path="gone", placement="none", georef=None, area_ha=None, gsd_m=gsd_m)


@pytest.mark.parametrize("lost", [[0], [4, 5, 6, 7], range(1, 12), range(12)])
def test_photos_without_a_position_are_placed_by_matching_in_any_order(flight, lost):
    inputs = [without_position(item) if index in lost else item for index, item in enumerate(flight[0])]
    found, truth = sightings(STRIPS, scatter(100))
    inputs, kept, warnings = reconcile([inputs[n * 5 % 12] for n in range(12)], found, flight[1])
    assert sum(one.counted for one in kept) == len(kept) == truth
    assert sum(item.area_ha for item in inputs) == pytest.approx(true_area_ha(STRIPS), rel=0.05)  # as good as the GPS
    adrift = len(lost) == 12
    assert {one.lon is None for one in kept} == {adrift}
    assert [warning.code for warning in warnings] == ["placed-by-matching"] * adrift


def test_photos_with_neither_position_nor_scale_give_a_count_and_no_measurements(flight):
    found, truth = sightings(STRIPS, scatter(30))
    inputs, kept, _ = reconcile([without_position(item, None) for item in flight[0]], found, flight[1])
    assert len(kept) == truth
    assert {item.area_ha for item in inputs} == {one.length_m for one in kept} == {None}


def test_two_animals_in_one_frame_are_never_merged_even_through_other_frames(flight):
    between, _ = sightings(STRIPS, [(0, 0)])
    pair, _ = sightings(STRIPS, [(-0.02, 0), (0.02, 0)])
    found = [one for one in between if one.image != "5.jpg"] + [one for one in pair if one.image == "5.jpg"]
    assert len(reconcile(flight[0], found, flight[1])[1]) == 2


def test_things_that_one_frame_alone_found_stay_apart(flight):
    found = [sightings(STRIPS, [(4 * index - 8, 1)])[0][index] for index in range(4)]
    assert len(reconcile(flight[0], found, flight[1])[1]) == 4


def test_hills_a_bulging_lens_and_a_wrong_height_leave_count_and_area_right(tmp_path):
    shots = [replace(shot, bulge=0.08, hill_m=2.5) for shot in STRIPS]
    inputs, features = fly(tmp_path, shots, recorded_height_m=24)
    found, truth = sightings(shots, scatter(400))
    inputs, kept, _ = reconcile(inputs, found, features)
    assert len(kept) == pytest.approx(truth, rel=0.02)
    assert sum(item.area_ha for item in inputs) == pytest.approx(true_area_ha(shots), rel=0.1)


@pytest.mark.parametrize(("blank", "flip_deg"), [((2,), 180), (range(12), 0)])
def test_frames_without_features_are_placed_by_their_tags_and_their_strip(tmp_path, blank, flip_deg):
    inputs, features = fly(tmp_path, STRIPS, blank=blank, yaw_error=lambda shot: flip_deg)
    found, truth = sightings(STRIPS, scatter(60))
    inputs, kept, (warning,) = reconcile(inputs, found, features)
    assert len(kept) == pytest.approx(truth, rel=0.05)
    assert sum(item.area_ha for item in inputs) == pytest.approx(true_area_ha(STRIPS), rel=0.05)
    assert warning.code == "frames-unmatched" and f"{len(blank)} of 12 pictures" in warning.message


def test_frames_taken_while_hovering_count_as_one(tmp_path):
    shots = [Shot(0, 0, yaw_deg) for yaw_deg in (0, 0, 40)]
    inputs, features = fly(tmp_path, shots, gps_error_m=0)
    found, truth = sightings(shots, scatter(100))
    copies = [replace(item, image=f"{copy}/{item.image}") for copy in range(15) for item in inputs]
    found = [replace(one, image=f"{copy}/{one.image}") for copy in range(15) for one in found]
    copies, kept, _ = reconcile(copies, found, {item.image: features[item.image.split("/")[1]] for item in copies})
    assert len(kept) == truth
    assert sum(item.area_ha for item in copies) == pytest.approx(true_area_ha(shots), rel=0.01)


def test_different_pictures_with_one_position_are_counted_one_by_one(tmp_path):
    inputs, features = fly(tmp_path, [Shot(-30, -30), Shot(30, 30)])
    inputs = [replace(item, georef=inputs[0].georef) for item in inputs]
    found = [candidate(item.image, 400, 300) for item in inputs]
    same, kept, (warning,) = reconcile(inputs, found, features)
    assert (same, kept, warning.code) == (inputs, found, "frames-same-position")
    assert "2 of 2 pictures" in warning.message


def test_a_position_that_stopped_updating_gives_way_to_the_matches(tmp_path):
    shots = [Shot(0, north_m) for north_m in range(-35, 36, 7)]
    inputs, features = fly(tmp_path, shots)
    found, truth = sightings(shots, scatter(100))
    inputs, kept, _ = reconcile([replace(item, georef=inputs[0].georef) for item in inputs], found, features)
    assert len(kept) == truth
    assert sum(item.area_ha for item in inputs) == pytest.approx(true_area_ha(shots), rel=0.03)


@pytest.mark.parametrize("centres", [np.zeros(2000, complex), np.arange(2000) * (3 + 4j), scatter(2000) @ [1, 1j]])
def test_the_pairs_to_match_grow_linearly(centres):
    assert 1999 <= len(neighbours(centres)) <= 4 * 2000


def test_count_finds_each_painted_animal_once(tmp_path):
    shots = [Shot(0, -6), Shot(0, 6, 180), Shot(15, 0, 10)]
    places_m = np.array([(east, north) for east in (-12, 2, 9, 25) for north in (-8, 0, 7)], float)
    for index, shot in enumerate(shots):
        rgb = shot.render(TEXTURE)
        for x, y in shot.to_pixels(places_m).round().astype(int).tolist():
            cv2.circle(rgb, (x, y), RADIUS, COLOURS["lizard"], -1)
        save_photo(tmp_path / f"{index}.jpg", rgb, *lonlat(shot.east_m, shot.north_m))
    make_model(tmp_path / "model", gsd_m=None)
    results = lizardseg.count(sorted(tmp_path.glob("*.jpg")), model=tmp_path / "model", out=tmp_path / "results")
    assert results.count == 12
    assert results.area_ha == pytest.approx(true_area_ha(shots), rel=0.01)


def test_a_survey_can_straddle_the_date_line():
    georefs = [first_placement(Pose(lon, 0, 30, 600), WIDTH, HEIGHT) for lon in (179.9999, -179.9999)]
    inputs = [replace(tile(str(index), 0), placement="frame", georef=georef) for index, georef in enumerate(georefs)]
    assert sum(item.area_ha for item in reconcile(inputs, [], {})[0]) == pytest.approx(62.26 * 30 / 10_000, rel=1e-3)


def tile(name, east_m, crs="EPSG:32633"):
    georef = Georef(crs, (0.05, 0, 500_000 + east_m, 0, -0.05, 5_000_000, 0, 0, 1))
    return Input(name, name, WIDTH, HEIGHT, WHOLE, georef.area_m2(WHOLE) / 10_000, 0.05, False, "georeferenced", georef)


def test_mosaic_tiles_share_their_margin_and_a_duplicate_adds_nothing():
    tiles = [tile("a", 0), tile("b", 30), tile("copy", 0)]
    found = [candidate(*view) for view in [("a", 650, 9), ("b", 51, 9), ("copy", 650, 9), ("b", 70, 9), ("b", 500, 9)]]
    inputs, kept, _ = reconcile(tiles, found, {})
    assert [item.area_ha / tiles[0].area_ha for item in inputs] == pytest.approx([35 / 40, 35 / 40, 0], abs=1e-4)
    assert [item.georef for item in inputs] == [item.georef for item in tiles]
    assert [(one.image, one.x_px) for one in kept] == [("a", 650), ("b", 70), ("b", 500)]


def test_inputs_that_overlap_nothing_pass_through():
    unplaced = replace(tile("photo", 0), placement="none", georef=None, area_ha=None)
    unread = replace(tile("damaged", 0), searched=shapely.Polygon(), area_ha=0.0)
    inputs = [tile("a", 0), tile("beside", 40), tile("abroad", 0, "EPSG:32719"), unplaced, unread]
    found = [candidate("a", 799.5, 9), candidate("beside", 4, 9), candidate("abroad", 9, 9), candidate("photo", 9, 9)]
    same, kept, _ = reconcile(inputs, found, {})
    assert (same, [replace(one, lon=None, lat=None) for one in kept]) == (inputs, found)


@pytest.mark.parametrize("seed", range(20))
def test_any_shapes_are_divided_without_gap_or_overlap(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 6, (rng.integers(2, 15), 2))
    shapes = shapely.box(*corners.T, *(corners + rng.integers(1, 5, corners.shape)).T)
    shapes = shapely.difference(shapes, shapely.buffer(shapely.points(rng.uniform(0, 8, corners.shape)), 0.5))
    shares, union = divide(shapes), shapely.union_all(shapes)
    assert shapely.area(shares).sum() == pytest.approx(union.area)
    assert shapely.union_all(shares, grid_size=1e-9).area == pytest.approx(union.area)
    assert shapely.area(shapely.difference(shares, shapes)).max() < 1e-6


def test_scipy_is_not_imported_when_there_is_nothing_to_reconcile():
    code = "import sys, lizardseg.survey.overlap.frames as f; f.reconcile([], [], {}); sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
