import sqlite3
from contextlib import closing

import numpy as np
import pytest
import shapely

import lizardseg
from lizardseg.app.reviewing import candidate_view
from lizardseg.cli._main import main
from lizardseg.errors import ConfigError, ResultsError
from lizardseg.labels.decisions import Change
from lizardseg.labels.formats.reviewed import read_reviewed
from lizardseg.survey.review.estimation import estimate, estimate_from
from lizardseg.survey.review.ledger import Ledger
from lizardseg.survey.review.plots import Plots
from tests.standin import make_model, scene
from tests.survey.count.surveys import mosaic
from tests.survey.review_surveys import check, count, image, reviewed_animals, search, utm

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


def at_threshold(tmp_path, inputs, found, threshold):
    """As a search does, it keeps near misses down to 0.4 of the threshold, and their scores vary a little with it."""
    kept = [(x + threshold, y, score * (1 - threshold / 50)) for x, y, score in found if score >= 0.4 * threshold]
    return count(tmp_path, inputs, kept, threshold=threshold)


@pytest.mark.parametrize("decided", [0, 3, 30])
@pytest.mark.parametrize("threshold", [0.1, 0.6, 0.95])
def test_the_estimate_does_not_move_when_only_the_threshold_does(tmp_path, large, threshold, decided):
    inputs, found, animals = large
    results = at_threshold(tmp_path, inputs, found, 0.5)
    check(results, animals, decided)
    search(results, animals, 5)
    before = estimate(results)
    recount = at_threshold(tmp_path, inputs, found, threshold)
    assert len(recount.candidates) != len(results.candidates)
    assert estimate(recount) == before


def test_after_a_recount_the_unchecked_animals_are_the_present_detections(tmp_path, large):
    inputs, found, _ = large
    check(at_threshold(tmp_path, inputs, found, 0.5), [], 1)
    for threshold in (0.1, 0.9):
        recount = at_threshold(tmp_path, inputs, found, threshold)
        assert set(reviewed_animals(recount)) <= set(recount.detections)
        assert len(reviewed_animals(recount)) >= recount.count - 1


def test_what_a_lower_threshold_brings_is_asked_last_and_counts_once(tmp_path):
    results = count(tmp_path, [image(tmp_path)], FOUND)
    search(results, ANIMALS)
    results = count(tmp_path, [image(tmp_path)], [(50, 700, 0.1), (1102, 701, 0.15), *FOUND], threshold=0.1)
    ledger = check(results, ANIMALS, len(FOUND))
    assert [ledger.candidate(i)[1].xy for i in ledger.next_candidates(9)] == [(1102, 701), (50, 700)]
    assert candidate_view(ledger, ledger.next_candidates(1)[0])["rivals"] == []
    latecomer = ledger.decide("confirmed")
    for e in (estimate_from(ledger), estimate(results)):
        assert (*figures(e), e.missed) == (4, 4, 4, 0)
    assert len(reviewed_animals(results)) == len(read_reviewed(results.folder).images[0].annotations) == 4
    ledger.store.apply([Change(latecomer, None)])
    assert (*figures(estimate(results)), estimate(results).missed) == (4, 4, 4, 1)


def test_a_review_with_no_stored_frame_takes_dropped_candidates_for_what_their_like_proved(tmp_path, large):
    inputs, found, animals = large
    results = at_threshold(tmp_path, inputs, found, 0.5)
    check(results, animals, 100)
    ledger = search(results, animals, 30)
    with closing(sqlite3.connect(ledger.store.path)) as db, db:
        db.execute("DELETE FROM designs WHERE draw != ?", (ledger.plot_draw,))
    before, recount = estimate(results), at_threshold(tmp_path, inputs, found, 0.95)
    assert len(Ledger(recount).leftovers) > 20
    assert estimate(recount).animals == pytest.approx(before.animals, rel=0.03)


def test_a_recount_first_fixes_the_frame_of_a_review_that_has_none(tmp_path):
    rgb = scene(1200, 800, [(100, 100), (700, 500)], onto=scene(1200, 800, [(300, 200), (900, 700)], strength=0.38))
    arguments = (mosaic(tmp_path / "site.tif", rgb), make_model(tmp_path / "model"), tmp_path / "results")
    results = lizardseg.count(*arguments, threshold=0.1)
    ledger = search(results, [], 3)
    with closing(sqlite3.connect(ledger.store.path)) as db, db:
        db.execute("DELETE FROM designs WHERE draw != ?", (ledger.plot_draw,))
    before, recount = estimate(results), lizardseg.count(*arguments, threshold=0.97)
    assert (len(results.candidates), len(recount.candidates)) == (4, 2)
    assert estimate(recount) == before


def test_what_another_model_dropped_from_searched_plots_is_asked_first(tmp_path):
    search(count(tmp_path, [image(tmp_path)], FOUND), ANIMALS)
    results = count(tmp_path, [image(tmp_path)], FOUND[:3], model="second")
    ledger = Ledger(results)
    assert {ledger.candidate(i)[1][:2] for i in ledger.next_candidates(2)} == {(900, 600), (500, 300)}
    assert figures(estimate(results))[1:] == (1, 6)
    ledger.store.apply([Change(ledger.decide("unsure"), None)])
    assert len(Ledger(results).leftovers) == 2
    check(results, ANIMALS)
    assert figures(estimate(results)) == (4, 4, 4)


def test_neighbours_in_a_crowd_stay_two_when_another_model_merges_them(tmp_path):
    pair = [(100, 100), (109, 100)]
    search(count(tmp_path, [image(tmp_path)], [(100, 100, 0.9)]), pair)
    results = count(tmp_path, [image(tmp_path)], [(106, 100, 0.9)], model="second")
    check(results, pair)
    assert figures(estimate(results)) == (2, 2, 2)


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


@pytest.mark.parametrize("kept", [0, 50, 5000])
def test_report_names_an_emptied_or_cut_file_and_leaves_it_alone(tmp_path, capsys, kept):
    results = count(tmp_path, [image(tmp_path)], FOUND)
    path = check(results, ANIMALS).store.path
    path.write_bytes(path.read_bytes()[:kept])
    assert main(["report", str(results.folder)]) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert "review.sqlite" in line and "restore a copy" in line
    assert path.stat().st_size == kept


def test_a_file_that_goes_during_a_review_is_not_begun_again(tmp_path):
    ledger = check(count(tmp_path, [image(tmp_path)], FOUND), ANIMALS, 2)
    ledger.store.path.unlink()
    with pytest.raises(ResultsError, match=r"review\.sqlite"):
        ledger.decide("confirmed")
