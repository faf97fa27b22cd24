import csv
import getpass
import json
import socket
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import shapely

import lizardseg
from lizardseg.config import load_config
from lizardseg.errors import ConfigError
from lizardseg.imagery import read_picture
from lizardseg.metrics.scores import Tally
from lizardseg.training.engine.callbacks import Epoch
from lizardseg.training.tracking import comet, runs
from lizardseg.training.tracking.figures import FOUND_RGB, TRUE_RGB, Preview, draw_preview, precision_recall
from tests.discs import TINY
from tests.guard import run_guarded
from tests.models.test_networks import resnet18_weights
from tests.standin import make_model
from tests.training.comet_server import KEY, logged_metrics, read_archive

TRAIN_AND_COUNT = """
import sys
from lizardseg.cli._main import main  # a line of the user's source
labels, *settings = sys.argv[1:]
status = main(["train", labels, "--out", "model", "--comet", "offline", *(f"--set={s}" for s in settings)])
assert status < 2  # It is too short to learn anything, so a stand-in counts.
sys.exit(main(["count", labels + "/0.png", "--model", "standin", "--out", "results"]))
"""


@pytest.fixture(scope="module")
def offline(disc_labels, tmp_path_factory):
    """`train` and `count` under the guard, with the encoder on disk, a key set, and an uncommitted change in git."""
    folder = tmp_path_factory.mktemp("offline")
    hub = folder / "hf" / "hub" / "models--timm--resnet18.a1_in1k"
    for part in ("refs", "snapshots/abc"):
        (hub / part).mkdir(parents=True)
    (hub / "refs" / "main").write_text("abc")
    safetensors.numpy.save_file(resnet18_weights(np.random.default_rng(0)), hub / "snapshots/abc/model.safetensors")
    (folder / "script.py").write_text("")
    git = "git init -q && git add script.py && git -c user.name=a -c user.email=a@b.c commit -qm start"
    subprocess.run(git, shell=True, cwd=folder, check=True)
    (folder / "script.py").write_text(TRAIN_AND_COUNT)
    make_model(folder / "standin")
    one_stage = {"stages": [{"name": "only", "epochs": 2, "steps": 2, "second_steps": 1}], "predict.precision": "f32"}
    chosen = {key: value for key, value in TINY.items() if "stages" not in key and "encoder" not in key} | one_stage
    settings = [f"{key}={json.dumps(value)}" for key, value in {**chosen, "predict.averaging": "never"}.items()]
    variables = {"HF_HOME": str(folder / "hf"), "COMET_API_KEY": KEY}
    done, attempts, guarded = run_guarded(folder, "script.py", disc_labels, *settings, **variables)
    assert done.returncode == 0, done.stderr
    return folder, done, attempts, guarded


def test_the_guard_sees_and_blocks_an_attempt(tmp_path):
    script = "import sys; sys.audit('socket.connect', None, ('example.invalid', 443))"
    done, attempts, _ = run_guarded(tmp_path, "-c", script)
    assert attempts == ["attempted socket.connect example.invalid"]
    assert "blocked" in done.stderr


def test_train_and_count_attempt_no_connection(offline):
    folder, _, attempts, guarded = offline
    assert attempts == []
    assert any("tracking.comet" in line for line in guarded)
    assert lizardseg.load_model(folder / "model").config["second_look"]["encoder"] == "imagenet"
    assert (folder / "results" / "summary.json").exists()


def test_the_offline_archive_holds_the_run(offline):
    model = lizardseg.load_model(offline[0] / "model")
    messages, _ = read_archive(model.folder)
    logged = [one.get("param") or one["params"] for one in messages["parameter_msg"]]
    parameters = {one["paramName"]: one["paramValue"] for one in logged}
    assert (parameters["model.filters"], parameters["stages.0.name"]) == (8, "only")
    metrics = logged_metrics(messages)
    assert metrics["val_f1"] == metrics["fold-1/val_f1"] == model.validation["f1"]
    with (model.folder / "history.csv").open() as file:
        for row in [*csv.DictReader(file)][1::2]:
            assert metrics[f"fold-1/{row['network']}/only/loss"] == pytest.approx(float(row["loss"]))
    files = {
        (u["additional_params"].get("fileName") or u["additional_params"]["figName"]) for u in messages["file_upload"]
    }
    assert {"sample-1", "curves", "precision-recall", "model.json", "first.onnx", "second.keras"} <= files


