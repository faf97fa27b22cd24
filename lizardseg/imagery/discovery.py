"""Which files a user means by a list of files, folders and globs."""

import glob
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from lizardseg.errors import ImageError
from lizardseg.files import PathLike
from lizardseg.imagery.formats import UNREADABLE, refuse_by_name, vrt_contents

_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".vrt", ".bmp", ".webp", ".jp2"}
# Overviews, masks and the elevation models that photogrammetry writes beside a mosaic.
_ELEVATION = re.compile(r"(^|[-_. ])(gsd)?(dsm|dtm|dem)\.tiff?$", re.IGNORECASE)
_BY_PRODUCT = re.compile(rf"\.(ovr|msk)\.tiff?$|{_ELEVATION.pattern}", re.IGNORECASE)
# What lizardseg writes is told from a user's file of the same name by these keys, near its start.
_OUR_FILES = {"survey.json": "classes", "summary.json": "threshold", "model.json": "kind", "sweep.json": "key"}
_OUR_UNFINISHED_WORK = (".count", ".training")
_START_BYTES = 4096
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def is_image(name: str) -> bool:
    """Whether a name ends as an image file's does."""
    return name[name.rfind(".") :].lower() in _SUFFIXES


def is_picture(path: Path) -> bool:
    """Whether a file that was come across in a folder is one to look at."""
    return is_image(path.name) and not path.name.startswith(".") and not _BY_PRODUCT.search(path.name)


def is_ours(folder: Path) -> bool:
    """Whether a folder holds results, a model or a sweep, whose pictures are no inputs."""
    for name, key in _OUR_FILES.items():
        with suppress(OSError), (folder / name).open("rb") as file:
            start = file.read(_START_BYTES)
            if b'"format_version"' in start and f'"{key}"'.encode() in start:
                return True
    return any(os.path.isdir(folder / name) for name in _OUR_UNFINISHED_WORK)  # noqa: PTH112 (it may be unreadable)


def _refuse(error: OSError) -> None:
    raise ImageError(f"{error.filename}: cannot be listed ({error.strerror})")


def walk(top: Path, depth: float = math.inf, on_error: Callable[[OSError], None] | None = None) -> Iterator[Path]:
    """The files in a folder and in `depth` levels below it, in order, less hidden ones, results and models."""
    seen: set[Path] = set()
    for parent, folders, names in os.walk(top, onerror=on_error, followlinks=True):
        folder = Path(parent)
        real = folder.resolve()
        wanted = not seen or (real not in seen and not is_ours(folder))
        if wanted:
            seen.add(real)
            yield from (folder / name for name in sorted(names) if not name.startswith((".", "~$")))
        deeper = wanted and len(folder.parts) - len(top.parts) < depth
        folders[:] = sorted(name for name in folders if deeper and name[0] != "." and name not in _SYSTEM_FOLDERS)


def _in_folder(top: Path) -> Iterator[Path]:
    return walk(top, on_error=_refuse)


def _matching(pattern: Path) -> Iterator[Path]:
    """What a wildcard reaches is sifted like a folder's contents; the folders named before it are the user's choice."""
    named = next((n for n, part in enumerate(pattern.parts) if glob.escape(part) != part), 0)
    for match in map(Path, glob.glob(str(pattern), recursive=True)):  # noqa: PTH207
        reached = [folder for folder in (match, *match.parents) if len(folder.parts) > named and folder.is_dir()]
        if any(f.name in _SYSTEM_FOLDERS or is_ours(f) for f in reached):
            continue
        if match.is_dir():
            yield from _in_folder(match)
        else:
            yield match


def _files_under(given: Path) -> list[Path]:
    """The files, images or not, in a folder or reached by a glob."""
    return sorted(_in_folder(given) if given.is_dir() else _matching(given))


def _files_reached(inputs: Iterable[PathLike]) -> list[Path]:
    return [path for given in map(Path, inputs) if not given.is_file() for path in _files_under(given)]


def skipped_imagery(inputs: Iterable[PathLike]) -> list[Path]:
    """The raw photos and videos that `find_images` passes over, less those with a picture of the same name."""
    files = _files_reached(inputs)
    developed = {path.stem for path in files if is_picture(path)}
    return [path for path in files if path.suffix.lower() in UNREADABLE and path.stem not in developed]


def skipped_elevation_models(inputs: Iterable[PathLike]) -> list[Path]:
    """The TIFFs that `find_images` passes over for their names."""
    return [path for path in _files_reached(inputs) if _ELEVATION.search(path.name)]


def find_images(inputs: Iterable[PathLike]) -> list[Path]:
    """Each image once, in a stable order. Folders are searched recursively; what is not an image is passed over.

    So are hidden files, the results and model folders below an input, and the sources of a VRT that is itself listed.
    Raises ImageError for an input that does not exist or holds no image.
    """
    found: dict[Path, Path] = {}
    for given in map(Path, inputs):
        paths = [given] if given.is_file() else list(filter(is_picture, _files_under(given)))
        if not paths and (skipped := skipped_imagery([given])):
            refuse_by_name(skipped[0])
        if not paths:
            raise ImageError(f"{given}: {'holds no images' if given.is_dir() else 'no such file or folder'}")
        for path in paths:
            found.setdefault(Path(os.path.realpath(path)), path)
    for vrt in [path for path in found if path.suffix.lower() == ".vrt"]:
        with suppress(ImageError, OSError):  # a broken VRT stays listed, to be named when it is opened
            for source in vrt_contents(vrt).sources:
                found.pop(source, None)
    return list(found.values())
