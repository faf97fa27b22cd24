"""Who may write into a results folder, and how a new result takes the place of an earlier one."""

import filecmp
import json
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from lizardseg.errors import LizardsegError, OutputError, OverlapError, ResultsError, WriteError
from lizardseg.files import locked, require_closed, require_local
from lizardseg.labels.decisions import FILE_NAME as DECISIONS
from lizardseg.labels.decisions import Decisions
from lizardseg.remote import as_path
from lizardseg.survey.count.journal import Journal, open_journal
from lizardseg.survey.results import load_results, require_known_format

WORK = ".count"
_REPORT_DATA = "report-data"
_DETECTIONS = ("detections.csv", "detections.gpkg")
_KEPT = ("summary.json", "report.html", "habitats.csv", "reviewed-animals.csv", *_DETECTIONS, "survey.json")
_PICTURES = ("previews/preview-*.jpg", "probability/*-probability.tif", "overlays/*-boxes.jpg")
LITTER = {".lock", ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}


def check_folder(folder: Path, paths: Sequence[Path], replace: bool) -> None:
    """Raise OutputError unless `folder` is new, empty, or holds a count of much the same `paths`.

    Raises ResultsError if that count is from a later release.
    """
    require_local(folder)
    if not folder.exists():
        return
    names = {path.name for path in folder.iterdir()} - LITTER if folder.is_dir() else {folder.name}
    foreign = OutputError(f"{folder}: already exists and is not a results folder; choose another --out")
    if names and names.isdisjoint({WORK, "survey.json"}):
        raise foreign
    for path in (folder / "survey.json", folder / "summary.json"):
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # A damaged result may be replaced.
            require_known_format(path, json.loads(path.read_bytes())["format_version"])
    real, inputs = folder.resolve(), {path.resolve() for path in paths}
    if inside := next((path for path in inputs if path.is_relative_to(real)), None):
        raise OutputError(f"{folder}: holds the input {inside}; choose an --out away from the inputs")
    try:
        earlier = [as_path(item.path) for item in load_results(folder).inputs if not item.searched.is_empty]
    except ResultsError:
        if names and names.isdisjoint({WORK, "detections.csv"}):
            raise foreign from None
        return
    dropped = [path for path in earlier if path.resolve() not in inputs]
    if len(dropped) > len(earlier) / 2 and not replace:
        raise OutputError(
            f"{folder}: holds a survey of other inputs ({dropped[0]}); choose another --out, or pass --replace"
        )


@contextmanager
def workspace(folder: Path) -> Iterator[Journal]:
    """Hold the results folder against other jobs, and open its journal. A job that achieves nothing leaves nothing."""
    new, empty = not folder.exists(), False
    try:
        with locked(folder):
            settle_edits(folder / "detections.gpkg")
            (folder / WORK).mkdir(exist_ok=True)
            with open_journal(folder / WORK / "journal.sqlite") as journal:
                try:
                    yield journal
                except LizardsegError as error:
                    empty = new and (isinstance(error, OverlapError) or not journal.done())
                    raise
    except OSError as error:
        raise WriteError(f"{folder}: cannot be written ({error}); once it can, the same command resumes") from None
    finally:
        if empty:
            shutil.rmtree(folder / WORK)
            with suppress(OSError):
                (folder / ".lock").unlink(missing_ok=True)
                folder.rmdir()


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a stand-in for `folder`, with its name and a copy of what a report reads besides the result.

    The result that is written there then replaces the one in `folder`, by renaming alone.
    """
    if (folder / DECISIONS).is_file():
        from lizardseg.survey.review.sampling_frame import fix_before_recount  # Most counts have no review.

        fix_before_recount(folder)
    stage = folder / WORK / "stage" / folder.resolve().name
    shutil.rmtree(stage.parent, ignore_errors=True)
    try:
        (stage / _REPORT_DATA).mkdir(parents=True)
        for path in folder.glob(f"{_REPORT_DATA}/*.json"):
            shutil.copyfile(path, stage / path.relative_to(folder))
        if (folder / DECISIONS).is_file():
            Decisions(folder).copy_to(stage)
        yield stage
        (stage / DECISIONS).unlink(missing_ok=True)
        _publish(stage, folder)
    except ResultsError as error:
        raise ResultsError(str(error).replace(str(stage), str(folder))) from None
    finally:
        shutil.rmtree(stage.parent, ignore_errors=True)


def settle_edits(geopackage: Path) -> None:
    """Fold into a GeoPackage the edits that a GIS keeps in a log beside it, so that it can be moved or replaced.

    A log that was left behind would be lost to this file, and corrupt the next. Raises OutputError if it is in use.
    """
    logs = [log for suffix in ("-wal", "-shm", "-journal") if (log := Path(f"{geopackage}{suffix}")).exists()]
    if not logs:
        return
    try:
        with closing(sqlite3.connect(f"{geopackage.absolute().as_uri()}?mode=rw", uri=True, timeout=0)) as database:
            database.executescript("PRAGMA journal_mode = DELETE; BEGIN EXCLUSIVE; COMMIT")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise OutputError(f"{geopackage}: is open in another program; close it there, and run this again") from None
        raise OutputError(f"{logs[0]}: holds edits that cannot be applied ({error}); move it elsewhere") from None


def _publish(stage: Path, folder: Path) -> None:
    settle_edits(folder / "detections.gpkg")
    names = [path.relative_to(stage) for path in stage.rglob("*") if path.is_file()]
    for path in {*(folder / name for name in (*names, *map(Path, _KEPT))), *_pictures(folder)}:
        require_closed(path)
    for parent in {name.parent for name in names}:
        (folder / parent).mkdir(exist_ok=True)
    # The tables differ by themselves when the user has edited them.
    _, different, _ = filecmp.cmpfiles(folder, stage, ("survey.json", *_DETECTIONS), shallow=False)
    if different and (folder / "survey.json").is_file():
        _set_aside(folder)
    for stale in _pictures(folder) - {folder / name for name in names}:
        stale.unlink()
        with suppress(OSError):
            if not (stage / stale.parent.name).exists():
                stale.parent.rmdir()
    # Each of these two says that what came before it is there.
    for name in sorted(names, key=lambda name: (str(name) == "summary.json", str(name) == "survey.json")):
        (stage / name).replace(folder / name)


def _pictures(folder: Path) -> set[Path]:
    return {path for pattern in _PICTURES for path in folder.glob(pattern)}


def _set_aside(folder: Path) -> None:
    """Move the result to earlier/<when it was made>, so that its files never stand beside the new one's."""
    made = time.strftime("%Y-%m-%d_%H%M%S", time.localtime((folder / "survey.json").stat().st_mtime))
    places = (folder / "earlier" / (f"{made}_{number}" if number > 1 else made) for number in count(1))
    place = next(place for place in places if not place.exists())
    place.mkdir(parents=True)
    for name in _KEPT:
        with suppress(FileNotFoundError):
            (folder / name).replace(place / name)
