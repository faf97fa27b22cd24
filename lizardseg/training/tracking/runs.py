"""The scaffold of every training: its clock, its workshop, and its record, in its own folder and, if asked, in Comet.

run = Run(out, minutes, comet)  # first of all: it starts the clock and checks these three
...  # read and check the input
with run.unclocked():
    weights = encoder_weights(source)
with run.working(config, cache.key) as config:  # Keras may be imported from here on
    until = run.deadline and run.deadline - seconds_for_scoring
    train_stages(network, lesson, config.stages, run.workshop / "detector.npz", until)  # records each epoch
    run.show(Sample(...) for image in held_out)
    run.finish(stored_config, scores, tally)
    write_json(run.out / "model.json", ...)  # last; leaving the block sends the folder's files to Comet
"""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from lizardseg.config import AnyConfig, flatten
from lizardseg.files import PathLike, write_json, write_table
from lizardseg.imagery import write_picture
from lizardseg.metrics.scores import Tally
from lizardseg.training.engine import backend
from lizardseg.training.engine.checkpoints import check_model_out, deadline_of, workshop
from lizardseg.training.tracking.comet import Comet, check_comet
from lizardseg.training.tracking.figures import Sample, draw_curves, draw_sample, precision_recall

CLOSING_S = {None: 1.5, "offline": 4.0, "online": 20.0}  # kept back from a budget, for the plot and for Comet
MOST_SAMPLES = 8


@dataclass(frozen=True)
class Trial:
    """What a sweep adds to a run: its `parameters`, and the `assignment` if they are from Comet's Optimizer.

    `shared` are the settings to use wherever validation data is chosen or made, so that all trials sit the same exams.
    `judge(rung, metrics)` is shown validation metrics part-way, and returns whether to stop. A `rehearsal` stops,
    with Rehearsed, before anything is written.
    """

    parameters: Mapping[str, Any] = field(default_factory=dict)
    shared: Mapping[str, Any] = field(default_factory=dict)
    assignment: Mapping[str, Any] | None = None
    judge: Callable[[int, dict[str, float]], bool] | None = None
    rehearsal: bool = False


class Rehearsed(Exception):
    """The input is good. Its `args` are everything that decides the outcome."""


class Pruned(Exception):
    """A sweep has stopped this run. Its metrics so far are in its folder."""


TRIAL: ContextVar[Trial | None] = ContextVar("trial", default=None)
CURRENT: ContextVar["Run | None"] = ContextVar("run", default=None)


