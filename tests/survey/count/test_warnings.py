"""What a count cannot know, and what it must not invent."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import lizardseg
from lizardseg.imagery import write_picture
from lizardseg.models.folder import save_model
from lizardseg.survey.warnings import Code
from tests.standin import scene
from tests.survey.count.surveys import mosaic, rows


def as_format_1(folder):
    stored = json.loads((folder / "survey.json").read_text())
    del stored["warnings"]
    for row in stored["candidates"]["rows"]:
        row[9], row[12] = 32.0, 1.28
    (folder / "survey.json").write_text(json.dumps(stored | {"format_version": 1}))
    return lizardseg.load_results(folder)


def test_one_list_is_logged_stored_and_derived_for_format_1(tmp_path, model, caplog):
    for name in ("a.png", "b.png"):
        write_picture(tmp_path / "in" / name, scene(64, 64, [(32, 32)]))
    (tmp_path / "in/torn.png").write_text("no picture")
    warnings = lizardseg.count(tmp_path / "in", model, out := tmp_path / "out").warnings
    assert [warning.code for warning in warnings] == ["incomplete", "resolution-unknown", "no-position"]
    assert caplog.messages[:3] == [f"warning [{warning.code}]: {warning.message}" for warning in warnings]
    assert json.loads((out / "summary.json").read_text())["warnings"] == list(map(asdict, warnings))
    assert lizardseg.load_results(out).warnings == warnings
    assert as_format_1(out).warnings == warnings


def test_every_code_is_documented():
    page = (Path(__file__).parents[3] / "docs/results.md").read_text(encoding="utf-8")
    assert [code for code in get_args(Code) if f"| `{code}` |" not in page] == []


def test_a_model_that_learned_no_outlines_gives_no_lengths(tmp_path, model):
    pointed = replace(lizardseg.load_model(model), folder=shutil.copytree(model, tmp_path / "model"), outlines=False)
    save_model(pointed)
    results = lizardseg.count(mosaic(tmp_path / "site.tif"), pointed, out := tmp_path / "out")
    assert (results.count, results.lengths_measured, results.warnings) == (18, False, ())
    assert {(row["length_px"], row["length_m"]) for row in rows(out)} == {("", "")}
    assert as_format_1(out).candidates == results.candidates


def test_snow_that_is_taken_for_a_collar_is_named_and_can_be_kept(tmp_path, model):
    rgb = np.full((400, 400, 3), 255, np.uint8)
    rgb[150:250, 150:250] = scene(100, 100, [(50, 50)])
    dropped = lizardseg.count(path := mosaic(tmp_path / "snow.tif", rgb), model, tmp_path / "out")
    (warning,) = dropped.warnings
    assert warning.code == "collar-dropped"
    assert "94% of snow.tif" in warning.message and "--keep-collar" in warning.message
    kept = lizardseg.count(path, model, tmp_path / "out", keep_collar=True)
    assert (kept.count, kept.warnings, kept.area_ha) == (1, (), pytest.approx(16 * dropped.area_ha, rel=0.01))


def test_imagery_that_cannot_be_read_is_named(tmp_path, model):
    mosaic(tmp_path / "in/site.tif", scene(64, 64, [])).with_name("DJI_7.DNG").touch()
    (warning,) = lizardseg.count(tmp_path / "in", model, tmp_path / "out").warnings
    assert warning.code == "files-skipped" and "DJI_7.DNG" in warning.message
