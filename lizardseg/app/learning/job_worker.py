"""The process that trains and counts for a project: `python -m lizardseg.app.learning.job_worker PROJECT`.

Both steps resume, so it may be killed at any time and started again.
"""

import logging
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import lizardseg
from lizardseg.app.learning.job_state import JobState, Stage, job_folder, load_job
from lizardseg.errors import LizardsegError
from lizardseg.files import locked
from lizardseg.survey.count.publishing import WORK as COUNT_WORK

REPORT_EVERY_S = 1
_NEARLY_DONE = 0.99


class _Progress(logging.Handler):
    """Keeps the job's file current: by the clock while training, and by the count's own reports after that."""

    def __init__(self, folder: Path, state: JobState) -> None:
        super().__init__()
        self._folder, self._state, self._saving = folder, state, threading.Lock()
        self._training_since = time.monotonic() - state.spent_s

    def emit(self, record: logging.LogRecord) -> None:
        if "share_searched" in (extra := vars(record)):
            self._state.share, self._state.left_s = extra["share_searched"], extra["left_s"]

    def enter(self, stage: Stage, error: str = "") -> None:
        with self._saving:
            self._state = self._state.model_copy(update={"stage": stage, "share": 0, "left_s": None, "error": error})
            self._state.save(self._folder)

    def keep_reporting(self) -> None:
        while True:
            with self._saving, suppress(OSError):  # On Windows, a file cannot be replaced while it is being read.
                state = self._state
                if state.stage == "training" and state.train and state.train["minutes"]:
                    budget_s, state.spent_s = 60 * state.train["minutes"], time.monotonic() - self._training_since
                    state.share, state.left_s = (
                        min(state.spent_s / budget_s, _NEARLY_DONE),
                        max(budget_s - state.spent_s, 0),
                    )
                if state.is_running:
                    state.save(self._folder)
            time.sleep(REPORT_EVERY_S)


def work(folder: Path) -> None:
    with locked(job_folder(folder)):
        state = load_job(folder)
        assert state
        state.pid = os.getpid()
        progress, log = _Progress(folder, state), logging.getLogger("lizardseg")
        log.handlers = [logging.StreamHandler(), progress]
        log.handlers[0].setLevel(logging.INFO)
        log.setLevel(logging.DEBUG)
        threading.Thread(target=progress.keep_reporting, daemon=True).start()
        try:
            if state.train and not Path(state.train["out"], "model.json").is_file():
                with locked(folder):
                    lizardseg.train(**state.train)
            progress.enter("counting")
            (folder / COUNT_WORK).mkdir(exist_ok=True)  # By this, `count` knows the folder for one of ours.
            lizardseg.count(**state.count)
            progress.enter("done")
        except (LizardsegError, OSError) as error:
            progress.enter("failed", str(error))


if __name__ == "__main__":
    work(Path(sys.argv[1]))
