import base64
import csv
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from bs4 import BeautifulSoup

import lizardseg
from lizardseg.cli._main import main
from lizardseg.errors import OutputError
from lizardseg.imagery import write_picture
from lizardseg.models.folder import save_model
from tests.standin import make_model, scene

NAME = "=<b>lizard"


@pytest.fixture
def labels(tmp_path):
    """Labelled: a clear animal, a faint one, bare ground. Unlabelled: a clear one, a faint one, one at the edge."""
    rgb = scene(300, 200, [(50, 50), (50, 150), (286, 100)])
    write_picture(tmp_path / "a.png", scene(0, 0, [(150, 50), (150, 150)], strength=0.5, onto=rgb))
    notes = [{"id": x, "image_id": 1, "category_id": 1, "bbox": [x - 10, 40, 20, 20]} for x in (50, 150, 250)]
    images = [{"id": 1, "file_name": "a.png", "width": 300, "height": 200}]
    coco = {"images": images, "annotations": notes, "categories": [{"id": 1, "name": NAME}]}
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    return tmp_path / "labels.json"


def rows(path):
    with path.open(newline="") as file:
        return sorted(csv.DictReader(file), key=lambda row: (round(float(row["x_px"]), -1), float(row["y_px"])))


def galleries(folder):
    page = BeautifulSoup((folder / "evaluation.html").read_text(), "html.parser")
    return {part.find_previous("h2").text: part.select("figure") for part in page.select(".gallery")}


def middle_colour(figure):
    jpeg = base64.b64decode(figure.image["href"].partition(",")[2])
    rgb = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    return rgb[len(rgb) // 2, rgb.shape[1] // 2].tolist()


def test_every_animal_and_detection_has_a_row_and_each_mistake_a_picture(labels, tmp_path):
    model, out = make_model(tmp_path / "model"), tmp_path / "out"
    scores = lizardseg.evaluate(labels, model, out, border=20)
    assert scores == lizardseg.evaluate(labels, model, border=20) == json.loads((out / "scores.json").read_text())
    animals, detections = rows(out / "animals.csv"), rows(out / "detections.csv")
    assert [row["outcome"] for row in animals] == ["found", "missed", "missed"]
    assert [row["outcome"] for row in detections] == ["true", "false", "unscored"]
    assert (animals[0]["detection_id"], detections[0]["animal_id"]) == (detections[0]["id"], animals[0]["id"])
    assert 0.2 < float(animals[1]["score"]) < 0.5
    assert (animals[2]["score"], animals[2]["class"]) == ("", f"'{NAME}")

    shown = galleries(out)
    colours = [middle_colour(figure) for figure in (*shown["Worst misses"], *shown["Worst false detections"])]
    np.testing.assert_allclose(colours, [(90, 110, 80), (128, 0, 0), (255, 0, 0)], atol=8)
    assert shown["Worst misses"][0].b.text == f"{NAME}, not seen"
    with pytest.raises(OutputError, match="already exists"):
        lizardseg.evaluate(labels, model, out)


def test_two_models_are_compared_animal_by_animal(labels, tmp_path, capsys):
    strict, eager = make_model(tmp_path / "strict"), make_model(tmp_path / "eager")
    save_model(replace(eager, threshold=0.25))
    out = tmp_path / "out"
    assert not main(
        ["evaluate", *map(str, (labels, "--model", strict.folder, "--against", eager.folder, "--out", out))]
    )
    assert f"Only {eager.folder} finds 1," in capsys.readouterr().out
    scores = json.loads((out / "scores.json").read_text())
    assert scores["against"] == lizardseg.evaluate(labels, eager.folder)
    assert scores["comparison"] == {
        "found_by_both": 1,
        "found_only_by_model": 0,
        "found_only_by_against": 1,
        "found_by_neither": 1,
        "false_only_in_model": 0,
        "false_only_in_against": 1,
        "p_value": 1,
    }
    assert [row["against_outcome"] for row in rows(out / "animals.csv")] == ["found", "found", "missed"]
    assert len(rows(out / "against_detections.csv")) == 5
    shown = galleries(out)
    assert "150, 50" in shown["Found only by eager"][0].text
    assert len(shown["False only in eager"]) == 1
    assert "Found only by strict" not in shown


def test_a_model_that_finds_nothing_gets_its_page(labels, tmp_path):
    write_picture(tmp_path / "a.png", scene(300, 200, []))
    lizardseg.evaluate(labels, make_model(tmp_path / "model"), tmp_path / "out")
    assert rows(tmp_path / "out" / "detections.csv") == []
    assert len(galleries(tmp_path / "out")["Worst misses"]) == 3
