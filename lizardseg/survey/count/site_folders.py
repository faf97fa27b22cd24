"""Which surveys the inputs of `count --each` stand for, and which folder each one's results go in."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from lizardseg.errors import ConfigError, ImageError, OutputError
from lizardseg.files import require_local
from lizardseg.imagery import find_images
from lizardseg.imagery.discovery import is_ours, is_picture, skipped_imagery, walk
from lizardseg.imagery.formats import UNREADABLE
from lizardseg.imagery.inputs import is_pattern, objects_at, on_s3
from lizardseg.names import absolute, distinct_names, safe_stems, without_suffix
from lizardseg.remote import RemotePath
from lizardseg.survey.count.publishing import LITTER, WORK

_CLAIM = Path(WORK, "site")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


def site_paths(inputs: Sequence[Path]) -> list[Path]:
    """A glob stands for its matches. One folder or prefix alone stands for what is directly in it."""
    if not inputs:
        raise ConfigError("no inputs were given; name pictures, mosaics or folders of them")
    if len(inputs) == 1 and isinstance(inputs[0], RemotePath):
        return _directly_under(inputs[0])
    if len(inputs) == 1 and inputs[0].is_dir():
        return _with_imagery(inputs[0], inputs[0].iterdir())
    return list({absolute(path): path for given in inputs for path in _matches(given)}.values())


def _matches(given: Path) -> Sequence[Path]:
    """One that matches nothing stays, to fail as a site of its own."""
    with suppress(ImageError, OSError):
        if isinstance(given, RemotePath):
            return objects_at(given) if is_pattern(given) else [given]
        if not given.exists():
            return _with_imagery(given, map(Path, glob.glob(str(given), recursive=True))) or [given]  # noqa: PTH207
    return [given]


def _directly_under(given: RemotePath) -> list[Path]:
    objects, prefix = objects_at(given), f"{str(given).removesuffix('/')}/"
    if is_pattern(given) or objects == [given]:
        return list(objects)
    entries = (str(found).removeprefix(prefix).partition("/") for found in objects)
    return [on_s3(address) for address in dict.fromkeys(prefix + name + slash for name, slash, _ in entries)]


def _with_imagery(given: Path, entries: Iterable[Path]) -> list[Path]:
    """Those of a folder's or a glob's entries that hold imagery, even of a kind that will fail to be counted."""
    try:
        imagery = skipped_imagery([given])
        imagery += find_images([given])
    except ImageError:
        if sites := sorted(filter(_may_hold_imagery, entries)):
            return sites
        raise
    holders = {holder for path in imagery for holder in (path, *path.parents)}
    return sorted(entry for entry in entries if entry in holders)


def _may_hold_imagery(entry: Path) -> bool:
    """Asked of each entry where some cannot be listed, so that those fail alone."""
    if entry.name.startswith(".") or is_ours(entry):
        return False
    if not entry.is_dir():
        return is_picture(entry) or entry.suffix.lower() in UNREADABLE
    errors: list[OSError] = []
    return any(map(_may_hold_imagery, walk(entry, on_error=errors.append))) or bool(errors)


def site_names(paths: Sequence[Path], out: Path) -> list[str]:
    """A site keeps the folder that it was first counted into, whichever sites have joined it since."""
    claims = {claim.read_bytes(): claim.parents[1].name for claim in sorted(out.glob(f"*/{_CLAIM.as_posix()}"))}
    names = [claims.get(_claim(path)) for path in paths]
    taken = {name.casefold() for name in names if name}
    plain = zip(paths, distinct_names(paths), strict=True)
    stems = safe_stems(name if _is_folder(path) else without_suffix(name) for path, name in plain)

    def unused(stem: str) -> str:
        stem += "_" * bool(_WINDOWS_DEVICE.fullmatch(stem))
        choices = (f"{stem}.{number}" if number > 1 else stem for number in count(1))
        name = next(choice for choice in choices if choice.casefold() not in taken)
        taken.add(name.casefold())
        return name

    return [name or unused(stem) for name, stem in zip(names, stems, strict=True)]


def _is_folder(path: Path) -> bool:
    return path.is_dir() if isinstance(path, RemotePath) else os.path.isdir(path)  # noqa: PTH112 (it may be unreadable)


def claim_folder(folder: Path, path: Path) -> None:
    """Record that a results folder is this site's."""
    (folder / _CLAIM).write_bytes(_claim(path))


def _claim(path: Path) -> bytes:
    return os.fsencode(str(absolute(path)))


def check_sites_folder(out: Path) -> None:
    """Raise OutputError unless `out` is new or empty, or an earlier `count_each` wrote or began it."""
    require_local(out)
    if is_ours(out):
        raise OutputError(f"{out}: holds one survey or a model, and --each writes several; choose another --out")
    begun = any(out.glob(f"*/{WORK}")) or any(out.glob("*/survey.json"))
    if out.exists() and not begun and (not out.is_dir() or {path.name for path in out.iterdir()} - LITTER):
        raise OutputError(f"{out}: already exists and is not an empty folder; choose another --out")
