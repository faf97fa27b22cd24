"""What a person decided in a review, kept in one SQLite file in the results folder.

Every entry names its image and place, so it means the same whichever count is beside it.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, get_args

from lizardseg.errors import ResultsError
from lizardseg.files import PathLike
from lizardseg.imagery.identity import file_sample

FILE_NAME = "review.sqlite"
FORMAT_VERSION = 1
LOCK_WAIT_S = 5

Verdict = Literal["confirmed", "rejected", "unsure"]
Origin = Literal["candidate", "click", "leftover", "latecomer"]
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
    """A verdict on a candidate, or an animal clicked in a plot.

    A leftover is a searched plot's undecided candidate that a later count did not find. A latecomer is a candidate that
    only a lower threshold brought; it `replaces` the click, by id, that had already marked its animal.
    """

    spot: Spot
    verdict: Verdict
    origin: Origin
    replaces: int | None = None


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


def standing(records: Sequence[Decision | PlotSearch]) -> list[Decision | PlotSearch]:
    """The records that no later one replaces."""
    replaced = {record.replaces for record in records if isinstance(record, Decision)}
    return [record for record in records if record.id not in replaced]


class Decisions:
    """The file. Each change is on disk when its call returns; reading never creates or changes the file.

    Raises ResultsError if it is locked, damaged or from a later release.
    """

    def __init__(self, folder: PathLike) -> None:
        self.path = Path(folder) / FILE_NAME
        self._begun = False  # Once it has been seen with its tables, a file without them has been lost.

    @contextmanager
    def _open(self, create: bool = True) -> Iterator[sqlite3.Connection]:
        create = create and not self._begun
        address = f"{self.path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
        try:
            with closing(sqlite3.connect(address, timeout=LOCK_WAIT_S, uri=True)) as db, db:
                version = db.execute("PRAGMA user_version").fetchone()[0]
                if version > FORMAT_VERSION:
                    raise ResultsError(f"{self.path}: format {version} is from a later release; upgrade lizardseg")
                if version == 0 and not create:
                    raise ResultsError(
                        f"{self.path}: is empty, so any decisions in it are lost; restore a copy, or delete it"
                    )
                if version == 0:
                    db.executescript(f"""BEGIN;
                        CREATE TABLE entries (id INTEGER PRIMARY KEY, source TEXT, kind TEXT, body TEXT);
                        CREATE TABLE designs (draw TEXT PRIMARY KEY, rates BLOB);
                        PRAGMA user_version = {FORMAT_VERSION}; COMMIT;""")
                self._begun = True
                yield db
        except (sqlite3.Error, ValueError, KeyError, TypeError) as error:
            if "is locked" in str(error):
                raise ResultsError(f"{self.path}: another program has locked it; close that, and try again") from None
            raise ResultsError(f"{self.path}: cannot be used ({error}); check the disk, or restore a copy") from None

    def read(self) -> list[Decision | PlotSearch]:
        """Oldest first."""
        if not self.path.is_file():
            return []
        with self._open(create=False) as db:
            if (fault := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(fault.splitlines()[-1])
            return [_parse(*row) for row in db.execute("SELECT id, source, kind, body FROM entries ORDER BY id")]

    def add(self, entry: _Record) -> _Record:
        """Store an entry and return it with its id."""
        body = {
            name: value for name, value in vars(entry).items() if name not in ("id", "source") and value is not None
        }
        row = (json.dumps(entry.source), "mark" if isinstance(entry, Decision) else "search", json.dumps(body))
        with self._open() as db:
            return replace(entry, id=db.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?)", row).lastrowid or 0)

    def remove(self, entry: ReviewRecord) -> None:
        with self._open() as db:
            db.execute("DELETE FROM entries WHERE id = ?", (entry.id,))

    def relink(self, moved: dict[Source, Source]) -> None:
        """Record where images are now."""
        rows = [(json.dumps(moved[entry.source]), entry.id) for entry in self.read() if entry.source in moved]
        with self._open() as db:
            db.executemany("UPDATE entries SET source = ? WHERE id = ?", rows)

    def design(self, draw: str) -> bytes | None:
        """What was fixed when a draw began, if it has: the rates of its plots, or its candidates."""
        if not self.path.is_file():
            return None
        with self._open(create=False) as db:
            row = db.execute("SELECT rates FROM designs WHERE draw = ?", (draw,)).fetchone()
        return row and row[0]

    def fix_design(self, draw: str, design: bytes) -> None:
        with self._open() as db:
            db.execute("INSERT OR REPLACE INTO designs VALUES (?, ?)", (draw, design))


def _parse(number: int, source: str, kind: str, text: str) -> Decision | PlotSearch:
    body = json.loads(text)
    body |= {"id": number, "source": Source(*json.loads(source)), "pending": tuple(Spot(*s) for s in body["pending"])}
    if kind != "mark":
        return PlotSearch(**body | {name: tuple(body[name]) for name in ("window", "grid", "elsewhere")})
    if body["verdict"] not in get_args(Verdict) or body["origin"] not in get_args(Origin):
        raise ValueError(f"entry {number} has an unknown verdict or origin")
    return Decision(**body | {"spot": Spot(*body["spot"])})
