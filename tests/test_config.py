from pathlib import Path

import pytest
import yaml

from lizardseg.config import Config, flatten, load_config
from lizardseg.errors import ConfigError


def test_later_sources_win(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("preset: paper\nseed: 3\nmodel:\n  filters: 8\n  use_bias: true\n")
    config = load_config(file, ["model.filters=12", "stages.subtle.learning_rate=2e-4"], seed=5, folds=None)
    assert (config.seed, config.folds, config.model.filters, config.model.use_bias) == (5, 4, 12, True)
    assert [stage.learning_rate for stage in config.stages] == [0.001, 0.0002]
    assert config.model.dilated_kernel == 1


def test_the_default_stages_are_the_papers():
    rough, subtle = load_config(preset="paper").stages
    assert (rough.optimizer, rough.learning_rate, rough.repeats, rough.positive_share) == ("adam", 0.001, 10, 1)
    assert (subtle.optimizer, subtle.repeats) == ("nadam", 20)
    assert rough.dropout > subtle.dropout > 0


@pytest.mark.parametrize("preset", ["fast", "paper"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_config_reads_back_the_same(tmp_path, preset, encoding):
    config = load_config(settings=["stages.0.steps=7", "compose.length_px=[40, 50]"], preset=preset)
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config.model_dump(mode="json")), encoding, newline="\r\n")
    assert load_config(tmp_path / "c.yaml") == config == load_config(config)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.filtres=8", "did you mean 'filters'"),
        ("rotation_deg=8", "did you mean 'augment.rotation_deg'"),
        ("Seed=8", "did you mean 'seed'"),
        ("model.filters=many", "model.filters: .*got 'many'"),
        ("augment.zoom=.nan", "augment.zoom"),
        ("stages.7.epochs=1", "no entry '7'"),
        ("stages.0.steps=[1, 2, 3]", "3 step counts"),
        ("stages=[]", "stages"),
        ("compose.length_px=[96, 48]", "MIN <= MAX"),
        ("seed", "KEY=VALUE"),
        ("seed=!!python/object/apply:os.getpid []", "not valid YAML"),
        ("stages=[&a {name: x}, *a]", "aliases"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(ConfigError, match=message):
        load_config(settings=[setting])


def test_a_key_given_twice_in_a_file_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("model:\n  filters: 8\nmodel:\n  levels: 3\n")
    with pytest.raises(ConfigError, match="'model' is given twice"):
        load_config(tmp_path / "c.yaml")


def test_the_manual_lists_every_key():
    manual = (Path(__file__).parents[1] / "docs" / "config.md").read_text()
    values = Config().model_dump()
    keys = [*flatten(values), *values["stages"][0]]
    assert [key for key in keys if f"`{key}`" not in manual] == []
