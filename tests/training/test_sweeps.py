import csv
import json
import math
import multiprocessing

import pytest
import yaml

import lizardseg
from lizardseg.cli._main import main
from lizardseg.config import load_config
from lizardseg.errors import ConfigError, LizardsegError, OutputError
from lizardseg.training.counter.options import TrainOptions
from lizardseg.training.sweeps import sweeping
from lizardseg.training.sweeps.searches import propose
from lizardseg.training.sweeps.space import as_settings, read_plan
from tests.discs import ONE_LOOK
from tests.guard import run_guarded
from tests.training.comet_server import KEY, logged_metrics, read_archive

QUICK = {key: value for key, value in ONE_LOOK.items() if "stages" not in key} | {
    "stages": [{"name": "only", "epochs": 2, "steps": 12}],
    "predict.averaging": "never",
}
EXAMPLE = """
algorithm: random
spec: {metric: val_f1, objective: maximize, maxCombo: 2, seed: 1}
parameters:
  model.filters: {type: discrete, values: [8, 16]}
"""


def leaderboard(folder):
    with (folder / "leaderboard.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_an_offline_sweep_ranks_real_trials_and_attempts_no_connection(disc_labels, tmp_path):
    (tmp_path / "sweep.yaml").write_text(EXAMPLE)
    command = ["sweep", "sweep.yaml", disc_labels, "--out", "out", "--jobs", 2, "--comet", "offline"]
    settings = [f"--set={setting}" for setting in as_settings(QUICK)]
    done, attempts, guarded = run_guarded(tmp_path, "-m", "lizardseg", *command, *settings, LIZARDSEG_CACHE="cache")
    assert done.returncode == 0, done.stderr
    assert attempts == []
    assert [sum(name in line for line in guarded) for name in ("spawn_main", "tracking.comet")] == [2, 2]
    rows = leaderboard(tmp_path / "out")
    assert sorted(row["model.filters"] for row in rows) == ["16", "8"]
    assert float(rows[0]["val_f1"]) >= float(rows[1]["val_f1"])
    for row in rows:
        model = lizardseg.load_model(tmp_path / "out" / "trials" / row["trial"].zfill(3))
        assert model.config["model"]["filters"] == int(row["model.filters"])
        assert logged_metrics(read_archive(model.folder)[0])["val_f1"] == model.validation["f1"] == float(row["val_f1"])
    assert load_config(tmp_path / "out" / "best.yaml").model.filters == int(rows[0]["model.filters"])
    assert (tmp_path / "out" / "leaderboard.png").exists()
    assert len([*(tmp_path / "cache").glob("*.h5")]) == 1


@pytest.mark.slow
def test_comets_optimizer_drives_real_trials_and_hears_from_a_pruned_one(server, disc_labels, tmp_path, monkeypatch):
    monkeypatch.setattr(sweeping, "UNPRUNED", 0)
    monkeypatch.setattr(sweeping, "hopeless", lambda plan, records, record: record.parameters["seed"] == 5)
    plan = {"algorithm": "grid", "parameters": {"seed": [0, 5]}}
    sweep = lizardseg.sweep(plan, disc_labels, tmp_path, jobs=2, comet="online", settings=QUICK)
    complete, pruned = sweep.trials
    assert (complete.state, pruned.state) == ("complete", "pruned")
    assert server.sweep["spec"] == {"maxCombo": 0, "metric": "val_f1", "objective": "maximize"}
    assert server.results == {t.assignment["pid"]: ("completed", t.metrics["val_f1"]) for t in sweep.trials}
    assert pruned.metrics["val_f1"] == pruned.rungs["0"]
    assert len((sweep.model(pruned) / "history.csv").read_text().split()) == 1 + 1
    held_out = [[trial.metrics[name] for name in ("val_animals", "val_megapixels")] for trial in sweep.trials]
    assert held_out[0] == held_out[1]
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.fixture
def quick_sweep(disc_labels, tmp_path, monkeypatch):
    """Sweeps whose trials, in place of training, score `score(parameters)`, or fail where that is None."""

    def run(parameters, score=lambda values: 0.5, out="out", plan=(), **options):
        class Worker:
            next_ready = staticmethod(lambda workers: next(iter(workers)))

            def __init__(self, trial, cpus, log):
                self.started, self.stop, self.trial, self.state = 0, lambda: None, trial, "complete"
                self.metrics = {"val_f1": score(trial.parameters)}
                self.questions = [(0, self.metrics)] if trial.prunable and self.metrics["val_f1"] is not None else []

            def question(self):
                return self.questions.pop() if self.questions else None

            def answer(self, prune):
                self.state = "pruned" if prune else "complete"

            def ending(self):
                if self.metrics["val_f1"] is None:
                    return "failed", "=diverged"
                config = load_config(None, self.trial.options.configured.settings)
                self.trial.out.mkdir()
                (self.trial.out / "metrics.json").write_text(json.dumps(self.metrics))
                (self.trial.out / "config.yaml").write_text(yaml.safe_dump(config.model_dump(mode="json")))
                return self.state, ""

        monkeypatch.setattr(sweeping, "Worker", Worker)
        whole = {"algorithm": "grid", "parameters": parameters, **dict(plan)}
        return lizardseg.sweep(whole, disc_labels, tmp_path / out, encoder="none", **options)

    return run


def test_failed_and_pruned_trials_are_recorded_and_the_sweep_goes_on(quick_sweep):
    scores = {"a": 0.5, "=1+1": None, "b": 0.7, "c": 0.6, "d": 0.55, "@e": 0.9}
    sweep = quick_sweep({"stages.0.name": [*scores]}, lambda values: scores[values["stages.0.name"]])
    assert [(row["stages.0.name"], row["state"], row["val_f1"], row["error"]) for row in leaderboard(sweep.folder)] == [
        ("'@e", "complete", "0.9", ""),
        ("b", "complete", "0.7", ""),
        ("c", "complete", "0.6", ""),
        ("a", "complete", "0.5", ""),
        ("d", "pruned", "0.55", ""),
        ("'=1+1", "failed", "", "'=diverged"),
    ]
    assert load_config(sweep.folder / "best.yaml").stages[0].name == "@e"
    with pytest.raises(LizardsegError, match=r"no trial completed.*diverged"):
        quick_sweep({"model.filters": [8]}, lambda values: None, out="hopeless")


def test_a_trial_that_fails_or_dies_says_why(disc_labels, tmp_path):
    options = TrainOptions.from_keywords(labels=disc_labels, encoder=tmp_path)
    trial = sweeping.Trial(options, tmp_path / "model", None, None, {}, None, {}, False)
    for kill, reason in ((False, "not an encoder"), (True, "ended with status -9")):
        others = set(multiprocessing.active_children())
        worker = sweeping.Worker(trial, [], tmp_path / "log")
        (process,) = set(multiprocessing.active_children()) - others
        if kill:
            process.kill()
        assert worker.question() is None
        state, error = worker.ending()
        worker.stop()
        assert not process.is_alive()
        assert state == "failed"
        assert reason in error


def test_a_killed_sweep_resumes_as_if_unbroken_and_can_be_extended(quick_sweep):
    space, calls = (
        {"stages.*.learning_rate": {"type": "float", "min": 1e-4, "max": 0.1, "scalingType": "loguniform"}},
        [],
    )

    def score(values):
        calls.append(values)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return values["stages.*.learning_rate"]

    def run(count, out, **options):
        plan = {"algorithm": "bayes", "spec": {"maxCombo": count, "seed": 3}}
        return [(t.number, t.parameters, t.state) for t in quick_sweep(space, score, out, plan, **options).trials]

    with pytest.raises(KeyboardInterrupt):
        run(4, "broken")
    resumed = run(7, "broken")
    assert len(calls) == 7 + 1
    assert resumed == run(7, "whole")
    with pytest.raises(OutputError, match="other parameters, data or options"):
        run(7, "broken", settings=["seed=1"])


def test_repeats_differ_in_seed_and_are_ranked_by_their_mean(quick_sweep):
    scores = iter([0.9, 0.1, 0.6, 0.7])
    sweep = quick_sweep({"model.filters": [8, 16]}, lambda values: next(scores), plan={"trials": 2}, prune=False)
    assert [trial.number for trial in sweep.trials] == [4, 3, 1, 2]
    assert [load_config(sweep.model(trial) / "config.yaml").seed for trial in sweep.trials] == [1, 0, 0, 1]


@pytest.mark.parametrize("trouble", [503, {"code": 500, "message": "down"}])
def test_an_outage_is_never_a_finished_sweep_and_another_agent_joins_by_id(trouble, server, quick_sweep, tmp_path):
    def score(values):
        server.outage = lambda path: trouble if path.endswith("next") else None
        return 0.5

    space = {"model.filters": [4, 8, 16]}
    with pytest.raises(LizardsegError, match="not finished"):
        quick_sweep(space, score, comet="online")
    assert [row["state"] for row in leaderboard(tmp_path / "out")] == ["complete"]
    server.outage = lambda path: None
    with pytest.raises(ConfigError, match="other parameters"):
        quick_sweep({"model.levels": [2]}, out="stranger", comet="online", join="sweep7")
    joined = quick_sweep(space, lambda v: {16: 0.5}.get(v["model.filters"]), "agent", comet="online", join="sweep7")
    assert [(t.parameters["model.filters"], t.state) for t in joined.trials] == [(16, "complete"), (8, "failed")]
    assert server.results == {joined.trials[1].assignment["pid"]: ("aborted", None)}
    assert len(quick_sweep(space, comet="online").trials) == 1
    assert sum(path.endswith("create") for path, _ in server.requests) == 1


def proposals(text, score=lambda values: 0):
    plan, records = read_plan(yaml.safe_load(text)), []
    while record := propose(plan, records):
        record.state, record.metrics = "complete", {"val_f1": score(record.parameters)}
        records.append(record)
    return [tuple(record.parameters.values()) for record in records]


@pytest.mark.parametrize("algorithm", ["grid", "Random", "bayes"])
def test_a_finite_space_is_covered_once(algorithm):
    text = f"algorithm: {algorithm}\nparameters: {{a: {{type: integer, min: 1, max: 4}}, b: [x, true], c: [1.0e-3]}}"
    assert sorted(proposals(text)) == [(a, b, 0.001) for a in (1, 2, 3, 4) for b in ("true", "x")]


def test_a_grid_follows_each_scaling():
    def grid(parameter):
        return [x for (x,) in proposals(f"{{algorithm: grid, spec: {{gridSize: 3}}, parameters: {{x: {parameter}}}}}")]

    assert grid("{type: float, min: 1e-4, max: 1e-2, scalingType: loguniform}") == [1e-4, 1e-3, 1e-2]
    assert grid("{type: integer, min: 0, max: 100}") == [0, 50, 100]
    assert grid("{type: double, scalingType: normal, mu: 5, sigma: 2}") == pytest.approx([3.065, 5, 6.935], abs=1e-3)
    assert grid("{type: float, scalingType: lognormal, mu: 1, sigma: 2}")[1] == pytest.approx(math.e, abs=1e-4)


def test_bayes_closes_in_on_the_best_value():
    text = "{algorithm: bayes, spec: {maxCombo: 40}, parameters: {x: {type: float, min: 0, max: 1}}}"
    late = proposals(text, lambda values: -abs(values["x"] - 0.8))[20:]
    assert sum(abs(x - 0.8) < 0.15 for (x,) in late) >= 12  # chance would give 6


def test_categories_stand_for_any_config_value():
    values = {
        "model.dilation_rates": "[2, 4]",
        "model.use_bias": "true",
        "stages.0.name": "no",
        "model.dilated_kernel": 3.0,
    }
    config = load_config(None, as_settings(values))
    assert (config.model.dilation_rates, config.model.use_bias, config.model.dilated_kernel) == ((2, 4), True, 3)
    assert config.stages[0].name == "no"


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("model.filters", "model.filter", "", "did you mean 'filters'"),
        ("[8, 16]", "[8, 1]", "", "parameter model.filters: config model.filters"),
        ("[8, 16]", "[8, wide]", "", "not a number"),
        ("[8, 16]", "[8, 16", "", "not valid YAML"),
        ("maxCombo", "maxCombos", "", "unknown key 'maxCombos'"),
        ("val_f1", "loss", "", "one of val_f1"),
        ("random", "hyperband", "", "'grid', 'random' or 'bayes'"),
        ("discrete, values: [8, 16]", "integer, min: 16, max: 8", "", "`min` below `max`"),
        ("maxCombo: 2, seed: 1}\nparameters:", "}\nparameters:\n  x: {type: float, min: 0, max: 1}", "", "maxCombo"),
        ("model.filters", "folds", "", "same in every trial"),
        ("model.filters", "stages.0.steps", "--minutes 1", "--minutes would override"),
        ("", "", "--jobs 0", "--jobs"),
        ("", "", "--join abc", "--comet online"),
        ("", "", "--valid nowhere", "nowhere"),
    ],
)
def test_a_mistake_gets_one_line_before_any_trial(old, new, options, message, disc_labels, tmp_path, capsys):
    (tmp_path / "sweep.yaml").write_text(EXAMPLE.replace(old, new))
    assert main(f"sweep {tmp_path}/sweep.yaml {disc_labels} --out {tmp_path}/out {options}".split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_points_cannot_be_swept_by_a_score_of_outlines(disc_labels, tmp_path):
    (tmp_path / "points.csv").write_text("image,x,y\n" + "".join(f"{number}.png,50,50\n" for number in range(10)))
    plan = {"algorithm": "grid", "parameters": {"model.filters": [8]}, "spec": {"metric": "val_jaccard"}}
    options = {"images": disc_labels, "encoder": "none", "length_px": (16, 24)}
    with pytest.raises(LizardsegError, match="val_jaccard needs labels that are all outlines"):
        lizardseg.sweep(plan, tmp_path / "points.csv", tmp_path / "out", **options)


def test_a_sweep_without_optuna_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(sweeping, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"pip install 'lizardseg\[sweep\]'"):
        lizardseg.sweep(tmp_path / "sweep.yaml", "labels", tmp_path)
