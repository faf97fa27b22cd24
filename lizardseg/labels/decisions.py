"""What a person marked, and decided in a review, kept in one SQLite file in the results folder.

Every entry names its image and place, so it means the same whichever count is beside it.
"""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast, get_args

from lizardseg.errors import ResultsError
from lizardseg.files import PathLike
from lizardseg.imagery.identity import file_sample
from lizardseg.remote import as_path

FILE_NAME = "review.sqlite"
FORMAT_VERSION = 2
LOCK_WAIT_S = 5
# The script at place n brings a file from format n to the next. With AUTOINCREMENT, an id is never used again.
_UPGRADES = (
    """CREATE TABLE entries (id INTEGER PRIMARY KEY, source TEXT, kind TEXT, body TEXT);
    CREATE TABLE designs (draw TEXT PRIMARY KEY, rates BLOB);""",
    """ALTER TABLE entries RENAME TO earlier_entries;
    CREATE TABLE entries (id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT, kind TEXT, body TEXT);
    INSERT INTO entries SELECT * FROM earlier_entries;
    DROP TABLE earlier_entries;
    CREATE TABLE looked (image TEXT, col INTEGER, row INTEGER, PRIMARY KEY (image, col, row)) WITHOUT ROWID;""",
)

Verdict = Literal["confirmed", "rejected", "unsure"]
Origin = Literal["candidate", "click", "leftover", "latecomer", "plot", "mark", "suggestion"]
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
        same_size = as_path(path).is_file() and as_path(path).stat().st_size == self.size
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
    """A verdict on a place. Its `origin` says how the place came up.

    The review draws a candidate at random. In a plot, the person clicks a missed animal or settles a candidate (plot).
    A mark is an animal that the person chose, and a suggestion a place that was put to them; neither has a `count`.
    `ends`: the snout and the tail, as (x, y, x, y), where a mark was dragged from one to the other.

    A leftover is a searched plot's undecided candidate that a later count did not find. A latecomer is a candidate that
    only a lower threshold brought; it `replaces` the click, by id, that had already marked its animal.
    """

    spot: Spot
    verdict: Verdict
    origin: Origin
    replaces: int | None = None
    ends: Box | None = None

    @property
    def length_px(self) -> float | None:
        """As the person measured it."""
        return math.dist(self.ends[:2], self.ends[2:]) if self.ends else None


@dataclass(frozen=True, kw_only=True)
class PlotSearch(ReviewRecord):
    """A finished plot: one `window` of a `grid` of (columns, rows) over the image.

    `ground`: the part of it that was searched, as WKB hex. `elsewhere`: boxes of candidates in other frames.
    """

    window: tuple[int, int, int, int]
    grid: tuple[int, int]
    ground: str
    elsewhere: tuple[Box, ...] = ()


@dataclass(frozen=True, kw_only=True)
class AreaSearch(ReviewRecord):
    """A `window` that the person chose, and in which every animal is marked. It is no sample of the survey."""

    window: tuple[int, int, int, int]


class Change(NamedTuple):
    """One record as it was and as it is to be. None stands for no record."""

    before: ReviewRecord | None
    after: ReviewRecord | None


class ChangedSinceError(ResultsError):
    """A record is no longer as a change expects it."""


_Record = TypeVar("_Record", bound=ReviewRecord)
_KINDS = {Decision: "mark", PlotSearch: "search", AreaSearch: "area"}


def is_reviewed(folder: PathLike) -> bool:
    return (Path(folder) / FILE_NAME).is_file()


