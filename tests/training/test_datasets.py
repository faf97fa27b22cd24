import pickle
import re
from pathlib import Path

import keras
import numpy as np
import pytest

import lizardseg
from lizardseg.errors import ConfigError

MANUAL = Path(__file__).parents[2] / "docs" / "parts.md"


@pytest.mark.slow
def test_the_manuals_first_example_runs_as_it_stands(disc_labels, tmp_path, monkeypatch):
    (tmp_path / "seals").mkdir()
    (tmp_path / "seals" / "train").symlink_to(disc_labels)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], names)
    network, (pictures, masks) = names["network"], names["train"][0]
    assert (names["logits"].shape, pictures.shape, masks.shape) == ((700, 900, 1), (8, 128, 128, 3), (8, 128, 128, 2))
    assert network.history.history.keys() == {"loss", "jaccard", "val_loss", "val_jaccard"}
    logits = network.predict_on_batch(pictures)[..., 0]
    assert logits[masks.max(-1) == 1].mean() > logits[masks.max(-1) == 0].mean()
    network.save("network.keras")
    assert keras.saving.load_model("network.keras").loss is lizardseg.mask_loss


def test_masks_lie_on_their_animals_within_the_content_filter(disc_labels):
    settings = ["compose.own_outlines=false"]
    train, valid = lizardseg.datasets(disc_labels, crop_px=64, min_content=0.03, max_content=0.12, settings=settings)
    assert isinstance(train, keras.utils.PyDataset)
    assert train.classes == ("lizard", "skink")
    for pictures, masks in (train[0], valid[0]):
        content = (masks > 0).sum((1, 2, 3)) / 64**2
        assert 0.03 <= content.min() <= content.max() <= 0.12
        redness = pictures[..., 0].astype(int) - pictures[..., 2]
        assert (redness[masks[..., 0] == 1] > 40).mean() > 0.95
        assert (redness[masks[..., 1] == 1] < -40).mean() > 0.95
    assert {*map(tuple, pictures[masks[..., 0] == 1].tolist())} == {(230, 40, 30)}  # not augmented


def test_folds_hold_out_each_frame_once(disc_labels):
    held_out = []
    for fold in range(3):
        train, valid = (
            {piece.truth.path for piece in data.generator.pieces}
            for data in lizardseg.datasets(disc_labels, fold=fold, folds=3)
        )
        assert not train & valid
        held_out += valid
    assert sorted(held_out) == sorted(disc_labels.glob("*.png"))
    with pytest.raises(ConfigError, match="from 0 to 2, got 3"):
        lizardseg.datasets(disc_labels, fold=3, folds=3)


def test_only_training_batches_change_with_the_epoch_and_another_process_gets_the_same(disc_labels):
    train, valid = lizardseg.datasets(disc_labels, crop_px=64, batch_size=4, centres=True, workers=2)
    before = train[3][0], valid[3][0]
    for data in (train, valid):
        data.on_epoch_end()
    assert not np.array_equal(train[3][0], before[0])
    np.testing.assert_array_equal(valid[3][0], before[1])
    np.testing.assert_equal(pickle.loads(pickle.dumps(train))[3], train[3])
    assert (train.use_multiprocessing, train[0][1]["centres"].shape) == (True, (4, 8, 8, 5))
