import numpy as np
import pytest
import shapely

from lizardseg.survey.count.valid_shape import valid_shape


@pytest.mark.parametrize("seed", range(60))
def test_the_area_is_exact_and_the_corners_few(seed):
    rng = np.random.default_rng(seed)
    height, width = (2 ** rng.uniform(0, 10.5, 2)).astype(int)
    y, x = np.ogrid[:height, :width]
    ragged = x + rng.normal(0, 5, (height, 1)) < rng.uniform(0, 2) * y + width / 3
    valid = ragged & (rng.random((height, width)) > rng.choice([0, 0.001, 0.5, 0.999]))
    shape = valid_shape(valid)
    assert shape.is_valid
    assert shape.geom_type in ("Polygon", "MultiPolygon")
    assert shape.area == pytest.approx(valid.sum(), rel=1e-6)
    assert shapely.get_num_coordinates(shape) < 500
    assert shape.is_empty or shapely.box(0, 0, width, height).covers(shape)


def test_straight_edges_stay_where_they_are():
    valid = np.zeros((1001, 1203), bool)
    valid[137:] = True
    assert valid_shape(valid).equals(shapely.box(0, 137, 1203, 1001))
    assert valid_shape(valid.T).equals(shapely.box(137, 0, 1001, 1203))


def test_a_slanting_edge_is_followed_closely():
    y, x = np.ogrid[:2000, :2000]
    assert valid_shape(x < y).hausdorff_distance(shapely.Polygon([(0, 0), (2000, 2000), (0, 2000)])) < 32
