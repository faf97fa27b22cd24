"""A count never harms what is already in its folder."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import lizardseg
from lizardseg.cli._main import main
from lizardseg.errors import OutputError, ResultsError
from tests.survey.count.surveys import contents, mosaic


def notes(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return database.execute("SELECT name FROM sqlite_master WHERE name = 'notes'").fetchall()


def test_edits_in_a_write_ahead_log_are_never_lost(tmp_path, model):
    site, out, crashed = mosaic(tmp_path / "site.tif"), tmp_path / "out", tmp_path / "crashed"
    lizardseg.count(site, model, out)
    with closing(sqlite3.connect(out / "detections.gpkg")) as gis:
        gis.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        with pytest.raises(OutputError, match="open in another program"):
            lizardseg.count(site, model, out)
        shutil.copytree(out, crashed)
    assert (crashed / "detections.gpkg-wal").stat().st_size
    for folder in (out, crashed):
        lizardseg.count(site, model, folder)
        assert [notes(path) for path in folder.glob("earlier/*/detections.gpkg")] == [[("notes",)]]
        assert notes(folder / "detections.gpkg") == []


@pytest.mark.parametrize("name", ["survey.json", "summary.json"])
def test_a_result_from_a_later_release_is_not_replaced(tmp_path, model, name):
    lizardseg.count(site := mosaic(tmp_path / "site.tif"), model, out := tmp_path / "out")
    (out / name).write_text(json.dumps({"format_version": 99}))
    before = contents(out)
    with pytest.raises(ResultsError, match="later release"):
        lizardseg.count(site, model, out, replace=True)
    assert contents(out) == before


@pytest.mark.parametrize("command", ["count {site} --model {model}", "inspect {site}", "export {model}", "demo"])
def test_a_url_is_no_place_to_write(tmp_path, model, command, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = command.format(site=mosaic(tmp_path / "site.tif"), model=model).split()
    assert main([*arguments, "--out", "http://example.invalid/out.onnx"]) == 2
    assert "http://example.invalid/out.onnx: is a URL" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["site.tif"]


def test_a_full_disk_is_one_line_whichever_library_met_it(tmp_path, monkeypatch, capsys):
    def demo(*_):
        try:
            raise OSError("Can't write data (time = Mon\n, errno = 28, error message = 'No space left on device')")
        finally:
            raise RuntimeError("Can't decrement id ref count")

    monkeypatch.setitem(vars(lizardseg), "demo", demo)
    assert main(["demo", "--out", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: cannot write (No space left on device); make room")
