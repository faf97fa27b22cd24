"""`sweep`: many trainings on the same folds, over the parameters of a sweep file."""

import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lizardseg.config import Config, flatten, load_config
from lizardseg.errors import ConfigError, IncompleteError, LizardsegError, OutputError
from lizardseg.files import PathLike, locked, require_unused, write_json
from lizardseg.training.counter.options import TrainOptions
from lizardseg.training.counter.preparation import prepare_data
from lizardseg.training.engine import checkpoints
from lizardseg.training.sweeps.leaderboard import Sweep, publish, trial_folder
from lizardseg.training.sweeps.searches import UNPRUNED, CometOptimizer, Record, hopeless, propose
from lizardseg.training.sweeps.space import PIXEL_METRICS, SweepPlan, as_settings, read_plan
from lizardseg.training.sweeps.worker import Trial, Worker
from lizardseg.training.tracking.comet import check_comet

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
MOST_JOBS = 64
# They would change the folds, the cache or the scoring.
_SHARED = (
    *("folds", "gsd_mm", "gpu_memory_mb", "validation", "validation.*", "compose", "data"),
    *("data.block_px", "data.point_length_px", "data.cache_dir", "compose.length_px*", "compose.rendered"),
)
_OVERRIDDEN = {
    "preset": ("preset",),
    "encoder": ("second_look.encoder",),
    "minutes": ("stages.*steps", "stages.*.repeats"),
}


def sweep(
    plan: PathLike | Mapping[str, Any],
    labels: PathLike | Sequence[PathLike] = (),
    out: PathLike | None = None,
    *,
    jobs: int = 1,
    prune: bool = True,
    join: str | None = None,
    **options: Any,
) -> Sweep:
    """Run the sweep file `plan` into the new folder `out`, or resume the one there. `options` are those of `train`.

    `minutes` is for each trial. With `comet="online"` Comet's Optimizer chooses the trials, and `join` is the id of a
    sweep that another machine began. Raises a LizardsegError for bad input, if Comet fails, or if no trial completes.
    """
    if not find_spec("optuna"):
        raise ConfigError("a sweep needs Optuna; install it with: pip install 'lizardseg[sweep]'")
    chosen, online = read_plan(plan), check_comet(options.get("comet")) == "online"
    if out is None:
        raise ConfigError("give `out`, the folder for the sweep")
    if not 1 <= jobs <= MOST_JOBS:
        raise ConfigError(f"--jobs must be from 1 to {MOST_JOBS}, not {jobs}")
    if join and not online:
        raise ConfigError("--join needs --comet online")
    out, given = Path(out), options.pop("settings", ())
    if not (out / "sweep.json").is_file() and not (out / ".lock").is_file():
        require_unused(out)
    settings = as_settings(flatten(given)) if isinstance(given, Mapping) else list(given)
    base = _check(chosen, "sweep" if isinstance(plan, Mapping) else os.fspath(plan), settings, options)
    minutes, comet = options.pop("minutes", None), options.pop("comet", None)
    checkpoints.check_minutes(minutes)
    study = _Study(
        out, chosen, base, TrainOptions.from_keywords(**options, labels=labels, settings=settings), minutes, comet
    )
    identity = (study.prepare(), online, chosen.model_dump(exclude={"name": True, "spec": {"maxCombo"}}))
    with locked(out):
        study.open(hashlib.sha256(repr(identity).encode()).hexdigest())
        search = None
        if online:
            if study.optimizer_id and join not in (None, study.optimizer_id):
                raise OutputError(f"{out}: belongs to Comet's sweep {study.optimizer_id}; choose another --out")
            search = CometOptimizer(chosen, study.optimizer_id or join)
            study.optimizer_id = search.id
            study.save()
            log.info("Other machines can join this sweep with: --comet online --join %s", search.id)
        try:
            prunable = prune and chosen.combinations * chosen.trials > UNPRUNED
            study.run(search.propose if search else partial(propose, chosen), jobs, prunable)
        finally:
            result = publish(out, chosen, study.records)
        if search:
            search.require_finished()
    if result.trials and not result.best:
        raise IncompleteError(f"{out}: no trial completed; the first failed with: {result.trials[0].error}")
    return result


def _check(plan: SweepPlan, origin: str, settings: list[str], options: Mapping[str, Any]) -> Config:
    """The config without the swept values, after trying each of them in it."""
    load = partial(load_config, options.get("config"), preset=options.get("preset"))
    base = load(settings)
    for name, parameter in plan.parameters.items():
        if any(fnmatchcase(name, pattern) for pattern in _SHARED):
            raise ConfigError(
                f"{origin}: {name} must be the same in every trial, or scores would not compare; --set it"
            )
        for option, patterns in _OVERRIDDEN.items():
            if options.get(option) and any(fnmatchcase(name, pattern) for pattern in patterns):
                raise ConfigError(f"{origin}: --{option} would override {name} in every trial; leave out one of them")
        for point in parameter.grid(1 if parameter.normal else 12):
            try:
                load([*settings, *as_settings({name: parameter.value(point)})])
            except ConfigError as error:
                raise ConfigError(f"{origin}: parameter {name}: {error}") from None
    return base


