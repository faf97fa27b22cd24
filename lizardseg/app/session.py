"""What one run of the application holds: the store, the count, and the changes that can be undone."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from lizardseg.app.images import Images
from lizardseg.app.project import WORK, Project
from lizardseg.app.viewing.tiles import Tiles
from lizardseg.errors import ConfigError
from lizardseg.labels.decisions import Change, ChangedSinceError, Decisions, ReviewRecord, Source, standing
from lizardseg.survey.results import Results
from lizardseg.survey.review.ledger import Ledger

_UNDO_STEPS = 1000
_Record = TypeVar("_Record", bound=ReviewRecord)


class Session:
    """Hold `lock` to use it. `project` is None in a plain review, and `results` while there is no count to review.

    `version` goes up with every change. A page says which version it showed, and may change nothing unless that is the
    present one, so no tab acts on what another has changed. `why_no_review` explains `results` of None.
    """

    def __init__(self, folder: Path, images: Images, project: Project | None = None) -> None:
        self.folder, self.images, self.project = folder, images, project
        self.tiles = Tiles(images, folder / WORK / "overviews")
        self.lock, self.store = threading.RLock(), Decisions(folder)
        self.version, self.changed_at = 0, time.monotonic()
        self.results: Results | None = None
        self.why_no_review = ""
        self._ledger: Ledger | None = None
        self._records = {record.id: record for record in self.store.read()}
        self._step: list[Change] = []
        self._history: dict[int, list[Change]] = {}

    def show_count(self, ledger: Ledger | None, why_not: str = "") -> None:
        """Put a count up for review, or take it down."""
        self.results, self._ledger, self.why_no_review = ledger.results if ledger else None, ledger, why_not
        if ledger:
            self.images.include(ledger.results.inputs)
        self._records = {record.id: record for record in self.store.read()}
        self.version += 1

    @property
    def ledger(self) -> Ledger:
        if self.results is None:
            raise ConfigError(self.why_no_review)
        self._ledger = self._ledger or Ledger(self.results)
        return self._ledger

    @property
    def classes(self) -> list[str]:
        counted = self.results.classes if self.results else ()
        return list(dict.fromkeys([*(self.project.classes if self.project else ()), *counted]))

    def require_class(self, label: str | None) -> None:
        if label is not None and label not in self.classes:
            raise ConfigError("This survey has no such class.")

    def require_project(self) -> Project:
        if self.project is None:
            raise ConfigError("This is a review of a finished count. To mark and train, run “lizardseg label”.")
        return self.project

    def change_project(self, **fields: Any) -> None:
        project = self.require_project().model_copy(update=fields)
        project.save(self.folder)
        self.project = project
        self.version += 1

    def records(self, kind: type[_Record]) -> list[tuple[int, _Record]]:
        """The standing records of a kind on the survey's images, oldest first, each with its image's number."""
        records = standing([record for _, record in sorted(self._records.items()) if isinstance(record, kind)])
        sources: set[Source] = {record.source for record in records}
        numbers = {source: self.images.number_of(source) for source in sources}
        return [(number, record) for record in records if (number := numbers[record.source]) is not None]

    def record(self, record_id: int, kind: type[_Record]) -> _Record:
        record = self._records.get(record_id)
        if not isinstance(record, kind):
            raise ChangedSinceError("That answer is no longer there.")
        return record

    @contextmanager
    def acting(self, version_shown: int) -> Iterator[list[Change]]:
        """Hold the session for one thing that the person did, and yield the list that its changes go into.

        `undo` then knows them by the `version` that they led to.
        """
        with self.lock:
            if version_shown != self.version:
                raise ChangedSinceError("Something changed meanwhile, perhaps in another tab. Please look again.")
            self._step = []
            try:
                yield self._step
            finally:
                if self._step:
                    self.version, self.changed_at = self.version + 1, time.monotonic()
                    self._history[self.version] = self._step
                    if len(self._history) > _UNDO_STEPS:
                        del self._history[min(self._history)]

    def commit(self, changes: Iterable[Change]) -> None:
        """Store changes, all or none, within `acting`."""
        self._note(self.store.apply(changes))
        self._ledger = None

    def note_added(self, records: Iterable[ReviewRecord]) -> None:
        """Take note, within `acting`, of what the ledger has stored."""
        self._note([Change(None, record) for record in records])

    def _note(self, changes: list[Change]) -> None:
        for before, after in changes:
            if after:
                self._records[after.id] = after
            elif before:
                del self._records[before.id]
        self._step += changes

    def undo(self, step: int) -> None:
        """Reverse one step and no other. To redo it, undo the undoing."""
        if step not in self._history:
            raise ChangedSinceError("That is too long ago to undo. Change it under “My answers”.")
        self.commit(Change(after, before) for before, after in reversed(self._history[step]))

    def forget_history(self) -> None:
        self._history.clear()
        self._step.clear()
        self.changed_at = time.monotonic()
