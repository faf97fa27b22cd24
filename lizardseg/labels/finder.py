"""Finding the image that a label file means, when it may have been written on another computer."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from lizardseg.imagery import Raster
from lizardseg.imagery.discovery import SUFFIXES

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
MASK_FOLDERS = ("masks", "mask", "segmentationclass", "segmentationclasspng", "segmentationobject")


class MissingImageError(ValueError):
    """No file has the name that the labels give."""


def fold(name: str) -> str:
    """The same for names that Windows or macOS would take for one file."""
    return unicodedata.normalize("NFC", name).casefold()


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its file names, in order; nothing hidden, and links followed once."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(n for n in folders if not n.startswith((".", "__MACOSX")))
        if real not in seen:
            yield Path(parent), sorted(name for name in names if not name.startswith("."))
        seen.add(real)


class ImageFinder:
    """Looks in `images` (a folder or one mosaic) if that is given; else in `root` and in an images folder beside it."""

    def __init__(self, root: Path, images: Path | None, bands: Sequence[int] | None) -> None:
        self.root, self.images, self.bands = root, images, bands
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._nearby: dict[Path, list[Path]] = {}

    def open(self, path: Path) -> Raster:
        return Raster(path, self.bands)

    def size(self, path: Path) -> tuple[int, int]:
        with self.open(path) as raster:
            return raster.width, raster.height

    def find(self, name: str, label_file: Path) -> Path:
        """The image called `name`, which may lack its extension. Raises ValueError if there is none, or several."""
        parts = [part for part in name.strip().replace("\\", "/").split("/") if part not in ("", ".")]
        if parts:
            found = self._find(parts, label_file) or self._find([unquote(part) for part in parts], label_file)
            if found:
                return found
            if not self.images and is_image(name) and os.path.isfile(name := str(label_file.parent / name)):  # noqa: PTH113
                return Path(name)
        remedy = "check --images" if self.images else "pass --images DIR"
        shown = "/".join(parts)
        raise MissingImageError(f"image {shown!r} not found in {self.images or label_file.parent}; {remedy}")

    def _find(self, parts: list[str], label_file: Path) -> Path | None:
        found = []
        for start in range(len(parts)):
            for base in self._bases(label_file):
                if found := self._under(base, parts[start:]):
                    # A bare name from a longer path may be another flight's frame with the same number.
                    rivals = self._by_name.get(fold(parts[-1]), []) if start else []
                    return self._choose(list(dict.fromkeys(found + rivals)), parts, label_file)
        found = self._by_name.get(fold(parts[-1]), [])
        return self._choose(found, parts, label_file) if found else None

    def _choose(self, found: list[Path], parts: list[str], label_file: Path) -> Path:
        if len(found) == 1:
            return found[0]

        def likeness(path: Path) -> tuple[int, bool, int]:
            folders = [fold(part) for part in path.absolute().parts[-2::-1]]
            tail = os.path.commonprefix([folders, [fold(part) for part in parts[-2::-1]]])
            return len(tail), path.name == parts[-1], len(set(folders) & set(map(fold, label_file.absolute().parts)))

        best, second = sorted(found, key=likeness, reverse=True)[:2]
        if likeness(best) == likeness(second):
            raise ValueError(f"image {'/'.join(parts)!r} could be {best} or {second}; pass --images with only one")
        return best

    def _bases(self, label_file: Path) -> list[Path]:
        """Folders that a relative name may start from, likeliest first."""
        if self.images:
            return [self.images] if self.images.is_dir() else []
        folder = label_file.parent
        if folder not in self._nearby:
            bases, above = [folder], folder if len(folder.parts) > 3 else folder.absolute()
            for ancestor in [above, *above.parents][:4]:
                below = above.relative_to(ancestor).parts[1:]  # labels/train lies beside images/train
                for name in IMAGE_FOLDERS:
                    for actual in self._listing(ancestor).get(name, []):
                        bases += [ancestor.joinpath(actual, *below), ancestor / actual]
            self._nearby[folder] = [base for base in dict.fromkeys([*bases, above.parent]) if base.is_dir()]
        return self._nearby[folder]

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        """A folder's entries by folded name; images by folded stem as well."""
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            for name in os.listdir(folder) if folder.is_dir() and os.access(folder, os.R_OK) else []:  # noqa: PTH208
                for key in _keys(name):
                    listing[key].append(name)
        return self._listings[folder]

    def _under(self, base: Path, parts: list[str]) -> list[Path]:
        for part in parts[:-1]:
            names = [part] if part == ".." else self._listing(base).get(fold(part))
            if not names:
                return []
            base = base / (part if part in names else names[0])
        return [base / name for name in self._listing(base).get(fold(parts[-1]), []) if is_image(name)]

    @cached_property
    def all(self) -> list[Path]:
        """Every image in `images`, or else in `root`, except masks."""
        top = self.images or self.root
        if top.is_file():
            return [top]
        return [
            folder / name
            for folder, names in walk(top)
            if not any(part.lower() in MASK_FOLDERS for part in folder.relative_to(top).parts)
            for name in names
            if is_image(name)
        ]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.all:
            for key in _keys(path.name):
                index[key].append(path)
        return index


def _keys(name: str) -> list[str]:
    folded = fold(name)
    return [folded, folded.rpartition(".")[0]] if is_image(name) else [folded]
