import json
from dataclasses import replace

import keras
import numpy as np
import pytest

import lizardseg
from lizardseg.cli._main import main
from lizardseg.errors import ConfigError, LabelError, ModelError, OutputError
from lizardseg.imagery import write_picture
from lizardseg.models.folder import save_model
from lizardseg.training.counter.options import ConfigOptions, LabelOptions, TrainOptions
from lizardseg.training.counter.preparation import prepare_data
from lizardseg.training.engine import stages
from lizardseg.training.sweeps.space import as_settings
from tests.discs import ONE_LOOK, TINY, disc_scene, train_briefly
from tests.standin import make_model


def weights(model, look="first"):
    return np.concatenate([w.ravel() for w in keras.saving.load_model(model.folder / f"{look}.keras").get_weights()])


def test_a_model_learns_to_count_each_class(trained, unseen_discs):
    scores = lizardseg.evaluate(unseen_discs, trained.folder)
    assert scores["f1"] > 0.95
    assert scores["jaccard"] > 0.75
    assert all(abs(row["animals"] - row["detections"]) <= 1 for row in scores["classes"].values())
    stored = json.loads((trained.folder / "model.json").read_text())
    assert (stored["format_version"], stored["classes"], stored["gsd_m"]) == (2, ["lizard", "skink"], 0.002)
    assert stored["validation"]["threshold"] == stored["threshold"]
    assert 25 <= stored["training"]["animals"] <= 50 - stored["validation"]["animals"]
    assert 6 <= stored["training"]["images"] < 12
    assert not (trained.folder / ".training").exists()


@pytest.mark.slow
def test_a_budgeted_run_is_repeated_exactly_from_its_config_even_when_killed(disc_labels, tmp_path, monkeypatch):
    settings = {**TINY, "predict.precision": "f32", "compose.own_outlines": True, "stages.*.dropout": 0.1}
    first = train_briefly(disc_labels, tmp_path / "a", settings=settings, minutes=0.1)
    assert [len(stage["second_steps"]) for stage in first.config["stages"]] == [1, 3]
    batches, epochs = stages._batches, []

    def dying(task, *rest):
        epochs.append(task.name)
        if len(epochs) == 3:
            raise KeyboardInterrupt
        return batches(task, *rest)

    monkeypatch.setattr(stages, "_batches", dying)
    with pytest.raises(KeyboardInterrupt):
        lizardseg.train(disc_labels, tmp_path / "b", config=tmp_path / "a" / "config.yaml")
    with pytest.raises(OutputError, match="unfinished training"):
        lizardseg.train(disc_labels, tmp_path / "b", settings=ONE_LOOK)
    again = train_briefly(disc_labels, tmp_path / "b", config=tmp_path / "a" / "config.yaml")
    assert len(epochs) == 8 + 1  # only the interrupted epoch was begun twice
    for look in ("first", "second"):
        np.testing.assert_array_equal(weights(again, look), weights(first, look))
    assert again.threshold == first.threshold


@pytest.mark.slow
def test_folds_without_time_to_learn_give_no_usable_model(disc_labels, unseen_discs, tmp_path, capsys):
    settings = {**ONE_LOOK, "model.filters": 4, "stages": [{"name": "only", "epochs": 2}], "predict.averaging": "never"}
    options = ["--folds=2", "--minutes=0.001", *(f"--set={setting}" for setting in as_settings(settings))]
    assert main(["train", str(disc_labels), "--out", str(tmp_path / "model"), *options]) == 1
    printed = capsys.readouterr()
    assert "only 2 training steps" in printed.err and "--minutes" in printed.err
    assert "Saved" not in printed.out
    (stage,) = lizardseg.load_model(tmp_path / "model").settings.stages
    assert (stage.fold_steps, stage.steps) == (((1, 1), (1, 1)), (1, 1))
    with pytest.raises(ModelError, match="learned nothing of use: a network had only 2"):
        lizardseg.count(unseen_discs, tmp_path / "model", tmp_path / "results")


@pytest.mark.slow
def test_valid_is_all_that_is_scored(trained, disc_labels, unseen_discs, tmp_path):
    settings = {"data.crop_px": 64, "stages": [{"name": "touch", "epochs": 1, "steps": 1}], "predict.precision": "f32"}
    model = lizardseg.train(disc_labels, tmp_path, valid=unseen_discs, init=trained, settings=settings)
    scores = model.validation
    assert (scores["animals"], scores["frames"], scores["enough_animals"]) == (50, 12, True)
    assert lizardseg.evaluate(unseen_discs, model)["f1"] == pytest.approx(scores["f1"], abs=0.04)


