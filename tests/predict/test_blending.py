import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lizardseg.imagery import Window
from lizardseg.predict.blending import blend_tiles, cut, spline_window
from lizardseg.predict.tta import mean_of_views


def pointwise(pictures):
    return {"mask": pictures.astype(np.float32) @ np.array([[0.02], [-0.01], [0.005]], np.float32)}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 150), st.integers(1, 150), st.integers(1, 6), st.integers(1, 6), st.booleans())
def test_blending_a_pointwise_network_gives_the_whole_image_output(width, height, tile, step, averaged):
    rgb = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    blended = blend_tiles(pointwise, rgb, Window(0, 0, width, height), 16 * tile, 16 * min(step, tile), averaged)
    np.testing.assert_allclose(blended["mask"], pointwise(rgb)["mask"], atol=1e-4)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.integers(1, 20), st.integers(1, 20), st.lists(st.integers(-50, 50), min_size=2, max_size=2), st.integers(1, 40)
)
def test_a_cut_is_a_window_of_the_endlessly_mirrored_image(width, height, corner, side):
    rgb = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    window = Window(*corner, corner[0] + side, corner[1] + side)
    mirrored = np.pad(rgb, ((100, 100), (100, 100), (0, 0)), "symmetric")
    np.testing.assert_array_equal(cut(rgb, window), mirrored[window.moved(100, 100).slices])


def test_the_spline_sums_to_one_at_half_overlap():
    line = np.sqrt(np.diagonal(spline_window(64)[..., 0]))
    np.testing.assert_allclose(line[:32] + line[32:], 1, atol=1e-6)
    assert line[0] == pytest.approx(2 * (1 / 64) ** 2)


def test_averaging_turns_widths_and_heights_back():
    def measure(pictures):
        body = pictures[0, ..., 0] > 0
        return {"centres": np.full((1, 4, 4, 4), [0, body.any(0).sum(), body.any(1).sum(), 0], np.float32)}

    picture = np.zeros((16, 16, 3), np.uint8)
    picture[2:5, 3:14] = 255
    assert mean_of_views(measure, picture)["centres"][0, 0, 1:3].tolist() == [11, 3]
