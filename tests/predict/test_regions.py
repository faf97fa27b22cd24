import numpy as np
import pytest

from lizardseg.predict.regions import Cover, depths, overlapping_groups


def areas(rectangles):
    return (rectangles[:, 2:] - rectangles[:, :2]).prod(1)


@pytest.mark.parametrize("windows_only", [False, True])
def test_every_place_has_its_context_for_no_more_pixels_than_a_window_each(windows_only):
    rng = np.random.default_rng(0)
    for _ in range(30):
        window_px, xy = rng.choice([48, 80, 144]), rng.normal(500, rng.uniform(1, 300), (rng.integers(1, 150), 2))
        regions = Cover(window_px, window_px / 3, windows_only).of(xy)
        sides = regions[:, 2:] - regions[:, :2]
        assert depths(xy, regions).min() >= window_px / 3 - 4
        assert areas(regions).sum() <= len(xy) * (window_px**2 + 400)
        assert not (regions % 8).any()
        assert not (sides % 16).any()
        assert (sides == window_px).all() if windows_only else (sides >= window_px).all()


def test_places_all_over_a_tile_get_one_region():
    xy = np.random.default_rng(0).uniform(0, 960, (900, 2))
    assert areas(Cover(80, 27).of(xy)).tolist() == [1024 * 1024]


def test_groups_join_through_a_third_but_not_by_a_sliver():
    rectangles = np.array([(0, 0, 80, 80), (100, 0, 180, 80), (50, 0, 130, 80), (170, 0, 250, 80)])
    assert sorted(group[:, 0].tolist() for group in overlapping_groups(rectangles, 20)) == [[0, 100, 50], [170]]
