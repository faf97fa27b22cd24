"""A mosaic of 60 m by 40 m: open ground on the left, scrub on the right."""

import csv

import numpy as np
import pytest
import shapely

from lizardseg.survey.report.reporting import report
from lizardseg.survey.report.selection import NOT_MEASURED, Measured, selection
from lizardseg.survey.review.totals import ReviewTotals
from tests.survey.report_surveys import layer
from tests.survey.review_surveys import after_plots, check, count, image, search, utm

EDGE_PX = 2900  # It runs through a column of plots.


def reviewed(tmp_path, animals, found, candidates, plots, size=(6000, 4000), **more):
    results = count(tmp_path, [image(tmp_path, size=size, georef=utm())], [(*xy, 0.9) for xy in found])
    check(results, animals, candidates)
    search(results, animals, plots)
    edge = 500_000 + EDGE_PX / 100
    sides = {"open": (499_990, edge), "scrub": (edge, 500_070)}
    shapes = {name: shapely.box(x0, 3_999_950, x1, 4_000_010) for name, (x0, x1) in sides.items()} | more
    report(results, habitats=layer(tmp_path / "h.geojson", [(s, name) for name, s in shapes.items()], "EPSG:32613"))
    with (results.folder / "habitats.csv").open() as file:
        return {row["habitat"]: row for row in csv.DictReader(file)}


def scattered(many):
    cells = np.random.default_rng(0).permutation(15_000)[:many].tolist()
    return [(cell % 150 * 40 + 21, cell // 150 * 40 + 21) for cell in cells]


def test_a_habitat_that_only_hides_animals_is_never_called_avoided(tmp_path):
    animals = scattered(300)
    found = [xy for number, xy in enumerate(animals) if xy[0] < EDGE_PX or number % 5 == 0]
    before = reviewed(tmp_path, animals, found, 20, 0)
    assert float(before["scrub"]["selection_high"]) < 1
    assert {row["verdict"] for row in before.values()} == {NOT_MEASURED}
    after = reviewed(tmp_path, animals, found, 20, 40)
    assert {row["verdict"] for row in after.values()} == {"no clear preference"}
    scrub, truth = after["scrub"], sum(x > EDGE_PX for x, _ in animals)
    assert int(scrub["count"]) < int(scrub["estimate_low"]) <= truth <= int(scrub["estimate_high"])
    assert float(scrub["density_per_ha"]) == pytest.approx(int(scrub["estimate"]) / float(scrub["area_ha"]))


def test_false_detections_do_not_mask_a_habitat_that_is_avoided(tmp_path):
    found = scattered(300)
    animals = [xy for xy in found if xy[0] < EDGE_PX]
    speck = shapely.box(500_000.1, 3_999_999.8, 500_000.4, 3_999_999.9)
    rows = reviewed(tmp_path, animals, found, 60, 25, speck=speck)
    assert [rows[name]["verdict"] for name in ("open", "scrub", "speck")] == ["preferred", "avoided", NOT_MEASURED]
    assert [rows[name]["estimate"] for name in ("open", "scrub", "speck")] == [str(len(animals)), "0", ""]


def test_one_herd_shows_no_preference(tmp_path):
    herd = [(30 + 40 * column, 30 + 40 * row) for column in range(8) for row in range(5)]
    rows = reviewed(tmp_path, herd, herd, 40, 10, size=(6000, 400))
    assert [(row["estimate"], row["verdict"]) for row in rows.values()] == [
        ("40", "no clear preference"),
        ("0", "no clear preference"),
    ]


def test_a_whole_review_gives_each_habitat_its_true_number(tmp_path):
    animals = [(100, 100), (2890, 100), (2910, 300), (3400, 200), (3500, 200)]
    rows = reviewed(tmp_path, animals, [(100, 100), (900, 100), (3400, 200)], 3, 6, size=(3600, 400))
    for name, truth in [("open", "2"), ("scrub", "3")]:
        assert [rows[name][column] for column in ("count", "estimate", "estimate_low", "estimate_high")] == [truth] * 4
    assert float(rows["open"]["selection_ratio"]) == pytest.approx(2 / 5 / (2900 / 3600), rel=1e-4)


def test_with_no_preference_and_unequal_detection_a_verdict_is_rare():
    rng, plots, sampled, verdicts = np.random.default_rng(0), 200, 25, []
    for _ in range(200):
        measured = {}
        for name, recall in {"a": 0.95, "b": 0.5, "c": 0.1}.items():
            present = rng.poisson(1, plots)
            found = rng.binomial(present, recall)
            missed = (present - found)[:sampled]
            unseen = after_plots(np.ones(plots), np.arange(sampled), missed, found.sum())
            nothing = dict.fromkeys(("rejected", "unsure", "unreviewed", "leftovers", "among_leftovers"), 0)
            measured[name] = ReviewTotals(confirmed=found.sum(), clicked=missed.sum(), unseen=unseen, **nothing)
        rows = selection(dict.fromkeys(measured, 1.0), [0, 0, 0], "", Measured(measured))
        verdicts.append(any(row.verdict != "no clear preference" for row in rows))
    assert np.mean(verdicts) <= 0.05
