"""Recognising labels and reading them."""

from collections.abc import Sequence
from pathlib import Path

from lizardseg.errors import LabelError
from lizardseg.files import PathLike
from lizardseg.labels import coco
from lizardseg.labels.annotations import Labels
from lizardseg.labels.assembly import assemble
from lizardseg.labels.documents import Document
from lizardseg.labels.entries import NoLabelsError
from lizardseg.labels.finder import ImageFinder
from lizardseg.labels.masks import read_masks


def read_labels(path: PathLike, images: PathLike | None = None, bands: Sequence[int] | None = None) -> Labels:
    path = Path(path)
    if not path.exists():
        raise LabelError(f"{path}: no such file or folder")
    finder = ImageFinder(path if path.is_dir() else path.parent, Path(images) if images else None, bands)
    try:
        if (path / "masks").is_dir():
            return assemble(read_masks(path / "masks", finder), finder, "masks", [])
        for file in sorted(path.glob("*.json")) if path.is_dir() else [path]:
            if coco.READER.recognises(document := Document(file)):
                return assemble(coco.READER.read(document, finder), finder, "COCO", [])
    except ValueError as error:
        raise LabelError(f"{path}: {error}") from None
    raise NoLabelsError(f"{path}: holds no labels in a known format")