class _Study:
    """The trials of the sweep in `out`, kept in sweep.json. `options` are those of each, less the swept values."""

    def __init__(
        self, out: Path, plan: SweepPlan, base: Config, options: TrainOptions, minutes: float | None, comet: str | None
    ) -> None:
        self._out, self._plan, self._options, self._minutes, self._comet = out, plan, options, minutes, comet
        own = flatten(base.model_dump(mode="json"))
        self._shared = {k: own[k] for k in own if k == "seed" or (k in plan.parameters and k.startswith("compose."))}
        self.records: list[Record] = []
        self.optimizer_id: str | None = None

    def prepare(self) -> object:
        """Prepare one trial's data: that checks the input, and fetches and caches once what all trials share.

        Returns what decides the outcome.
        """
        values = self._plan.values({name: p.grid(1)[0] for name, p in self._plan.parameters.items()})
        data = prepare_data(self._options_of(Record(0, values)), self._shared)
        data.corpus.cache.close()
        if self._plan.spec.metric in PIXEL_METRICS and not data.corpus.validates_outlines:
            raise ConfigError(f"{self._plan.spec.metric} needs labels that are all outlines; sweep by val_f1 instead")
        return data.config, self._minutes, *data.identity()

    def open(self, key: str) -> None:
        self._key, path = key, self._out / "sweep.json"
        if not path.exists():
            return
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise OutputError(f"{path}: is from a later release; upgrade lizardseg")
            if stored["key"] != key:
                raise OutputError(
                    f"{self._out}: holds a sweep with other parameters, data or options; "
                    "repeat that command to resume it, or choose another --out"
                )
            self.records, self.optimizer_id = [Record(**row) for row in stored["trials"]], stored["optimizer_id"]
        except (ValueError, KeyError, TypeError) as error:
            raise OutputError(f"{path}: damaged, or not a sweep's ({error}); choose another --out") from None

    def save(self) -> None:
        stored = {"format_version": FORMAT_VERSION, "key": self._key, "optimizer_id": self.optimizer_id}
        write_json(self._out / "sweep.json", {**stored, "trials": [asdict(record) for record in self.records]})

    def run(self, ask: Callable[[Sequence[Record]], Record | None], jobs: int, prunable: bool) -> None:
        """Resume the unfinished trials, then run what `ask` gives. If that fails, those running are seen through."""
        for record in self.records:
            if record.state == "running" and (trial_folder(self._out, record) / "model.json").exists():
                self._end(record, "complete", "")
        waiting = [record for record in self.records if record.state == "running"]
        cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        free = [cpus[slot::jobs] if 1 < jobs <= len(cpus) else [] for slot in range(jobs)]
        running: dict[Worker, tuple[Record, list[int]]] = {}
        outage = None
        (self._out / "trials").mkdir(exist_ok=True)
        try:
            while True:
                while free:
                    try:
                        begun, outage = waiting.pop(0) if waiting else ask(self.records), None
                    except LizardsegError as error:
                        begun, outage = None, error
                    if begun is None:
                        break
                    slot = free.pop()
                    running[self._begin(begun, prunable, slot)] = (begun, slot)
                if not running:
                    break
                worker = self._next_to_end({worker: record for worker, (record, _) in running.items()})
                state, error_text = worker.ending()
                worker.stop()
                record, slot = running.pop(worker)
                free.append(slot)
                record.seconds = round(time.monotonic() - worker.started, 1)
                self._end(record, state, error_text)
                publish(self._out, self._plan, self.records)
        finally:
            for worker in running:
                worker.stop()
        if outage:
            raise outage

    def _options_of(self, record: Record) -> TrainOptions:
        seed = int(record.parameters.get("seed", self._shared["seed"])) + record.repeat
        configured = self._options.configured
        settings = [*configured.settings, *as_settings({**record.parameters, "seed": seed % 2**31})]
        return replace(self._options, configured=replace(configured, settings=settings))

    def _begin(self, record: Record, prunable: bool, cpus: list[int]) -> Worker:
        if record.number > len(self.records):
            self.records.append(record)
            self.save()
        log.info("Trial %d: %s", record.number, ", ".join(f"{k}={v}" for k, v in record.parameters.items()))
        trial = Trial(
            options=self._options_of(record),
            out=trial_folder(self._out, record),
            minutes=self._minutes,
            comet=self._comet,
            parameters=record.parameters,
            assignment=record.assignment,
            validation_settings=self._shared,
            prunable=prunable,
        )
        return Worker(trial, cpus, trial.out.with_suffix(".log"))

    def _next_to_end(self, running: Mapping[Worker, Record]) -> Worker:
        """Wait for a trial to end, and meanwhile tell those that ask whether to stop."""
        while question := (worker := Worker.next_ready(running)).question():
            record, (rung, metrics) = running[worker], question
            record.rungs[str(rung)] = metrics[self._plan.spec.metric]
            self.save()
            worker.answer(hopeless(self._plan, self.records, record))
        return worker

    def _end(self, record: Record, state: Any, error: str) -> None:
        folder, metric = trial_folder(self._out, record), self._plan.spec.metric
        record.state, record.error = state, error
        if state != "failed":
            record.metrics = json.loads((folder / "metrics.json").read_bytes())
        self.save()
        shutil.rmtree(folder / checkpoints.NAME, ignore_errors=True)
        log.info("Trial %d %s: %s", record.number, state, error or f"{metric} {record.metrics[metric]:g}")
