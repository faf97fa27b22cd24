import keras
import numpy as np
import pytest

from lizardseg.config import Stage
from lizardseg.training.engine import optimizers
from lizardseg.training.engine.optimizers import StagedOptimizer, orthogonalised

SHAPES = {"kernel": (3, 3, 4, 8), "bias": (8,), "gamma": (5,), "depthwise_kernel": (3, 3, 4, 1)}


def weights():
    rng = np.random.default_rng(0)
    return [keras.Variable(rng.normal(size=shape), dtype="float32", name=name) for name, shape in SHAPES.items()]


def gradients(seed, size=1.0):
    rng = np.random.default_rng(seed)
    return [keras.ops.convert_to_tensor(rng.normal(0, size, shape), "float32") for shape in SHAPES.values()]


def test_each_stage_steps_as_a_new_adam_or_nadam_of_keras_does(monkeypatch):
    monkeypatch.setattr(optimizers, "GROUP_SIZE", 300)  # so that there are several
    stages = [
        Stage(name="a", optimizer="adam", learning_rate=0.01, weight_decay=0.5, orthogonal_step=0),
        Stage(name="b", optimizer="nadam", learning_rate=0.03, weight_decay=0.1, orthogonal_step=0),
    ]
    ours, theirs = weights(), weights()
    staged = StagedOptimizer([*stages, Stage(name="orthogonalised")], ours)
    for stage, kind in zip(stages, (keras.optimizers.Adam, keras.optimizers.Nadam), strict=True):
        staged.begin(stage)
        plain = kind(stage.learning_rate, beta_2=0.99, weight_decay=stage.weight_decay, global_clipnorm=20.0)
        plain.exclude_from_weight_decay(var_names=["bias", "gamma"])
        for step, size in enumerate([0.1, 30, 1e-6, 1]):  # one is clipped, and one is as small as epsilon
            staged.apply(gradients(step, size), ours)
            plain.apply(gradients(step, size), theirs)
        for one, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(one.numpy(), other.numpy(), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_orthogonalised_step_keeps_its_directions_and_evens_their_lengths(dtype):
    rng = np.random.default_rng(0)
    left, _, right = np.linalg.svd(rng.normal(size=(72, 16)), full_matrices=False)
    step = (left * np.geomspace(1, 1 / 30, 16)) @ right
    even = np.asarray(orthogonalised(keras.ops.convert_to_tensor(step.reshape(3, 3, 8, 16), "float32"), dtype))
    along = left.T @ even.reshape(72, 16) @ right.T / 72**0.5
    lengths = np.diagonal(along)
    assert 0.6 < lengths.min() <= lengths.max() < 1.3
    assert np.abs(along - np.diag(lengths)).max() < 0.1


def test_only_ordinary_kernels_take_orthogonalised_steps():
    def step(orthogonal_step):
        own = weights()
        StagedOptimizer([Stage(name="s", learning_rate=0.01, orthogonal_step=orthogonal_step)], own).apply(
            gradients(1), own
        )
        return [after.numpy() - before.numpy() for after, before in zip(own, weights(), strict=True)]

    (plain, *rest), (even, *others) = step(0), step(2)
    left, _, right = np.linalg.svd(plain.reshape(36, 8), full_matrices=False)
    ideal = 0.02 * 36**0.5 * left @ right
    assert np.linalg.norm(even.reshape(36, 8) - ideal) < 0.35 * np.linalg.norm(ideal)
    for one, other in zip(rest, others, strict=True):
        np.testing.assert_array_equal(one, other)
