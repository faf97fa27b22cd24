"""The same ground at two times is never one survey; `--each` makes it two."""

import csv
import json

import pytest
from rasterio import Affine

import lizardseg
from lizardseg.cli._main import main
from lizardseg.errors import OutputError, RevisitError
from tests.flights import Shot
from tests.standin import scene
from tests.survey.count.surveys import UPRIGHT, assert_found, flight, mosaic

MAY, JUNE = "2026:05:01 10:00:00", "2026:06:01 10:00:00"
SHOTS = [Shot(0, -4), Shot(1, 5)]
HERE, THERE = [(-9, 4), (5, 2), (0, -5)], [(-14, -3), (12, 5), (9, -6), (-3, 6)]


def site(path, animals, east_px=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    return mosaic(path, scene(300, 300, animals), transform=UPRIGHT @ Affine.translation(east_px, 0))


def table(folder):
    with (folder / "sites.csv").open(encoding="utf-8") as file:
        return [(row["site"], row["count"], row["complete"], bool(row["error"])) for row in csv.DictReader(file)]


@pytest.mark.parametrize("june", [[], [(200, 90), (90, 200)]])
def test_two_mosaics_of_one_site_are_refused_and_the_remedy_works(tmp_path, model, june, capsys):
    site(tmp_path / "may/site.tif", [(50, 50)])
    site(tmp_path / "june/site.tif", june)
    command = f"count {tmp_path}/may {tmp_path}/june --model {model} --out {tmp_path}/out".split()
    assert main(command) == 2
    assert "--each" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert main([*command, "--each"]) == 0
    assert table(tmp_path / "out") == [("may", "1", "True", False), ("june", str(len(june)), "True", False)]
    assert lizardseg.load_results(tmp_path / "out/june").area_ha == lizardseg.load_results(tmp_path / "out/may").area_ha


def test_a_margin_that_was_flown_twice_is_counted_once(tmp_path, model):
    # They share x from 200 to 300, and the western one accounts for it up to 250.
    west = site(tmp_path / "west.tif", [(50, 50), (225, 50), (275, 120)])
    east = site(tmp_path / "east.tif", [(25, 190), (75, 260), (200, 50)], east_px=200)
    results = lizardseg.count([west, east], model, tmp_path / "out")
    assert_found(results, [(50, 50), (225, 50), (75, 260), (200, 50)])
    assert [warning.code for warning in results.warnings] == ["ground-revisited"]


def test_flights_on_two_dates_are_refused_before_any_search(tmp_path, frame_model, searched):
    flight(tmp_path / "in/may", SHOTS, HERE, MAY)
    flight(tmp_path / "in/june", SHOTS, HERE, JUNE)
    with pytest.raises(RevisitError, match="--each"):
        lizardseg.count(tmp_path / "in", frame_model, tmp_path / "out")
    assert searched == []


def test_undated_flights_are_told_apart_by_their_animals(tmp_path, frame_model):
    flight(tmp_path / "in/a", SHOTS[:1], HERE)
    flight(tmp_path / "in/b", SHOTS[1:], HERE)
    assert lizardseg.count(tmp_path / "in", frame_model, tmp_path / "one").count == 3
    flight(tmp_path / "in/b", SHOTS[1:], THERE)
    with pytest.raises(RevisitError):
        lizardseg.count(tmp_path / "in", frame_model, tmp_path / "two")


def test_folders_that_a_camera_started_in_mid_flight_are_one_visit(tmp_path, frame_model):
    flight(tmp_path / "in/100MEDIA", SHOTS[:1], HERE, MAY)
    flight(tmp_path / "in/101MEDIA", SHOTS[1:], THERE, "2026:05:01 10:00:02")
    assert lizardseg.count(tmp_path / "in", frame_model, tmp_path / "out").warnings == ()


def test_other_ground_on_another_date_is_one_survey(tmp_path, frame_model):
    flight(tmp_path / "in/may", [Shot(0, 0)], HERE, MAY)
    flight(tmp_path / "in/june", [Shot(0, 40)], [(0, 40)], JUNE)
    results = lizardseg.count(tmp_path / "in", frame_model, tmp_path / "out")
    assert (results.count, [item.taken[:10] for item in results.inputs]) == (4, ["2026-06-01", "2026-05-01"])


@pytest.mark.parametrize("given", ["in", "in/*"])
def test_every_file_and_subfolder_gets_a_row_even_if_it_fails(tmp_path, model, given, capsys):
    site(tmp_path / "in/=cliff.tif", [(50, 50)])
    site(tmp_path / "in/dunes/deep/a.tif", [(50, 50), (150, 50)])
    (tmp_path / "in/notes.txt").touch()
    (tmp_path / "in/torn.jpg").write_text("no picture")
    for _ in range(2):
        assert main(f"count {tmp_path}/{given} --each --json --model {model} --out {tmp_path}/in/out".split()) == 1
        assert [row["site"] for row in json.loads(capsys.readouterr().out)] == ["cliff", "dunes", "torn"]
        rows = [("cliff", "1", "True", False), ("dunes", "2", "True", False), ("torn", "", "False", True)]
        assert table(tmp_path / "in/out") == rows


def test_each_refuses_what_would_fail_everywhere_or_harm_a_folder(tmp_path, model):
    path = site(tmp_path / "in/a.tif", [])
    assert main(f"count {path} --each --threshold 7 --model {model} --out {tmp_path}/out".split()) == 2
    assert not (tmp_path / "out").exists()
    lizardseg.count(path, model, tmp_path / "single")
    for taken in (tmp_path / "single", path.parent, model):
        with pytest.raises(OutputError):
            lizardseg.count_each(path, model, taken)
