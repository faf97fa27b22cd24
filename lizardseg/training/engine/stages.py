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
from lizardseg.training.engine.callbacks import Epoch, EpochCallback
from lizardseg.training.engine.optimizers import build_optimizer

WARM_UP_STEPS = 40
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
Batch = tuple[np.ndarray, dict[str, np.ndarray]]


@dataclass(frozen=True)
class Task:
    """What one network is to learn.

    `batch(rng, stage, hard_negatives)` makes a training batch. `steps` holds, for each stage, the steps of each epoch.
    `mine(rng, network, epoch, hard_negatives)` runs before each epoch, counted from 0 over all stages, and returns the
    hard negatives to go on with: an (N, 4) array that starts empty and is saved with the checkpoint.
    """

    name: str
    losses: dict[str, Callable[..., Any]]
    batch: Callable[[np.random.Generator, Stage, np.ndarray], Batch]
    steps: Sequence[Sequence[int]]
    seed: Sequence[int]
    mixed_precision: bool = False
    mine: Callable[[np.random.Generator, keras.Model, int, np.ndarray], np.ndarray] | None = None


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
    callbacks: Sequence[EpochCallback] = (),
) -> Outcome:
    """Train `network` in place, saving to `checkpoint` after each epoch and continuing from it if it exists.

    With a `deadline` (on `time.monotonic`) the epochs left share the time left and `task.steps` is not used. The
    learning rate depends only on the epoch and the steps taken, so the recorded counts repeat such a run exactly.
    The `callbacks` hear of every epoch, those in the checkpoint too.
    """
    state, negatives, history = _load_checkpoint(checkpoint) if checkpoint.exists() else ([], np.empty((0, 4)), [])
    if state:
        network.set_weights(state[: len(network.weights)])

    def announce(count: int, trained: keras.Model | None) -> None:
        row = history[count - 1]
        for callback in callbacks:
            callback(Epoch(checkpoint.stem, count, {**row, "stage": stages[row["stage"]].name}, trained))

    for count in range(1, len(history) + 1):
        announce(count, None)
    epochs = [(number, epoch) for number, stage in enumerate(stages) for epoch in range(stage.epochs)]
    with tqdm(total=len(epochs), initial=len(history), leave=False, disable=None, bar_format=_BAR, smoothing=0) as bar:

        def progress(share: float, loss: float) -> None:
            bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            bar.update(len(history) + min(share, 1) - bar.n)

        for number, remaining in itertools.groupby(epochs[len(history) :], lambda pair: pair[0]):
            stage = stages[number]
            bar.set_description_str(f"{task.name}, {stage.name}")
            copy, variables = training_copy(network, task, stage, number)
            if history and history[-1]["stage"] == number:
                for variable, value in zip(variables, state, strict=True):
                    variable.assign(value)
            for _, epoch in remaining:
                began, key = time.monotonic(), [*task.seed, number, epoch]
                until = deadline and began + (deadline - began) / (len(epochs) - len(history))
                if task.mine:
                    negatives = task.mine(np.random.default_rng([*key, 2**31]), copy, len(history), negatives)
                length = _EpochLength(began, until, 0 if until else task.steps[number][epoch])
                rate, taken = _learning_rate(stage, epoch), sum(Outcome(negatives, history).steps(number))
                with closing(_batches(task, stage, key, negatives)) as batches:
                    steps, loss = _train_epoch(copy, batches, length, rate, taken, progress)
                if not math.isfinite(loss):
                    raise ConfigError(f"training diverged in stage {stage.name!r}; lower its learning_rate")
                row = {"stage": number, "epoch": epoch, "steps": steps, "learning_rate": rate, "loss": loss}
                history.append({**row, "seconds": round(time.monotonic() - began, 2)})
                _save_checkpoint(checkpoint, variables, negatives, history)
                announce(len(history), copy)
            network.set_weights(copy.get_weights())
    return Outcome(negatives, history)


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


def _train_epoch(
    network: keras.Model,
    batches: Iterator[Batch],
    length: _EpochLength,
    rate: float,
    taken: int,
    progress: Callable[[float, float], None],
) -> tuple[int, float]:
    """The steps taken and their mean loss; it stops if that is not finite. The stage has `taken` steps before these."""
    steps, loss, done = 0, 0.0, length.share_done(0)
    while done < 1 and math.isfinite(loss):
        if steps == 0 or taken + steps < WARM_UP_STEPS:
            network.optimizer.learning_rate = rate * min((taken + steps + 1) / WARM_UP_STEPS, 1)
        steps += 1
        loss += (float(network.train_on_batch(*next(batches), return_dict=True)["loss"]) - loss) / steps
        done = length.share_done(steps)
        progress(done, loss)
    return steps, loss


def _save_checkpoint(
    path: Path, variables: Sequence[keras.Variable], negatives: np.ndarray, history: list[dict[str, Any]]
) -> None:
    with atomic(path) as draft:
        np.savez(draft, *(v.numpy() for v in variables), notes=negatives, history=json.dumps(history))


def _load_checkpoint(path: Path) -> tuple[list[np.ndarray], np.ndarray, list[dict[str, Any]]]:
    """The variables' values, the hard negatives and the history."""
    with np.load(path) as saved:
        values = [saved[f"arr_{i}"] for i in range(len(saved) - 2)]
        return values, saved["notes"], json.loads(str(saved["history"]))


def training_copy(
    network: keras.Model, task: Task, stage: Stage, number: int
) -> tuple[keras.Model, list[keras.Variable]]:
    """A compiled copy of the network with the stage's dropout and precision, and all its state, weights first."""
    seeds = np.random.default_rng([*task.seed, number])

    def copy(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config()
        if isinstance(layer, keras.layers.Dropout):
            config |= {"rate": stage.dropout, "seed": int(seeds.integers(2**31))}
        if "kernel_initializer" in config:
            config["kernel_initializer"] = "zeros"
        return type(layer).from_config(config | {"dtype": "mixed_bfloat16" if task.mixed_precision else "float32"})

    clone = keras.models.clone_model(network, clone_function=copy)
    clone.set_weights(network.get_weights())
    optimizer = build_optimizer(stage, clone.trainable_variables, task.mixed_precision)
    losses = {name: task.losses[name] for name in clone.output}
    # TensorFlow's own graphs beat XLA on a CPU, but JAX without it runs one operation at a time.
    clone.compile(optimizer, losses, jit_compile=keras.backend.backend() == "jax", auto_scale_loss=False)
    random_state = [v for layer in clone.layers if isinstance(layer, keras.layers.Dropout) for v in layer.variables]
    return clone, [*clone.weights, *random_state, *optimizer.variables]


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
