"""A count as a batch job: reruns, failures, kills and clusters."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import rasterio.shutil

import lizardseg
from lizardseg.cli._main import main
from lizardseg.errors import ConfigError, OutputError
from lizardseg.files import locked
from lizardseg.imagery import write_picture
from lizardseg.labels.decisions import Decisions
from lizardseg.survey.count import cluster, counting, progress
from lizardseg.survey.count.journal import Journal
from tests.standin import make_model, scene
from tests.survey.count.surveys import ANIMALS, ENVIRONMENT, SIDE, SMALL_BLOCKS, assert_found, contents, mosaic, rows

pytestmark = pytest.mark.usefixtures("small_blocks")
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def site(tmp_path):
    return mosaic(tmp_path / "in/site.tif")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(model, out, capsys):
    """The command, in this process: its status, output and lines of errors."""

    def command(*arguments):
        status = main(["count", "--model", str(model), "--out", str(out), *map(str, arguments)])
        printed = capsys.readouterr()
        return status, printed.out, printed.err.splitlines()

    return command


def run_apart(prelude, *arguments):
    script = f"import os, sys\n{SMALL_BLOCKS}\n{prelude}\nfrom lizardseg.cli._main import main\nsys.exit(main())"
    command = [sys.executable, "-B", "-c", script, "count", *arguments]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=120, check=False)


def after_blocks(monkeypatch, number, action):
    add, added = Journal.add, []

    def counted(*arguments):
        added.append(add(*arguments))
        if len(added) == number:
            action()

    monkeypatch.setattr(Journal, "add", counted)


def test_the_command_prints_the_outcome_or_only_the_summary(run, site, out):
    status, printed, errors = run(site)
    assert (status, errors) == (0, [])
    assert all(text in printed for text in ("Detections: 18", " ha", "per ha", "megapixels", str(out)))
    assert json.loads(run(site, "--json")[1]) == json.loads((out / "summary.json").read_text())


def test_a_log_gets_plain_lines_of_progress(run, site, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LINE_S", 0)
    monkeypatch.setattr(progress, "LINE_EVERY_S", 0)
    lines = run(site)[2]
    assert len(lines) == 9
    assert re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4} 100%", lines[-1])
    assert all(" MP/s, " in line and line.endswith(" left") for line in lines)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--threshold", "1.5"], "--threshold"),
        (["--threshold", "nan"], "--threshold"),
        (["--gsd-mm", "0"], "--gsd-mm"),
        (["--gsd-mm", "2000"], "--gsd-mm"),
        (["--workers", "0"], "--workers"),
        (["--workers", "1", "--scheduler", "127.0.0.1:1"], "only one"),
        (["--bands", "rgb"], "--bands"),
        (["--bands", "1,2,7"], "7"),
        (["--habitats", "gone.gpkg"], "gone.gpkg"),
        (["--habitat-field", "name"], "--habitats"),
        (["--area", "gone.gpkg"], "gone.gpkg"),
        (["--model", "gone"], "gone"),
        (["gone.tif"], "gone.tif"),
    ],
)
def test_a_bad_option_is_one_line_and_makes_nothing(run, site, out, arguments, named):
    status, printed, (line,) = run(site, *arguments)
    assert (status, printed, out.exists()) == (2, "", False)
    assert named in line


@pytest.mark.parametrize("share_left", [0, 0.7])
def test_when_nothing_can_be_read_nothing_is_touched(run, tmp_path, out, share_left):
    write_picture(photo := tmp_path / "photo.jpg", scene(SIDE, SIDE, ANIMALS))
    run(photo)
    before = contents(out)
    os.truncate(photo, int(photo.stat().st_size * share_left))
    for folder in (out, tmp_path / "new"):
        status, _, (line,) = run(photo, "--out", folder)
        assert status == 2
        assert "photo.jpg" in line
    assert contents(out) == before
    assert not (tmp_path / "new").exists()


def test_a_corrupt_file_is_named_and_only_it_is_retried(run, site, out, searched):
    (bad := site.with_name("bad.png")).write_text("not a picture")
    status, printed, errors = run(site.parent, "--json")
    summary = json.loads(printed)
    assert (status, summary["complete"], [row["count"] for row in summary["inputs"]]) == (1, False, [None, 18])
    assert " warning [incomplete]" in errors[0] and "bad.png" in errors[0]
    write_picture(bad, scene(64, 64, [(32, 32)]))
    searched.clear()
    assert run(site.parent)[0] == 0
    assert ([task.path for task in searched], len(rows(out))) == ([bad], 19)


def test_an_unreadable_block_is_not_searched_ground(site, model, out, searched):
    with rasterio.open(site) as file:
        offset = int(file.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", 1))
    with site.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 40)
    results = lizardseg.count(site, model, out)
    lost = next(task.block.core for task in searched if task.block.core[:2] == (0, 0))
    assert "1 of its 9 blocks" in results.inputs[0].error
    assert results.inputs[0].searched.area == SIDE**2 - lost.width * lost.height
    assert_found(results, [(x, y) for x, y in ANIMALS if x > lost.x1 or y > lost.y1])
    assert not lizardseg.count(site, model, out).complete
    assert len(searched) == 10


def test_a_rerun_searches_nothing_and_changes_nothing(site, model, out, searched):
    lizardseg.count(site, model, out)
    before = contents(out)
    assert lizardseg.count(site, model, out).effort.megapixels == 0
    assert len(searched) == 9
    assert contents(out) == before


@pytest.mark.parametrize("name", ["detections.csv", "detections.gpkg"])
def test_a_rerun_sets_aside_a_table_that_was_edited(site, model, out, name):
    lizardseg.count(site, model, out)
    written = (out / name).read_bytes()
    (out / name).write_bytes(b"image;x_px;note")
    lizardseg.count(site, model, out)
    assert [path.read_bytes() for path in out.glob(f"earlier/*/{name}")] == [b"image;x_px;note"]
    assert (out / name).read_bytes() == written


def test_a_changed_model_option_or_input_is_noticed(tmp_path, out):
    model, path = make_model(tmp_path / "model"), tmp_path / "photo.bmp"
    write_picture(path, scene(0, 0, [(30, 30)], onto=scene(128, 64, [(90, 30)], strength=0.5)))
    assert lizardseg.count(path, model, out).count == 1
    assert lizardseg.count(path, model, out, threshold=0.3).count == 2
    assert lizardseg.count(path, model, out, bands=[3, 2, 1]).detections[0].label == "skink"
    assert lizardseg.count(path, make_model(model.folder, threshold=0.3), out).count == 2
    stat = path.stat()
    path.write_bytes(path.read_bytes().replace(b"\0\0\xff", b"\0\0\0"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert lizardseg.count(path, model.folder, out).count == 1
    assert [len(rows(folder)) for folder in sorted((out / "earlier").iterdir())] == [1, 2, 1, 2]


def test_a_changed_source_of_a_vrt_is_noticed(site, model, out):
    rasterio.shutil.copy(site, vrt := site.with_suffix(".vrt"), "VRT")
    assert lizardseg.count(vrt, model, out).count == 18
    mosaic(site, scene(SIDE, SIDE, ANIMALS[:4]))
    assert lizardseg.count(vrt, model, out).count == 4


def test_an_input_that_changes_midway_is_not_trusted(site, model, out, monkeypatch):
    write_picture(site.with_name("other.png"), scene(64, 64, []))
    after_blocks(monkeypatch, 3, site.touch)
    results = lizardseg.count(site.parent, model, out)
    assert results.count == 0
    assert "changed while" in results.inputs[1].error


def test_a_rerun_removes_only_its_own_stale_files(tmp_path, model, out):
    write_picture(photo := tmp_path / "photo.png", scene(64, 64, [(32, 32)]))
    lizardseg.count(photo, model, out, probability=True, overlays=True)
    with Decisions(out)._open():
        (out / "overlays/notes.txt").write_text("mine")
    before = contents(out)
    lizardseg.count(photo, model, out, threshold=0.99)
    assert all(contents(out)[name] == before[name] for name in ("review.sqlite", "overlays/notes.txt"))
    assert [path.name for path in (out / "overlays").iterdir()] == ["notes.txt"]
    assert not (out / "probability").exists()


def test_other_inputs_replace_a_survey_only_when_asked(tmp_path, site, model, out):
    write_picture(other := tmp_path / "other.png", scene(64, 64, []))
    lizardseg.count(site, model, out)
    with pytest.raises(OutputError, match=r"site\.tif.*--replace"):
        lizardseg.count(other, model, out)
    assert lizardseg.count(other, model, out, replace=True).count == 0
    assert [lizardseg.load_results(folder).count for folder in (out / "earlier").iterdir()] == [18]


def test_only_a_results_folder_is_written_into(tmp_path, site, model, out):
    (tmp_path / "survey.json").write_text("{}")
    for folder in (site, site.parent, model):
        with pytest.raises(OutputError, match="not a results folder"):
            lizardseg.count(site, model, folder, replace=True)
    with pytest.raises(OutputError):
        lizardseg.count(site, model, tmp_path, replace=True)
    assert list(site.parent.iterdir()) == [site]
    lizardseg.count(site, model, out)
    with pytest.raises(OutputError, match="holds the input"):
        lizardseg.count([site, shutil.copy(site, out)], model, out)


def test_results_inside_the_input_folder_are_not_counted(site, model):
    for _ in range(2):
        assert len(lizardseg.count(site.parent, model, site.parent / "results").inputs) == 1


def test_two_jobs_cannot_write_one_folder(site, model, out):
    with locked(out):
        second = run_apart("", site, "--model", model, "--out", out)
    assert (second.returncode, contents(out)) == (2, {})
    assert "another job" in second.stderr


@posix
@pytest.mark.parametrize(
    ("victim", "calls", "left"), [("journal.Journal.add", 4, 6), ("publishing.Path.replace", 13, 0)]
)
def test_a_killed_job_resumes_to_the_same_result(tmp_path, site, model, out, searched, victim, calls, left):
    expected = lizardseg.count(site, model, tmp_path / "whole")
    lizardseg.count(site, model, out, threshold=0.999)
    prelude = f"""from lizardseg.survey.count import journal, publishing
