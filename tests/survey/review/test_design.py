"""Which answers are a sample, and what is shown next."""

import numpy as np
import pytest

from lizardseg.labels.decisions import Change, Decision, Decisions, Spot
from lizardseg.survey.review.estimation import estimate, estimate_from, next_step
from lizardseg.survey.review.ledger import OPEN, Ledger
from lizardseg.survey.sources import source_of
from tests.survey.review_surveys import count, image

SIZE = (6000, 4000)  # Ten by ten plots.
MIDDLES = [(300 + 600 * column, 200 + 400 * row) for row in range(10) for column in range(10)]


def survey(tmp_path, found, **options):
    return count(tmp_path, [image(tmp_path, size=SIZE)], found, **options)


def mark(results, places, origin="mark", verdict="confirmed"):
    spots = [Spot(x, y, x - 10, y - 10, x + 10, y + 10, 0.0, "lizard") for x, y in places]
    source = source_of(results.inputs[0])
    entries = (Decision(source=source, count="", spot=spot, verdict=verdict, origin=origin) for spot in spots)
    Decisions(results.folder).add(*entries)


def answer(ledger, animals):
    return ledger.decide("confirmed" if ledger.candidate(ledger.next_candidates(1)[0])[1].xy in animals else "rejected")


def search_next(ledger, animals):
    [plot] = ledger.next_plots(1)
    own = {index: ledger.found.spot(index).xy for index in ledger.in_plot(plot)}
    known = {*own.values(), *(extra.spot.xy for extra in ledger.extras)}
    for x, y in animals:
        if (x, y) not in known and ledger.plots.at(0, x, y) == plot:
            ledger.click(x, y, "lizard", plot)
    undecided = [index for index in own if ledger.verdicts[index] == OPEN]
    ledger.finish_plot({index: "confirmed" if own[index] in animals else "rejected" for index in undecided})
    return plot


def test_plots_alone_measure_the_candidates_that_they_settle(tmp_path):
    beside = [(x + 100, y) for x, y in MIDDLES]
    ledger = Ledger(survey(tmp_path, [(*xy, 0.9) for xy in MIDDLES + beside]))
    for _ in range(20):
        search_next(ledger, MIDDLES)
    result = estimate_from(ledger)
    assert (result.animals, result.confirmed, result.rejected) == (100, 20, 20)
    assert 60 < result.low < 100 < result.high < 140
    assert result == estimate(ledger.results)


def test_a_useless_detector_costs_two_answers_and_leaves_every_plot_the_same_chance(tmp_path):
    stones = [(20 + 25 * column, 20 + 25 * row, 0.9) for row in range(10) for column in range(20)]
    ledger = Ledger(survey(tmp_path, stones))
    assert np.ptp(ledger.design.rates) > 0
    steps = []
    for _ in range(3):
        steps.append(next_step(ledger))
        (answer if steps[-1] == "candidates" else search_next)(ledger, [])
    assert steps == ["candidates", "candidates", "plots"]
    assert np.ptp(Ledger(ledger.results).design.rates) == 0


def test_answers_that_trained_the_model_stand_only_for_themselves(tmp_path):
    """The model has learnt 30 marks by heart. Its other 70 candidates are false, and it misses 100 animals."""
    missed = [(x + 100, y) for x, y in MIDDLES]
    results = survey(tmp_path, [(*xy, 0.9) for xy in MIDDLES])
    mark(results, MIDDLES[:30] + missed[:10])
    ledger, animals = Ledger(results), MIDDLES[:30] + missed
    assert estimate_from(ledger).low == 40
    for _ in range(10):
        answer(ledger, animals)
    assert estimate_from(ledger).animals == 40
    sampled = [search_next(ledger, animals) for _ in range(20)]
    assert estimate_from(ledger).animals == 40 + 5 * sum(plot >= 10 for plot in sampled)


def test_animals_marked_out_of_turn_are_not_counted_twice(tmp_path):
    ledger = Ledger(survey(tmp_path, []))
    sampled = [search_next(ledger, MIDDLES) for _ in range(20)]
    mark(ledger.results, [xy for plot, xy in enumerate(MIDDLES) if plot not in sampled][:50])
    result = estimate(ledger.results)
    assert (result.animals, result.missed) == (100, 70)
    assert 70 <= result.low < 100 < result.high


def test_candidates_picked_out_of_turn_are_no_sample(tmp_path):
    ledger = Ledger(survey(tmp_path, [(*xy, 0.9) for xy in MIDDLES]))
    for _ in range(20):
        answer(ledger, MIDDLES[:50])
    before, upcoming = estimate_from(ledger).animals, ledger.next_candidates(1)
    false = [xy for index, xy in enumerate(MIDDLES) if index >= 50 and index not in [*ledger.marks, *upcoming]]
    mark(ledger.results, false, "suggestion", "rejected")
    assert estimate(ledger.results).animals == before


@pytest.mark.parametrize("in_plot", [False, True])
def test_an_answer_that_was_removed_is_asked_again_first(tmp_path, in_plot):
    ledger = Ledger(survey(tmp_path, [(*xy, 0.9) for xy in MIDDLES]))
    for _ in range(5):
        (search_next if in_plot else answer)(ledger, MIDDLES[::2])
    before, (index, second) = estimate_from(ledger), list(ledger.marks.items())[1]
    ledger.store.apply([Change(second, None)])
    ledger = Ledger(ledger.results)
    assert ledger.next_candidates(1) == [index]
    answer(ledger, MIDDLES[::2])
    after = estimate_from(ledger)
    assert (after.animals, after.low, after.high) == (before.animals, before.low, before.high)


def test_a_crowd_that_the_model_took_for_one_animal_is_looked_for(tmp_path):
    results = count(tmp_path, [image(tmp_path, size=(60_000, 4000))], [(300 + 6000 * i, 200, 0.9) for i in range(10)])
    crowds = [(300 + 6000 * i + dx, 200 + dy) for i in range(10) for dx in range(0, 200, 20) for dy in (0, 20, 40)]
    ledger = Ledger(results)
    for _ in range(10):
        answer(ledger, crowds)
    for _ in range(13):
        search_next(ledger, crowds)
    result = estimate_from(ledger)
    assert result.missed >= 29
    assert result.low <= len(crowds) <= result.high
