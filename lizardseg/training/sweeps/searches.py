"""What a sweep tries next and what it stops early: by Optuna, or by Comet's Optimizer.

The trials' records are the stored study. Optuna is shown them afresh at each question, so a resumed sweep goes on
exactly as an unbroken one would have.
"""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from lizardseg.errors import ConfigError, IncompleteError
from lizardseg.training.sweeps.space import Parameter, SweepPlan, Value
from lizardseg.training.tracking.comet import NO_KEY, import_comet

UNPRUNED = 3  # trials that must be complete before any is stopped
UNGUIDED = 5  # random combinations before `bayes` has anything to learn from


@dataclass
class Record:
    """One trial. `rungs` holds the sweep's metric at each checkpoint, and `repeat` counts the runs of one combination.

    `point` is what Optuna drew, and `assignment` what Comet's Optimizer gave.
    """

    number: int
    parameters: dict[str, Value]
    repeat: int = 0
    point: dict[str, Value] = field(default_factory=dict)
    assignment: dict[str, Any] | None = None
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    rungs: dict[str, float] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    error: str = ""


def _optuna() -> Any:
    """Imported late, since it is an extra."""
    optuna = import_module("optuna")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def _distribution(parameter: Parameter) -> Any:
    (low, high), log, kinds = parameter.bounds, parameter.logarithmic, _optuna().distributions
    if parameter.values:
        return kinds.CategoricalDistribution(parameter.values)
    if parameter.every:
        return kinds.IntDistribution(int(low), int(high), log=log)
    return kinds.FloatDistribution(low, high, log=log)


def _study(plan: SweepPlan, records: Sequence[Record], **options: Any) -> Any:
    optuna = _optuna()
    study = optuna.create_study(direction=plan.spec.objective, **options)
    study.add_trials(
        optuna.create_trial(
            state=optuna.trial.TrialState[record.state.replace("failed", "fail").upper()],
            value=record.metrics.get(plan.spec.metric),
            params=record.point,
            distributions={name: _distribution(plan.parameters[name]) for name in record.point},
            intermediate_values={int(rung): value for rung, value in record.rungs.items()},
        )
        for record in records
    )
    return study


def hopeless(plan: SweepPlan, records: Sequence[Record], record: Record) -> bool:
    """Whether a trial is behind the median of the complete ones at its latest checkpoint."""
    study = _study(plan, records)
    return _optuna().pruners.MedianPruner(UNPRUNED).prune(study, study.trials[records.index(record)])


def propose(plan: SweepPlan, records: Sequence[Record]) -> Record | None:
    """The next trial, in a combination not yet tried unless the plan repeats each; None when all have been begun."""
    number = len(records) + 1
    if records and records[-1].repeat + 1 < plan.trials:
        return Record(number, records[-1].parameters, records[-1].repeat + 1, records[-1].point)
    tried, axes = {tuple(record.point[name] for name in plan.parameters) for record in records}, plan.axes
    if len(tried) >= plan.combinations:
        return None
    rng = np.random.default_rng([plan.spec.seed or 0, number])

    def candidates() -> Iterator[tuple[Value, ...]]:
        if plan.algorithm != "grid":
            seed, samplers = int(rng.integers(2**31)), _optuna().samplers
            sampler = (
                samplers.TPESampler(n_startup_trials=UNGUIDED * plan.trials, seed=seed, constant_liar=True)
                if plan.algorithm == "bayes"
                else samplers.RandomSampler(seed)
            )
            space = {name: _distribution(parameter) for name, parameter in plan.parameters.items()}
            drawn = _study(plan, records, sampler=sampler).ask(space).params
            yield tuple(drawn[name] for name in axes)
        elif not plan.spec.randomize:
            yield from itertools.product(*axes.values())
        while True:
            yield tuple(axis[int(rng.integers(len(axis)))] for axis in axes.values())

    point = dict(zip(axes, next(point for point in candidates() if point not in tried), strict=True))
    return Record(number, plan.values(point), point=point)


class CometOptimizer:
    """A sweep on Comet's Optimizer: a new one, or the one of this `id`.

    Raises a LizardsegError whenever the server fails; the client's own loop would take that for the sweep's end.
    """

    def __init__(self, plan: SweepPlan, id: str | None) -> None:
        comet_ml, self._plan, self._aborted = import_comet(), plan, set[int]()
        if not comet_ml.get_api_key(None, comet_ml.get_config()):
            raise ConfigError(NO_KEY)
        if id and os.environ.get("COMET_OPTIMIZER_ID", id) != id:
            raise ConfigError(f"COMET_OPTIMIZER_ID names another sweep than {id}; unset it")
        with _asking():
            self._optimizer = comet_ml.Optimizer(id or _for_comet(plan), verbose=0)
            self.id, status = self._optimizer.get_id(), self._optimizer.status()
            theirs = (set(status["parameters"]), status["spec"]["metric"])
        if theirs != (set(plan.parameters), plan.spec.metric):
            raise ConfigError(f"Comet's sweep {self.id} has other parameters or another metric; use its sweep file")

    def propose(self, records: Sequence[Record]) -> Record | None:
        with _asking():
            # A trial's own experiment reports its score, but one that crashed cannot.
            for record in (r for r in records if r.state == "failed" and r.number not in self._aborted):
                self._optimizer.update(SimpleNamespace(optimizer=record.assignment), "aborted", None)
                self._aborted.add(record.number)
            if not (given := self._optimizer.next_data()):
                return None
            parameters = {name: given["parameters"][name] for name in self._plan.parameters}
            assignment = {key: given[key] for key in ("id", "pid", "trial", "count")}
            return Record(len(records) + 1, parameters, max(int(given["trial"]) - 1, 0), assignment=assignment)

    def require_finished(self) -> None:
        with _asking():
            status = self._optimizer.status()["status"]
        if status != "completed":
            raise IncompleteError(
                f"the sweep is not finished: Comet's Optimizer gives no more trials but says {status!r:.40}. "
                "Other agents may be running the last ones; repeat this command to check"
            )


def _for_comet(plan: SweepPlan) -> dict[str, Any]:
    """The file's own keys, with the metric and its objective always stated."""
    config = plan.model_dump(exclude_unset=True, exclude_none=True)
    for name, parameter in plan.parameters.items():
        own = config["parameters"][name] = parameter.model_dump(exclude_defaults=True)
        own |= {end: int(own[end]) for end in ("min", "max") if end in own and parameter.type == "integer"}
    config["spec"] = config.get("spec", {}) | {"metric": plan.spec.metric, "objective": plan.spec.objective}
    return config


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's errors have no common root, and their text can quote the key
        raise IncompleteError(
            f"the sweep is not finished: Comet's Optimizer did not answer, or refused ({type(error).__name__}); "
            "check the connection, the key and the id, then repeat this command to resume"
        ) from None
