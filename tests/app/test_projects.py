"""A project without its page: what it takes in, learns from, exports and resumes."""

import shutil
import time

import numpy as np
import pyogrio.raw
import pytest
import shapely

import lizardseg
from lizardseg.app.learning import rounds, suggesting
from lizardseg.errors import ConfigError, ImageError, ModelError, OutputError
from lizardseg.labels.decisions import PlotSearch
from tests.app.pages import client_of, opening, said, stored
from tests.standin import make_model, scene
from tests.survey.count.surveys import EAST, GSD_M, NORTH, mosaic

PLAIN = [(x + 0.5, y + 0.5) for y in (100, 500) for x in range(100, 1800, 600)]  # One in each of six plots.
FAINT = [(x + dx, y + 150) for x, y in PLAIN for dx in (100, 200, 300)]


@pytest.fixture(autouse=True)
def no_encoder(monkeypatch):
    monkeypatch.setattr(suggesting.Suggester, "warm_up_soon", lambda _: None)


@pytest.fixture
def site(tmp_path):
    valid = np.ones((800, 1800), bool)
    valid[-20:, -20:] = False
    rgb = scene(1800, 800, PLAIN, onto=scene(1800, 800, FAINT, strength=0.5))
    return mosaic(tmp_path / "imagery/site.tif", rgb, valid=valid)


def mark(client, x, y, length_px=None):
    label = client.status["classes"][0]
    if length_px:
        return client.post("add_line", image=0, ends=[x - length_px / 2, y, x + length_px / 2, y], label=label)
    return client.post("add_mark", image=0, x=x, y=y, label=label)


def wait_for_job(client):
    while client.application.jobs.is_running:
        time.sleep(0.1)
    return client.status["project"]["job"]


def search_plots(client, animals):
    for _ in range(client.view("review")["progress"]["plots"][1]):
        plot = client.view("review")["plots"][0]
        ringed = [(round(ring["x"]), round(ring["y"])) for ring in plot["rings"]]
        for x, y in animals:
            if shapely.contains_xy(shapely.box(*plot["window"]), x, y) and not any(
                abs(x - u) < 5 > abs(y - v) for u, v in ringed
            ):
                client.do("click_plot", plot=plot["id"], x=x, y=y, label="lizard")
        client.do("finish_plot", plot=plot["id"])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"animal": "seal"}, ConfigError, "only 'lizard'"),
        ({"animal": "lizard", "model": "m"}, ConfigError, "one of them"),
        ({"model": "nowhere"}, ModelError, "nowhere"),
        ({"minutes": 0}, ConfigError, "--minutes"),
        ({"encoder": "none"}, ConfigError, "--encoder none"),
        ({"settings": ["no.such=1"]}, ConfigError, "unknown key"),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, options, error, words):
    with pytest.raises(error, match=words):
        lizardseg.label(tmp_path / "site.tif", tmp_path / "project", **options)
    assert not (tmp_path / "project").exists()


def test_a_foreign_folder_a_broken_input_and_a_second_run_are_refused(tmp_path, site):
    with pytest.raises(OutputError, match="not a project"):
        lizardseg.label(site, site.parent)
    (tmp_path / "broken.tif").write_text("no picture")
    with pytest.raises(ImageError, match=r"broken\.tif"):
        lizardseg.label(tmp_path / "broken.tif", tmp_path / "project")
    assert not (tmp_path / "project").exists()
    with opening(site, tmp_path / "project"), pytest.raises(OutputError, match="another job"):
        lizardseg.label(site, tmp_path / "project")


def test_marks_follow_moved_imagery_and_other_imagery_is_refused(tmp_path, site):
    with client_of(opening(site, tmp_path / "project")) as client:
        mark(client, 100, 100)
    moved = shutil.move(site.parent, tmp_path / "elsewhere")
    with client_of(opening(moved, tmp_path / "project")) as client:
        assert [(one["x"], one["y"]) for one in client.view("marks/0")["marks"]] == [(100, 100)]
    with pytest.raises(OutputError, match="other imagery"):
        lizardseg.label(mosaic(site), tmp_path / "project")