def test_the_offline_archive_holds_no_code_patch_host_or_key(offline):
    folder, done, *_ = offline
    messages, everything = read_archive(folder / "model")
    assert set(messages) == {"log_other", "parameter_msg", "metric_msg", "file_upload"}
    assert {one["key"] for one in messages["log_other"]} == {"Name", "offline_experiment"}
    assert {one["upload_type"] for one in messages["file_upload"]} == {"visualization", "curve", "model-element"}
    for private in ("user's source", "diff --git", f'"{socket.gethostname()}"', str(folder), sys.executable, KEY):
        assert private.encode() not in everything
    assert KEY not in done.stdout + done.stderr
    assert not any(KEY.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_run_keeps_its_own_record_without_comet(trained):
    metrics = json.loads((trained.folder / "metrics.json").read_text())
    assert (metrics["val_f1"], metrics["val_jaccard"]) == (trained.validation["f1"], trained.validation["jaccard"])
    assert read_picture(trained.folder / "curves.png").shape == (380, 1380, 3)  # two networks, and the validation
    assert not (trained.folder / "comet").exists()


def record(out, mode, meanwhile=lambda run: None):
    """The least that a training does."""
    run = runs.Run(out, comet=mode)
    with run.working(load_config(settings={"model.filters": 12})) as config:
        meanwhile(run)
        run.epoch_logger()(Epoch("net", 1, {"stage": "rough", "steps": 5, "learning_rate": 0.1, "loss": 2.5}, None))
        run.finish(config.model_dump(mode="json"), {"f1": 0.625})
    assert json.loads((out / "metrics.json").read_text()) == {"val_f1": 0.625}


def test_a_key_alone_sends_nothing(server, tmp_path):
    record(tmp_path, None)
    assert server.requests == []


def test_online_sends_the_run_and_nothing_about_the_host(server, tmp_path, caplog):
    record(tmp_path, "Online")
    sent = server.sent()
    assert b'"parameterName": "model.filters", "parameterValue": 12' in sent
    assert b'"metricName": "fold-1/net/rough/loss", "metricValue": 2.5, "step": 5' in sent
    assert b'"metricName": "val_f1", "metricValue": 0.625' in sent
    assert (tmp_path / "curves.png").read_bytes() in sent
    for private in (f'"{socket.gethostname()}"', f'"{getpass.getuser()} ', str(tmp_path), sys.executable):
        assert private.encode() not in sent
    assert not any(word in path for path, _ in server.requests for word in ("git", "code", "system", "env", "notif"))
    assert not (tmp_path / "comet").exists()
    assert KEY not in caplog.text


@pytest.mark.parametrize(("trouble", "midway"), [("hang", False), (503, True)])
def test_an_outage_neither_stops_nor_hangs_a_run_and_loses_nothing(trouble, midway, server, tmp_path, monkeypatch):
    def fail(run):
        if midway:
            assert run._comet._live.wait(60)
        server.outage = lambda path: trouble

    monkeypatch.setattr(comet, "UPLOAD_S", 1)
    server.outage = lambda path: None if midway else trouble
    record(tmp_path, "online", fail)
    assert logged_metrics(read_archive(tmp_path)[0])["val_f1"] == 0.625


def test_comet_mistakes_name_the_remedy(server, tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="online or offline"):
        runs.Run(tmp_path, comet="yes")
    monkeypatch.delenv("COMET_API_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ConfigError, match="COMET_API_KEY"):
        record(tmp_path / "model", "online")
    monkeypatch.setattr(comet, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"pip install 'lizardseg\[comet\]'"):
        runs.Run(tmp_path, comet="offline")


def test_the_budget_leaves_out_a_download_and_keeps_time_for_closing(tmp_path, monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(runs, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    run = runs.Run(tmp_path, minutes=1)
    with run.unclocked():
        clock[0] += 500
    assert run.deadline == 100 + 60 + 500 - runs.CLOSING_S[None]


def test_the_precision_recall_curve_follows_the_threshold_down():
    precision, recall = precision_recall(Tally(np.array([0.9, 0.5]), np.array([0.7]), 4, 1.0))
    np.testing.assert_allclose(precision, [1, 1 / 2, 2 / 3])
    np.testing.assert_allclose(recall, [0.25, 0.25, 0.5])
    np.testing.assert_array_equal(precision_recall(Tally(np.empty(0), np.empty(0), 4, 1.0)), [[0], [0]])


def test_a_preview_is_cut_down_to_its_animal():
    box = shapely.box(1900, 1000, 1940, 1040)
    picture = draw_preview(Preview(np.zeros((2000, 2000, 3), np.uint8), [box], [shapely.Point(1920, 1020)]))
    assert picture.shape == (512, 512, 3)
    assert [tuple(picture[256, x - 1488]) for x in (1899, 1919)] == [TRUE_RGB, FOUND_RGB]
