import numpy as np
import pytest
import shapely
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from lizardseg.metrics.matching import match
from lizardseg.metrics.scores import Tally, best_threshold, false_rate


@pytest.mark.parametrize("seed", range(20))
def test_one_matching_is_the_largest_at_every_threshold(seed):
    rng = np.random.default_rng(seed)
    corners, xy, scores = rng.uniform(0, 50, (seed, 2)), rng.uniform(0, 70, (15, 2)), rng.random(15)
    animal = match(shapely.box(*corners.T, *(corners + 20).T), xy, scores)
    inside = ((xy[:, None] >= corners) & (xy[:, None] <= corners + 20)).all(2)
    assert len(set(animal[animal >= 0])) == (animal >= 0).sum() == inside[animal >= 0, animal[animal >= 0]].sum()
    for threshold in scores:
        kept = inside[scores >= threshold]
        assert (animal[scores >= threshold] >= 0).sum() == kept[linear_sum_assignment(kept, maximize=True)].sum()


def test_the_threshold_falls_in_the_middle_of_a_gap():
    threshold, f1 = best_threshold(Tally(np.full(50, 0.9), np.full(50, 0.1), 50, 1))
    assert (threshold, f1) == pytest.approx((0.5, 1), abs=0.02)


def test_rarer_animals_call_for_a_higher_threshold():
    rng = np.random.default_rng(0)
    animals = Tally(expit(rng.normal(2, 1.5, 500)), np.empty(0), 500, 5)
    ground = Tally(np.empty(0), expit(rng.exponential(0.4, 300) - 2), 0, 30)
    common, rare, rarest = (best_threshold(animals, ground, density)[0] for density in (10, 0.1, 0.001))
    assert common < rare < rarest
    assert false_rate(ground, expit(np.array([1.0])))[0] == pytest.approx(10 * np.exp(-3 / 0.4), rel=1)
