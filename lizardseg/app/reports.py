"""Keeping report.html as current as the answers."""

import threading
import time
from pathlib import Path

from lizardseg.app.session import Session
from lizardseg.errors import LizardsegError
from lizardseg.survey.results import load_results

FILE_NAME = "report.html"
AFTER_IDLE_S, AT_LEAST_EVERY_S = 3, 60


class CurrentReport:
    """`error` says why the last rebuild failed, if it did. Hold `lock` to keep a rebuild from running."""

    def __init__(self, session: Session) -> None:
        self._session, self.lock = session, threading.RLock()
        self.path: Path = session.folder / FILE_NAME
        self.error = ""
        self._built_at = time.monotonic()
        store = session.store.path
        behind = not self.path.is_file() or (store.is_file() and store.stat().st_mtime > self.path.stat().st_mtime)
        self._shows_change_at = None if behind else session.changed_at

    @property
    def is_behind(self) -> bool:
        return self._shows_change_at != self._session.changed_at

    def rebuild_if_due(self) -> None:
        """In a pause between answers, or now and then if there is none."""
        now = time.monotonic()
        if self.is_behind and (
            now - self._session.changed_at > AFTER_IDLE_S or now - self._built_at > AT_LEAST_EVERY_S
        ):
            self.rebuild()

    def rebuild(self) -> None:
        """Unless it is current. While there is no count to review, the report is left alone."""
        from lizardseg.survey.report.reporting import write_report  # It is slow to import.

        with self.lock:
            if self._session.results is None or not (self.is_behind or self.error):
                return
            changed_at = self._session.changed_at
            try:
                write_report(load_results(self._session.folder), None, False, None)
                self.error = ""
            except (LizardsegError, OSError) as error:
                self.error = str(error)
            self._shows_change_at, self._built_at = changed_at, time.monotonic()
