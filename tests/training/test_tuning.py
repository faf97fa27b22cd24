import numpy as np
import pytest

from lizardseg.predict.objects import logit
from lizardseg.training.tuning import HIGHEST_GATE, LOWEST_GATE, usual_gate


def picture(scores, allowance):
    return np.array([logit(score) for score in scores]), allowance


def test_the_gate_passes_the_allowed_candidates():
    assert usual_gate([picture([0.3, 0.25, 0.2, 0.1], 2)]) == pytest.approx(0.2)


def test_one_kind_of_hard_ground_does_not_raise_the_gate():
    plain, hard = picture([0.3, 0.25, 0.2, 0.1], 2), picture([0.38] * 50, 2)
    assert usual_gate([plain, hard, plain]) == pytest.approx(0.2)


def test_the_gate_stays_within_its_limits():
    assert usual_gate([picture([], 0), picture([0.9], 5)]) == LOWEST_GATE
    assert usual_gate([picture([0.9] * 9, 1)]) == HIGHEST_GATE
