import huggingface_hub
import keras
import numpy as np
import pytest
import safetensors.numpy

import lizardseg
from lizardseg.errors import ConfigError, ModelError
from lizardseg.models import pretrained
from lizardseg.models.backbones import encode, encoder_in
from lizardseg.models.blocks import picture_input
from lizardseg.models.encoder import ENCODERS, encoder_of, encoder_weights
from lizardseg.models.onnx_graph import write_onnx
from lizardseg.predict.runtime import openvino_network

PICTURES = np.random.default_rng(0).integers(0, 256, (1, 96, 64, 3))
# The mean size of the features at stride 16 that timm gives for them: `experiments/encoder_ports.py`.
TIMM = {
    "resnet18": 1.04470,
    "resnet50": 0.85860,
    "mobilenetv3_small": 1.93212,
    "mobilenetv3_large": 2.38810,
    "efficientnet_b0": 3.45457,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ENCODERS)
def test_a_port_gives_the_features_of_its_original(name, monkeypatch):
    if not huggingface_hub.try_to_load_from_cache(ENCODERS[name].repository, "model.safetensors"):
        pytest.skip("its weights have not been downloaded")
    monkeypatch.setattr(pretrained, "_on_int8_steps", lambda kernel: kernel)
    picture, weights = picture_input(), encoder_weights(name, ENCODERS)
    assert encoder_of(weights) == name
    features = keras.Model(picture, encode(picture, name, weights)[-1])(PICTURES.astype(np.float32))
    assert np.abs(features).mean() == pytest.approx(TIMM[name], rel=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mobilenetv3_small", "efficientnet_b0"])
def test_a_unet_on_a_light_encoder_runs_in_openvino_as_in_keras(tmp_path, name):
    network = lizardseg.unet(2, 4, encoder=name, pretrained=False, centres=True)
    head = network.get_layer("mask")
    head.kernel.assign(np.random.default_rng(0).normal(size=head.kernel.shape))
    write_onnx(network, tmp_path / "n.onnx")
    found = openvino_network(tmp_path / "n.onnx")(PICTURES.astype(np.uint8))
    assert {key: maps.shape for key, maps in found.items()} == {"centres": (1, 12, 8, 5), "mask": (1, 96, 64, 1)}
    for key, expected in network(PICTURES.astype(np.float32)).items():
        np.testing.assert_allclose(found[key], expected, atol=1e-3 * np.ptp(expected))
    assert encoder_in(network) == name
    assert network.count_params() < 1e6  # ResNet-18 has 2.8 million down to the same stride


def test_an_encoder_that_does_not_serve_is_refused_before_any_download(tmp_path):
    with pytest.raises(ModelError, match="complete labels; give resnet18"):
        encoder_weights("resnet50")
    resnet34 = {"layer4.1.conv2.weight": np.zeros((512, 512, 3, 3), np.int8), "layer1.2.conv1.weight": np.zeros(1)}
    safetensors.numpy.save_file(resnet34, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match="not the weights of an encoder"):
        lizardseg.unet(encoder=tmp_path)
    with pytest.raises(ConfigError, match="mobilenetv3_small"):
        lizardseg.unet(encoder="vgg16", pretrained=False)
