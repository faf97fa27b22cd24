"""Who may write into a results folder, and how a new result takes the place of an earlier one."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from lizardseg.errors import OutputError, ResultsError
from lizardseg.files import locked
from lizardseg.survey.results import load_results

WORK = ".count"
_TABLES = ("detections.csv", "detections.gpkg", "survey.json", "summary.json")  # in the order in which they appear
_PICTURES = ("previews/preview-*.jpg", "probability/*-probability.tif", "overlays/*-boxes.jpg")
_LITTER = {".lock", ".DS_Store", "Thumbs.db", "desktop.ini"}


def check_folder(folder: Path, paths: Sequence[Path], replace: bool) -> None:
    """Raise OutputError unless `folder` is new, empty, or holds a count of much the same `paths`."""
    if not folder.exists():
        return
    names = {path.name for path in folder.iterdir()} - _LITTER if folder.is_dir() else {folder.name}
    if names and names.isdisjoint({WORK, "survey.json"}):
        raise OutputError(f"{folder}: already exists and is not a results folder; choose another --out")
    real, inputs = folder.resolve(), {path.resolve() for path in paths}
    if inside := next((path for path in inputs if path.is_relative_to(real)), None):
        raise OutputError(f"{folder}: holds the input {inside}; choose an --out away from the inputs")
    if "survey.json" not in names or (replace and WORK in names):
        return
    try:
        earlier = [Path(item.path) for item in load_results(folder).inputs if not item.searched.is_empty]
    except ResultsError as error:
        raise OutputError(f"{folder}: cannot read the earlier result; choose another --out ({error})") from None
    dropped = [path for path in earlier if path.resolve() not in inputs]
    if len(dropped) > len(earlier) / 2 and not replace:
        raise OutputError(
            f"{folder}: holds a survey of other inputs ({dropped[0]}); choose another --out, or --replace"
        )


@contextmanager
def workspace(folder: Path) -> Iterator[Path]:
    """Hold the results folder against other jobs, and yield its hidden working folder."""
    with locked(folder):
        (folder / WORK).mkdir(exist_ok=True)
        yield folder / WORK


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. The result that is written there then replaces the one in `folder`, by renaming alone."""
    stage = folder / WORK / "stage"
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir()
    try:
        yield stage
        _publish(stage, folder)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _publish(stage: Path, folder: Path) -> None:
    pictures = {path.relative_to(stage) for pattern in _PICTURES for path in stage.glob(pattern)}
    for parent in {picture.parent for picture in pictures}:
        (folder / parent).mkdir(exist_ok=True)
    earlier = folder / "survey.json"
    if earlier.is_file() and earlier.read_bytes() != (stage / "survey.json").read_bytes():
        _set_aside(folder)
    for pattern in _PICTURES:
        for path in list(folder.glob(pattern)):
            path.unlink()
    for name in (*pictures, *_TABLES):
        (stage / name).replace(folder / name)
    for pattern in _PICTURES:
        with suppress(OSError):
            (folder / pattern).parent.rmdir()


def _set_aside(folder: Path) -> None:
    """Move the result to earlier/<when it was made>, so that its files never stand beside the new one's."""
    made = time.strftime("%Y-%m-%d_%H%M%S", time.localtime((folder / "survey.json").stat().st_mtime))
    places = (folder / "earlier" / (f"{made}_{number}" if number > 1 else made) for number in count(1))
    place = next(place for place in places if not place.exists())
    place.mkdir(parents=True)
    for name in ("summary.json", "report.html", "habitats.csv", *_TABLES[:-1]):
        with suppress(FileNotFoundError):
            (folder / name).replace(place / name)
