import numpy as np
import pytest
from scipy import stats

from experiments.interval_coverage import measure, measure_recounts
from lizardseg.survey.review import intervals, sampling


@pytest.mark.parametrize(
    "case", [("sparse", "poor", False, 150), ("dense", "good", True, 25), ("dense", "poor", False, 150)]
)
def test_the_interval_holds_the_truth_and_beats_random_plots(case):
    measured = measure(200, *case)
    assert measured["held"] >= 0.93
    assert measured["width"] < 0.8 * measured["plain_width"]


@pytest.mark.parametrize("detector", ["merges crowds", "wrong species"])
def test_the_interval_holds_the_truth_when_the_model_hides_the_colonies(detector):
    assert measure(300, "dense", detector, True, 25)["held"] >= 0.93


def test_in_simulated_recounts_only_more_review_moves_the_estimate():
    moved = [measured["moved"] > 0 for measured in measure_recounts(3).values()]
    assert moved == [False, False, False, True, True, True]


@pytest.mark.parametrize("hits", [0, 3, 25, 50])
def test_one_stratum_agrees_with_clopper_pearson(hits):
    left, drawn, sure = (np.array([value]) for value in (100_000, 50, hits))
    low, high = intervals.limits(intervals.unseen_candidates(left, drawn, sure, sure, left))
    exact = stats.binomtest(hits, 50).proportion_ci()
    assert (low / 100_000, high / 100_000) == pytest.approx(exact, abs=0.006)


def test_plots_are_drawn_with_the_chances_that_weight_them():
    rng = np.random.default_rng(0)
    rates = np.repeat([1.0, 5.0], [180, 20])
    misses = np.repeat([1, 6], [180, 20])
    totals = []
    for _ in range(1000):
        drawn = sampling.plot_order(rates, rng)[:30]
        totals.append(
            misses[drawn].sum() + intervals.unseen_misses(rates, drawn, misses[drawn], misses[drawn], 0).guess
        )
    assert np.mean(totals) == pytest.approx(300, rel=0.01)
