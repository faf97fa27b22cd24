"""What a person decided in a review, kept in one SQLite file in the results folder.

Every entry names its image and place, so it means the same whichever count is beside it.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from lizardseg.errors import ResultsError
from lizardseg.files import PathLike
from lizardseg.imagery.identity import file_sample

FILE_NAME = "review.sqlite"
FORMAT_VERSION = 1

Verdict = Literal["confirmed", "rejected", "unsure"]
Box = tuple[float, float, float, float]


class Source(NamedTuple):
    """An image file. Its size in bytes and its `file_sample`, if recorded, tell it from another flight's."""

    name: str
    path: str
    width: int
    height: int
    size: int
    sample: str = ""

    def is_at(self, path: PathLike) -> bool:
        same_size = Path(path).is_file() and Path(path).stat().st_size == self.size
        return same_size and (not self.sample or self.sample == file_sample(path))

    def stored(self) -> str:
        """The text that rows are matched by, which has no sample where none was recorded."""
        return json.dumps(self if self.sample else self[:-1])


class Spot(NamedTuple):
    """A place on an image. A click has the score 0 and a box of one body length."""

    x: float
    y: float
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    score: float
    label: str

    @property
    def xy(self) -> tuple[float, float]:
        return self.x, self.y

    @property
    def box(self) -> Box:
        return self.xmin, self.ymin, self.xmax, self.ymax

    @property
    def length(self) -> float:
        return max(self.xmax - self.xmin, self.ymax - self.ymin)

    def surround(self) -> Box:
        """The ground that a decision on this spot vouches for."""
        margin = self.length / 4
        return self.xmin - margin, self.ymin - margin, self.xmax + margin, self.ymax + margin


@dataclass(frozen=True, kw_only=True)
class ReviewRecord:
    """`count` identifies the candidates that were on show, and `draw` the random order that brought this one up.

    `pending`: candidates on the ground that this entry covers which had no decision yet.
    """

    id: int = 0
    source: Source
    count: str
    draw: str = ""
    pending: tuple[Spot, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Decision(ReviewRecord):
    """A verdict on a candidate; on a click in a plot; or on a plot's leftover, which a later count did not find."""

    spot: Spot
    verdict: Verdict
    origin: Literal["candidate", "click", "leftover"]


@dataclass(frozen=True, kw_only=True)
class PlotSearch(ReviewRecord):
    """A finished plot: one `window` of a `grid` of (columns, rows) over the image.

    `ground`: the part of it that was searched, as WKB hex. `elsewhere`: boxes of candidates in other frames.
    """

    window: tuple[int, int, int, int]
    grid: tuple[int, int]
    ground: str
    elsewhere: tuple[Box, ...] = ()


_Record = TypeVar("_Record", bound=ReviewRecord)


def is_reviewed(folder: PathLike) -> bool:
    return (Path(folder) / FILE_NAME).is_file()


class Decisions:
    """The file. Each change is on disk when its call returns; reading never creates the file."""

    def __init__(self, folder: PathLike) -> None:
        self.path = Path(folder) / FILE_NAME

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path)) as db, db:
                version = db.execute("PRAGMA user_version").fetchone()[0]
                if version > FORMAT_VERSION:
                    raise ResultsError(f"{self.path}: format {version} is from a later release; upgrade lizardseg")
                if version == 0:
                    db.executescript(f"""BEGIN;
                        CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, source TEXT, kind TEXT, body TEXT);
                        CREATE TABLE IF NOT EXISTS designs (draw TEXT PRIMARY KEY, rates BLOB);
                        PRAGMA user_version = {FORMAT_VERSION}; COMMIT;""")
                yield db
        except (sqlite3.Error, ValueError, KeyError, TypeError) as error:
            raise ResultsError(f"{self.path}: cannot be used ({error}); check the disk, or restore a copy") from None

    def read(self) -> list[Decision | PlotSearch]:
        """Oldest first. Raises ResultsError if the file is damaged or from a later release."""
        if not self.path.is_file():
            return []
        with self._open() as db:
            return [_parse(*row) for row in db.execute("SELECT id, source, kind, body FROM entries ORDER BY id")]

    def add(self, entry: _Record) -> _Record:
        """Store an entry and return it with its id."""
        body = {name: value for name, value in vars(entry).items() if name not in ("id", "source")}
        row = (entry.source.stored(), "mark" if isinstance(entry, Decision) else "search", json.dumps(body))
        with self._open() as db:
            return replace(entry, id=db.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?)", row).lastrowid or 0)

    def remove(self, entry: ReviewRecord) -> None:
        with self._open() as db:
            db.execute("DELETE FROM entries WHERE id = ?", (entry.id,))

    def relink(self, moved: dict[Source, Source]) -> None:
        """Record where images are now."""
        with self._open() as db:
            rows = [(new.stored(), old.stored()) for old, new in moved.items()]
            db.executemany("UPDATE entries SET source = ? WHERE source = ?", rows)

    def design(self, draw: str) -> bytes | None:
        """The sampling rates that were fixed for a draw of plots, if it has begun."""
        if not self.path.is_file():
            return None
        with self._open() as db:
            row = db.execute("SELECT rates FROM designs WHERE draw = ?", (draw,)).fetchone()
        return row and row[0]

    def fix_design(self, draw: str, rates: bytes) -> None:
        with self._open() as db:
            db.execute("INSERT OR IGNORE INTO designs VALUES (?, ?)", (draw, rates))


def _parse(number: int, source: str, kind: str, text: str) -> Decision | PlotSearch:
    body = json.loads(text)
    body |= {"id": number, "source": Source(*json.loads(source)), "pending": tuple(Spot(*s) for s in body["pending"])}
    if kind == "mark":
        return Decision(**body | {"spot": Spot(*body["spot"])})
    return PlotSearch(**body | {name: tuple(body[name]) for name in ("window", "grid", "elsewhere")})
