"""A trial in a process of its own, so that its crash, its memory and its GPU cap are its own."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Literal

from lizardseg.errors import LizardsegError
from lizardseg.training.counter.options import TrainOptions
from lizardseg.training.counter.preparation import prepare_data
from lizardseg.training.tracking.runs import Run, validation_metrics

Ending = tuple[Literal["complete", "pruned", "failed"], str]
"""A trial's state, and the error if it failed."""

_sweep: Connection  # in a trial's process, its end of the pipe; a pool can hand that over only as it starts


@dataclass(frozen=True)
class Trial:
    """One training of a sweep: its swept `parameters`, and their `assignment` if they are from Comet's Optimizer.

    `validation_settings` are as in `TrainingData`. A `prunable` trial asks the sweep, part-way, whether to stop.
    """

    options: TrainOptions
    out: Path
    minutes: float | None
    comet: str | None
    parameters: Mapping[str, Any]
    assignment: Mapping[str, Any] | None
    validation_settings: Mapping[str, Any]
    prunable: bool


class Worker:
    """Runs a trial on the processors `cpus`, if any are given, with its output in `log`.

    The pool is the trial's alone, since a process that dies takes its whole pool with it.
    """

    def __init__(self, trial: Trial, cpus: Sequence[int], log: Path) -> None:
        self.started = time.monotonic()
        spawn, others = multiprocessing.get_context("spawn"), set(multiprocessing.active_children())
        self._pipe, theirs = spawn.Pipe()
        with theirs:
            self._pool = ProcessPoolExecutor(1, spawn, _start_process, (theirs, cpus, log))
            self._ending = self._pool.submit(_run_trial, trial)
        self._processes = set(multiprocessing.active_children()) - others

    @staticmethod
    def next_ready(workers: Iterable["Worker"]) -> "Worker":
        """Wait for one of them to ask a question or to end."""
        by_pipe: dict[Any, Worker] = {worker._pipe: worker for worker in workers}
        return by_pipe[wait(by_pipe)[0]]

    def question(self) -> tuple[int, dict[str, float]] | None:
        """The rung that the trial has reached and its metrics there, which await `answer`; None once it has ended."""
        with suppress(EOFError, OSError):
            rung, metrics = self._pipe.recv()
            return rung, metrics
        return None

    def answer(self, prune: bool) -> None:
        with suppress(OSError):  # it has died, which `ending` will tell
            self._pipe.send(prune)

    def ending(self) -> Ending:
        try:
            return self._ending.result()
        except BrokenProcessPool:
            self._pool.shutdown()
            status = "".join(f" with status {process.exitcode}" for process in self._processes)
            return "failed", f"its process ended{status}; see its log"

    def stop(self) -> None:
        for process in self._processes:
            process.kill()
        self._pool.shutdown()
        self._pipe.close()


class _Pruned(Exception):
    """The sweep has stopped this trial. Its metrics so far are in its folder."""


def _start_process(sweep: Connection, cpus: Sequence[int], log: Path) -> None:
    global _sweep
    _sweep = sweep
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # or Ctrl-C would count as the trial's failure
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("lizardseg").setLevel(logging.INFO)
    if cpus:
        os.sched_setaffinity(0, cpus)
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _run_trial(trial: Trial) -> Ending:
    with _sweep:  # closing it tells the sweep that the trial has ended
        try:
            _train(trial, _sweep)
        except _Pruned:
            return "pruned", ""
        except Exception as error:
            logging.exception("The trial failed.")
            return "failed", str(error) if isinstance(error, LizardsegError) else f"{type(error).__name__}; see its log"
    return "complete", ""


def _train(trial: Trial, sweep: Connection) -> None:
    run = Run(trial.out, trial.minutes, trial.comet, trial.parameters, trial.assignment)

    def stop_if_hopeless(rung: int, scores: dict[str, Any]) -> None:
        sweep.send((rung, validation_metrics(scores)))
        if sweep.recv():
            run.finish_early(scores, tag="pruned")
            raise _Pruned

    data = prepare_data(trial.options, trial.validation_settings, run.unclocked)
    with closing(data.corpus.cache), run.working(data.config, *data.identity()) as config:
        from lizardseg.training.counter.fitting import fit

        fit(data, config, run, stop_if_hopeless if trial.prunable else None)
