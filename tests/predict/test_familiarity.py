import io
import json
import os
import zipfile
from dataclasses import replace
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

import lizardseg
from lizardseg.errors import ModelError
from lizardseg.imagery import Pixels, read_picture, write_picture
from lizardseg.models.folder import save_model
from lizardseg.predict.familiarity import describe_images, judge_ground, measure_block
from lizardseg.predict.patches import patches_of
from tests.standin import make_model, scene

SAND, GRASS = (190, 170, 130), (70, 110, 50)


def ground(seed, colour=SAND, grain_px=4, side=384):
    noise = np.random.default_rng(seed).normal(1, 0.12, (side // grain_px,) * 2)
    return (cv2.resize(noise, (side, side))[..., None] * colour).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def sand_model(tmp_path_factory):
    description = describe_images([384**2] * 4, lambda number: Pixels(ground(number), None))
    validation = {"animals": 80, "precision": 0.913, "recall": 0.9, "f1": 0.9}
    model = replace(make_model(tmp_path_factory.mktemp("sand"), None), ground=description, validation=validation)
    save_model(model)
    return lizardseg.load_model(model.folder)


def verdict(model, *pictures):
    return judge_ground(model, [(measure_block(model, Pixels(rgb, None)), rgb.size) for rgb in pictures]).verdict


def test_another_colour_or_texture_is_noticed_and_another_exposure_is_not(sand_model):
    assert verdict(sand_model, ground(9)) == verdict(sand_model, ground(9, 0.75 * np.array(SAND))) == "familiar"
    assert verdict(sand_model, ground(9, GRASS)) == verdict(sand_model, ground(9, grain_px=48)) == "unfamiliar"


def test_a_survey_is_judged_by_most_of_its_area(sand_model):
    assert verdict(sand_model, ground(9), ground(9, GRASS, side=128), ground(8, GRASS, side=128)) == "familiar"
    assert verdict(sand_model, ground(9, side=128), ground(8, side=128), ground(9, GRASS)) == "unfamiliar"


def test_nodata_is_not_taken_for_ground():
    valid = np.zeros((384, 384), bool)
    valid[:, :160] = True
    patches = patches_of(Pixels(ground(0) * valid[..., None], valid), 10)
    assert len(patches) == 10 and patches.min() > 0


@pytest.mark.parametrize(("colour", "familiar"), [(SAND, True), (GRASS, False)])
def test_count_inspect_and_evaluate_agree_and_the_report_drops_its_scores(sand_model, tmp_path, colour, familiar):
    write_picture(tmp_path / "in" / "a.png", scene(384, 384, [(99, 99)], onto=ground(9, colour)))
    (tmp_path / "in" / "points.csv").write_text("image,x,y\na.png,99,99\n")
    for _ in ("searched", "from the journal"):
        results = lizardseg.count(tmp_path / "in", sand_model, tmp_path / "out")
        assert (results.warnings[0].code != "ground-unfamiliar") == familiar
    assert ("91.3%" in (tmp_path / "out" / "report.html").read_text()) == familiar
    inspected, scores = (
        lizardseg.inspect(tmp_path / "in", model=sand_model),
        lizardseg.evaluate(tmp_path / "in", sand_model),
    )
    assert inspected.model_ground == scores["ground"] == ("familiar" if familiar else "unfamiliar")
    assert (inspected.model_suits is not False) == familiar


def test_a_model_that_keeps_nothing_of_its_ground_says_so(tmp_path):
    save_model(replace(make_model(tmp_path / "model"), ground=None))
    write_picture(tmp_path / "a.png", ground(0))
    warnings = lizardseg.count(tmp_path / "a.png", tmp_path / "model", tmp_path / "out", gsd_mm=2).warnings
    assert [warning.code for warning in warnings] == ["ground-unchecked"]


def test_a_damaged_description_is_named(tmp_path):
    stored = make_model(tmp_path).describe()
    (tmp_path / "model.json").write_text(json.dumps({**stored, "ground": {"kinds": ["00ff"], "radius": 1}}))
    with pytest.raises(ModelError, match=r"ground\.kinds"):
        lizardseg.load_model(tmp_path)


@pytest.mark.slow
def test_a_trained_model_knows_its_ground(trained, unseen_discs):
    own = [read_picture(path) for path in sorted(unseen_discs.glob("*.png"))]
    assert (verdict(trained, *own), verdict(trained, ground(0, GRASS))) == ("familiar", "unfamiliar")


def test_a_model_without_a_description_is_judged_by_its_batch_normalisation(tmp_path):
    """Its convolutions pass on each colour as it is, from 0 to 4, and it has learned on sand."""
    passing = np.pad(np.eye(3)[None, None], ((1, 1), (1, 1), (0, 0), (0, 0)))
    layers = {
        "conv2d": (passing, np.full(3, 2.0)),
        "conv2d_1": (passing, np.zeros(3)),
        "conv2d_2": (passing,),
        "batch_normalization": (np.ones(3), np.zeros(3), np.divide(SAND, 64), np.ones(3)),
    }
    with h5py.File(weights := io.BytesIO(), "w") as file:
        for name, arrays in layers.items():
            file.update({f"layers/{name}/vars/{number}": array for number, array in enumerate(arrays)})
    with zipfile.ZipFile(tmp_path / "first.keras", "w") as archive:
        archive.writestr("model.weights.h5", weights.getvalue())
    stored = json.loads((Path(__file__).parents[1] / "models" / "format-1" / "model.json").read_text())
    model = replace(make_model(tmp_path), ground=None, config=stored["config"])
    verdicts = [verdict(model, ground(0, colour)) for colour in (SAND, np.add(SAND, -22), GRASS)]
    assert verdicts == ["familiar", "unknown", "unfamiliar"]


@pytest.mark.skipif("LIZARDSEG_DATA" not in os.environ, reason="needs the shared data")
def test_the_first_releases_demo_model_tells_real_ground_from_its_own():
    data = Path(os.environ["LIZARDSEG_DATA"])
    surveys = ("released/mosaic.tif", "lizards/empty", "iguanas/valid")
    verdicts = [lizardseg.inspect(data / name, model=data / "released/model").model_ground for name in surveys]
    assert verdicts == ["familiar", "unfamiliar", "unfamiliar"]
