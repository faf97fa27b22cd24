"""Writing files so that a crash or a second job never leaves half of one."""

import csv
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from lizardseg.errors import OutputError, WriteError

PathLike = str | os.PathLike[str]


def cache_home() -> Path:
    """The folder for what can be made again."""
    return Path(os.environ.get("LIZARDSEG_CACHE") or platformdirs.user_cache_dir("lizardseg"))


def require_local(path: Path) -> None:
    """Raise OutputError for a URL, which would otherwise become a folder called `http:`."""
    if len(path.parts) > 1 and re.fullmatch(r"[a-z][a-z\d+.-]+:", path.parts[0], re.IGNORECASE):
        raise OutputError(f"{path.parts[0]}//{'/'.join(path.parts[1:])}: is a URL; give --out a path on this computer")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden name beside `path`, with the same suffix; the file or folder made there then becomes `path`."""
    require_local(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield draft
        if not draft.is_dir():
            require_closed(path)
            draft.replace(path)
            return
    except BaseException:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)
        raise
    _rename_folder(draft, path)


def _rename_folder(draft: Path, path: Path) -> None:
    """A folder is a whole job's work, so it is kept even if it cannot take its name."""
    try:
        if path.is_dir():
            path.rmdir()  # Windows cannot rename onto a folder, even an empty one.
        draft.rename(path)
    except OSError as error:
        raise WriteError(f"{path}: cannot be replaced ({error.strerror}); the finished work is in {draft}") from None


def require_closed(path: Path) -> None:
    """Raise WriteError if a program holds a file so that it cannot be moved or replaced, as Excel does on Windows."""
    try:
        if path.is_file():
            path.rename(path)
    except PermissionError:
        raise WriteError(f"{path}: is open in another program; close it there, and run this again") from None


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8")


def as_text(value: str) -> str:
    """A cell that a spreadsheet shows as text: one that could start a formula gets a leading apostrophe."""
    return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def write_table(path: Path, columns: list[str], rows: list[list[Any]]) -> None:
    """A CSV that is safe to open in a spreadsheet. None becomes an empty cell."""
    with atomic(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([as_text(c) if isinstance(c, str) else c for c in row] for row in [columns, *rows])


def require_unused(folder: Path) -> None:
    """Raise OutputError unless `folder` is absent or empty."""
    require_local(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OutputError(f"{folder}: already exists and is not an empty folder; choose another --out")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create `folder` and hold it against other jobs. The lock dies with its process."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise OutputError(f"{folder}: another job or a review is using it; end that, or choose another --out") from None
    try:
        yield
    finally:
        lock.release()
