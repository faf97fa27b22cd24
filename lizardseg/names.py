"""Names for a user's files: to show, and to name our own files after."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from lizardseg.files import PathLike
from lizardseg.remote import RemotePath

_LONGEST_STEM = 60


def absolute(path: PathLike) -> Path:
    """With no `..` in it. Unlike a resolved path, a link keeps its own name."""
    return path if isinstance(path, RemotePath) else Path(os.path.abspath(path))  # noqa: PTH100


def printable(text: str) -> str:
    """`text` with escapes for what is not valid Unicode, as a file's name from an old disk can be."""
    return text.encode(errors="backslashreplace").decode()


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each path's name, with as many of its folders as tell it from the others."""
    paths = [absolute(path) for path in paths]
    names, depth = [path.name for path in paths], 1
    while depth < max(len(path.parts) for path in paths) and max((uses := Counter(names)).values()) > 1:
        depth += 1
        names = [
            Path(*path.parts[-depth:]).as_posix() if uses[name] > 1 else name
            for path, name in zip(paths, names, strict=True)
        ]
    return [printable(name) for name in names]


def without_suffix(name: str) -> str:
    return name.removesuffix(PurePath(name).suffix)


def safe_stems(names: Iterable[str]) -> list[str]:
    """For each name, a short start for a file's name that any system allows, distinct in any letter case."""
    stems: dict[str, str] = {}
    for number, name in enumerate(names, 1):
        stem = re.sub(r"[^\w-]+", "_", name)[-_LONGEST_STEM:].strip("_-") or "image"
        stem = f"{stem}.{number}" if stem.casefold() in stems else stem
        stems[stem.casefold()] = stem
    return list(stems.values())


def some_of(names: Sequence[str]) -> str:
    """The first name, and how many more there are."""
    return names[0] + (f" and {len(names) - 1:,} more" if names[1:] else "")
