import numpy as np
import pytest
import safetensors.numpy

from tests.models.test_networks import resnet18_weights
from tests.training.few_clicks.colonies import write_colony


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """Random features are enough for animals of a colour that the ground lacks."""
    path = tmp_path_factory.mktemp("encoder") / "model.safetensors"
    weights = resnet18_weights(np.random.default_rng(0))
    for name, values in weights.items():
        if name.endswith(("bias", "running_mean")):
            values[:] = 0
    safetensors.numpy.save_file(weights, path)
    return path


@pytest.fixture(scope="session")
def colony(tmp_path_factory):
    return write_colony(tmp_path_factory.mktemp("colony"), seed=0)


@pytest.fixture(scope="session")
def other_colony(tmp_path_factory):
    return write_colony(tmp_path_factory.mktemp("other-colony"), seed=1, frames=3)
