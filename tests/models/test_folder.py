import shutil
from pathlib import Path

import keras
import pytest

import lizardseg
from lizardseg.config import flatten, load_config
from lizardseg.errors import ModelError
from lizardseg.imagery import write_picture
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


def test_code_in_a_network_file_is_not_run(tmp_path):
    mark, picture = str(tmp_path / "ran"), keras.Input((1,))
    layer = keras.layers.Lambda(lambda x, mark=mark: open(mark, "w").close() or x)  # noqa: PTH123
    keras.Model(picture, layer(picture)).save(tmp_path / "first.keras")
    Path(mark).unlink()
    with pytest.raises(ModelError, match="cannot be loaded"):
        load_keras(tmp_path / "first.keras")
    assert not Path(mark).exists()
