"""Logging to Comet from a process of its own, which an outage can stall without stalling the training.

That also keeps comet_ml's hooks, threads and console output out of the user's process. Run as a module, this is that
process: it reads calls on an experiment from its input, a line of JSON each, and answers with a word a line.
"""

import json
import logging
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

from lizardseg.errors import ConfigError

log = logging.getLogger(__name__)
START_S, UPLOAD_S, ARCHIVE_S = 10, 90, 5  # the longest waits at the end, and the time that an archive takes
NO_KEY = "--comet online needs a key: set COMET_API_KEY, or use --comet offline"
# Left alone, comet_ml starts Sentry, patches Keras and reports on its own use.
_QUIET = {
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "COMET_DISABLE_AUTO_LOGGING": "1",
    "COMET_INTERNAL_REPORTING": "false",
    "COMET_DISABLE_ANNOUNCEMENT": "1",
    "COMET_LOGGING_HIDE_API_KEY": "true",
}
# And it uploads code, the git patch, the console and host details, for which it queries the cloud metadata address.
_OFF = (
    *("log_code", "log_graph", "log_git_metadata", "log_git_patch", "parse_args"),
    *(f"log_env_{part}" for part in ("details", "gpu", "host", "cpu", "network", "disk")),
    *("auto_log_co2", "auto_param_logging", "auto_metric_logging", "auto_output_logging"),
)


def check_comet(mode: str | None) -> str | None:
    """The mode in lower case. Raises ConfigError."""
    if mode is None:
        return None
    if str(mode).lower() not in ("online", "offline"):
        raise ConfigError(f"--comet must be online or offline, not {mode!r}")
    if not find_spec("comet_ml"):
        raise ConfigError("--comet needs comet_ml; install it with: pip install 'lizardseg[comet]'")
    return mode.lower()


def import_comet() -> Any:
    """comet_ml, with everything that it would do unasked turned off."""
    os.environ.update(_QUIET)
    hook = sys.excepthook
    comet_ml = import_module("comet_ml")
    sys.excepthook = hook
    return comet_ml


class Comet:
    """One experiment. What cannot be sent online is kept as an offline archive, under `out`/comet like the others.

    `assignment` is what Comet's Optimizer gave for this trial. Raises ConfigError if it is online and there is no key.
    """

    def __init__(self, mode: str, out: Path, assignment: Mapping[str, Any] | None = None) -> None:
        self._mode, self._out, self._calls = mode, out, list[str]()
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # a killed relay leaves its files
        self._relay = self._start(mode, assignment)
        if mode == "online" and self._heard() == "keyless":
            self._relay.communicate()
            raise ConfigError(NO_KEY)
        self._live = threading.Event()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def send(self, method: str, *arguments: Any, **options: Any) -> None:
        """Call a method of the experiment, without waiting. Files that it names must last until `close`."""
        self._calls.append(json.dumps([method, arguments, options]) + "\n")
        assert self._relay.stdin
        with suppress(OSError):
            self._relay.stdin.write(self._calls[-1])
            self._relay.stdin.flush()

    def close(self, deadline: float | None) -> None:
        """End the experiment. One that is online is given up in time to archive it by the `deadline`."""
        assert self._relay.stdin
        with suppress(OSError):
            self._relay.stdin.close()
        if self._mode == "online":
            # A run that is late already still gets a moment to reach a server that is well.
            now = time.monotonic()
            until = now + min(UPLOAD_S, max(deadline - ARCHIVE_S - now, ARCHIVE_S) if deadline else UPLOAD_S)
            self._listener.join(min(START_S, until - time.monotonic()))
            self._listener.join(until - time.monotonic() if self._live.is_set() else 0)
            if self._listener.is_alive():
                self._relay.kill()
        self._listener.join()
        failed = self._relay.wait()
        if failed and self._mode == "online":
            log.warning("Comet could not be reached, refused the key, or did not take everything in time.")
            with self._start("offline") as relay:
                relay.communicate("".join(self._calls))
            failed, self._mode = relay.returncode, "offline"
        self._scratch.cleanup()
        if failed:
            log.warning("Comet's archive could not be written; the run's own record is in %s.", self._out)
        elif self._mode == "offline":
            log.info("Send the run to Comet with: comet upload %s", self._out / "comet" / "*.zip")

    def _start(self, mode: str, assignment: Mapping[str, Any] | None = None) -> subprocess.Popen[str]:
        archives = self._scratch.name if mode == "online" else str(self._out.resolve() / "comet")
        job = json.dumps([mode, self._out.resolve().name, archives, assignment])
        # In its own session it outlives Ctrl-C, and ends the experiment. Its messages can quote the key.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, job],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env={**os.environ, "TMPDIR": self._scratch.name},
            start_new_session=True,
        )

    def _heard(self) -> str:
        assert self._relay.stdout
        return self._relay.stdout.readline().strip()

    def _listen(self) -> None:
        while address := self._heard():
            log.info("Logging to Comet: %s", address)
            self._live.set()


def _take_stdin() -> TextIO:
    """The input under a descriptor of its own, with the null device left in its place.

    On Windows a library that is being loaded, such as NumPy's, waits for ever if another thread is reading stdin.
    """
    taken = os.fdopen(os.dup(0))
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    return taken


def _relay(mode: str, name: str, archives: str, assignment: dict[str, Any] | None) -> bool:
    """Returns whether everything was logged."""
    calls: queue.SimpleQueue[str] = queue.SimpleQueue()
    answers, sys.stdout = sys.stdout, sys.stderr
    requests = _take_stdin()

    def read() -> None:
        for line in requests:
            calls.put(line)
        calls.put("")
        time.sleep(UPLOAD_S)  # the training may have been killed, and so be unable to end this process
        os._exit(1)

    threading.Thread(target=read, daemon=True).start()
    comet_ml, errors = import_comet(), list[logging.LogRecord]()
    watch = logging.Handler(logging.ERROR)  # most failures are only logged
    watch.emit = errors.append  # type: ignore[method-assign, assignment]
    logging.getLogger("comet_ml").addHandler(watch)
    options = {**dict.fromkeys(_OFF, False), "display_summary_level": 0, "offline_directory": archives}
    if mode == "online":
        answers.write("ready\n" if comet_ml.get_api_key(None, comet_ml.get_config()) else "keyless\n")
        answers.flush()
        experiment = comet_ml.Experiment(optimizer_data=assignment, **options)
        if not experiment.alive:
            return False
        answers.write(f"{experiment.url}\n")
        answers.flush()
    else:
        experiment = comet_ml.OfflineExperiment(**options)
    experiment.send_notification = lambda *_, **__: None  # its closing summary would carry the user's login name
    experiment.set_name(name)
    for line in iter(calls.get, ""):
        method, arguments, keywords = json.loads(line)
        getattr(experiment, method)(*arguments, **keywords)
    experiment.end()
    return not errors and not (mode == "online" and any(Path(archives).glob("*.zip")))  # of what it could not send


if __name__ == "__main__":
    try:
        os._exit(not _relay(*json.loads(sys.argv[1])))
    finally:
        os._exit(1)  # comet_ml's own exit hook would wait for the server again
