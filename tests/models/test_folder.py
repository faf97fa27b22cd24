import json
import shutil
from dataclasses import replace
from pathlib import Path

import keras
import pytest

import lizardseg
from lizardseg.config import flatten, load_config
from lizardseg.errors import ModelError
from lizardseg.imagery import Pixels, write_picture
from lizardseg.models.decoding import Decoding
from lizardseg.models.folder import save_model
from lizardseg.predict.cascade import Searcher
from lizardseg.training.engine.backend import load_keras
from tests.standin import make_model, scene


def test_a_model_of_format_1_counts_and_its_config_still_loads(tmp_path):
    """The description is kept as that format's first release wrote it."""
    make_model(tmp_path / "model")
    shutil.copy(Path(__file__).parent / "format-1" / "model.json", tmp_path / "model")
    write_picture(tmp_path / "a.png", scene(300, 200, [(50, 50), (150, 120)]))
    assert lizardseg.count(tmp_path / "a.png", tmp_path / "model", tmp_path / "results").count == 2
    stored = lizardseg.load_model(tmp_path / "model").config
    assert flatten(load_config(settings=stored).model_dump(mode="json")).keys() >= flatten(stored).keys()


def test_a_model_of_format_1_is_searched_as_it_was_calibrated(tmp_path):
    make_model(tmp_path)
    shutil.copy(Path(__file__).parent / "format-1" / "model.json", tmp_path)
    calibrated_with = {
        "halo_px": 32,
        "edge_px": 2,
        "windows_per_side": 6,
        "mask_windows_per_side": 3,
        "blend_within": 0.75,
        "follow_within": 0.42,
        "follow_spacing": 1.2,
        "tta_below": 0.9,
        "tta_above": None,
        "tta_margins": (0.6, 0.3),
        "flood_from": None,
        "near_miss": 0.4,
        "nms_distance": 0.3,
        "nms_least_px": 2,
        "nested_share": 0.8,
    }
    assert lizardseg.load_model(tmp_path).decoding.model_dump() == calibrated_with


def test_a_model_is_searched_by_the_rules_stored_with_it(tmp_path):
    model, pixels = make_model(tmp_path), Pixels(scene(200, 100, [(80, 50), (110, 50)]), None)
    assert lizardseg.load_model(tmp_path) == model
    assert len(Searcher(model).search(pixels).detections) == 2
    save_model(replace(model, decoding=Decoding(nms_least_px=40)))
    assert len(Searcher(lizardseg.load_model(tmp_path)).search(pixels).detections) == 1


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("config.predict", None),
        ("config.predict.tile_px", 7),
        ("config", []),
        ("classes", "lizard"),
        ("gate", "low"),
        ("window_px", None),
        ("gsd_m", float("nan")),
        ("precision.first", None),
        ("precision.second", "int4"),
        ("decoding.nms_distance", -1),
        ("colour", "red"),
    ],
)
def test_a_damaged_description_names_the_key_in_one_line(tmp_path, key, value):
    """A value of None takes the key out."""
    stored = section = make_model(tmp_path).describe()
    *parents, last = key.split(".")
    for parent in parents:
        section = section[parent]
    section[last] = value
    if value is None:
        del section[last]
    (tmp_path / "model.json").write_text(json.dumps(stored))
    with pytest.raises(ModelError, match=rf"^.*model\.json is damaged \({key}.*again$"):
        lizardseg.load_model(tmp_path)


def test_code_in_a_network_file_is_not_run(tmp_path):
    mark, picture = str(tmp_path / "ran"), keras.Input((1,))
    layer = keras.layers.Lambda(lambda x, mark=mark: open(mark, "w").close() or x)  # noqa: PTH123
    keras.Model(picture, layer(picture)).save(tmp_path / "first.keras")
    Path(mark).unlink()
    with pytest.raises(ModelError, match="cannot be loaded"):
        load_keras(tmp_path / "first.keras")
    assert not Path(mark).exists()