def test_labels_export_and_read_back_in_place(tmp_path, site):
    with client_of(opening(site, tmp_path / "project", animal="lizard")) as client:
        assert [mark(client, *place).status_code for place in [(1790, 790), (-1, 5), (100, 100, 2)]] == [400] * 3
        mark(client, 100, 100, 30)
        mark(client, 700, 500)
        client.do("add_area", image=0, window=[-50, 0, 200, 300])
        client.do(
            "answer_suggestions", answers=[{"image": 0, "x": 50, "y": 60, "label": "lizard", "verdict": "rejected"}]
        )
        for name in ("labels.json", "labels.gpkg"):
            (tmp_path / name).write_bytes(client.http.get(f"/key/files/{name}").data)
        assert client.status["project"]["length"] == {"px": 30, "gsd": pytest.approx(GSD_M, rel=0.001)}

    (exported,) = lizardseg.read_labels(tmp_path / "labels.json", site.parent).images
    assert [note.shape.bounds for note in exported.annotations] == [(85, 85, 115, 115), (700, 500, 700, 500)]
    info, _, points, columns = pyogrio.raw.read(tmp_path / "labels.gpkg", layer="animals")
    assert shapely.from_wkb(points[0]).coords[0] == pytest.approx((EAST + 0.2, NORTH - 0.2), abs=1e-6)
    assert columns[list(info["fields"]).index("length_m")] == pytest.approx([0.06, np.nan], rel=0.001, nan_ok=True)
    _, _, (area,), _ = pyogrio.raw.read(tmp_path / "labels.gpkg", layer="searched")
    assert shapely.from_wkb(area).area == pytest.approx(0.4 * 0.6)
    (own,) = lizardseg.read_labels(tmp_path / "project").images
    assert ([note.length_px for note in own.annotations], own.searched) == ([30, None], ((0, 0, 200, 300),))
    assert own.rejected == ((50, 60),)


def test_a_model_supplies_the_first_candidates_surest_first(tmp_path, site):
    with client_of(opening(site, tmp_path / "project", model=make_model(tmp_path / "model").folder)) as client:
        grid = client.view("suggestions")
        assert client.view("suggestions") == grid
        assert sorted((round(one["x"], -1), round(one["y"], -1)) for one in grid[:6]) == sorted(
            (x - 0.5, y - 0.5) for x, y in PLAIN
        )
        answers = [
            {name: one[name] for name in ("x", "y", "label")} | {"image": 0, "verdict": "unsure"} for one in grid
        ]
        client.do("answer_suggestions", answers=answers)
        later = client.view("suggestions")
    assert len({(one["x"], one["y"]) for one in (*grid, *later)}) == len(PLAIN) + len(FAINT)


def test_a_worker_that_dies_is_reported_and_the_folder_is_taken_back(tmp_path, site):
    with client_of(opening(site, tmp_path / "project", model=make_model(tmp_path / "model").folder)) as client:
        client.do("count_with", model=0)
        assert client.post("count_with", model=0).status_code == 400
        client.application.jobs._process.kill()
        assert wait_for_job(client)["stage"] == "failed"
        client.do("count_with", model=0)
        client.do("stop_job")
        assert client.status["project"]["job"]["stage"] == "stopped"
        assert mark(client, 100, 100).status_code == 200


@pytest.mark.slow
def test_a_second_model_is_compared_on_plots_that_training_leaves_out(tmp_path, site):
    out = tmp_path / "project"
    with client_of(opening(site, out, model=make_model(tmp_path / "strict").folder)) as client:
        mark(client, *PLAIN[0], 20)
        client.do("count_with", model=0)
    with client_of(opening(site, out)) as client:  # It was paused, and resumes.
        assert wait_for_job(client)["stage"] == "done"
        search_plots(client, [*PLAIN, *FAINT])
        assert [verdict for *_, verdict in said(out)] == ["confirmed"] * 24
        options = rounds.prepare_training(client.application.session, minutes=1)
    searches = stored(out, PlotSearch)
    held_out = shapely.union_all([shapely.box(*search.window) for search in searches[2::3]])
    (marks,), (searched,) = (lizardseg.read_labels(path).images for path in (*options["labels"], options["searched"]))
    assert len(searched.annotations) == 4
    assert [note.shape.centroid for note in marks.annotations if held_out.contains(note.shape)] in (
        [],
        [shapely.Point(PLAIN[0])],
    )
    assert options["length_cm"] == pytest.approx((3.2, 5), abs=0.01)

    make_model(out / "models/model-1", threshold=0.3)  # It stands for the model that those labels would train.
    with client_of(opening(site, out)) as client:
        client.do("count_with", model=1)
        assert wait_for_job(client)["stage"] == "done"
        comparison = client.view("training")["comparison"]
    assert (comparison["plots"], comparison["verdict"]) == (2, "better")
    assert [(count["model"], count["missed"], count["false"]) for count in comparison["counts"]] == [
        ("strict", 6, 0),
        ("model-1", 0, 0),
    ]
    e = lizardseg.estimate(out)
    assert (e.low, e.high) == (24, 24)
