import numpy as np
import pytest

from lizardseg.compose.terrain import grassiness, render_ground
from lizardseg.errors import LizardsegError


@pytest.mark.parametrize(("width", "height"), [(1, 1), (3, 50), (257, 130)])
def test_ground_has_the_asked_size_and_depends_only_on_the_seed(width, height):
    ground, again = (render_ground(np.random.default_rng(4), width, height) for _ in range(2))
    assert ground.shape == (height, width, 3)
    assert ground.dtype == np.uint8
    assert np.array_equal(ground, again)


def test_cover_puts_sand_on_one_side_and_grass_on_the_other():
    ground = render_ground(np.random.default_rng(0), 600, 200, cover=np.array([[0, 0, 1, 1]]))
    sand, grass = ground[:, :200].mean((0, 1)), ground[:, 400:].mean((0, 1))
    assert sand.argmax() == 0
    assert grass.argmax() == 1
    assert sand.mean() > grass.mean() + 50


def test_grassiness_holds_both_habitats():
    cover = grassiness(np.random.default_rng(0), 500, 300, patch_px=50)
    assert cover.shape == (300, 500)
    assert (cover.min(), cover.max()) == (0, 1)
    assert 0.35 < cover.mean() < 0.65


def test_an_empty_size_is_refused():
    with pytest.raises(LizardsegError, match="0 by 10"):
        render_ground(np.random.default_rng(0), 0, 10)
