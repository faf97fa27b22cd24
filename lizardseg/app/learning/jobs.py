"""Training and counting in a process of their own, which outlives the page and resumes after a restart."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from lizardseg.app.learning.job_state import JobState, job_folder, load_job
from lizardseg.errors import OutputError
from lizardseg.files import locked

_WORKER = "lizardseg.app.learning.job_worker"
_END_WAIT_S = 10
# Ctrl-C then reaches only the application, which pauses the job.
_APART: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


class Jobs:
    """A project's one job at a time. `state` is as of the last `poll`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._log = folder, job_folder(folder) / "log.txt"
        self._process: subprocess.Popen[bytes] | None = None
        self.state = load_job(folder)

    @property
    def is_running(self) -> bool:
        return bool(self.state and self.state.is_running)

    def _has_worker(self) -> bool:
        """It may be one that an earlier run of the application left behind."""
        if self._process:
            return self._process.poll() is None
        try:
            with locked(job_folder(self._folder)):
                return False
        except OutputError:
            return True

    def start(self, train: dict[str, Any] | None, count: dict[str, Any]) -> None:
        state = JobState(stage="training" if train else "counting", train=train, count=count)
        state.save(self._folder)
        self.state = state
        self._log.unlink(missing_ok=True)
        self.resume()

    def resume(self) -> None:
        """See that a job which is unfinished has a worker."""
        if self.is_running and not self._has_worker():
            with self._log.open("ab") as log:
                command = [sys.executable, "-P", "-m", _WORKER, str(self._folder)]
                self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **_APART)

    def poll(self) -> None:
        """A job counts as running until its worker has gone, and has let go of the folder."""
        if not self.is_running:
            return
        working, state = self._has_worker(), load_job(self._folder) or self.state
        assert state
        if state.is_running and not working:
            error = f"It ended without a word, perhaps for lack of memory. See {self._log}"
            state = state.model_copy(update={"stage": "failed", "error": error})
            state.save(self._folder)
        if state.is_running == working:
            self.state = state

    def pause(self) -> None:
        """End the worker, and leave the job to be resumed."""
        if self._process:
            self._process.kill()
            self._process.wait()
        elif self.is_running and self._has_worker() and (state := load_job(self._folder)) and state.pid:
            with suppress(ProcessLookupError):
                os.kill(state.pid, signal.SIGTERM)
            until = time.monotonic() + _END_WAIT_S
            while self._has_worker() and time.monotonic() < until:
                time.sleep(0.1)
        self.state = load_job(self._folder)

    def stop(self) -> None:
        self.pause()
        if self.state and self.state.is_running:
            self.state = self.state.model_copy(update={"stage": "stopped"})
            self.state.save(self._folder)
