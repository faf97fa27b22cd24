"""The contract that the compositor relies on, for both kinds of sprite, and the solids beneath them."""

import cv2
import numpy as np
import pytest

from lizardseg.compose import sprites
from lizardseg.compose.clutter import render_clutter
from lizardseg.compose.lizard import render_lizard
from lizardseg.errors import LizardsegError

each_renderer = pytest.mark.parametrize("render", [render_lizard, render_clutter])


@each_renderer
@pytest.mark.parametrize("length_px", [8, 48, 128, 300])
def test_sprites_are_tight_rgba_of_the_asked_length(render, length_px):
    rng = np.random.default_rng(length_px)
    for _ in range(30):
        sprite = render(rng, length_px)
        alpha = sprite[..., 3]
        assert sprite.dtype == np.uint8
        assert sprite.shape[1:] == (length_px, 4)
        assert len(sprite) <= length_px
        assert alpha.max() > 127
        assert all(edge.any() for edge in (alpha[:2], alpha[-2:], alpha[:, :2], alpha[:, -2:]))


@each_renderer
def test_the_seed_alone_decides_the_sprite(render):
    first, again, other = (render(np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@each_renderer
def test_shapes_and_colours_vary_widely(render):
    rng = np.random.default_rng(0)
    drawn = [render(rng, 64) for _ in range(100)]
    heights = [len(sprite) for sprite in drawn]
    colours = np.array([sprite[sprite[..., 3] > 127, :3].mean(0) for sprite in drawn])
    assert max(heights) > 3 * min(heights)
    assert np.ptp(colours.mean(1)) > 120
    assert 0.1 < np.mean(colours.argmax(1) == 1) < 0.5  # some are green, most are not


@each_renderer
@pytest.mark.parametrize("length_px", [0, 100_000])
def test_an_impossible_length_is_refused(render, length_px):
    with pytest.raises(LizardsegError, match=f"length_px={length_px}"):
        render(np.random.default_rng(0), length_px)


def test_a_whole_lizard_is_one_piece_with_limbs():
    rng = np.random.default_rng(0)
    for _ in range(40):
        body = (render_lizard(rng, whole=True)[..., 3] > 40).astype(np.uint8)
        _, _, stats, _ = cv2.connectedComponentsWithStats(body)
        assert stats[1:, cv2.CC_STAT_AREA].max() > 0.95 * body.sum()
        assert body.sum() < 0.85 * cv2.contourArea(cv2.convexHull(cv2.findNonZero(body)))


def test_transparent_pixels_take_the_nearest_body_colour():
    rgb, alpha = np.zeros((30, 30, 3), np.float32), np.zeros((30, 30), np.float32)
    rgb[5:15, 5:8], rgb[5:15, 22:25] = (1, 0, 0), (0, 0, 1)
    alpha[5:15, 5:8] = alpha[5:15, 22:25] = 1
    sprite = sprites.finish(rgb, alpha, 20)
    assert sprite.shape == (10, 20, 4)
    assert sprite[4, [0, 6, 13, 19]].tolist() == [[255, 0, 0, 255], [255, 0, 0, 0], [0, 0, 255, 0], [0, 0, 255, 255]]


def test_a_sphere_is_a_disc_and_the_nearer_one_hides_the_farther():
    surface = sprites.rasterize(np.array([[0.0, 0, 5], [0, 0, 0]]), np.array([0.5, 1]), 100)
    assert surface.alpha.sum() == pytest.approx(np.pi * 50**2, rel=0.01)
    assert np.mean(surface.sphere == 0) == pytest.approx(0.25, abs=0.01)
    assert np.linalg.norm(surface.normal, axis=1) == pytest.approx(1, abs=0.01)