def standing(records: Sequence[_Record]) -> list[_Record]:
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
    def _open(self, write: bool = True) -> Iterator[sqlite3.Connection]:
        create = write and not self._begun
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
                if write and version < FORMAT_VERSION:
                    upgrades = "".join(_UPGRADES[version:])
                    db.executescript(f"BEGIN; {upgrades} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
                self._begun = True
                yield db
        except (sqlite3.Error, ValueError, KeyError, TypeError) as error:
            if "is locked" in str(error):
                raise ResultsError(f"{self.path}: another program has locked it; close that, and try again") from None
            raise ResultsError(f"{self.path}: cannot be used ({error}); check the disk, or restore a copy") from None

    def read(self) -> list[ReviewRecord]:
        """Oldest first."""
        if not self.path.is_file():
            return []
        with self._open(write=False) as db:
            if (fault := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(fault.splitlines()[-1])
            return [_parse(*row) for row in db.execute("SELECT id, source, kind, body FROM entries ORDER BY id")]

    def apply(self, changes: Iterable[Change]) -> list[Change]:
        """Store all of the changes or none, and return them with an id for each new record.

        Raises ChangedSinceError unless each record is stored as it was `before`.
        """
        done = []
        with self._open() as db:
            for before, after in changes:
                number = next(record.id for record in (before, after) if record)
                row = db.execute("SELECT * FROM entries WHERE id = ?", (number,)).fetchone()
                if (row and _row(_parse(*row))) != (before and _row(before)):
                    raise ChangedSinceError("That answer has been changed since, perhaps in another tab.")
                db.execute("DELETE FROM entries WHERE id = ?", (number,))
                if after:
                    stored = db.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", (number or None, *_row(after)))
                    after = replace(after, id=stored.lastrowid or 0)
                done.append(Change(before, after))
        return done

    def add(self, *entries: _Record) -> list[_Record]:
        """Store all of the entries or none, and return them with their ids."""
        return [cast(_Record, change.after) for change in self.apply(Change(None, entry) for entry in entries)]

    def relink(self, moved: dict[Source, Source]) -> None:
        """Record where images are now."""
        rows = [(json.dumps(moved[entry.source]), entry.id) for entry in self.read() if entry.source in moved]
        with self._open() as db:
            db.executemany("UPDATE entries SET source = ? WHERE id = ?", rows)

    def design(self, draw: str) -> bytes | None:
        """What was fixed when a draw began, if it has: the rates of its plots, or its candidates."""
        if not self.path.is_file():
            return None
        with self._open(write=False) as db:
            row = db.execute("SELECT rates FROM designs WHERE draw = ?", (draw,)).fetchone()
        return row and row[0]

    def fix_design(self, draw: str, design: bytes) -> None:
        with self._open() as db:
            db.execute("INSERT OR REPLACE INTO designs VALUES (?, ?)", (draw, design))

    def looked(self, image: str) -> list[tuple[int, int]]:
        """The (column, row) of each cell of an image that has been on screen."""
        return self._read_looked("SELECT col, row FROM looked WHERE image = ?", image)

    def looked_images(self) -> set[str]:
        return {image for (image,) in self._read_looked("SELECT DISTINCT image FROM looked")}

    def _read_looked(self, query: str, *parameters: str) -> list[Any]:
        if not self.path.is_file():
            return []
        with self._open(write=False) as db:
            has_table = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'looked'").fetchone()  # Format 1 has none.
            return db.execute(query, parameters).fetchall() if has_table else []

    def add_looked(self, image: str, cells: Iterable[tuple[int, int]]) -> None:
        with self._open() as db:
            db.executemany("INSERT OR IGNORE INTO looked VALUES (?, ?, ?)", ((image, *cell) for cell in cells))

    def copy_to(self, folder: Path) -> None:
        """A sound copy, even while answers are being stored."""
        with self._open(write=False) as db, closing(sqlite3.connect(folder / FILE_NAME)) as copy:
            db.backup(copy)


def _row(entry: ReviewRecord) -> tuple[str, str, str]:
    """Its source, kind and body."""
    body = {name: value for name, value in vars(entry).items() if name not in ("id", "source") and value is not None}
    return json.dumps(entry.source), _KINDS[type(entry)], json.dumps(body)


def _parse(number: int, source: str, kind: str, text: str) -> ReviewRecord:
    body: Any = {name: tuple(value) if isinstance(value, list) else value for name, value in json.loads(text).items()}
    body |= {"id": number, "source": Source(*json.loads(source)), "pending": tuple(Spot(*s) for s in body["pending"])}
    if kind != "mark":
        return AreaSearch(**body) if kind == "area" else PlotSearch(**body)
    if body["verdict"] not in get_args(Verdict) or body["origin"] not in get_args(Origin):
        raise ValueError(f"entry {number} has an unknown verdict or origin")
    return Decision(**body | {"spot": Spot(*body["spot"])})
