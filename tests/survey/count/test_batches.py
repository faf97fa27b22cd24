"""What a nightly job relies on: sites side by side, JSON, limits, and files that Windows holds."""

import csv
import json
import os
import re
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import lizardseg
from lizardseg import machine
from lizardseg.cli._main import main
from lizardseg.errors import WriteError
from lizardseg.survey.count import cluster, counting
from tests.survey.count.surveys import contents
from tests.survey.count.test_jobs import run_apart
from tests.survey.count.test_visits_and_sites import site
from tests.survey.review_surveys import check


def table(folder):
    with (folder / "sites.csv").open(encoding="utf-8") as file:
        return {row["site"]: row for row in csv.DictReader(file)}


@pytest.fixture
def assembled(monkeypatch):
    """The first input of each survey that is put together anew."""
    names, assemble = [], counting.assemble
    monkeypatch.setattr(
        counting, "assemble", lambda plans, *rest: names.append(plans[0].item.image) or assemble(plans, *rest)
    )
    return names


def test_a_rerun_touches_only_the_sites_that_are_new_changed_or_damaged(tmp_path, model, assembled):
    sites, out = tmp_path / "in", tmp_path / "out"
    for name in "abc":
        site(sites / f"{name}.tif", [(50, 50)])
    lizardseg.count_each(sites, model, out)
    before = contents(out)
    assert [one.results.count for one in lizardseg.count_each(sites, model, out)] == [1, 1, 1]
    assert contents(out) == before
    site(sites / "b.tif", [])
    site(sites / "d.tif", [(50, 50), (150, 50)])
    (out / "c/report.html").unlink()
    lizardseg.count_each(sites, model, out)
    assert assembled[3:] == ["b.tif", "c.tif", "d.tif"]
    assert [row["count"] for row in table(out).values()] == ["1", "0", "1", "2"]
    assert lizardseg.count(sites / "a.tif", model, out / "a", threshold=0.999).count == 0
    assert lizardseg.count_each(sites / "a.tif", model, out)[0].results.count == 1


def test_a_site_keeps_its_folder_when_a_namesake_arrives(tmp_path, model, assembled):
    may, june = site(tmp_path / "may/con.tif", [(50, 50)]), site(tmp_path / "june/con.tif", [])
    assert [one.name for one in lizardseg.count_each([may], model, tmp_path / "out")] == ["con_"]
    assert [one.name for one in lizardseg.count_each([june, may], model, tmp_path / "out")] == ["june_con", "con_"]
    assert len(assembled) == 2


def test_no_failure_stops_another_site_and_the_page_shows_each(tmp_path, model, monkeypatch):
    paths = [site(tmp_path / f"in/{name}.tif", [(50, 50)]) for name in ("bug", "huge", "<i>good")]
    assemble, errors = counting.assemble, {"bug.tif": KeyError("x"), "huge.tif": MemoryError()}

    def failing(plans, *rest):
        if error := errors.get(plans[0].item.image):
            raise error
        return assemble(plans, *rest)

    monkeypatch.setattr(counting, "assemble", failing)
    sites = lizardseg.count_each([*paths, tmp_path / "<b>gone.tif"], model, out := tmp_path / "out")
    assert [one.complete for one in sites] == [False, False, True, False]
    page = BeautifulSoup((out / "sites.html").read_text(encoding="utf-8"), "html.parser")
    assert [row.td.text.strip() for row in page.select("#sites tbody tr")] == ["failed", "failed", "1", "failed"]
    assert [(out / link["href"]).is_file() for link in page.select("#sites a")] == [True]
    assert "<b>gone.tif: no such file" in page.select("#unfinished li")[2].text