real, calls = {victim}, []
{victim} = lambda *args: os.kill(os.getpid(), 9) if calls.append(0) or len(calls) == {calls} else real(*args)"""
    assert run_apart(prelude, site, "--model", model, "--out", out).returncode == -signal.SIGKILL
    assert (out / "summary.json").exists() == bool(left)  # the earlier result, or none: never a mixture
    searched.clear()
    assert lizardseg.count(site, model, out).candidates == expected.candidates
    assert len(searched) == left
    assert (out / "detections.csv").read_bytes() == (tmp_path / "whole/detections.csv").read_bytes()


@posix
def test_a_job_resumes_after_the_disk_filled(site, model, out, searched):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (120_000, 120_000))"
    full = run_apart(limit, site, "--model", model, "--out", out)
    (line,) = (line for line in full.stderr.splitlines() if "MP/s" not in line)
    assert (full.returncode, "resume" in line, contents(out)) == (1, True, {})
    assert_found(lizardseg.count(site, model, out), ANIMALS)
    assert 0 < len(searched) < 9


def test_an_earlier_result_stands_until_the_new_one_is_whole(site, model, out, monkeypatch):
    def no_room(*_, **__):
        raise OSError(28, "No space left on device")

    lizardseg.count(site, model, out)
    before = contents(out)
    monkeypatch.setattr(counting, "write_report", no_room)
    with pytest.raises(OutputError, match="No space"):
        lizardseg.count(site, model, out, threshold=0.999)
    assert contents(out) == before


def test_without_dask_the_extra_is_named(site, model, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ConfigError, match=r"pip install 'lizardseg\[cluster\]'"):
        lizardseg.count(site, model, out, workers=2)


@posix
@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_result(tmp_path, model, out, monkeypatch):
    pytest.importorskip("distributed")
    import psutil

    site = mosaic(tmp_path / "long.tif", scene(SIDE, 4 * SIDE, [(x, 4 * y) for x, y in ANIMALS]))
    listening = []

    def kill_a_worker():
        family = [psutil.Process(), *psutil.Process().children()]
        listening.extend(c.laddr.ip for one in family for c in one.net_connections() if c.status == "LISTEN")
        next(one for one in family[1:] if one.net_connections()).kill()

    expected = lizardseg.count(site, model, tmp_path / "alone")
    after_blocks(monkeypatch, 3, kill_a_worker)
    results = lizardseg.count(site, model, out, workers=2)
    assert (results.candidates, results.inputs, results.count) == (expected.candidates, expected.inputs, 18)
    assert set(listening) == {"127.0.0.1"}


def test_a_running_cluster_is_joined_and_left_running(site, model, out):
    distributed = pytest.importorskip("distributed")
    site.with_name("cut.png").write_bytes(b"")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as running:
        results = lizardseg.count(site.parent, model, out, scheduler=running.scheduler_address)
        assert running.status.name == "running"
    assert_found(results, ANIMALS)
    assert not results.complete


def test_a_scheduler_that_does_not_answer_is_named(site, model, out, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ConfigError, match="cannot join"):
            lizardseg.count(site, model, out, scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
