import sqlite3
from contextlib import closing

import numpy as np
import pytest
import shapely

from lizardseg.errors import ConfigError, ResultsError
from lizardseg.survey.review.estimation import estimate, estimate_from, reviewed_animals
from lizardseg.survey.review.ledger import Ledger
from lizardseg.survey.review.plots import Plots
from lizardseg.survey.review.views import plot_view
from tests.survey.review_surveys import check, count, image, search, utm

FOUND = [(100, 100, 0.9), (700, 100, 0.8), (300, 500, 0.7), (900, 600, 0.45), (500, 300, 0.3)]
ANIMALS = [(100, 100), (700, 100), (900, 600), (1100, 700)]


def figures(result):
    return result.animals, result.low, result.high


def test_there_is_no_estimate_before_a_review(tmp_path):
    results = count(tmp_path, [image(tmp_path)], FOUND)
    assert estimate(results.folder) is None
    assert reviewed_animals(results) == list(results.detections)
    assert not (results.folder / "review.sqlite").exists()


def test_a_whole_review_gives_the_truth_and_where_it_is(tmp_path):
    results = count(tmp_path, [image(tmp_path, georef=utm())], FOUND)
    check(results, ANIMALS)
    before = estimate(results)
    assert figures(before) == (3, 3, None)
    assert "no upper limit" in before.basis
    search(results, ANIMALS)
    after = estimate(results.folder)
    assert figures(after) == (4, 4, 4)
    assert (after.confirmed, after.rejected, after.missed, after.plots_searched, after.plots_total) == (3, 2, 1, 4, 4)
    assert "under cover" in after.basis
    animals = reviewed_animals(results)
    assert [(a.x_px, a.y_px) for a in animals] == ANIMALS
    assert all(a.counted for a in animals)
    assert [animals[-1].lon, animals[-1].lat] == pytest.approx(utm().to_ground(np.array([[1100, 700]]))[0], abs=1e-9)


def test_a_count_of_zero_has_about_the_exact_upper_limit(tmp_path):
    results = count(tmp_path, [image(tmp_path, size=(12_000, 20_000))], [])
    search(results, [], 20)
    result = estimate(results)
    assert (result.animals, result.low, result.plots_total) == (0, 0, 1000)
    assert result.high == pytest.approx(np.log(0.025) / np.log(1 - 20 / 1000), rel=0.02)


def test_unsure_candidates_widen_both_ways(tmp_path):
    ledger = search(count(tmp_path, [image(tmp_path)], FOUND), [])
    for verdict in ("confirmed", "unsure", "unsure", "rejected", "rejected"):
        ledger.decide(verdict)
    assert figures(estimate_from(ledger)) == (2, 1, 3)


def test_a_corrected_class_moves_the_animal(tmp_path):
    results = count(tmp_path, [image(tmp_path)], FOUND[:2], classes=("adult", "pup"))
    ledger = search(results, [])
    ledger.decide("confirmed", "pup")
    ledger.decide("confirmed")
    assert [figures(estimate(results, label)) for label in ("adult", "pup", None)] == [(1, 1, 1), (1, 1, 1), (2, 2, 2)]
    assert sorted(a.label for a in reviewed_animals(results)) == ["adult", "pup"]
    with pytest.raises(ConfigError, match="no class 'seal'"):
        estimate(results, "seal")


