"""Finding the image that a label file means, when it may have been written on another computer."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lizardseg.imagery import Raster
from lizardseg.imagery.discovery import is_image, is_picture, walk

_IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos|frames", re.IGNORECASE)
MASK_FOLDER = re.compile(
    r"masks?|labels?|annotations?|gt|ground.?truth|segmentation(class|object)(png)?", re.IGNORECASE
)
_DATE = r"20[0-3]\d[01]\d[0-3]\d|[0-3]\d[0-3]\d20[0-3]\d"
_UPLOADED = re.compile(rf"(?!{_DATE})([0-9a-f]{{8}})(?:-|__)(.+)")  # Label Studio puts such a prefix before a name
DEPTH = 6


class MissingImageError(ValueError):
    """No file has the name that the labels give."""


def fold(name: str) -> str:
    """The same for names that Windows or macOS would take for one file."""
    return unicodedata.normalize("NFC", name).casefold()


class ImageFinder:
    """Looks in `images` (a folder or one mosaic) if that is given; else in `root`, then in image folders near it.

    `data_set` is the file, such as `data.yaml`, by which the user named `root`.
    """

    def __init__(
        self, root: Path, images: Path | None, bands: Sequence[int] | None, data_set: Path | None = None
    ) -> None:
        self.root, self.images, self.bands, self.data_set = root, images, bands, data_set
        self._indexes: dict[tuple[Path, int], dict[str, list[Path]]] = {}
        self._masks: set[str] = set()
        self._claims: dict[tuple[Path, Path], list[str]] = {}
        self.folder_facts: dict[Path, Any] = {}  # what a reader has learned of a folder, for the next file in it

    def open(self, path: Path) -> Raster:
        return Raster(path, self.bands)

    def size(self, path: Path) -> tuple[int, int]:
        with self.open(path) as raster:
            return raster.width, raster.height

    @property
    def all(self) -> list[Path]:
        """Every image in `images`, or else in `root`."""
        return list(dict.fromkeys(path for paths in self._index(self.images or self.root).values() for path in paths))

    def exclude(self, masks: Iterable[Path]) -> None:
        """Never take these for images."""
        self._masks |= set(map(os.path.abspath, masks))
        self._indexes.clear()

    def find(self, name: str, label_file: Path) -> Path:
        """The image called `name`, which may lack its extension. Raises ValueError if there is none, or several."""
        name = name.strip().replace("\\", "/")
        direct = (self.images or label_file.parent) / name
        if is_image(name) and not (self.images and name.startswith("/")) and os.path.isfile(direct):  # noqa: PTH113
            return direct if ".." not in name else direct.resolve()
        parts = [part for part in name.split("/") if part not in ("", ".", "..")] or [""]
        for spelling in _spellings(parts):
            for index in self._searches(label_file):
                if found := index.get(fold(spelling[-1])):
                    return self._claim(_likeliest(found, spelling, label_file), spelling, label_file)
        remedy = "check --images" if self.images else "pass --images DIR"
        raise MissingImageError(f"image {name[-200:]!r} not found in {self.images or label_file.parent}; {remedy}")

    def _claim(self, path: Path, parts: list[str], label_file: Path) -> Path:
        """Every flight has a DJI_0001.JPG: one of them must not stand in for another."""
        earlier = self._claims.setdefault((label_file, path), parts)
        if min(len(earlier), len(parts)) > 1 and fold(earlier[-2]) != fold(parts[-2]):
            names = " and ".join(repr("/".join(name)) for name in (earlier, parts))
            raise ValueError(f"images {names} both lead to {path}; keep each in a folder of the name given")
        return path

    def _searches(self, label_file: Path) -> Iterator[dict[str, list[Path]]]:
        """Images by name, nearest place first."""
        yield self._index(self.images or self.root)
        for level, folders in enumerate([] if self.images else self._neighbours):
            for folder in folders:
                # COCO keeps train2017/ beside annotations/instances_train2017.json.
                if _IMAGE_FOLDER.fullmatch(folder.name) or label_file.stem.endswith(f"_{folder.name}"):
                    yield self._index(folder)
            if level == 0:
                yield self._index(self.root.resolve().parent, depth=0)

    @cached_property
    def _neighbours(self) -> list[list[Path]]:
        return [sorted(above.glob("*/")) for above in self.root.resolve().parents[:2]]

    def _index(self, top: Path, depth: int = DEPTH) -> dict[str, list[Path]]:
        if (top, depth) not in self._indexes:
            index = self._indexes[top, depth] = defaultdict(list)
            for path in _images_in(top, depth):
                if not (self._masks and os.path.abspath(path) in self._masks):  # noqa: PTH100
                    index[fold(path.name)].append(path)
                    index[fold(path.stem)].append(path)
        return self._indexes[top, depth]


def _spellings(parts: list[str]) -> Iterator[list[str]]:
    """A path as written, then read as a URL, then without an upload's prefix.

    The prefix takes a folder's place, so that two uploads of one name cannot both claim one image.
    """
    yield parts
    yield (parts := [*parts[:-1], *re.split(r"[\\/]|\?d=", unquote(parts[-1]))])
    if upload := _UPLOADED.fullmatch(parts[-1]):
        yield list(upload.groups())


def _images_in(top: Path, depth: int = DEPTH) -> list[Path]:
    if top.is_file():
        return [top]
    paths = list(filter(is_picture, walk(top, depth)))
    masks = {folder for folder in {path.parent for path in paths} if mask_folder(folder, top)}
    return [path for path in paths if path.parent not in masks] or paths


def mask_folder(folder: Path, top: Path) -> Path | None:
    """The folder below `top` that holds `folder`, or is it, and is named as masks are."""
    parts = folder.parts[len(top.parts) :]
    return next((top.joinpath(*parts[: n + 1]) for n, part in enumerate(parts) if MASK_FOLDER.fullmatch(part)), None)


def shared_start(first: Iterable[str], second: Iterable[str]) -> int:
    """How many leading parts two paths have in common."""
    return sum(1 for _ in takewhile(bool, map(str.__eq__, first, second)))


def _likeliest(found: list[Path], parts: list[str], label_file: Path) -> Path:
    if len(found) == 1:
        return found[0]
    wanted, home = [fold(part) for part in parts[-2::-1]], [fold(part) for part in label_file.absolute().parts[:-1]]
    hints = {*home, *fold(label_file.stem).split("_")}

    def likeness(path: Path) -> tuple[int, ...]:
        folders = [fold(part) for part in path.absolute().parts[:-1]]
        near = folders == home, shared_start(folders, home), len(hints.intersection(folders))
        return shared_start(folders[::-1], wanted), *near, path.name == parts[-1]

    best, second = sorted(found, key=likeness, reverse=True)[:2]
    if likeness(best) == likeness(second):
        raise ValueError(f"image {'/'.join(parts)!r} could be {best} or {second}; pass --images with only one of them")
    return best
