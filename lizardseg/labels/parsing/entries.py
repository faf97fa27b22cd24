"""What a reader hands back: the marks that a label file puts on each image, before the image is looked for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import shapely

from lizardseg.errors import LabelError
from lizardseg.labels.annotations import Kind
from lizardseg.labels.parsing.documents import Document

UNNAMED = "animal"


class NoLabelsError(LabelError):
    """A folder holds nothing that might be labels."""


class UnknownFormatError(LabelError):
    """A file might hold labels, but not in any known format."""


class NotLabelsError(LabelError):
    """A file is readable but marks no animals. Beside labels, it is passed over."""


class NoMosaicError(NotLabelsError):
    """A file holds places on the ground, and no image beside it is on the ground: it may be a flight's log."""


class Mark(NamedTuple):
    """One shape in pixels. Boxes (x0, y0, x1, y1) and points (x, y) stay plain numbers, to be built all at once.

    `label` is empty where the file names no class. `ignored` marks are neither animal nor ground. `length_px` is
    that of the line that a point stands for. `answer` is what a person said of a suggested place: True for an animal.
    `by` is who drew it, where the file says.
    """

    label: str
    kind: Kind
    shape: tuple[float, ...] | shapely.Geometry
    ignored: bool = False
    length_px: float | None = None
    answer: bool | None = None
    by: str = ""


@dataclass(slots=True)
class Entry:
    """One image and its marks; None stands for a mark that encloses nothing. `size` is (width, height), if stated.

    `people`: who looked at it, even if they marked nothing. `named`: classes said to be on it, with no place given.
    """

    path: Path
    marks: list[Mark | None] = field(default_factory=list)
    size: tuple[int, int] | None = None
    group: str | None = None
    people: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)

    @property
    def everyone(self) -> set[str]:
        return (self.people | {mark.by for mark in self.marks if mark}) - {""}


class Reader(NamedTuple):
    """One label format. `read` raises ValueError, with the cause, where the file is at fault."""

    format: str
    recognises: Callable[[Document], bool]
    read: Callable[[Document], Iterable[Entry]]


def stated_size(width: object, height: object) -> tuple[int, int] | None:
    """None where a tool left the size out, or wrote zeros."""
    size = int(float(str(width or 0))), int(float(str(height or 0)))
    return size if min(size) > 0 else None