class Run:
    """One training into the folder `out`. Raises a LizardsegError if `out`, `minutes` or `comet` will not do.

    `deadline`, on `time.monotonic` and None without a budget, is when the caller's own work must be over; the time for
    `finish` and for Comet is already taken off. `workshop` is the folder for checkpoints. `fold` labels the epochs
    that follow. `after_epoch(student, epochs_done)`, if set, is called after each epoch that is trained.
    """

    workshop: Path

    def __init__(self, out: PathLike, minutes: float | None = None, comet: str | None = None) -> None:
        self.out, self._started, self._minutes, self._mode = Path(out), time.monotonic(), minutes, check_comet(comet)
        self._end = deadline_of(self._started, minutes)
        check_model_out(self.out)
        self.trial, self.fold = TRIAL.get() or Trial(), "fold-1"
        self.after_epoch: Callable[[Any, int], None] | None = None
        self._history, self._metrics = list[dict[str, Any]](), dict[str, float]()
        self._comet: Comet | None = None

    @property
    def deadline(self) -> float | None:
        return self._end and self._end - CLOSING_S[self._mode]

    @contextmanager
    def unclocked(self) -> Iterator[None]:
        """Leave a download out of the budget."""
        began = time.monotonic()
        yield
        paused = time.monotonic() - began
        self._started, self._end = self._started + paused, self._end and self._end + paused

    @contextmanager
    def working(self, config: AnyConfig, *identity: object) -> Iterator[AnyConfig]:
        """Open the workshop and Comet, start Keras, and yield the config with `mixed_precision` decided.

        `identity` is whatever else decides the outcome, such as a hash of the data: a killed run resumes only if it is
        the same.
        """
        identity = (config, self._minutes, *identity)
        if self.trial.rehearsal:
            raise Rehearsed(*identity)
        with workshop(self.out, identity, self._started) as (self.workshop, spent):
            self._end = self._end and self._end - spent
            self._comet = Comet(self._mode, self.out, self.trial.assignment) if self._mode else None
            token = CURRENT.set(self)
            try:
                config = backend.start(config)
                import_module("matplotlib.figure")  # now, so that its time is not an unknown at the end
                self._config = config.model_dump(mode="json")
                self._send("log_parameters", {**self.trial.parameters, **_parameters(self._config)})
                yield config
                for path in sorted(path for path in self.out.iterdir() if path.is_file()):
                    self._send("log_model", "lizardseg", str(path.resolve()), path.name, copy_to_tmp=False)
            finally:
                CURRENT.reset(token)
                if self._comet:
                    self._comet.close(self._end)

    def epoch(self, network: str, row: Mapping[str, Any]) -> None:
        """Record an epoch. `train_stages` does this, with its checkpoint's stem as the `network`."""
        self._history.append({"run": self.fold, "network": network, **row})
        own = [past for past in self._history if (past["run"], past["network"]) == (self.fold, network)]
        values = {f"{self.fold}/{network}/{row['stage']}/{name}": row[name] for name in ("loss", "learning_rate")}
        self._send("log_metrics", values, step=sum(past["steps"] for past in own), epoch=len(own))

    def score(self, scores: Mapping[str, Any], part: str = "") -> None:
        """Record the numbers among validation `scores` as `val_NAME`, or for a fold as `PART/val_NAME`."""
        values = {f"{part}{'/' * bool(part)}{name}": value for name, value in _metrics(scores).items()}
        self._metrics |= values
        self._send("log_metrics", values)

    def checkpoint(self, rung: int, scores: Mapping[str, Any]) -> None:
        """Show a sweep the validation scores so far. Raises Pruned, with those as the result, if it stops the run."""
        if self.trial.judge and self.trial.judge(rung, _metrics(scores)):
            self._send("add_tag", "pruned")
            self.finish(self._config, scores)
            raise Pruned

    def show(self, samples: Iterable[Sample]) -> None:
        """Send Comet the first few sample predictions. Without Comet none is made, so pass a generator."""
        for number, sample in enumerate(itertools.islice(samples, MOST_SAMPLES if self._comet else 0), 1):
            path = self.workshop.resolve() / f"sample-{number}.png"
            write_picture(path, draw_sample(sample))
            self._send("log_image", str(path), path.stem)

    def finish(self, config: Mapping[str, Any], scores: Mapping[str, Any], tally: Tally | None = None) -> None:
        """Write config.yaml, history.csv, metrics.json and curves.png.

        `config` is the dumped config that repeats the run, `scores` are the validation scores, and `tally` gives the
        precision-recall curve.
        """
        self.score(scores)
        text = yaml.safe_dump(dict(config), sort_keys=False, default_flow_style=None)
        (self.out / "config.yaml").write_text(text, encoding="utf-8")
        write_table(self.out / "history.csv", [*self._history[0]], [[*row.values()] for row in self._history])
        write_json(self.out / "metrics.json", self._metrics)
        curve = precision_recall(tally) if tally else None
        draw_curves(self.out / "curves.png", self._history, curve, scores)
        self._send("log_image", str(self.out.resolve() / "curves.png"), "curves")
        if curve:
            self._send("log_curve", "precision-recall", curve[1].tolist(), curve[0].tolist())

    def _send(self, method: str, *arguments: Any, **options: Any) -> None:
        if self._comet:
            self._comet.send(method, *arguments, **options)


def _metrics(scores: Mapping[str, Any]) -> dict[str, float]:
    numbers = {name: value for name, value in scores.items() if isinstance(value, int | float)}
    return {f"val_{name}": v for name, v in numbers.items() if not isinstance(v, bool) and math.isfinite(v)}


def _parameters(config: Mapping[str, Any]) -> dict[str, Any]:
    """With the keys that `--set` takes."""
    return flatten({**config, "stages": dict(enumerate(config["stages"]))})
