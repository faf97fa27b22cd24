"""What each release stored must open, whole, in every later one. Add a folder for a new format; never rewrite one.

format-1/ is a count of a 12 m by 8 m mosaic, rock on the left and grass on the right, with a partial review.
review.sql is a dump of its review.sqlite.
"""

import csv
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import lizardseg
from lizardseg.labels.decisions import Change, Decisions


@pytest.fixture
def folder(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "results")
    with closing(sqlite3.connect(folder / "review.sqlite")) as database:
        database.executescript((folder / "review.sql").read_text())
    return folder


def columns(path, *names):
    with path.open() as file:
        return [tuple(row[name] for name in names) for row in csv.DictReader(file)]


def test_the_count_of_format_1(folder):
    results = lizardseg.load_results(folder)
    assert (results.count, len(results.candidates), results.classes) == (7, 8, ("lizard", "skink"))
    assert results.area_ha == pytest.approx(0.0096 / 0.9996**2)


def test_the_decisions_and_habitats_of_format_1(folder):
    lizardseg.report(folder)
    assert columns(folder / "reviewed-animals.csv", "x_px", "class", "review") == [
        ("100.07", "lizard", "unchecked"),
        ("700.07", "lizard", "unchecked"),
        ("1000.07", "lizard", "unsure"),
        ("500.07", "lizard", "unchecked"),
        ("900.07", "skink", "confirmed"),  # The model said lizard.
        ("200.07", "skink", "confirmed"),
        ("800.07", "lizard", "confirmed"),  # Under the threshold.
        ("650.0", "lizard", "added"),
    ]
    assert columns(folder / "habitats.csv", "habitat", "count")[:2] == [("grass", "5"), ("rock", "3")]


def test_the_samples_of_format_1_still_give_their_estimate(folder):
    e = lizardseg.estimate(folder)
    assert (e.confirmed, e.rejected, e.unsure, e.unreviewed, e.missed) == (3, 1, 1, 3, 1)
    assert (e.plots_searched, e.plots_total) == (2, 4)
    # 3 confirmed, half of 1 unsure, half of 3 unchecked, and 1 missed on half of the ground.
    assert (e.animals, e.low, e.high) == (7, 4, 17)
    # The three lizards that were drawn were a skink, unsure and no animal.
    assert [lizardseg.estimate(folder, label).animals for label in ("lizard", "skink")] == [4, 3]


def test_an_answer_of_format_1_can_be_changed_and_the_others_stay(folder):
    store = Decisions(folder)
    first, *others = store.read()
    assert store.looked("site.tif") == []
    changed = replace(first, verdict="unsure")
    store.apply([Change(first, changed)])
    assert Decisions(folder).read() == [changed, *others]
