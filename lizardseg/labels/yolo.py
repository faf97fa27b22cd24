"""YOLO: a text file for each image, with a box or a polygon on each line, in fractions of the image."""

import re
from collections.abc import Iterable

import numpy as np

from lizardseg.labels import shapes
from lizardseg.labels.classes import names_file, read_names
from lizardseg.labels.documents import Document
from lizardseg.labels.entries import Entry, Mark, Reader

_ROW = re.compile(r"\s*(#.*\n\s*)*\d+(\.0*)?([ \t,]+[-+]?[\d.]+(e-?\d+)?){4}", re.IGNORECASE)


def _recognises(document: Document) -> bool:
    """A text file named after an image counts whatever it holds, so that a damaged one is reported."""
    if document.path.suffix.lower() != ".txt":
        return False
    return bool(_ROW.match(document.text[:500]) or document.namesake)


def _read(document: Document) -> Iterable[Entry]:
    path, folder = document.image(document.path.stem), document.path.parent
    size = document.finder.size(path)
    if folder not in document.finder.class_names:
        listed = names_file(folder)
        document.finder.class_names[folder] = read_names(listed) if listed else {}
    names = document.finder.class_names[folder]
    marks = []
    for number, line in enumerate(document.text.splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            try:
                marks.append(_mark(line, names, size))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
    return [Entry(path, marks, size)]


def _mark(line: str, names: dict[int | str, str], size: tuple[int, int]) -> Mark | None:
    cells = line.split()
    cells = [cell.replace(",", ".") for cell in cells] if len(cells) > 4 and ", " not in line else line.split(",")
    try:
        number, *values = map(float, cells)
    except ValueError:
        number, values = -1, []
    if number < 0 or not number.is_integer() or len(values) < 4 or (len(values) > 5 and len(values) % 2):
        raise ValueError(f"{line[:60]!r} is not a class number and then a box or a polygon; correct it")
    if names and number not in names:
        raise ValueError(f"class {number:g} is not among the {len(names)} class names; add it to their list")
    label = names.get(int(number), f"class {number:g}")
    values = values[:4] if len(values) == 5 else values  # the fifth is a confidence
    if not all(-0.5 <= value <= 1.5 for value in values):
        raise ValueError(f"{line[:60]!r} is not in fractions of the image; divide by its width and height")
    if len(values) == 4:
        (x, y, dx, dy), (width, height) = values, size
        return shapes.box(
            label, (x - dx / 2) * width, (y - dy / 2) * height, (x + dx / 2) * width, (y + dy / 2) * height
        )
    xy = shapes.vertices(values) * size
    is_turned_box = len(xy) == 4 and np.abs(xy[0] + xy[2] - xy[1] - xy[3]).max() < 0.1
    return shapes.box_around(label, xy) if is_turned_box else shapes.polygon(label, xy)


READER = Reader("YOLO", _recognises, _read)
