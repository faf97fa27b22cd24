import numpy as np
import pytest

from lizardseg.compose.append import Compositor
from lizardseg.compose.cutouts import Cutout
from lizardseg.compose.sunlight import DEEPEST_SHADE, PALEST_SHADE, Sun
from lizardseg.config import Compose


def test_a_thick_trunk_throws_its_shadow_further_than_a_thin_tail():
    alpha = np.zeros((100, 100), np.float32)
    alpha[40:54, 10:45] = alpha[46:48, 45:90] = 1
    shadow = Sun(np.array([0, 1], np.float32), np.zeros(3)).shadow(np.random.default_rng(0), alpha) > 0.5
    trunk, tail = (np.flatnonzero(shadow[:, x]).max() - np.flatnonzero(alpha[:, x]).max() for x in (28, 80))
    assert trunk > 2 * tail > 0
    assert not shadow[:40].any()


@pytest.mark.parametrize("seed", range(10))
def test_everything_in_a_scene_is_shaded_from_one_side(seed):
    rng, ground = np.random.default_rng(seed), np.full((120, 240, 3), 200, np.uint8)
    y, x = np.ogrid[-20:20, -30:30]
    oval = np.dstack([np.full((40, 60, 3), 150), 255 * ((x / 29) ** 2 + (y / 12) ** 2 < 1)]).astype(np.uint8)
    config = Compose(length_px=(60, 60), sun_share=1, cover_share=0, clutter=0, blur_px=0, bend=0)
    scene = Compositor([Cutout(oval, "oval", "photo")], config).compose(rng, ground, [(60, 60), (180, 60)])
    assert DEEPEST_SHADE <= scene.sun.shade.mean() <= PALEST_SHADE + 1e-6
    for half in (np.s_[:, :120], np.s_[:, 120:]):
        body = scene.instances[half] > 0
        shadow = ~body & (scene.rgb[half].max(-1) < 170)
        down, across = np.argwhere(shadow).mean(0) - np.argwhere(body).mean(0)
        assert np.dot((across, down), scene.sun.throw) > 0
