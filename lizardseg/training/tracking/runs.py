"""The scaffold of every training: its clock, its checkpoints, and its record, on disk and, if asked, in Comet.

run = Run(out, minutes, comet)  # first of all: it starts the clock and checks these three
...  # read and check the input
with run.unclocked():
    weights = encoder_weights(source)
with run.working(config, cache.key) as config:  # Keras may be imported from here on
    until = run.deadline and run.deadline - seconds_for_scoring
    train_stages(network, task, config.stages, run.checkpoints / "detector.npz", until, [run.epoch_logger()])
    run.log_previews(Preview(...) for image in held_out)
    run.finish(stored_config, scores, tally)
    write_json(run.out / "model.json", ...)  # last; leaving the block sends the folder's files to Comet
"""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from lizardseg.config import AnyConfig, flatten
from lizardseg.files import PathLike, write_json, write_table
from lizardseg.imagery import write_picture
from lizardseg.metrics.scores import Tally
from lizardseg.training.engine import backend
from lizardseg.training.engine.callbacks import Epoch, EpochCallback
from lizardseg.training.engine.checkpoints import check_model_out, checkpoint_folder, deadline_of
from lizardseg.training.tracking.comet import Comet, check_comet
from lizardseg.training.tracking.figures import Preview, draw_curves, draw_preview, precision_recall

CLOSING_S = {None: 1.5, "offline": 4.0, "online": 20.0}  # kept back from a budget, for the plot and for Comet
MOST_PREVIEWS = 8


class Run:
    """One training into the folder `out`. Raises a LizardsegError if `out`, `minutes` or `comet` will not do.

    A sweep adds the `parameters` that it chose, and their `assignment` if Comet's Optimizer did. `deadline`, on
    `time.monotonic` and None without a budget, is when the caller's own work must be over; the time for `finish` and
    for Comet is already taken off. `checkpoints` is a folder that lasts until the training is finished.
    """

    checkpoints: Path

    def __init__(
        self,
        out: PathLike,
        minutes: float | None = None,
        comet: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        assignment: Mapping[str, Any] | None = None,
    ) -> None:
        self.out, self._started, self._minutes, self._mode = Path(out), time.monotonic(), minutes, check_comet(comet)
        self._end = deadline_of(self._started, minutes)
        check_model_out(self.out)
        self._swept, self._assignment = parameters or {}, assignment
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
        """Open the checkpoints and Comet, start Keras, and yield the config with `mixed_precision` decided.

        `identity` is whatever else decides the outcome, such as a hash of the data: a killed run resumes only if it is
        the same.
        """
        identity = (config, self._minutes, *identity)
        with checkpoint_folder(self.out, identity, self._started) as (self.checkpoints, spent):
            self._end = self._end and self._end - spent
            self._comet = Comet(self._mode, self.out, self._assignment) if self._mode else None
            try:
                config = backend.start(config)
                import_module("matplotlib.figure")  # now, so that its time is not an unknown at the end
                self._config = config.model_dump(mode="json")
                self._send("log_parameters", {**self._swept, **_parameters(self._config)})
                yield config
                for path in sorted(path for path in self.out.iterdir() if path.is_file()):
                    self._send("log_model", "lizardseg", str(path.resolve()), path.name, copy_to_tmp=False)
            finally:
                if self._comet:
                    self._comet.close(self._end)

    def epoch_logger(self, fold: str = "fold-1") -> EpochCallback:
        """A callback for `train_stages` that records each epoch."""
        return partial(self._log_epoch, fold)

    def _log_epoch(self, fold: str, epoch: Epoch) -> None:
        self._history.append({"run": fold, "network": epoch.name, **epoch.logs})
        steps = sum(row["steps"] for row in self._history if (row["run"], row["network"]) == (fold, epoch.name))
        prefix = f"{fold}/{epoch.name}/{epoch.logs['stage']}"
        values = {f"{prefix}/{name}": epoch.logs[name] for name in ("loss", "learning_rate")}
        self._send("log_metrics", values, step=steps, epoch=epoch.number)

    def log_scores(self, scores: Mapping[str, Any], fold: str = "") -> None:
        """Record the numbers among validation `scores` as `val_NAME`, or for a fold as `FOLD/val_NAME`."""
        prefix = f"{fold}/" if fold else ""
        values = {prefix + name: value for name, value in validation_metrics(scores).items()}
        self._metrics |= values
        self._send("log_metrics", values)

    def finish_early(self, scores: Mapping[str, Any], tag: str) -> None:
        """Write the record of a training that is being stopped, with the scores so far as its result."""
        self._send("add_tag", tag)
        self.finish(self._config, scores)

    def log_previews(self, previews: Iterable[Preview]) -> None:
        """Send Comet the first few previews. Without Comet none is made, so pass a generator."""
        for number, preview in enumerate(itertools.islice(previews, MOST_PREVIEWS if self._comet else 0), 1):
            path = self.checkpoints.resolve() / f"sample-{number}.png"
            write_picture(path, draw_preview(preview))
            self._send("log_image", str(path), path.stem)

    def finish(self, config: Mapping[str, Any], scores: Mapping[str, Any], tally: Tally | None = None) -> None:
        """Write config.yaml, history.csv, metrics.json and curves.png.

        `config` is the dumped config that repeats the run, `scores` are the validation scores, and `tally` gives the
        precision-recall curve.
        """
        self.log_scores(scores)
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


def validation_metrics(scores: Mapping[str, Any]) -> dict[str, float]:
    """The finite numbers among `scores`, as `val_NAME`."""
    numbers = {name: value for name, value in scores.items() if isinstance(value, int | float)}
    return {f"val_{name}": v for name, v in numbers.items() if not isinstance(v, bool) and math.isfinite(v)}


def _parameters(config: Mapping[str, Any]) -> dict[str, Any]:
    """With the keys that `--set` takes."""
    return flatten({**config, "stages": dict(enumerate(config["stages"]))})
