from dataclasses import replace

import numpy as np
import pytest
import shapely

from lizardseg.config import Config, load_config
from lizardseg.imagery import Pixels
from lizardseg.labels import Annotation, LabelledImage
from lizardseg.predict.detection import Detection
from lizardseg.predict.evaluation import Case
from lizardseg.predict.objects import CIRCLE, logit
from lizardseg.training.counter.calibration import (
    HIGHEST_GATE,
    LOWEST_GATE,
    RENDERED_LEAD,
    Calibrator,
    expected_density,
    scores_agree,
    usual_gate,
)
from lizardseg.training.counter.preparation import with_shrink
from lizardseg.training.counter.validation import Predictions, ValidationImage
from tests.standin import make_model, scene


def picture(scores, allowance):
    return np.array([logit(score) for score in scores]), allowance


def test_the_gate_passes_the_allowed_candidates():
    assert usual_gate([picture([0.3, 0.25, 0.2, 0.1], 2)]) == pytest.approx(0.2)


def test_one_kind_of_hard_ground_does_not_raise_the_gate():
    plain, hard = picture([0.3, 0.25, 0.2, 0.1], 2), picture([0.38] * 50, 2)
    assert usual_gate([plain, hard, plain]) == pytest.approx(0.2)


def test_the_gate_stays_within_its_limits():
    assert usual_gate([picture([], 0), picture([0.9], 5)]) == LOWEST_GATE
    assert usual_gate([picture([0.9] * 9, 1)]) == HIGHEST_GATE


@pytest.mark.parametrize(("length_m", "gsd_m", "per_ha"), [(0.14, 0.002, 319), (0.14, 0.005, 319), (1, 0.01, 6.25)])
def test_the_default_density_follows_the_animals_size_and_not_the_cameras(length_m, gsd_m, per_ha):
    config, megapixels_per_ha = load_config(settings={"compose.length_px": [length_m / gsd_m] * 2}), 0.01 / gsd_m**2
    assert expected_density(config, gsd_m, sparse=True) * megapixels_per_ha == pytest.approx(per_ha, rel=0.01)


def test_the_threshold_leaves_room_for_real_animals_to_score_below_rendered_ones(tmp_path):
    notes = tuple(Annotation("a", "box", shapely.box(x, 40, x + 20, 60)) for x in range(40, 900, 40))
    found = [Detection(*note.shape.centroid.coords[0], 0.9, 0, note.shape.bounds, CIRCLE) for note in notes]
    false = [Detection(x, 80, 0.3, 0, (x - 5, 75, x + 5, 85), CIRCLE) for x in range(40, 900, 40)]
    predictions = Predictions([Case(LabelledImage(tmp_path, 1000, 100, notes), found + false, 20)], [], True)
    real, rendered = (logit(Calibrator(Config(), 20, None, only).threshold(predictions)) for only in (False, True))
    # It lies half way between the false detections and the animals.
    assert real == pytest.approx((logit(0.3) + logit(0.9)) / 2, abs=0.03)
    assert rendered == pytest.approx(real - RENDERED_LEAD / 2, abs=0.03)


@pytest.mark.parametrize(("faint", "gate"), [(0, 0.4), (40, 0.1)])
def test_a_cheaper_search_is_kept_only_if_it_holds_the_score(tmp_path, faint, gate):
    places = [(30 + 32 * (n % 15), 30 + 32 * (n // 15)) for n in range(210)]
    rgb = scene(0, 0, places[:faint], strength=0.45, onto=scene(512, 480, places[faint:]))
    notes = tuple(Annotation("lizard", "box", shapely.box(x - 10, y - 10, x + 10, y + 10)) for x, y in places)
    image = ValidationImage(lambda: (Pixels(rgb, None), LabelledImage(tmp_path, 512, 480, notes)))
    model, config = replace(make_model(tmp_path), window_px=96), load_config(settings=["predict.precision=f32"])
    model = Calibrator(config, model.length_px, None).economise(model, 0.4, [image])
    assert (model.gate, model.window_px) == (gate, 64)


@pytest.mark.parametrize(
    ("preset", "length_px", "shrink"), [("fast", 55, 1), ("fast", 72, 2), ("fast", 300, 4), ("paper", 300, 1)]
)
def test_the_first_look_is_shrunk_as_far_as_the_animals_allow(preset, length_px, shrink):
    config = load_config(settings=["model.shrink_to_px=28"], preset=preset)
    assert with_shrink(config, length_px).model.shrink == shrink


@pytest.mark.parametrize(("score", "x", "agree"), [(0.62, 41, True), (0.7, 41, False), (0.6, 70, False)])
def test_two_searches_agree_if_they_score_the_same_places_alike(tmp_path, score, x, agree):
    def search(score, x):
        found = [Detection(x, y, score, 0, (x - 5, y - 5, x + 5, y + 5), CIRCLE) for y in (20, 50, 80)]
        return Predictions([Case(LabelledImage(tmp_path, 100, 100), found, 20)], [], False)

    assert scores_agree(search(0.6, 40), search(score, x)) == agree
