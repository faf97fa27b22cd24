import json

import numpy as np
import pytest
from PIL import Image

import lizardseg
from lizardseg.cli._main import main
from lizardseg.errors import ImageError, OutputError
from lizardseg.models.folder import Model
from tests.labels.label_writers import mosaic, picture, save, write


def model(folder, gsd_m, length_px=24):
    return Model(folder, ("lizard",), 0.5, 0.1, gsd_m, length_px, 96, False, {}, {})


def test_json_counts_labels(tmp_path, capsys):
    write("coco", tmp_path)
    assert main(["inspect", str(tmp_path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["images"], found["objects"], found["classes"]) == (2, 4, {"lizard": 2, "snake": 2})
    assert found["length_px"]["snake"] == {"min": 25, "median": 30, "max": 35}
    assert (found["shapes"], found["problems"]) == ({"box": 2, "outline": 1, "point": 1}, [])


def test_text_names_classes_and_resolution(tmp_path, capsys):
    assert main(["inspect", str(write("geopackage", tmp_path)[0])]) == 0
    text = capsys.readouterr().out
    assert "snake: 1, 35 px long" in text and "10.0 mm a pixel" in text and "UTM zone 33N" in text


def test_an_image_of_another_size_is_a_problem(tmp_path):
    write("coco", tmp_path)
    picture(tmp_path / "b.png", (40, 30))
    (problem,) = lizardseg.inspect(tmp_path).problems
    assert "b.png" in problem and "40×30" in problem


def test_a_damaged_image_is_a_problem_among_others_and_an_error_alone(tmp_path):
    mosaic(tmp_path / "site.tif")
    save(tmp_path / "torn.jpg", "not a picture")
    found = lizardseg.inspect(tmp_path)
    assert (found.kind, found.images, found.gsd_mm) == ("imagery", 1, pytest.approx(10, rel=0.001))
    assert "torn.jpg" in found.problems[0]
    with pytest.raises(ImageError):
        lizardseg.inspect(tmp_path / "torn.jpg")


@pytest.mark.parametrize(("gsd_m", "suits"), [(0.01, True), (0.03, True), (0.004, False), (None, None)])
def test_a_model_suits_imagery_that_is_no_coarser_than_its_own(tmp_path, gsd_m, suits):
    assert lizardseg.inspect(mosaic(tmp_path / "site.tif"), model=model(tmp_path, gsd_m)).model_suits is suits


@pytest.mark.parametrize(("length_px", "suits"), [(24, True), (90, False), (8, False)])
def test_labels_judge_a_model_by_the_animals_length(tmp_path, length_px, suits):
    assert lizardseg.inspect(write("coco", tmp_path)[0], model=model(tmp_path, None, length_px)).model_suits is suits


def test_samples_show_labels_where_they_are_and_overwrite_nothing(tmp_path):
    Image.new("RGB", (3000, 2000)).save(tmp_path / "a.png")
    table = save(tmp_path / "t.csv", "image,xmin,ymin,xmax,ymax\na.png,2900,1900,2940,1920\n")
    (sample,) = lizardseg.inspect(table, out=tmp_path / "out").pictures
    with Image.open(sample) as drawn:
        ys, xs = np.nonzero(np.asarray(drawn)[100:, :, 0] > 100)
    corners = np.add([xs.min(), ys.min() + 100, xs.max(), ys.max() + 100], [3000 - 1024, 2000 - 1024] * 2)
    assert corners == pytest.approx([2900, 1900, 2940, 1920], abs=1)
    with pytest.raises(OutputError):
        lizardseg.inspect(table, out=tmp_path / "out")


def test_frames_with_a_flight_log_are_imagery(tmp_path):
    picture(tmp_path / "a.jpg")
    save(tmp_path / "log.csv", "time,latitude,longitude\n1,36.1,15.2\n")
    found = lizardseg.inspect(tmp_path)
    assert (found.kind, found.images) == ("imagery", 1)
    assert "log.csv" in found.problems[0]


def test_an_unmarked_collar_is_reported(tmp_path):
    Image.fromarray(np.pad(np.full((100, 100), 90, np.uint8), 50)).save(tmp_path / "site.png")
    assert not lizardseg.inspect(tmp_path).problems
    save(tmp_path / "site.pgw", "1\n0\n0\n-1\n5\n5\n")
    assert "collar" in lizardseg.inspect(tmp_path).problems[0]
