"""The scheduler: takes one network through a list of stages, by step counts or by the clock, and resumes."""

import itertools
import json
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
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
from lizardseg.predict.runtime import cores
from lizardseg.training.engine.optimizers import build_optimizer
from lizardseg.training.tracking.runs import CURRENT

WARM_UP_STEPS = 40
Batch = tuple[np.ndarray, dict[str, np.ndarray]]


@dataclass(frozen=True)
class Lesson:
    """What one network is to learn.

    `batch(rng, stage, notes)` makes a training batch. `steps` holds, for each stage, the steps of each epoch.
    `review(rng, network, epoch, notes)` runs before each epoch, counted over all stages, and returns new `notes`:
    an array, such as hard negatives, that is saved with the checkpoint.
    """

    name: str
    losses: dict[str, Callable[..., Any]]
    batch: Callable[[np.random.Generator, Stage, np.ndarray], Batch]
    steps: Sequence[Sequence[int]]
    seed: Sequence[int]
    notes: np.ndarray
    review: Callable[[np.random.Generator, keras.Model, int, np.ndarray], np.ndarray] | None = None
    mixed_precision: bool = False


@dataclass(frozen=True)
class Outcome:
    """The last `notes`, and a row for each epoch: its stage, steps, learning rate, loss and seconds."""

    notes: np.ndarray
    history: list[dict[str, Any]]

    def steps(self, stage: int) -> tuple[int, ...]:
        return tuple(row["steps"] for row in self.history if row["stage"] == stage)


def planned_steps(stage: Stage, given: int | tuple[int, ...] | None, batches: float) -> tuple[int, ...]:
    """Each epoch's steps: as `given`, or enough for `stage.repeats` copies of a data set of so many `batches`."""
    if isinstance(given, tuple):
        return given
    return (given or math.ceil(max(stage.repeats * batches, stage.min_steps, 1) / stage.epochs),) * stage.epochs


def train_stages(
    network: keras.Model, lesson: Lesson, stages: Sequence[Stage], checkpoint: Path, deadline: float | None = None
) -> Outcome:
    """Train `network` in place, saving to `checkpoint` after each epoch and continuing from it if it exists.

    With a `deadline` (on `time.monotonic`) the epochs left share the time left and `lesson.steps` is not used. The
    learning rate depends only on the epoch and the steps taken, so the recorded counts repeat such a run exactly.
    Within `Run.working`, each epoch is recorded under the checkpoint's stem.
    """
    notes, history, state, run = lesson.notes, [], [], CURRENT.get()

    def record(rows: list[dict[str, Any]]) -> None:
        for row in rows if run else ():
            assert run
            run.epoch(checkpoint.stem, {**row, "stage": stages[row["stage"]].name})

    if checkpoint.exists():
        with np.load(checkpoint) as saved:
            notes, history = saved["notes"], json.loads(str(saved["history"]))
            state = [saved[f"arr_{i}"] for i in range(len(saved) - 2)]
        network.set_weights(state[: len(network.weights)])
        record(history)
    epochs = [(number, epoch) for number, stage in enumerate(stages) for epoch in range(stage.epochs)]
    shape = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
    with tqdm(total=len(epochs), initial=len(history), leave=False, disable=None, bar_format=shape, smoothing=0) as bar:
        for number, remaining in itertools.groupby(epochs[len(history) :], lambda pair: pair[0]):
            stage = stages[number]
            bar.set_description_str(f"{lesson.name}, {stage.name}")
            student, variables = _student(network, lesson, stage, number)
            if history and history[-1]["stage"] == number:
                for variable, value in zip(variables, state, strict=True):
                    variable.assign(value)
            for _, epoch in remaining:
                began, key = time.monotonic(), [*lesson.seed, number, epoch]
                until = deadline and began + (deadline - began) / (len(epochs) - len(history))
                if lesson.review:
                    notes = lesson.review(np.random.default_rng([*key, 2**31]), student, len(history), notes)
                share = 1 - epoch / stage.epochs if stage.decay else 1
                rate = stage.learning_rate * (share - 0.5 / stage.epochs * stage.decay)
                taken = sum(row["steps"] for row in history if row["stage"] == number)
                steps, loss, done = 0, 0.0, 0.0
                with closing(_batches(lesson, stage, key, notes)) as batches:
                    while done < 1 and (until or steps < lesson.steps[number][epoch]):
                        if steps == 0 or taken + steps < WARM_UP_STEPS:
                            student.optimizer.learning_rate = rate * min((taken + steps + 1) / WARM_UP_STEPS, 1)
                        steps += 1
                        loss += (float(student.train_on_batch(*next(batches), return_dict=True)["loss"]) - loss) / steps
                        if not math.isfinite(loss):
                            raise ConfigError(f"training diverged in stage {stage.name!r}; lower its learning_rate")
                        done = (
                            (time.monotonic() - began) / max(until - began, 1e-9)
                            if until
                            else steps / lesson.steps[number][epoch]
                        )
                        bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                        bar.update(len(history) + min(done, 1) - bar.n)
                seconds = round(time.monotonic() - began, 2)
                history.append(
                    {
                        "stage": number,
                        "epoch": epoch,
                        "steps": steps,
                        "learning_rate": rate,
                        "loss": loss,
                        "seconds": seconds,
                    }
                )
                with atomic(checkpoint) as draft:
                    np.savez(draft, *(v.numpy() for v in variables), notes=notes, history=json.dumps(history))
                record(history[-1:])
                if run and run.after_epoch:
                    run.after_epoch(student, len(history))
            network.set_weights(student.get_weights())
    return Outcome(notes, history)


def _student(
    network: keras.Model, lesson: Lesson, stage: Stage, number: int
) -> tuple[keras.Model, list[keras.Variable]]:
    """A compiled copy of the network with the stage's dropout and precision, and all its state, weights first."""
    seeds = np.random.default_rng([*lesson.seed, number])

    def copy(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config()
        if isinstance(layer, keras.layers.Dropout):
            config |= {"rate": stage.dropout, "seed": int(seeds.integers(2**31))}
        if "kernel_initializer" in config:
            config["kernel_initializer"] = "zeros"
        return type(layer).from_config(config | {"dtype": "mixed_bfloat16" if lesson.mixed_precision else "float32"})

    student = keras.models.clone_model(network, clone_function=copy)
    student.set_weights(network.get_weights())
    optimizer = build_optimizer(stage, student.trainable_variables, lesson.mixed_precision)
    student.compile(
        optimizer, {name: lesson.losses[name] for name in student.output}, jit_compile=False, auto_scale_loss=False
    )
    random_state = [v for layer in student.layers if isinstance(layer, keras.layers.Dropout) for v in layer.variables]
    return student, [*student.weights, *random_state, *optimizer.variables]


def _batches(lesson: Lesson, stage: Stage, key: list[int], notes: np.ndarray) -> Generator[Batch, None, None]:
    """Batches in order, made ahead by threads. Each has a generator of its own, so timing changes nothing."""
    makers = min(max(cores() // 4, 1), 4)  # more would only wait for the interpreter
    with ThreadPoolExecutor(makers) as threads:
        jobs = (
            threads.submit(lesson.batch, np.random.default_rng([*key, step, 1]), stage, notes)
            for step in itertools.count()
        )
        ahead = deque(itertools.islice(jobs, makers + 1))
        for job in jobs:
            yield ahead.popleft().result()
            ahead.append(job)