def test_epochs_share_the_time_that_is_left(tmp_path, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr(stages, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    step = keras.Model.train_on_batch

    def slowing(*args, **options):
        clock[0] += 1 if clock[0] < 1010 else 2
        return step(*args, **options)

    monkeypatch.setattr(keras.Model, "train_on_batch", slowing)
    picture = keras.Input((1,))
    network = keras.Model(picture, {"y": keras.layers.Dense(1)(picture)})
    task = stages.Task("line", {"y": "mse"}, lambda *_: (np.ones((2, 1)), {"y": np.ones((2, 1))}), [], [0])
    outcome = stages.train_stages(network, task, [stages.Stage(name="s", epochs=3)], tmp_path / "c.npz", 1030)
    assert (outcome.steps(0), clock[0]) == ((10, 5, 5), 1030)


@pytest.mark.slow
def test_the_paper_preset_is_cross_validated_and_refitted(disc_labels, unseen_discs, tmp_path):
    one_stage = [{"name": "only", "learning_rate": 0.01, "positive_share": 0.8, "epochs": 1, "steps": 120}]
    settings = {**ONE_LOOK, "model.levels": 2, "stages": one_stage}
    model = lizardseg.train(disc_labels, tmp_path, preset="paper", folds=2, settings=settings)
    f1 = model.validation["folds"]["f1"]
    assert f1["mean"] == pytest.approx(np.mean(f1["each"]), abs=1e-3)
    assert len(f1["each"]) == 2
    assert [line.split(",")[0] for line in (tmp_path / "history.csv").read_text().split()[1:]] == [
        "fold-1",
        "fold-2",
        "refit",
    ]
    assert lizardseg.evaluate(unseen_discs, model)["f1"] > 0.9
    assert model.validation["animals"] == 50


def test_fine_tuning_on_points_starts_from_the_parent(trained, unseen_discs, tmp_path):
    rng, rows = np.random.default_rng(3), ["image,x,y,label"]
    for number in range(5):
        rgb, discs = disc_scene(rng, 160, 160, 4)
        write_picture(tmp_path / "points" / f"{number}.png", rgb)
        rows += [
            f"{number}.png,{shape.centroid.x},{shape.centroid.y},{['lizard', 'skink'][kind]}" for kind, shape in discs
        ]
    (tmp_path / "points" / "points.csv").write_text("\n".join(rows))
    settings = {"data.crop_px": 64, "stages": [{"name": "touch", "epochs": 1, "steps": 2}], "predict.precision": "f32"}
    model = lizardseg.train(tmp_path / "points", tmp_path / "child", init=trained.folder, settings=settings)
    assert (model.gsd_m, model.length_px) == (trained.gsd_m, trained.length_px)
    assert (model.validation["jaccard"], model.validation["accuracy"]) == (None, None)
    assert lizardseg.evaluate(unseen_discs, model)["f1"] > 0.9
    with pytest.raises(ModelError, match="same preset and widths"):
        lizardseg.train(
            tmp_path / "points", tmp_path / "other", init=trained, settings={**settings, "model.filters": 4}
        )


def test_fine_tuning_keeps_the_density_that_the_parent_expected(disc_labels, tmp_path):
    parent = make_model(tmp_path / "parent")
    save_model(replace(parent, config={**parent.config, "validation": {"expected_per_ha": 50}}))
    options = TrainOptions(LabelOptions(disc_labels), configured=ConfigOptions(init=parent.folder, gsd_mm=2))
    data = prepare_data(options)
    data.corpus.cache.close()
    assert data.density == pytest.approx(50 / 2500)  # a hectare is 2,500 megapixels


def test_points_need_a_length_and_keep_it(tmp_path):
    rng, rows = np.random.default_rng(0), ["image,x,y"]
    for number in range(5):
        write_picture(tmp_path / "points" / f"{number}.png", disc_scene(rng, 96, 96, 0)[0])
        rows.append(f"{number}.png,40,50")
    (tmp_path / "points" / "points.csv").write_text("\n".join(rows))
    with pytest.raises(ConfigError, match=r"only points.*--length-px"):
        lizardseg.train(tmp_path / "points", tmp_path / "model", encoder="none")
    assert not (tmp_path / "model").exists()
    options = TrainOptions.from_keywords(labels=tmp_path / "points", length_px=(10, 20), encoder="none")
    corpus = prepare_data(options).corpus
    corpus.cache.close()
    assert corpus.length_px == pytest.approx(15)


@pytest.mark.parametrize("partial", [False, True])
def test_labelled_animals_are_not_taught_as_ground(disc_labels, tmp_path, partial):
    with pytest.raises(LabelError, match="has labelled animals, but is also in --ground"):
        lizardseg.train(disc_labels, tmp_path, ground=disc_labels, partial=partial)


@pytest.mark.slow
def test_photos_and_ground_alone_train_a_counter(disc_labels, unseen_discs, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(5):
        write_picture(tmp_path / "ground" / f"{number}.png", disc_scene(rng, 192, 192, 0)[0])
    lizardseg.extract(disc_labels, tmp_path / "cutouts")
    gentle = {"compose.recolour": 0, "compose.tone_match": 0, "compose.clutter": 0, "validation.composites": 40}
    model = lizardseg.train(
        out=tmp_path / "model",
        photos=tmp_path / "cutouts",
        ground=tmp_path / "ground",
        length_cm=(3.2, 4.8),
        gsd_mm=2,
        expected_per_ha=500,
        settings={**ONE_LOOK, **gentle, "stages.*.steps": 90},
    )
    assert model.config["compose"]["length_px"] == [16, 24]
    assert model.validation["composited"]
    assert model.validation["expected_per_100_megapixels"] == pytest.approx(20)
    assert model.validation["false_per_ha"] == pytest.approx(
        25 * max(v for k, v in model.validation.items() if "false_per_100" in k), abs=0.1
    )
    # The threshold is for a sparse survey, so it gives up some animals to make no false detection.
    scores = lizardseg.evaluate(unseen_discs, model)
    assert scores["precision"] > 0.9 and scores["recall"] > 0.6


@pytest.mark.slow
def test_a_segmenter_learns_to_cut_animals_from_boxes(disc_labels, tmp_path):
    settings = {"second_look.filters": 8, "data.crop_px": 32, "stages.0.epochs": 2, "stages.0.steps": 60}
    scores = lizardseg.train_segmenter(disc_labels, tmp_path / "s", encoder="none", settings=settings)
    assert min(scores["jaccard"], scores["grabcut_jaccard"]) > 0.8
    coco = json.loads((disc_labels / "labels.json").read_text())
    for note in coco["annotations"]:
        del note["segmentation"]
    (tmp_path / "boxes.json").write_text(json.dumps(coco))
    files = lizardseg.extract(tmp_path / "boxes.json", tmp_path / "cut", segmenter=tmp_path / "s", images=disc_labels)
    assert len(files) == 50
