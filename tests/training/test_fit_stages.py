import keras
import numpy as np
import pytest

import lizardseg
from lizardseg.config import Stage
from lizardseg.training.engine.trainer import Trainer

X = np.random.default_rng(0).normal(size=(32, 2)).astype(np.float32)
LINE = [(X, X @ [[2.0], [-1.0]])]


def schedule(epochs, steps):
    stage = {"learning_rate": 0.1, "epochs": epochs, "steps": steps}
    return {"stages": [{"name": "rough", "decay": False, **stage}, {"name": "subtle", "optimizer": "nadam", **stage}]}


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1)

    def call(self, x):
        return self.dense(x)


class Opposite(keras.utils.PyDataset):
    """The better a model fits the line, the worse it fits this."""

    def __len__(self):
        return 1

    def __getitem__(self, _):
        return X, -LINE[0][1]


def test_a_subclassed_model_learns_from_a_list_of_batches():
    network = Subclassed()
    history = lizardseg.fit_stages(network, LINE, loss="mse", metrics=["mae"], settings=schedule(2, 50)).history
    np.testing.assert_allclose(network.dense.kernel, [[2], [-1]], atol=0.02)
    assert history["learning_rate"] == pytest.approx([0.1, 0.1, 0.075, 0.025])
    assert history["mae"][-1] < 0.1 < history["mae"][0]
    assert not network.compiled


def test_keras_callbacks_set_the_rate_stop_the_training_and_restore_the_best(tmp_path):
    network = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    kept = []
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.05 if epoch == 0 else rate),
        keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1),
        keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: kept.append(network.get_weights())),
    ]
    options = {"loss": "mse", "validation_data": Opposite(), "callbacks": callbacks, "checkpoint": tmp_path / "c.npz"}
    history = lizardseg.fit_stages(network, LINE, settings=schedule(4, 10), **options).history
    assert history["learning_rate"] == pytest.approx([0.05, 0.1, 0.05])
    assert history["val_loss"] == sorted(history["val_loss"])
    np.testing.assert_equal(network.get_weights(), kept[0])
    np.testing.assert_equal(keras.saving.load_model(tmp_path / "best.keras").get_weights(), kept[0])


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_each_stage_has_its_own_dropout_and_the_network_keeps_its_own(mixed_precision):
    inner = keras.Sequential([keras.layers.SpatialDropout2D(0.0)])
    picture = keras.Input((None, None, 500))
    network = keras.Model(picture, inner(keras.layers.Conv2D(500, 1, groups=500, kernel_initializer="ones")(picture)))
    stages = [Stage(name="rough", dropout=0.5), Stage(name="subtle")]
    trainer, seen = Trainer(network, stages, "mse", mixed_precision=mixed_precision), []
    for stage in stages:
        trainer.begin(stage)
        seen.append(np.asarray(trainer.compiled(np.ones((1, 2, 2, 500), np.float32), training=True), np.float32))
    assert set(seen[0].ravel()) == {0, 2}
    assert seen[0].mean() == pytest.approx(1, abs=0.2)
    assert not np.ptp(seen[0], axis=(1, 2)).any()
    assert (seen[1] == 1).all()
    assert inner.layers[0].rate == 0
