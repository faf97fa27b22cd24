import json
from dataclasses import replace

import pytest
import shapely

import lizardseg
from lizardseg.errors import LabelError, ModelError
from lizardseg.imagery import Window, write_picture
from lizardseg.labels import Annotation, LabelledImage
from lizardseg.predict.evaluation import Case
from tests.standin import make_model, scene


def coco(folder, boxes, width=300, outlined=False):
    notes = [{"id": i, "image_id": 1, "category_id": 1, "bbox": box} for i, box in enumerate(boxes)]
    for note, (x, y, side, _) in zip(notes, boxes, strict=True) if outlined else ():
        disc = shapely.Point(x + side / 2, y + side / 2).buffer(side / 2)
        note["segmentation"] = [shapely.get_coordinates(disc).ravel().tolist()]
    images = [{"id": 1, "file_name": "a.png", "width": width, "height": 200}]
    (folder / "labels.json").write_text(
        json.dumps({"images": images, "annotations": notes, "categories": [{"id": 1, "name": "lizard"}]})
    )
    write_picture(folder / "a.png", scene(300, 200, [(50, 50), (150, 50), (250, 50), (150, 182)]))
    return folder / "labels.json"


def test_scores_are_those_worked_out_by_hand(tmp_path):
    labels = coco(tmp_path, [[40, 40, 20, 20], [140, 40, 20, 20], [40, 140, 20, 20]], outlined=True)
    model = make_model(tmp_path / "model")
    scores = lizardseg.evaluate(labels, model)
    assert [scores[key] for key in ("precision", "recall", "f1", "count_error")] == [0.5, 0.6667, 0.5714, 0.3333]
    assert scores["jaccard"] == pytest.approx(2 / 5, abs=0.03)
    assert scores["accuracy"] == pytest.approx(1 - 3 * 314 / 60000, abs=0.002)
    assert lizardseg.evaluate(labels, model, border=30)["precision"] == 0.6667


def test_the_border_is_the_images_and_does_not_eat_searched_windows(tmp_path):
    note = Annotation("lizard", "box", shapely.box(90, 90, 110, 110))
    truth = LabelledImage(tmp_path, 300, 200, (note,), searched=(Window(80, 80, 120, 120),))
    assert Case(truth, [], 20).tally(border=36).animals == 1


def test_labels_drawn_at_another_size_are_refused(tmp_path):
    with pytest.raises(LabelError, match="600"):
        lizardseg.evaluate(coco(tmp_path, [[40, 40, 20, 20]], width=600), make_model(tmp_path / "model"))


@pytest.mark.parametrize(("outlined", "learned_outlines"), [(False, True), (True, False)])
def test_outlines_are_scored_only_where_both_sides_have_them(tmp_path, outlined, learned_outlines):
    model = replace(make_model(tmp_path / "model"), outlines=learned_outlines)
    scores = lizardseg.evaluate(coco(tmp_path, [[40, 40, 20, 20]], outlined=outlined), model)
    assert (scores["recall"], scores["jaccard"], scores["accuracy"]) == (1, None, None)


def test_imagery_that_is_too_coarse_is_scored_only_on_request(tmp_path):
    labels, model = coco(tmp_path, [[40, 40, 20, 20]]), make_model(tmp_path / "model")
    with pytest.raises(ModelError, match=r"too coarse.*--any-scale"):
        lizardseg.evaluate(labels, model, gsd_mm=6)
    assert lizardseg.evaluate(labels, model, gsd_mm=6, any_scale=True)["animals"] == 1
