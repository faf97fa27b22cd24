import logging

import cv2
import numpy as np
import pytest

import lizardseg
from lizardseg.compose.append import Compositor
from lizardseg.compose.extract import render_cutouts
from lizardseg.config import Compose
from lizardseg.errors import ConfigError, LabelError, OutputError
from lizardseg.imagery import write_picture
from lizardseg.training.counter.few_clicks.completeness import looks_partial
from lizardseg.training.counter.options import ConfigOptions, LabelOptions, PasteOptions, TrainOptions
from lizardseg.training.tracking.runs import Run
from tests.training.few_clicks.colonies import CLICKS, LENGTHS, write_colony, write_points

QUICK = {
    "model.filters": 8,
    "data.crop_px": 64,
    "data.batch_size": 8,
    "second_look.batch_size": 8,
    "second_look.window_px": 64,
    "stages.*.epochs": 4,
    "stages.*.steps": 40,
    "stages.*.second_steps": 20,
    "predict.precision": "f32",
}


@pytest.mark.slow
def test_unflagged_clicks_among_many_animals_train_a_model_that_counts_them_all(
    colony, other_colony, encoder, tmp_path, caplog
):
    settings = {**QUICK, "few_clicks.self_training_from": 20}
    with caplog.at_level(logging.WARNING):
        model = lizardseg.train(
            colony.clicks,
            tmp_path / "model",
            images=colony.images,
            length_px=LENGTHS,
            encoder=encoder,
            settings=settings,
        )
    assert "--partial" in caplog.text
    basis = model.validation["few_clicks"]
    assert (basis["clicks"], basis["second_look"], "f1" in model.validation) == (CLICKS, "self-trained", False)
    assert lizardseg.evaluate(other_colony.truth, tmp_path / "model", images=other_colony.images)["f1"] > 0.9
    results = lizardseg.count(other_colony.images, tmp_path / "model", tmp_path / "results")
    (message,) = [warning.message for warning in results.warnings if warning.code == "not-validated"]
    assert f"rests on only {CLICKS} marked animals" in message


@pytest.mark.slow
def test_long_animals_are_shrunk_for_the_networks_and_reported_where_they_are(encoder, tmp_path):
    large, other = (write_colony(tmp_path / str(seed), seed, frames=2, zoom=8) for seed in (0, 1))
    lengths = tuple(8 * px for px in LENGTHS)
    settings = {**QUICK, "data.crop_px": 96, "second_look.window_px": 96, "few_clicks.self_training_from": 1000}
    model = lizardseg.train(
        large.truth,
        tmp_path / "model",
        images=large.images,
        partial=True,
        length_px=lengths,
        encoder=encoder,
        settings=settings,
    )
    assert model.validation["few_clicks"]["second_look"] == "probe"
    assert model.length_px * model.search_scale == pytest.approx(48, abs=0.1)
    found = lizardseg.count(other.images, tmp_path / "model", tmp_path / "results").detections
    assert len(found) >= 0.8 * len(other.animals)
    assert all(other.is_animal(one.image, one.x_px, one.y_px, reach=50) for one in found)


@pytest.mark.slow
def test_complete_labels_are_not_taken_for_partial(colony, encoder, tmp_path):
    given = LabelOptions(colony.truth, images=colony.images)
    options = TrainOptions(given, PasteOptions(length_px=LENGTHS), ConfigOptions(encoder=encoder))
    assert not looks_partial(options, Run(tmp_path / "model").unclocked)


@pytest.mark.slow
def test_clicks_with_nothing_in_common_are_refused_and_leave_no_folder(colony, encoder, tmp_path):
    rng = np.random.default_rng(0)
    places = [(f"{number % 8}.png", *rng.uniform(20, 236, 2).round(1).tolist()) for number in range(8)]
    labels = write_points(tmp_path / "random.csv", places)
    with pytest.raises(LabelError, match="8 marks have too little in common"):
        lizardseg.train(
            labels,
            tmp_path / "model",
            images=colony.images,
            partial=True,
            length_px=LENGTHS,
            encoder=encoder,
            settings=QUICK,
        )
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("option", "named"),
    [({"folds": 3}, "--folds"), ({"encoder": "none"}, "--encoder none"), ({"preset": "paper"}, "--preset")],
)
def test_options_that_need_complete_labels_are_refused(colony, tmp_path, option, named):
    with pytest.raises(ConfigError, match=f"--partial cannot be used with {named}"):
        lizardseg.train(colony.clicks, tmp_path / "model", images=colony.images, partial=True, **option)


@pytest.mark.slow
def test_suggestions_are_new_and_their_answers_are_labels(colony, encoder, tmp_path):
    options = {"length_px": LENGTHS, "encoder": encoder, "count": 20}
    first = lizardseg.suggest(colony.clicks, colony.images, **options)
    said = [colony.is_animal(one.image.name, one.x, one.y) for one in first]
    assert len(first) == 20
    assert sum(said) >= 10
    said[:3] = [False] * 3
    answers = lizardseg.save_answers(tmp_path / "answers.csv", zip(first[:10], said[:10], strict=True))
    lizardseg.save_answers(answers, zip(first[10:], said[10:], strict=True))
    images = lizardseg.read_labels(answers).images
    assert sum(len(image.annotations) for image in images) == sum(said)
    assert sum(len(image.rejected) for image in images) == 20 - sum(said)
    second = lizardseg.suggest([colony.clicks, answers], colony.images, **options)
    assert min(np.hypot(a.x - b.x, a.y - b.y) for a in first for b in second if a.image == b.image) > 8


@pytest.mark.slow
def test_rendered_lizards_stand_in_until_real_ones_are_marked(encoder, tmp_path):
    rng, places = np.random.default_rng(7), [(100, 90), (280, 120), (190, 290)]
    compositor = Compositor(render_cutouts("lizard", 3, 99), Compose(length_px=(44, 52), clutter=0, tone_match=0))
    ground = cv2.resize(rng.integers(170, 190, (12, 12, 3), np.uint8), (384, 384))
    write_picture(tmp_path / "site" / "frame.png", compositor.compose(rng, ground, places).rgb)
    options = {"animal": "lizard", "length_px": (44, 52), "encoder": encoder, "count": 2}
    first = lizardseg.suggest(images=tmp_path / "site", **options)
    assert {one.label for one in first} == {"lizard"}
    # The test's random encoder does not see them all.
    assert min(np.hypot(one.x - x, one.y - y) for one in first for x, y in places) < 8
    answers = lizardseg.save_answers(tmp_path / "answers.csv", [(first[0], False)])
    second = lizardseg.suggest(answers, tmp_path / "site", **options)
    assert min(np.hypot(one.x - first[0].x, one.y - first[0].y) for one in second) > 8


def test_answers_are_never_added_to_another_file(tmp_path):
    (tmp_path / "notes.csv").write_text("site,date\n")
    with pytest.raises(OutputError, match="not as save_answers wrote it"):
        lizardseg.save_answers(tmp_path / "notes.csv", [])
    assert (tmp_path / "notes.csv").read_text() == "site,date\n"
