import json
import re
import subprocess
import sys

import pytest

from lizardseg.cli._main import main
from tests.guard import run_guarded
from tests.standin import make_model

DEMO = """
import sys
from lizardseg import demo_survey
from lizardseg.cli._main import main
demo_survey.FRAMES = 16
demo_survey._STEPS["stages.subtle.epochs"] = 3
sys.exit(main(["demo"]) or sys.modules.get("openvino_telemetry") or "comet_ml" in sys.modules)
"""


@pytest.mark.slow
def test_the_demo_runs_offline_from_rendering_to_report_and_finds_its_lizards(tmp_path):
    """With a fraction of its frames and steps."""
    done, attempts, guarded = run_guarded(tmp_path, "-c", DEMO, COMET_API_KEY="unused")
    assert guarded
    assert attempts == []
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "lizardseg-demo" / "results" / "summary.json").read_text())
    assert f"Counted {summary['count']} lizards; the truth is 40" in done.stdout
    assert 20 <= summary["count"] <= 60
    assert float(re.search(r"F1 ([\d.]+)", done.stdout)[1]) >= 0.35
    assert summary["area_ha"] == pytest.approx(4096 * 3072 * 0.002**2 / 1e4, rel=0.002)
    assert "open sand" in (tmp_path / "lizardseg-demo" / "results" / "report.html").read_text()
    assert "tensorflow" not in done.stderr.lower()


def test_help_imports_nothing_heavy():
    script = "import sys; from lizardseg.cli._main import main; main([]); sys.exit('numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("demo", "train", "count", "evaluate", "extract", "append", "export"))


def test_evaluate_prints_one_json_object(trained, disc_labels, capsys):
    assert main(["evaluate", str(disc_labels), "--model", str(trained.folder), "--json"]) == 0
    assert {"precision", "recall", "f1", "count_error", "jaccard", "accuracy"} <= set(
        json.loads(capsys.readouterr().out)
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train {here}/nowhere --out {here}/m", "nowhere"),
        ("train {here}/cut.json --out {here}/m", "cut.json"),
        ("train {labels}/0.png --out {here}/m", "0.png"),
        ("train --out {here}/m", "give LABELS"),
        ("train {labels} --out {here}", "not an empty folder"),
        ("train {labels} --out {model}", "already holds a model"),
        ("train {labels} --out {here}/m --minutes 0", "--minutes"),
        ("train {labels} --out {here}/m --minutes soon", "--minutes"),
        ("train {labels} --out {here}/m --folds 0", "folds"),
        ("train {labels} --out {here}/m --folds 40 --encoder none", "too few"),
        ("train {labels} --out {here}/m --preset slow", "'fast' or 'paper'"),
        ("train {labels} --out {here}/m --set model.filter=8", "did you mean"),
        ("train {labels} --out {here}/m --config {here}/absent.yaml", "absent.yaml"),
        ("train {labels} --out {here}/m --encoder {here}", "not an encoder"),
        ("train {labels} --out {here}/m --encoder none --valid {labels}", "in both"),
        ("train {labels} --out {here}/m --complete --expected-per-ha 30", "--gsd-mm"),
        ("train --animal lizard --out {here}/m", "--ground"),
        ("train --animal lizard --ground {labels} --out {here}/m", "--length-px"),
        ("train --animal lizard --ground {labels} --length-cm 9 20 --out {here}/m", "--gsd-mm"),
        ("train --animal lizard --ground {labels} --length-px 100 300 --out {here}/m", "smaller than an animal"),
        ("train --animal yak --ground {labels} --length-px 48 96 --out {here}/m", "only 'lizard'"),
        ("evaluate {labels} --model {here}", "not a finished model"),
        ("evaluate {labels} --model {model} --threshold 7", "threshold"),
        ("export {model} --out {here}/cut.json", ".onnx"),
        ("extract {labels} --segmenter {model} --out {here}/m", "segmenter is needed"),
        ("demo --out {here}", "not an empty folder"),
        ("demo --out {here}/m --minutes -1", "--minutes"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(arguments, message, model, disc_labels, tmp_path, capsys):
    (tmp_path / "cut.json").write_text((disc_labels / "labels.json").read_text()[:500])
    assert main(arguments.format(here=tmp_path, labels=disc_labels, model=model.folder).split()) > 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.iterdir()] == ["cut.json"]
