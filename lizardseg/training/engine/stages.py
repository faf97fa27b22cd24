"""The scheduler: takes one network through a list of stages, by step counts or by the clock, and resumes."""

import itertools
import json
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm import tqdm

from lizardseg.config import Stage
from lizardseg.errors import ConfigError
from lizardseg.files import atomic
from lizardseg.machine import cores
from lizardseg.training.engine.callbacks import Callback, Epoch
from lizardseg.training.engine.keras_callbacks import KerasCallbacks
from lizardseg.training.engine.trainer import Trainer

WARM_UP_STEPS = 40
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
Batch = tuple[np.ndarray, Any]  # inputs, and targets in the structure of the network's outputs


@dataclass(frozen=True)
class Task:
    """What one network is to learn.

    `batch(rng, stage, hard_negatives)` makes a training batch. `steps` holds, for each stage, the steps of each epoch.
    `mine(rng, network, epoch, hard_negatives)` runs before each epoch, counted from 0 over all stages, and returns the
    hard negatives to go on with: an (N, 4) array that starts empty and is saved with the checkpoint.
    `losses` and `metrics` are as for `keras.Model.compile`, but a dict of losses may name outputs that the network
    lacks. `validation` is for Keras's callbacks.
    """

    name: str
    losses: Any
    batch: Callable[[np.random.Generator, Stage, np.ndarray], Batch]
    steps: Sequence[Sequence[int]]
    seed: Sequence[int]
    mixed_precision: bool = False
    mine: Callable[[np.random.Generator, keras.Model, int, np.ndarray], np.ndarray] | None = None
    metrics: Any = None
    validation: Any = None


@dataclass(frozen=True)
class Outcome:
    """The last hard negatives, and a row for each epoch: its stage, steps, learning rate, loss and seconds."""

    hard_negatives: np.ndarray
    history: list[dict[str, Any]]

    @property
    def total_steps(self) -> int:
        return sum(row["steps"] for row in self.history)

    def steps(self, stage: int) -> tuple[int, ...]:
        return tuple(row["steps"] for row in self.history if row["stage"] == stage)


def planned_steps(stage: Stage, given: int | tuple[int, ...] | None, batches: float) -> tuple[int, ...]:
    """Each epoch's steps: as `given`, or enough for `stage.repeats` copies of a data set of so many `batches`."""
    if isinstance(given, tuple):
        return given
    return (given or math.ceil(max(stage.repeats * batches, stage.min_steps, 1) / stage.epochs),) * stage.epochs


def train_stages(
    network: keras.Model,
    task: Task,
    stages: Sequence[Stage],
    checkpoint: Path,
    deadline: float | None = None,
    callbacks: Sequence[Callback] = (),
) -> Outcome:
    """Train `network` in place, saving to `checkpoint` after each epoch and continuing from it if it exists.

    With a `deadline` (on `time.monotonic`) the epochs left share the time left and `task.steps` is not used. The
    learning rate depends only on the epoch and the steps taken, so the recorded counts repeat such a run exactly.
    Keras's `callbacks` hear what `KerasCallbacks` says; if one stops the training, the epochs left take no steps.
    The others hear of every epoch, those in the checkpoint too.
    """
    return _Scheduler(network, task, stages, checkpoint, callbacks).run(deadline)