@pytest.fixture
def large(tmp_path):
    """600 animals, of which the model finds 500, and 300 false candidates."""
    rng = np.random.default_rng(1)
    places = [(cell % 150 * 40 + 20, cell // 150 * 40 + 20) for cell in rng.permutation(15_000)[:900].tolist()]
    scores = [*rng.beta(5, 2, 500).tolist(), *rng.beta(2, 4, 300).tolist()]
    found = [(*place, score) for place, score in zip(places[100:], scores, strict=True)]
    return [image(tmp_path, size=(6000, 4000))], found, places[:600]


def test_a_partial_review_holds_the_truth_and_resumes_where_it_stopped(tmp_path, large):
    inputs, found, animals = large
    results = count(tmp_path, inputs, found)
    check(results, animals, 100)
    ledger = search(results, animals, 20)
    result = estimate(results)
    assert 450 < result.low < 600 < result.high < 800
    assert result == estimate_from(ledger)
    shuffled = Ledger(count(tmp_path, inputs, found[::-1], threshold=0.7))
    assert estimate_from(shuffled) == result
    assert shuffled.candidate(shuffled.next_candidates(1)[0]) == ledger.candidate(ledger.next_candidates(1)[0])
    assert shuffled.next_plots(3) == ledger.next_plots(3)


def test_a_higher_threshold_keeps_the_sample_of_plots_and_asks_about_what_it_dropped(tmp_path):
    search(count(tmp_path, [image(tmp_path)], FOUND), ANIMALS)
    results = count(tmp_path, [image(tmp_path)], FOUND[:3], threshold=0.75)
    ledger = Ledger(results)
    assert len(ledger.drawn_plots()) == 4
    assert {ledger.candidate(i)[1][:2] for i in ledger.next_candidates(2)} == {(900, 600), (500, 300)}
    assert figures(estimate(results))[1:] == (1, 6)
    ledger.decide("unsure")
    ledger.take_back(ledger.latest(in_plots=False))
    assert len(ledger.leftovers) == 2
    check(results, ANIMALS)
    assert figures(estimate(results)) == (4, 4, 4)


def test_another_model_keeps_every_decision_and_counts_no_animal_twice(tmp_path):
    results = count(tmp_path, [image(tmp_path)], FOUND)
    check(results, ANIMALS)
    search(results, ANIMALS)
    # It finds the missed animal, loses another, shifts the rest, and expects larger animals.
    found = [(103, 98, 0.6), (702, 104, 0.99), (1098, 701, 0.9), (301, 502, 0.9)]
    results = count(tmp_path, [image(tmp_path)], found, model="second", length=45)
    assert Ledger(results).next_candidates(1) == []
    assert figures(estimate(results)) == (4, 4, 4)
    assert len(reviewed_animals(results)) == 4


def test_a_model_that_learnt_the_searched_plots_is_not_judged_by_them(tmp_path, large):
    inputs, found, animals = large
    ledger = search(count(tmp_path, inputs, found), animals, 30)
    learnt = [(*mark.spot[:2], 0.99) for mark in ledger.extras]
    results = count(tmp_path, inputs, found + learnt, model="retrained")
    stale = estimate(results)
    assert (stale.high, stale.plots_searched, stale.confirmed) == (None, 30, len(learnt))
    check(results, animals, 100)
    search(results, animals, 20)
    result = estimate(results)
    assert result.plots_searched == 50
    assert 450 < result.low < 600 < result.high < 800


def test_an_animal_counted_in_an_overlapping_frame_is_ringed(tmp_path):
    halves = [image(tmp_path, "a.png", (600, 400), utm()), image(tmp_path, "b.png", (600, 400), utm(east=500_003))]
    ledger = Ledger(count(tmp_path, halves, [(450, 200, 0.9)]))
    [(x, y, _)] = plot_view(ledger, 1)["found"]
    assert (x, y) == pytest.approx((150, 200), abs=0.01)


@pytest.mark.parametrize("seed", range(8))
def test_plots_cover_the_searched_ground_once(tmp_path, seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(50, 4000, 2).tolist()
    shape = shapely.MultiPoint(rng.random((6, 2)) * size).convex_hull - shapely.Point(size[0] / 2, size[1] / 2).buffer(
        9
    )
    inputs = [image(tmp_path, "a.png", searched=shapely.Polygon()), image(tmp_path, "b.png", size, searched=shape)]
    plots = Plots(count(tmp_path, inputs, []), {})
    assert sum(plots.ground(plot).area for plot in range(len(plots))) == pytest.approx(shape.area, rel=1e-4)
    for plot in range(len(plots)):
        number, (x0, y0, x1, y1) = plots.place(plot)
        assert (number, plots.at(1, x0, y0), plots.at(1, x1 - 0.01, y1 - 0.01)) == (1, plot, plot)
        assert x1 - x0 <= 600 and y1 - y0 <= 400


def test_a_damaged_or_later_file_is_refused_and_left_alone(tmp_path):
    results = count(tmp_path, [image(tmp_path)], FOUND)
    path = check(results, ANIMALS).store.path
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(ResultsError, match="later release"):
        estimate(results)
    path.write_text("not a database, whatever its name")
    with pytest.raises(ResultsError, match=r"review\.sqlite: cannot be used"):
        estimate(results)
    assert path.read_text().startswith("not a database")
