"""Which files a user means by a list of files, folders and globs."""

import glob
from collections.abc import Iterable
from pathlib import Path

from lizardseg.errors import ImageError
from lizardseg.files import PathLike

SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".vrt", ".bmp", ".webp", ".jp2"}


def find_images(inputs: Iterable[PathLike]) -> list[Path]:
    """Each image once, in a stable order. Folders are searched recursively; what is not an image is passed over.

    Raises ImageError for an input that does not exist or holds no image.
    """
    found: dict[Path, Path] = {}
    for given in map(Path, inputs):
        if given.is_file():
            paths = [given]
        else:
            matches = given.rglob("*") if given.is_dir() else map(Path, glob.glob(str(given), recursive=True))  # noqa: PTH207
            paths = sorted(p for p in matches if p.suffix.lower() in SUFFIXES and not p.name.startswith("."))
        if not paths:
            raise ImageError(f"{given}: {'holds no images' if given.is_dir() else 'no such file or folder'}")
        for path in paths:
            found.setdefault(path.resolve(), path)
    return list(found.values())
