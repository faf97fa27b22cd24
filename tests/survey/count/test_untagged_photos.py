"""Cards whose tags do not place every photo, or that hold the same ground twice."""

import numpy as np
import pytest

import lizardseg
from lizardseg.errors import OverlapError, RevisitError
from tests.flights import FOCAL_PX, HEIGHT, WIDTH, Shot, lonlat, save_photo
from tests.standin import scene
from tests.survey.count.surveys import flight

SHOTS = [Shot(0, -8), Shot(0, 0), Shot(0, 8)]
ANIMALS = [(-9, 4), (5, 2), (0, -4)]
AREA_HA = WIDTH * 30 / FOCAL_PX * (HEIGHT * 30 / FOCAL_PX + 16) / 10_000


@pytest.mark.parametrize(
    "tags",
    [{"GimbalPitchDegree": "+0.00"}, {"gps": {1: None, 3: None}}, {"RelativeAltitude": "-12.0"}],
    ids=["no gimbal", "no hemisphere", "below the take-off point"],
)
def test_each_animal_and_all_ground_count_once(tmp_path, frame_model, tags):
    results = lizardseg.count(flight(tmp_path / "card", SHOTS, ANIMALS, **tags), frame_model, tmp_path / "out")
    assert (results.count, results.area_ha) == (3, pytest.approx(AREA_HA, rel=0.01))
    assert [one.length_m for one in results.detections] == pytest.approx([20 * 30 / FOCAL_PX] * 3, rel=0.15)
    assert [warning.code for warning in results.warnings] == ["placed-by-matching"] * ("gps" in tags)


def test_thermal_twins_add_nothing(tmp_path, frame_model):
    card = flight(tmp_path / "card", SHOTS, ANIMALS)
    save_photo(card / "warm.jpg", np.zeros((512, 640, 3), np.uint8), *lonlat(0, 0))
    results = lizardseg.count(card, frame_model, tmp_path / "out")
    assert (results.count, [warning.code for warning in results.warnings]) == (3, ["ground-repeated"])


def test_there_is_no_total_of_overlapping_photos_that_cannot_be_placed(tmp_path, frame_model):
    oblique = flight(tmp_path / "oblique", SHOTS[:2], ANIMALS, GimbalPitchDegree="-45")
    (water := tmp_path / "water").mkdir()
    for number in range(2):
        save_photo(water / f"{number}.jpg", scene(WIDTH, HEIGHT, [(400, 300)]), RelativeAltitude=None)
    for card, cause in ((oblique, "straight down"), (water, "--gsd-mm")):
        with pytest.raises(OverlapError, match=cause):
            lizardseg.count(card, frame_model, tmp_path / "out")
        assert not (tmp_path / "out").exists()


def test_two_undated_flights_in_one_folder_are_refused(tmp_path, frame_model):
    card = flight(tmp_path / "card", SHOTS[1:], ANIMALS[:2])
    for photo in flight(tmp_path / "later", SHOTS[1:], [(12, 5), (-3, 6)]).iterdir():
        photo.rename(card / f"{photo.stem} (2).jpg")
    with pytest.raises(RevisitError, match="a folder of its own"):
        lizardseg.count(card, frame_model, tmp_path / "out")


def test_a_photo_with_no_fix_that_matches_nothing_adds_its_own_ground(tmp_path, frame_model):
    card = flight(tmp_path / "card", SHOTS[:1], ANIMALS[1:])
    (flight(tmp_path / "far", [Shot(0, 40)], [(0, 40)], gps={2: None}) / "0.jpg").rename(card / "1.jpg")
    results = lizardseg.count(card, frame_model, tmp_path / "out")
    assert (results.count, [warning.code for warning in results.warnings]) == (3, ["no-position"])
    assert results.area_ha == pytest.approx(2 * WIDTH * HEIGHT * (30 / FOCAL_PX) ** 2 / 10_000, rel=0.01)