class _Scheduler:
    def __init__(
        self, network: keras.Model, task: Task, stages: Sequence[Stage], checkpoint: Path, callbacks: Sequence[Callback]
    ) -> None:
        self._task, self._stages, self._checkpoint = task, stages, checkpoint
        self._epochs = [(number, epoch) for number, stage in enumerate(stages) for epoch in range(stage.epochs)]
        self._trainer = Trainer(network, stages, task.losses, task.metrics, task.seed, task.mixed_precision)
        of_keras = [callback for callback in callbacks if isinstance(callback, keras.callbacks.Callback)]
        self._keras = KerasCallbacks(of_keras, self._trainer, len(self._epochs), task.validation)
        self._listeners = [callback for callback in callbacks if callback not in of_keras]
        self._negatives, self._history = np.empty((0, 4)), list[dict[str, Any]]()

    def run(self, deadline: float | None) -> Outcome:
        if self._checkpoint.exists():
            self._resume()
        done = len(self._history)
        with (
            tqdm(total=len(self._epochs), initial=done, leave=False, disable=None, bar_format=_BAR, smoothing=0) as bar,
            self._keras.training(),
        ):
            while len(self._history) < len(self._epochs) and not self._keras.stopped:
                self._run_epoch(deadline, bar)
        if skipped := self._epochs[len(self._history) :]:
            idle = {**self._history[-1], "steps": 0, "seconds": 0.0}
            self._history += [{**idle, "stage": number, "epoch": epoch} for number, epoch in skipped]
            self._save()
        return Outcome(self._negatives, self._history)

    def _run_epoch(self, deadline: float | None, bar: tqdm) -> None:
        task, trainer, count = self._task, self._trainer, len(self._history)
        number, epoch = self._epochs[count]
        stage, began, key = self._stages[number], time.monotonic(), [*task.seed, number, epoch]
        bar.set_description_str(f"{task.name}, {stage.name}")
        if epoch == 0:
            trainer.begin(stage)
        until = deadline and began + (deadline - began) / (len(self._epochs) - count)
        if task.mine:
            self._negatives = task.mine(np.random.default_rng([*key, 2**31]), trainer.predictor, count, self._negatives)
        length = _EpochLength(began, until, 0 if until else task.steps[number][epoch])
        rate = self._keras.begin_epoch(count, _learning_rate(stage, epoch))
        with closing(_batches(task, stage, key, self._negatives)) as batches:
            steps, logs = self._take_steps(batches, length, rate, bar)
        if not math.isfinite(logs["loss"]):
            raise ConfigError(f"training diverged in stage {stage.name!r}; lower its learning_rate")
        trainer.publish()
        self._keras.end_epoch(count, rate, logs)
        row = {"stage": number, "epoch": epoch, "steps": steps, "learning_rate": rate, "loss": logs["loss"]}
        self._history.append({**row, "seconds": round(time.monotonic() - began, 2)})
        self._save()
        self._announce(count + 1, trainer.network)

    def _take_steps(
        self, batches: Iterator[Batch], length: "_EpochLength", rate: float, bar: tqdm
    ) -> tuple[int, dict[str, float]]:
        """The steps taken, and the means of their loss and metrics. It stops if the loss is not finite."""
        optimizer = self._trainer.optimizer
        taken = int(optimizer.iterations)  # in this stage
        steps, means, done = 0, {"loss": 0.0}, length.share_done(0)
        while done < 1 and math.isfinite(means["loss"]) and not self._keras.stopped:
            if taken + steps < WARM_UP_STEPS:
                optimizer.learning_rate = rate * (taken + steps + 1) / WARM_UP_STEPS
            self._keras.begin_step(steps)
            for name, value in self._trainer.step(*next(batches)).items():
                means[name] = (steps * means.get(name, 0.0) + value) / (steps + 1)
            self._keras.end_step(steps, means)
            steps += 1
            done = length.share_done(steps)
            bar.set_postfix_str(f"loss {means['loss']:.3f}", refresh=False)
            bar.update(len(self._history) + min(done, 1) - bar.n)
        return steps, means

    def _announce(self, count: int, network: keras.Model | None) -> None:
        row = self._history[count - 1]
        for listener in self._listeners:
            listener(Epoch(self._checkpoint.stem, count, {**row, "stage": self._stages[row["stage"]].name}, network))

    def _save(self) -> None:
        values = (variable.numpy() for variable in self._trainer.state)
        with atomic(self._checkpoint) as draft:
            np.savez(draft, *values, negatives=self._negatives, history=json.dumps(self._history))

    def _resume(self) -> None:
        with np.load(self._checkpoint) as saved:
            for number, variable in enumerate(self._trainer.state):
                variable.assign(saved[f"arr_{number}"])
            self._negatives, self._history = saved["negatives"], json.loads(str(saved["history"]))
        self._trainer.publish()
        for count in range(1, len(self._history) + 1):
            self._announce(count, None)


@dataclass(frozen=True)
class _EpochLength:
    """An epoch lasts `until` a time, if there is one, or else for so many `steps`."""

    began: float
    until: float | None
    steps: int

    def share_done(self, steps: int) -> float:
        if self.until:
            return (time.monotonic() - self.began) / max(self.until - self.began, 1e-9) if steps else 0
        return steps / self.steps if self.steps else 1


def _learning_rate(stage: Stage, epoch: int) -> float:
    """With decay, the value of a straight line down to zero at the middle of the epoch."""
    return stage.learning_rate * (1 - epoch / stage.epochs - 0.5 / stage.epochs if stage.decay else 1)


def _batches(task: Task, stage: Stage, key: list[int], negatives: np.ndarray) -> Generator[Batch, None, None]:
    """Batches in order, made ahead by threads. Each has a generator of its own, so timing changes nothing."""
    makers = min(max(cores() // 4, 1), 4)  # more would only wait for the interpreter
    with ThreadPoolExecutor(makers) as threads:
        jobs = (
            threads.submit(task.batch, np.random.default_rng([*key, step, 1]), stage, negatives)
            for step in itertools.count()
        )
        ahead = deque(itertools.islice(jobs, makers + 1))
        for job in jobs:
            yield ahead.popleft().result()
            ahead.append(job)
