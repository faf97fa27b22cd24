from dataclasses import replace

import numpy as np

from lizardseg.imagery import read_picture
from lizardseg.survey.report import overlays
from tests.survey.report_surveys import animal, photo, survey, with_pixels

GREY = np.full((600, 800, 3), 120, np.uint8)


def test_boxes_run_from_blue_at_the_threshold_to_red(tmp_path):
    animals = [
        animal(100, 100, "photo.jpg", 0.5),
        animal(300, 100, "photo.jpg", 1.0),
        animal(500, 100, "photo.jpg", 0.3, counted=False),
    ]
    (path,) = overlays.write_overlays(survey(tmp_path / "out", [with_pixels(photo(), tmp_path, GREY)], animals))
    picture = read_picture(path).astype(int)
    assert path.name == "photo-boxes.jpg"
    assert picture.shape == GREY.shape
    blue, red, uncounted = picture[110, [100, 300, 500]]
    assert blue[2] - blue[0] > 100
    assert red[0] - red[2] > 100
    assert abs(uncounted - 120).max() < 5
    assert abs(picture[100, 100] - 120).max() < 10


def test_a_large_mosaic_is_cut_into_the_sheets_that_hold_animals(tmp_path, monkeypatch):
    monkeypatch.setattr(overlays, "_WHOLE_PX", 500)
    monkeypatch.setattr(overlays, "_SHEET_PX", 300)
    results = survey(tmp_path / "out", [with_pixels(photo(), tmp_path, GREY)], [animal(600, 400, "photo.jpg")])
    sheets = {path.name: read_picture(path).shape[:2] for path in overlays.write_overlays(results)}
    assert sheets == {"photo.x300.y300-boxes.jpg": (300, 300), "photo.x600.y300-boxes.jpg": (300, 200)}


def test_names_neither_collide_nor_leave_the_folder(tmp_path):
    item = with_pixels(photo(), tmp_path, GREY)
    inputs = [replace(item, image=name) for name in ("a.jpg", "A.png", "../a.jpg", "b/a.jpg", "b_a.jpg")]
    overlays.write_overlays(survey(tmp_path / "out", inputs, [animal(9, 9, item.image) for item in inputs]))
    assert len({path.name.lower() for path in (tmp_path / "out/overlays").iterdir()}) == 5


def test_only_outdated_overlays_are_removed(tmp_path):
    inputs = [with_pixels(photo(name), tmp_path, GREY) for name in ("emptied.jpg", "moved.jpg")]
    overlays.write_overlays(survey(tmp_path / "out", inputs, [animal(9, 9, item.image) for item in inputs]))
    (tmp_path / "out/overlays/mine.jpg").touch()
    overlays.write_overlays(survey(tmp_path / "out", [inputs[0], photo("moved.jpg")], [animal(9, 9, "moved.jpg")]))
    assert {path.name for path in (tmp_path / "out/overlays").iterdir()} == {"mine.jpg", "moved-boxes.jpg"}
