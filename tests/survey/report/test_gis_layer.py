import sqlite3
import subprocess
import sys
from contextlib import closing

import pyogrio.raw
import pytest
import shapely

import lizardseg
from lizardseg.survey.report import gis_layer
from tests.standin import make_model, scene
from tests.survey.count.surveys import EAST, GSD_M, NORTH, mosaic
from tests.survey.review_surveys import check, search

ANIMALS = [(50, 50), (250, 150)]


@pytest.fixture
def results(tmp_path):
    """The model finds the first animal and something false."""
    path = mosaic(tmp_path / "site.tif", scene(300, 200, [(50, 50), (150, 50)]))
    results = lizardseg.count(path, make_model(tmp_path / "model"), tmp_path / "results")
    check(results, ANIMALS)
    lizardseg.report(results.folder)
    return results


def opened(results):
    return closing(sqlite3.connect(results.folder / "detections.gpkg", isolation_level=None))


def edit(database, table):
    """As a GIS would, which has the functions that the spatial index's triggers name."""
    for name in ("IsEmpty", "MinX", "MaxX", "MinY", "MaxY"):
        database.create_function(f"ST_{name}", 1, lambda _: 0)
    database.execute(f"UPDATE {table} SET class = 'mine'")


def column(results, layer, name):
    return pyogrio.raw.read(results.folder / "detections.gpkg", layer, columns=[name])[3][0].tolist()


def finish(results):
    search(results, ANIMALS)
    lizardseg.report(results.folder)
    return [warning.code for warning in lizardseg.load_results(results.folder).warnings]


def test_the_layer_follows_the_review_and_a_recount(tmp_path, results):
    assert column(results, "reviewed_animals", "review") == ["confirmed"]
    assert finish(results) == []
    for _ in range(2):
        assert column(results, "reviewed_animals", "review") == ["confirmed", "added"]
        added = shapely.from_wkb(pyogrio.raw.read(results.folder / "detections.gpkg", "reviewed_animals")[2][1])
        assert added.coords[0] == pytest.approx((EAST + 250 * GSD_M, NORTH - 150 * GSD_M), abs=1e-6)
        assert len(column(results, "detections", "score")) == 2
        lizardseg.count(tmp_path / "site.tif", tmp_path / "model", results.folder, threshold=0.6)


def test_edits_that_a_gis_still_holds_in_its_log_are_kept(results):
    with opened(results) as gis:
        gis.execute("PRAGMA journal_mode = WAL")
        edit(gis, "detections")
        search(results, ANIMALS)
        # SQLite's locks hold between processes, but not between two copies of the library in one.
        subprocess.run([sys.executable, "-m", "lizardseg", "report", results.folder], check=True)
        assert gis.execute("SELECT count(*) FROM reviewed_animals").fetchone() == (2,)
        assert gis.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert column(results, "detections", "class") == ["mine", "mine"]
    assert len(column(results, "reviewed_animals", "class")) == 2


def test_an_edited_layer_is_left_as_it_is(results):
    with opened(results) as gis:
        edit(gis, "reviewed_animals")
    assert finish(results) == finish(results) == ["reviewed-layer-edited"]
    assert column(results, "reviewed_animals", "class") == ["mine"]
    assert column(results, "reviewed_animals_2", "class") == ["lizard", "lizard"]


def test_a_locked_or_damaged_file_is_left_alone_with_a_warning(results, monkeypatch):
    monkeypatch.setattr(gis_layer, "_LOCK_WAIT_S", 0)
    with opened(results) as gis:
        gis.execute("BEGIN IMMEDIATE")
        assert finish(results) == ["geopackage-outdated"]
    assert finish(results) == []
    path = results.folder / "detections.gpkg"
    path.write_text("not a GeoPackage, whatever its name")
    assert finish(results) == ["geopackage-outdated"]
    assert path.read_text().startswith("not a")