def test_a_subfolder_that_cannot_be_listed_fails_alone(tmp_path, model, monkeypatch):
    for name in ("open", "shut"):
        site(tmp_path / f"in/{name}/a.tif", [])
    scandir = os.scandir

    def guarded(path):
        if str(path).endswith("shut"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    good, bad = lizardseg.count_each(tmp_path / "in", model, tmp_path / "out")
    assert (good.complete, "cannot be listed" in bad.error) == (True, True)


def test_the_summary_says_what_made_it_and_a_review_adds_its_estimate(tmp_path, model):
    path, out = site(tmp_path / "a.tif", [(50, 50), (150, 50)]), tmp_path / "out"
    lizardseg.count_each(path, model, out)
    first = json.loads((out / "a/summary.json").read_text())
    assert (first["version"], first["estimate"]) == (lizardseg.__version__, None)
    assert first["model_digest"] == lizardseg.load_model(model).fingerprint()
    assert first["seconds"] > 0
    check(lizardseg.load_results(out / "a"), [(50, 50), (150, 50)])
    lizardseg.report(out / "a")
    later = json.loads((out / "a/summary.json").read_text())
    assert (later["estimate"]["animals"], later["estimate"]["classes"]["skink"]["animals"]) == (2, 0)
    assert later | {"estimate": None} == first
    lizardseg.count_each(path, model, out)
    assert (table(out)["a"]["estimate"], table(out)["a"]["count_lizard"]) == ("2", "2")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("count {here}/gone.tif --model {model} --out {here}/out", "image"),
        ("count {here}/gone.tif --model {here} --out {here}/out", "model"),
        ("count {here}/gone.tif --model {model} --out {here}/out --threads 0", "usage"),
        ("count ftp://host/a.tif --model {model} --out {here}/out", "usage"),
        ("count --nonsense", "usage"),
        ("inspect {here}/gone.tif --bands x", "usage"),
    ],
)
def test_with_json_an_error_is_json(tmp_path, model, capsys, arguments, code):
    assert main([*arguments.format(here=tmp_path, model=model).split(), "--json"]) == 2
    printed = capsys.readouterr()
    message = printed.err.removeprefix("error: ").strip()
    assert json.loads(printed.out) == {"error": {"code": code, "message": message, "exit_status": 2}}


@pytest.mark.parametrize("command", ["demo", "detector detect video.mp4 --model m --out o"])
def test_every_command_takes_threads(command, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    seen = []

    def job(*_, **__):
        seen.append(machine.cores())
        raise lizardseg.LizardsegError

    for name in ("demo", "detect"):
        monkeypatch.setitem(vars(lizardseg), name, job)
    main([*command.split(), "--threads", "1"])
    assert seen == [1]


@pytest.mark.parametrize(("gigabytes", "processes", "threads"), [(None, 1, 64), (2, 1, 4), (2, 2, 1), (0.3, 1, 1)])
def test_no_more_blocks_are_searched_at_once_than_a_container_can_hold(monkeypatch, gigabytes, processes, threads):
    monkeypatch.setattr(cluster, "cores", lambda: 64)
    monkeypatch.setattr(cluster, "memory_limit", lambda: gigabytes and int(gigabytes * 2**30))
    assert cluster.search_threads(processes) == threads


def test_a_table_that_excel_holds_leaves_the_result_whole(tmp_path, model, monkeypatch, searched):
    path, out = site(tmp_path / "a.tif", [(50, 50)]), tmp_path / "out"
    lizardseg.count(path, model, out)
    before = contents(out)

    def as_on_windows(move):
        def moved(source, target):
            if out / "detections.csv" in (source, target):
                raise PermissionError(13, "being used by another process")
            return move(source, target)

        return moved

    with monkeypatch.context() as excel:
        for name in ("rename", "replace"):
            excel.setattr(Path, name, as_on_windows(getattr(Path, name)))
        with pytest.raises(WriteError, match=r"detections\.csv: is open in another program"):
            lizardseg.count(path, model, out, threshold=0.999)
    assert contents(out) == before
    assert lizardseg.count(path, model, out, threshold=0.999).count == 0
    assert len(searched) == 2


def test_counting_needs_nothing_that_the_dockerfile_leaves_out(tmp_path, model):
    dockerfile = Path(lizardseg.__file__).parents[1] / "Dockerfile"
    left_out = re.search(r"grep -vE '\^\((.*?)\)", dockerfile.read_text())[1].split("|")
    assert "tensorflow" in left_out
    prelude = f"sys.modules.update(dict.fromkeys({left_out}))\nimport lizardseg.app.server"
    done = run_apart(prelude, site(tmp_path / "a.tif", [(50, 50)]), "--each", "--model", model, "--out", tmp_path / "o")
    assert done.returncode == 0, done.stderr
