import keras
import numpy as np
import pytest
from keras import layers

import lizardseg
from lizardseg.errors import ConfigError, ModelError
from lizardseg.imagery import write_picture
from lizardseg.predict.runtime import openvino_network
from lizardseg.training.counter import own_network
from lizardseg.training.counter.own_network import adopt_network
from tests.discs import disc_scene

CLASSES = ("lizard", "skink")
QUICK = {
    "data.crop_px": 64,
    "data.batch_size": 4,
    "compose.own_outlines": False,
    "stages": [{"name": "only", "learning_rate": 0.05, "epochs": 2, "steps": 60}],
}


def foreign(side=None, channels=2, **head):
    """It has an operation and layers that our ONNX writer lacks, and halves its pictures five times."""
    picture = keras.Input((side, side, 3))
    x = layers.Conv2D(8, 1, activation="elu")(picture / 128 - 1)
    coarse = layers.UpSampling2D(32)(layers.AveragePooling2D(32)(x))
    return keras.Model(picture, layers.Conv2D(channels, 1, **head)(layers.Concatenate()([x, coarse])))


@pytest.mark.slow
def test_a_network_a_loss_and_a_callback_of_ones_own_train_a_model_that_counts(disc_labels, tmp_path):
    def loss(masks, logits):
        traced.append(logits.shape[-1])
        return lizardseg.mask_loss(masks, logits)

    keras.utils.set_random_seed(0)
    traced, history, network = [], keras.callbacks.History(), foreign(64)
    parts = {"network": network, "loss": loss, "callbacks": [history]}
    model = lizardseg.train(disc_labels, tmp_path / "model", settings=QUICK, **parts)
    assert set(traced) == {2}
    assert len(history.history["val_loss"]) == 2
    np.testing.assert_equal(keras.saving.load_model(model.folder / "first.keras").get_weights(), network.get_weights())

    rgb, discs = disc_scene(np.random.default_rng(9), 272, 216, 9)  # its tile is no multiple of 32
    write_picture(tmp_path / "new.png", rgb)
    found = lizardseg.count(tmp_path / "new.png", model.folder, tmp_path / "results").detections
    assert sorted(one.label for one in found) == sorted(CLASSES[kind] for kind, _ in discs)

    touch = {**QUICK, "stages": [{"name": "none", "epochs": 1, "learning_rate": 1e-5}], "predict.precision": "f32"}
    child = lizardseg.train(disc_labels, tmp_path / "child", init=model.folder, settings=touch, minutes=0.01)
    assert len(lizardseg.Predictor(child).detect(rgb)) == 9
    with pytest.raises(ConfigError, match="pass the network again"):
        lizardseg.train(disc_labels, tmp_path / "again", config=model.folder / "config.yaml")


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = layers.Conv2D(2, 3, padding="same")

    def call(self, x):
        return self.head(keras.ops.sqrt(x))


def misread():
    """Our writer takes every kernel for square."""
    return keras.Sequential([keras.Input((None, None, 3)), layers.Conv2D(2, (3, 1), padding="same")])


@pytest.mark.parametrize("build", [Subclassed, misread])
def test_what_our_writer_lacks_or_gets_wrong_is_exported_by_keras(tmp_path, build):
    network, pictures = build(), np.random.default_rng(1).integers(0, 256, (2, 32, 64, 3), np.uint8)
    adopt_network(network, CLASSES, True, 64).export(tmp_path / "n.onnx")
    expected = network(pictures.astype(np.float32))
    np.testing.assert_allclose(openvino_network(tmp_path / "n.onnx")(pictures)["mask"], expected, atol=1e-2)


def test_a_unet_takes_our_own_writer_and_starts_each_fold_afresh(tmp_path, monkeypatch):
    monkeypatch.delattr(own_network, "write_onnx_by_keras")
    network = lizardseg.unet(2, 4, centres=True)
    own, start = adopt_network(network, CLASSES, False, 64), network.get_layer("centres").get_weights()
    own.export(tmp_path / "n.onnx")
    network.get_layer("centres").set_weights([weights + 1 for weights in start])
    np.testing.assert_equal(own.restarted().get_layer("centres").get_weights(), start)
    assert list(own.network.output) == ["centres"]


@pytest.mark.parametrize(
    ("parts", "error", "message"),
    [
        (lambda: {"network": foreign(channels=1)}, ModelError, r"classes \['lizard', 'skink'\]"),
        (lambda: {"network": foreign(activation="sigmoid")}, ModelError, "must give logits"),
        (lambda: {"network": foreign(), "settings": ["data.crop_px=48"]}, ModelError, "multiples of 32"),
        (lambda: {"network": np.sqrt}, ModelError, "must be a keras.Model"),
        (lambda: {"network": foreign(), "partial": True}, ConfigError, "complete labels"),
        (lambda: {"loss": "dyce", "encoder": "none"}, ConfigError, "dyce"),
        (lambda: {"callbacks": [print], "encoder": "none"}, ConfigError, "Callback"),
    ],
)
def test_a_part_that_does_not_fit_is_refused_before_training(disc_labels, tmp_path, parts, error, message):
    with pytest.raises(error, match=message):
        lizardseg.train(disc_labels, tmp_path / "model", **parts())
    assert not (tmp_path / "model").exists()
