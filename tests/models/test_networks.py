import json

import keras
import numpy as np
import onnx
import pytest
import safetensors.numpy

import lizardseg
from lizardseg.config import load_config
from lizardseg.errors import ModelError, OutputError
from lizardseg.models import encoder, hub
from lizardseg.models.deeplab import build_deeplab
from lizardseg.models.losses import centre_loss, mask_loss
from lizardseg.models.onnx_graph import write_onnx
from lizardseg.models.unet import build_second_look, build_unet
from lizardseg.predict.first_look import shrunk
from lizardseg.predict.runtime import load_network, onnxruntime_network, openvino_network
from tests.discs import disc_scene
from tests.standin import make_model

SMALL = ["model.filters=4", "second_look.filters=4"]
NETWORKS = {
    "fast": lambda: build_unet(load_config(settings=SMALL), 2),
    "paper": lambda: build_unet(load_config(settings=[*SMALL, "model.dilated_kernel=3"], preset="paper"), 2),
    "second": lambda: build_second_look(load_config(settings=SMALL), 2, True, None),
    "deeplab": lambda: build_deeplab(None, 4),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_runtime_agrees_with_keras(tmp_path, name):
    rng, network = np.random.default_rng(0), NETWORKS[name]()
    network.set_weights([w + rng.normal(0, 0.05, w.shape) for w in network.get_weights()])
    write_onnx(network, tmp_path / "n.onnx")
    runtimes = (
        openvino_network(tmp_path / "n.onnx", usual_px=64),
        onnxruntime_network(tmp_path / "n.onnx", "CPUExecutionProvider"),
    )
    for shape in [(1, 64, 64, 3), (2, 208, 80, 3)]:
        pictures = rng.integers(0, 256, shape, np.uint8)
        for key, expected in network(pictures.astype(np.float32)).items():
            for run in runtimes:
                np.testing.assert_allclose(run(pictures)[key], expected, atol=1e-3 * np.abs(expected).max())


def test_a_shrunk_first_looks_graph_takes_pictures_that_are_already_shrunk(tmp_path):
    rng, network = np.random.default_rng(0), build_unet(load_config(settings=[*SMALL, "model.shrink=2"]), 1)
    network.set_weights([w + rng.normal(0, 0.05, w.shape) for w in network.get_weights()])
    write_onnx(network, tmp_path / "n.onnx")
    picture = 4 * rng.integers(0, 64, (96, 64, 3), np.uint8)  # so that its means are whole
    found = openvino_network(tmp_path / "n.onnx")(shrunk(picture, 2)[None])
    assert (found["centres"].shape[1:3], found["mask"].shape[1:3]) == ((6, 4), (96, 64))
    for key, expected in network(picture[None].astype(np.float32)).items():
        np.testing.assert_allclose(found[key], expected, atol=1e-3 * np.abs(expected).max())


def test_a_trained_model_agrees_with_keras_at_its_chosen_precision(trained):
    pictures = disc_scene(np.random.default_rng(1), 128, 128, 6)[0][None]
    for look in ("first", "second"):
        expected = keras.saving.load_model(trained.folder / f"{look}.keras")(pictures.astype(np.float32))["centres"]
        difference = keras.ops.sigmoid(load_network(trained, look)(pictures)["centres"]) - keras.ops.sigmoid(expected)
        assert np.abs(difference[..., 0]).max() < 0.12


@pytest.mark.parametrize(("bias", "norm"), [(False, False), (True, False), (False, True)])
def test_the_papers_three_variants(bias, norm):
    network = build_unet(
        load_config(settings={"model.use_bias": bias, "model.atrous_batch_norm": norm}, preset="paper"), 1
    )
    convolutions = [layer for layer in network.layers if type(layer) is keras.layers.Conv2D]
    assert [c.filters for c in convolutions] == [
        16,
        16,
        32,
        32,
        64,
        64,
        128,
        128,
        256,
        256,
        256,
        128,
        128,
        64,
        64,
        32,
        32,
        16,
        16,
    ]
    assert [c.kernel_size[0] for c in convolutions[8:11]] == [1, 1, 1]
    assert {c.use_bias for c in convolutions} == {bias}
    assert sum(isinstance(layer, keras.layers.BatchNormalization) for layer in network.layers) == 4 + 3 * norm


def test_the_papers_loss_by_hand():
    target = np.array([1, 1, 0, 0, -1], np.float32)
    assert float(mask_loss(target, np.array([0, 0, 0, 0, 9.0]))) == pytest.approx(np.log(2) - np.log(2 / 4))


def test_unlabelled_places_cost_nothing():
    target, quiet = np.zeros((1, 8, 8, 4), np.float32), np.full((1, 8, 8, 4), -20, np.float32)
    loud = quiet.copy()
    loud[0, 2, 2, 0] = 5
    assert float(centre_loss(target, loud)) > 1 > 1e-4 > float(centre_loss(target, quiet))
    target[0, 2, 2, 0] = -1
    assert float(centre_loss(target, loud)) < 1e-4


def resnet18_weights(rng):
    shapes = {("conv1", "bn1"): (64, 3, 7, 7)}
    for stage in range(1, 5):
        width, name = 32 << stage, f"layer{stage}"
        for block, number in np.ndindex(2, 2):
            inputs = width // 2 if stage > 1 and block == number == 0 else width
            shapes[f"{name}.{block}.conv{number + 1}", f"{name}.{block}.bn{number + 1}"] = (width, inputs, 3, 3)
        shapes[f"{name}.0.downsample.0", f"{name}.0.downsample.1"] = (width, width // 2, 1, 1)
    weights = {f"{conv}.weight": rng.standard_normal(shape, np.float32) * 0.05 for (conv, _), shape in shapes.items()}
    for (_, norm), shape in shapes.items():
        weights |= {
            f"{norm}.{part}": rng.random(shape[0], np.float32) + 0.5
            for part in ("weight", "bias", "running_mean", "running_var")
        }
    return weights


def test_an_encoder_from_a_folder_computes_its_stem_as_published(tmp_path):
    weights = resnet18_weights(np.random.default_rng(0))
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    network = build_second_look(load_config(), 1, False, encoder.encoder_weights(str(tmp_path)))
    stem = next(layer for layer in network.layers if isinstance(layer, keras.layers.ReLU))
    picture = np.random.default_rng(1).uniform(0, 255, (1, 32, 32, 3))
    patch = (picture[0, 5:12, 7:14] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    summed = np.einsum("hwc,ochw->o", patch, weights["conv1.weight"])
    normed = (summed - weights["bn1.running_mean"]) / np.sqrt(weights["bn1.running_var"] + 1e-5)
    expected = np.maximum(normed * weights["bn1.weight"] + weights["bn1.bias"], 0)
    np.testing.assert_allclose(keras.Model(network.input, stem.output)(picture)[0, 4, 5], expected, atol=1e-3)


def test_int8_leaves_the_weights_of_the_frozen_stage_as_they_were_trained():
    network = build_second_look(load_config(), 1, False, resnet18_weights(np.random.default_rng(0)))
    _, *stage = (x.kernel.numpy() for x in network.layers if isinstance(x, keras.layers.Conv2D) and not x.trainable)
    levels = np.array([127 * kernel / np.abs(kernel).max((0, 1, 2)) for kernel in stage])
    assert levels.shape == (4, 3, 3, 64, 64)
    np.testing.assert_allclose(levels, np.rint(levels), atol=1e-3)


def test_the_download_is_announced_and_its_failure_names_the_way_out(monkeypatch, caplog):
    def offline(*_, **__):
        raise OSError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    monkeypatch.setattr(hub.log, "handlers", [caplog.handler])
    with pytest.raises(ModelError, match="--encoder none"):
        encoder.encoder_weights("imagenet")
    assert "Downloading" in caplog.text


def test_export_writes_both_looks_for_another_runtime_and_overwrites_nothing(trained, tmp_path):
    first, second = lizardseg.export(trained.folder, tmp_path / "m.onnx")
    onnx.checker.check_model(first, full_check=True)
    assert json.loads(onnx.load(first).metadata_props[1].value)["classes"] == ["lizard", "skink"]
    outputs = onnxruntime_network(second, "CPUExecutionProvider")(np.zeros((1, 64, 96, 3), np.uint8))
    assert {name: value.shape for name, value in outputs.items()} == {"centres": (1, 16, 24, 5), "mask": (1, 64, 96, 1)}
    with pytest.raises(OutputError):
        lizardseg.export(trained, first)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.json", None, "not a finished model"),
        ("model.json", '{"format_vers', "damaged"),
        ("model.json", '{"format_version": 99, "kind": "counter"}', "later release"),
        ("model.json", '{"format_version": 1, "kind": "segmenter"}', "segmenter"),
        ("second.onnx", None, "missing"),
        ("first.onnx", "cut short", "damaged"),
    ],
)
def test_a_broken_model_folder_is_named(tmp_path, name, content, message):
    make_model(tmp_path)
    (tmp_path / name).write_text(content) if content else (tmp_path / name).unlink()
    with pytest.raises(ModelError, match=message):
        load_network(lizardseg.load_model(tmp_path), "first")
