from dataclasses import replace

import numpy as np
import pytest

from lizardseg.config import load_config
from lizardseg.imagery import Pixels
from lizardseg.models.folder import save_model
from lizardseg.models.onnx_graph import write_onnx
from lizardseg.models.unet import build_unet
from lizardseg.predict.cascade import Searcher
from lizardseg.predict.runtime import openvino_network
from lizardseg.training.counter.looks import build_networks, decoding_for
from lizardseg.training.counter.options import ConfigOptions, LabelOptions, TrainOptions
from lizardseg.training.counter.preparation import prepare_data
from tests.discs import disc_scene
from tests.standin import make_model


def compiled(folder, **network):
    """The default first look, narrower and with random weights."""
    folder.mkdir(exist_ok=True)
    built = build_unet(load_config(settings={"model": {"filters": 8, **network}}), 1, outlines=False)
    rng = np.random.default_rng(0)
    for weight in built.weights:
        if weight.name == "kernel":
            weight.assign(rng.normal(0, (2 / np.prod(weight.shape[:3])) ** 0.5, weight.shape))
    write_onnx(built, folder / "first.onnx")
    return openvino_network(folder / "first.onnx")


def field_px(run):
    """How many of a picture's columns have a say in the heat of its middle cell."""
    picture = np.random.default_rng(0).integers(0, 256, (32, 320, 3), np.uint8)
    changed = np.repeat(picture[None], 321, 0)
    changed[np.arange(320), :, np.arange(320)] ^= 128
    heat = run(changed)["centres"][:, 2, 20, 0]
    return np.ptp(np.flatnonzero(heat != heat[-1])) + 1


def test_the_rates_widen_the_receptive_field(tmp_path):
    dilated, plain, published = (
        field_px(compiled(tmp_path, **network))
        for network in ({}, {"dilation_rates": [1, 1, 1]}, {"dilated_kernel": 1})
    )
    assert dilated == pytest.approx(plain + 2 * (12 - 1) * 4, abs=4)
    assert dilated > 1.4 * published


def test_the_outer_taps_reach_no_further_than_the_halo_and_half_the_smallest_default_crop():
    config = load_config()
    network = build_unet(config, 1, outlines=False)
    dilated = [layer for layer in network.layers if getattr(layer, "dilation_rate", (1,))[0] > 1]
    assert [(layer.kernel_size[0], layer.dilation_rate[0]) for layer in dilated] == [(3, 4), (3, 8), (3, 12)]
    cells = type(network)(network.input, dilated[-1].input).compute_output_shape((1, 128, 128, 3))[1]
    assert 12 * 128 // cells <= decoding_for(config).halo_px < 128 / 2


def test_a_trained_first_look_scores_alike_whatever_the_tile_size(trained):
    pixels = Pixels(disc_scene(np.random.default_rng(5), 400, 300, 30)[0], None)

    def candidates(tile_px):
        config = {**trained.config, "predict": {**trained.config["predict"], "tile_px": tile_px}}
        return Searcher(replace(trained, config=config)).candidates(pixels)

    whole, tiled = candidates(1024), candidates(192)
    sure = whole[whole[:, 2] > whole[:, 2].max() - 1.5]
    gaps = np.abs(sure[:, None] - tiled).max(2)  # in x, y and logit
    assert trained.decoding.halo_px == 48
    assert len(sure) > 15
    assert gaps.min(1).max() < 0.3


@pytest.mark.parametrize("kernel", [1, 3])
def test_a_model_stored_with_its_dilation_at_stride_16_is_fine_tuned(disc_labels, tmp_path, kernel):
    settings = {"model.filters": 4, "model.dilated_kernel": kernel, "second_look.enabled": False}
    config, parent = load_config(settings={**settings, "model.dilation_stride": 16}), make_model(tmp_path)
    network = build_unet(config, 2)
    network.save(tmp_path / "first.keras")
    stored = config.model_dump(mode="json", exclude={"model": {"dilation_stride"}})
    save_model(replace(parent, config=stored, precision={"first": "f32"}))
    data = prepare_data(TrainOptions(LabelOptions(disc_labels), configured=ConfigOptions(init=tmp_path, gsd_mm=2)))
    data.corpus.cache.close()
    child = build_networks(data.config, data.corpus, None, data.parent)["first"]
    for new, old in zip(child.get_weights(), network.get_weights(), strict=True):
        np.testing.assert_array_equal(new, old)
