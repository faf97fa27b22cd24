"""A trial in a process of its own, so that its crash, its memory and its GPU cap are its own.

Run as a module, this is that process. It exchanges pickles with the sweep over its standard input and output.
"""

import logging
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lizardseg.errors import LizardsegError
from lizardseg.training.tracking.runs import TRIAL, Pruned, Trial

Message = tuple[str, Any]
"""("rung", (number, metrics)), which awaits `answer`; or last, ("complete" | "pruned" | "failed", the error)."""


class Worker:
    """Runs `train(**arguments)` on the processors `cpus`, if any are given, and posts its messages to `inbox`."""

    def __init__(
        self,
        arguments: dict[str, Any],
        trial: Trial,
        judged: bool,
        cpus: Sequence[int],
        log: Path,
        inbox: "queue.SimpleQueue[tuple[Worker, Message]]",
    ) -> None:
        self.started = time.monotonic()
        with log.open("ab") as errors:  # in its own session, or Ctrl-C would count as its failure
            command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, start_new_session=True)
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()
        self.answer((arguments, trial, judged, cpus))

    def answer(self, value: object) -> None:
        assert self._process.stdin
        with suppress(OSError):
            pickle.dump(value, self._process.stdin)
            self._process.stdin.flush()

    def stop(self) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.stdin.close()  # type: ignore[union-attr]
        self._process.wait()

    def _listen(self, inbox: "queue.SimpleQueue[tuple[Worker, Message]]") -> None:
        assert self._process.stdout
        with self._process.stdout as messages:
            try:
                while (message := pickle.load(messages))[0] == "rung":
                    inbox.put((self, message))
            except (EOFError, pickle.UnpicklingError):
                message = ("failed", f"its process ended with status {self._process.wait()}; see its log")
        inbox.put((self, message))


def _work() -> None:
    outbox, answers = os.fdopen(os.dup(1), "wb"), queue.SimpleQueue[bool]()
    os.dup2(2, 1)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("lizardseg").setLevel(logging.INFO)
    arguments, trial, judged, cpus = pickle.load(sys.stdin.buffer)
    if cpus:
        os.sched_setaffinity(0, cpus)

    def listen() -> None:
        with suppress(EOFError):
            while True:
                answers.put(pickle.load(sys.stdin.buffer))
        os._exit(1)  # the sweep was killed

    def post(*message: Any) -> None:
        pickle.dump(message, outbox)
        outbox.flush()

    def judge(rung: int, metrics: dict[str, float]) -> bool:
        post("rung", (rung, metrics))
        return answers.get()

    threading.Thread(target=listen, daemon=True).start()
    TRIAL.set(replace(trial, judge=judge if judged else None))
    try:
        from lizardseg.training.counter.training import train

        train(**arguments)
        post("complete", "")
    except Pruned:
        post("pruned", "")
    except Exception as error:
        logging.exception("The trial failed.")
        post("failed", str(error) if isinstance(error, LizardsegError) else f"{type(error).__name__}; see its log")
    os._exit(0)  # an orderly exit would wait for the thread that holds the input


if __name__ == "__main__":
    _work()
