import keras
import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

import lizardseg
from lizardseg.errors import ConfigError, OutputError
from lizardseg.predict import tiled
from tests.standin import make_model, scene
from tests.survey.count.surveys import mosaic

MIX = np.array([[0.02, 0], [-0.01, 0.01], [0.005, 0]], np.float32)


def noise(height, width):
    return np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)


def pooled(batch):
    count, side = batch.shape[:2]
    return batch.reshape(count, side // 4, 4, side // 4, 4, 3).mean((2, 4))


def by_place(batch):
    """It answers differently in each part of each tile."""
    return batch[..., :1] * np.linspace(0, 1, batch.shape[1])[:, None] + batch.mean((1, 2, 3), keepdims=True)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 90), st.integers(1, 90), st.integers(12, 70), st.floats(0, 0.7), st.booleans(), st.integers(1, 9))
def test_a_pointwise_function_gives_its_whole_image_output(width, height, tile_px, overlap, tta, batch_size):
    options = {"tile_px": tile_px, "overlap": overlap, "tta": tta, "batch_size": batch_size}
    found = lizardseg.predict_tiled(lambda batch: batch @ MIX, noise(height, width), **options)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, noise(height, width) @ MIX, atol=1e-4)


def test_blocks_leave_no_trace(monkeypatch):
    whole = lizardseg.predict_tiled(by_place, noise(150, 211), tile_px=16)
    monkeypatch.setattr(tiled, "BLOCK_PX", 64)
    np.testing.assert_allclose(lizardseg.predict_tiled(by_place, noise(150, 211), tile_px=16), whole, atol=1e-3)


def test_tta_averages_all_eight_views():
    picture, ramp = np.ones((8, 8), bool), np.arange(64.0).reshape(8, 8) ** 2
    views = [np.rot90(side, turns) for side in (ramp, ramp.T) for turns in range(4)]
    found = lizardseg.predict_tiled(lambda batch: batch[..., 0] * ramp, picture, tile_px=8, overlap=0, tta=True)
    np.testing.assert_allclose(found, np.mean(views, 0))


def test_a_keras_model_of_fixed_size_gives_each_output_at_its_own_stride():
    picture = keras.Input((32, 32, 3))
    network = keras.Model(picture, {"same": picture / 2, "pooled": keras.layers.AveragePooling2D(4)(picture)})
    found = lizardseg.predict_tiled(network, noise(60, 60), overlap=0.3)
    np.testing.assert_allclose(found["same"], noise(60, 60) / 2, atol=1e-3)
    np.testing.assert_allclose(found["pooled"], pooled(noise(60, 60)[None])[0], atol=1e-3)


def test_a_trained_model_gives_its_mask(tmp_path):
    mask = lizardseg.predict_tiled(make_model(tmp_path).folder, scene(90, 70, [(30, 40)]), tile_px=64, output="mask")
    assert (mask > 0).sum() == pytest.approx(np.pi * 100, rel=0.1)
    assert mask[40, 30, 0] > 0


@pytest.mark.parametrize(("function", "stride"), [(by_place, 1), (pooled, 4)])
def test_a_geotiff_is_streamed_onto_its_own_grid(tmp_path, monkeypatch, function, stride):
    rgb, valid = noise(150, 202), np.ones((150, 202), bool)
    valid[:64, :72] = False
    source = mosaic(tmp_path / "in.tif", rgb, valid=valid)
    expected = lizardseg.predict_tiled(function, source, tile_px=16)
    monkeypatch.setattr(tiled, "BLOCK_PX", 64)
    out = lizardseg.predict_tiled(function, source, tmp_path / "out.tif", tile_px=16)
    with rasterio.open(source) as before, rasterio.open(out) as after:
        assert after.crs == before.crs
        assert after.transform @ (3, 5) == pytest.approx(before.transform @ (3 * stride, 5 * stride), abs=1e-6)
        np.testing.assert_array_equal(after.read_masks(1) > 0, valid[::stride, ::stride])
        np.testing.assert_allclose(after.read().transpose(1, 2, 0), expected, atol=1e-3)
    np.testing.assert_allclose(expected[-9:], lizardseg.predict_tiled(function, rgb, tile_px=16)[-9:], atol=1e-3)
    with pytest.raises(OutputError, match="already exists"):
        lizardseg.predict_tiled(function, source, source)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (pooled, {"overlap": 1}, "overlap"),
        (pooled, {"tile_px": 0}, "tile_px"),
        (pooled, {"output": "mask"}, "no 'mask'"),
        (lambda batch: batch.mean((1, 2)), {}, r"shape \(1, 3\)"),
        (lambda batch: batch[:, 1:, 1:], {}, "divides"),
        (None, {}, "must be a Keras model"),
    ],
)
def test_what_cannot_be_tiled_is_named(function, options, message):
    with pytest.raises(ConfigError, match=message):
        lizardseg.predict_tiled(function, noise(9, 9), **options)
