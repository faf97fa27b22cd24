import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely

import lizardseg
from lizardseg.cli._scores import describe_scores
from lizardseg.config import Config
from lizardseg.errors import ModelError
from lizardseg.imagery import Pixels, write_picture
from lizardseg.labels import Annotation, LabelledImage
from lizardseg.metrics.scores import object_scores
from lizardseg.models.folder import save_model
from lizardseg.predict.detection import Detection
from lizardseg.predict.evaluation import Case, score_cases
from lizardseg.predict.objects import CIRCLE
from lizardseg.predict.resampling import independent_parts
from lizardseg.predict.runtime import import_openvino, read_graph
from lizardseg.training.counter import calibration, time_budget
from lizardseg.training.counter.calibration import Calibrator
from lizardseg.training.counter.diagnosis import cause_of_failure, has_learned
from lizardseg.training.counter.time_budget import CalibrationCost, fold_deadlines
from lizardseg.training.counter.validation import Predictions, ValidationImage, map_images
from tests.standin import make_model, scene


def detection(x, y, score):
    return Detection(x, y, score, 0, (x - 5, y - 5, x + 5, y + 5), CIRCLE)


def frame(name, hits, false):
    """A row of animals with these scores, where 0 is not found, and a row of false detections."""
    notes = tuple(Annotation("lizard", "box", shapely.box(40 * i + 30, 30, 40 * i + 50, 50)) for i in range(len(hits)))
    found = [detection(40 * i + 40, y, score) for y, row in ((40, hits), (80, false)) for i, score in enumerate(row)]
    return Case(LabelledImage(Path(name), 2000, 120, notes), [one for one in found if one.score], 20)


def test_scores_come_from_frames_that_did_not_choose_their_threshold(tmp_path):
    # One frame scores higher throughout, so only a threshold that has seen both has no error.
    cases = [frame("dim", [0.6] * 20, [0.1] * 20), frame("bright", [0.97] * 20, [0.45] * 20)]
    predictions, calibrator = Predictions(cases, [], False), Calibrator(Config(), 20, None)
    model = replace(make_model(tmp_path), threshold=calibrator.threshold(predictions))
    assert object_scores(predictions.tally(0), model.threshold)["f1"] == 1
    scores = calibrator.scores(predictions, model)
    assert [scores[name] for name in ("animals", "frames", "precision", "recall")] == [40, 2, 0.5, 0.5]
    assert scores["threshold"] == model.threshold


