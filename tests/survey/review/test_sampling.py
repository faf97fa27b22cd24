import numpy as np
import pytest
from scipy import stats

from experiments.interval_coverage import DETECTORS, SITES, compare, simulate
from experiments.simulated_recounts import RECOUNTS, follow_recounts
from lizardseg.survey.review import allocation, sampling
from lizardseg.survey.review.intervals import Unseen
from lizardseg.survey.review.strata import Answers, Strata
from tests.survey.review_surveys import after_plots


def simulated(site, detector, plots, surveys=200):
    return compare(simulate(SITES[site], DETECTORS[detector], surveys), [plots * allocation.PLOT_S])[0]


@pytest.mark.parametrize("case", [("sparse", "good", 60), ("dense, clumped", "good", 25), ("dense", "good", 25)])
def test_with_a_good_detector_the_interval_holds_the_truth_at_half_the_width_of_random_plots(case):
    measured = simulated(*case, surveys=100)
    assert measured.review.held >= 0.93
    assert measured.ratio < 0.5


@pytest.mark.parametrize("case", [("none", "poor"), ("none", "stones"), ("sparse", "wrong species")])
def test_a_useless_detector_does_not_widen_the_interval(case):
    assert simulated(*case, 25, surveys=100).ratio <= 1


@pytest.mark.parametrize(
    "case",
    [
        ("dense, clumped", "merges crowds", 25),
        ("dense, clumped", "wrong species", 25),
        ("dense, clumped", "larger animals", 25),
        ("sparse, crowds", "larger animals", 150),
    ],
)
def test_the_interval_holds_the_truth_when_the_model_hides_the_colonies(case):
    assert simulated(*case, surveys=300).review.held >= 0.93


def test_in_simulated_recounts_only_more_review_moves_the_estimate():
    moved = {name: followed.moved > 0 for name, followed in follow_recounts(2).items()}
    assert moved == {name: recount.plots > 0 for name, recount in RECOUNTS.items()}


def strata(left, asked, hits):
    left, asked, hits = (np.pad(values, (sampling.SCORE_BANDS - len(values), 0)) for values in (left, asked, hits))
    return Strata(left, Answers(asked, hits, hits), left)


@pytest.mark.parametrize("hits", [0, 3, 25, 50])
def test_one_stratum_agrees_with_clopper_pearson(hits):
    low, high = Unseen(strata([100_000], [50], [hits])).limits()
    exact = stats.binomtest(hits, 50).proportion_ci()
    assert (low / 100_000, high / 100_000) == pytest.approx(exact, abs=0.006)


def test_answers_go_to_the_surest_first_and_then_where_the_doubt_is():
    first = allocation.next_strata(strata([900, 1, 50], [0, 0, 0], [0, 0, 0]), 5)
    assert [mask.argmax() for mask in first] == [4, 4, 3, 2, 2]
    *_, all_false, mixed, all_animals = sum(allocation.next_strata(strata([1000] * 3, [40] * 3, [0, 20, 40]), 60))
    assert (all_false, mixed, all_animals) == (0, 60, 0)


def test_plots_are_drawn_with_the_chances_that_weight_them():
    rng = np.random.default_rng(0)
    rates = np.repeat([1.0, 5.0], [180, 20])
    misses = np.repeat([1, 6], [180, 20])
    totals = []
    for _ in range(1000):
        drawn = sampling.plot_order(rates, rng)[:30]
        totals.append(misses[drawn].sum() + after_plots(rates, drawn, misses[drawn]).guess)
    assert np.mean(totals) == pytest.approx(300, rel=0.01)