def test_false_detections_on_empty_ground_are_cross_fitted_too(tmp_path):
    cases = [frame(name, [0.97] * 20, []) for name in "ab"]
    ground = [frame("quiet", [], [0.1] * 30), frame("cluttered", [], [0.8] * 30)]
    predictions, calibrator = Predictions(cases, ground, True), Calibrator(Config(), 20, density=1)
    model = replace(make_model(tmp_path), threshold=calibrator.threshold(predictions))
    scores = calibrator.scores(predictions, model)
    assert model.threshold > 0.8
    assert scores["false_per_100_megapixels"] == pytest.approx(100 * 30 / (2 * 1980 * 100 / 1e6), rel=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_a_lone_image_is_cut_into_parts_that_add_up(seed):
    rng = np.random.default_rng(seed)
    case = frame("only", rng.random(30).round(1), rng.random(45))
    parts = [one for part in independent_parts([case]) for one in part]
    assert [len(part.truth.annotations) for part in parts] == [6] * 5
    whole, summed = object_scores(case.tally(10), 0.5), score_cases(parts, ["lizard"], 0.5, 10, outlines=False)
    assert {name: summed[name] for name in whole} == whole


def test_the_terminal_gives_ranges_and_from_few_animals_only_counts():
    few, many = (score_cases([frame("a", [0.9] * n, [])], ["lizard"], 0.5, outlines=False) for n in (3, 30))
    assert "too few animals" in describe_scores(few)
    assert "1.000" not in describe_scores(few)
    low, _ = many["intervals"]["recall"]
    assert f"1.000  ({low:.3f} to 1.000)" in describe_scores(many)
    assert "30 on 1 frame\n" in describe_scores(many)


def test_blind_guesses_in_a_colony_are_not_learning():
    rng = np.random.default_rng(0)
    boxes = [shapely.box(x, y, x + 20, y + 20) for x in range(0, 600, 30) for y in range(0, 600, 30)]
    truth = LabelledImage(Path("colony"), 600, 600, tuple(Annotation("bird", "box", box) for box in boxes))
    guesses = Case(truth, [detection(x, y, 0.9) for x, y in rng.uniform(0, 600, (400, 2))], 20)
    assert object_scores(guesses.tally(), 0.5)["f1"] > 0.3
    assert not has_learned([guesses], 0.5, 0)
    assert has_learned([Case(truth, [detection(*box.centroid.coords[0], 0.9) for box in boxes[:50]], 20)], 0.5, 0)


@pytest.mark.parametrize(
    ("steps", "timed", "finds_its_own", "remedy"),
    [
        (18, True, False, "--minutes"),
        (18, False, False, "`steps`"),
        (900, True, False, "--partial"),
        (900, True, True, "label more"),
    ],
)
def test_a_failure_is_given_its_cause(steps, timed, finds_its_own, remedy):
    assert remedy in cause_of_failure(steps, timed, 12, lambda: finds_its_own)


def test_count_refuses_a_model_whose_stored_scores_show_that_it_learned_nothing(tmp_path):
    model = make_model(tmp_path / "model")
    save_model(replace(model, validation={"f1": 0.0, "animals": 120}))
    write_picture(tmp_path / "a.png", scene(200, 200, [(50, 50)]))
    for count in (lizardseg.count, lizardseg.count_each):
        with pytest.raises(ModelError, match=r"learned nothing of use \(F1 0.00 on 120"):
            count(tmp_path / "a.png", model.folder, tmp_path / "results")
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("search_s", [2, 500])
@pytest.mark.parametrize("folds", [1, 2, 4])
def test_folds_and_the_refit_share_the_whole_budget_evenly(folds, search_s, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr(time_budget, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    cost, trained_s = CalibrationCost(fixed_s=5, search_s=search_s), []
    for folds_left in range(folds, -1 if folds > 1 else 0, -1):
        trained_by, calibrated_by = fold_deadlines(1600, cost, folds_left, refit=folds > 1)
        trained_s.append(trained_by - clock[0])
        clock[0] = min(trained_by + cost.fixed_s + search_s * (folds_left > 0), calibrated_by)
    assert 1600 - 0.02 * 600 < clock[0] <= 1600
    assert max(trained_s) < 1.15 * min(trained_s)
    assert sum(trained_s) > 0.7 * 600


def test_a_late_search_stops_once_it_has_enough_for_a_threshold():
    images = [ValidationImage(lambda: (None, None), pixels=200_000, animals=10)] * 50
    assert len(map_images(images, lambda *_: 0, "", deadline=time.monotonic() - 1)) == 4
    assert len(map_images(images, lambda *_: 0, "", deadline=time.monotonic() + 600)) == 50


@pytest.mark.parametrize(
    ("blinded", "chosen"), [((), ("int8", "int8")), (("second",), ("int8", "f32")), (("first",), ("f32", "f32"))]
)
def test_int8_is_kept_for_each_look_that_holds_the_score_in_it(tmp_path, monkeypatch, blinded, chosen):
    monkeypatch.setattr(calibration, "cpu_precisions", lambda: ["int8", "f32"])
    model, openvino = make_model(tmp_path), import_openvino()
    for look in model.looks:
        graph = read_graph(model.graph(look))
        if look in blinded:
            (picture,) = graph.get_parameters()
            readers = picture.output(0).get_target_inputs()
            black = openvino.opset13.multiply(picture, np.uint8(0))
            for reader in readers:
                reader.replace_source_output(black.output(0))
        openvino.save_model(graph, model.graph(look, int8=True))
    places = [(x, y) for x in range(40, 300, 70) for y in (40, 120)]
    notes = tuple(Annotation("lizard", "point", shapely.Point(xy)) for xy in places)
    image = ValidationImage(lambda: (Pixels(scene(320, 160, places), None), LabelledImage(tmp_path, 320, 160, notes)))
    model, predictions = Calibrator(Config(), 20, None).choose_precision(model, [image])
    assert tuple(model.precision.values()) == chosen
    assert object_scores(predictions.tally(0), 0.5)["f1"] == 1
