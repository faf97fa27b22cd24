"""YOLO: a text file for each image, with a box, a polygon or a pose on each line, in fractions of the image."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.classes import names_files, read_names
from lizardseg.labels.parsing.documents import Document, read_text
from lizardseg.labels.parsing.entries import Entry, Mark, Reader

_SAMPLE = 50
_ROW = re.compile(r"\s*(#.*\n\s*)*\d+(\.0*)?([ \t,]+[-+]?[\d.]+(e-?\d+)?){4}", re.IGNORECASE)


def _recognises(document: Document) -> bool:
    """A text file named after an image counts whatever it holds, so that a damaged one is reported."""
    if document.path.suffix.lower() != ".txt":
        return False
    return bool(_ROW.match(document.text[:500]) or document.namesake)


def _read(document: Document) -> Iterable[Entry]:
    path, folder, facts = document.image(document.path.stem), document.path.parent, document.finder.folder_facts
    size = document.finder.size(path)
    if folder not in facts:
        listed = names_files(folder, document.finder.data_set)
        declared = any(re.search(r"(?m)^\W*kpt_shape\b", read_text(file)) for file in listed)
        facts[folder] = read_names(listed[0]) if listed else {}, declared or _holds_poses(folder)
    names, poses = facts[folder]
    if poses:
        document.notes.append("holds poses; their boxes are read and their keypoints are left out")
    marks = []
    for number, line in enumerate(document.text.splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            try:
                marks.append(_mark(line, names, size, poses))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
    return [Entry(path, marks, size)]


def _numbers(line: str) -> list[float]:
    """Empty unless the line is all numbers."""
    cells = line.split()
    cells = [cell.replace(",", ".") for cell in cells] if len(cells) > 4 and ", " not in line else line.split(",")
    try:
        return list(map(float, cells))
    except ValueError:
        return []


def _holds_poses(folder: Path) -> bool:
    """Whether the long lines of a folder's first files are each a box and the same number of keypoints inside it.

    A small polygon fits that too, but not with a second vertex, the supposed size, far from all the others.
    """
    files = (path for path in sorted(folder.iterdir()) if path.suffix.lower() == ".txt" and path.is_file())
    starts = (read_text(path).split("\n", _SAMPLE)[:_SAMPLE] for path in files if 0 < path.stat().st_size < 1 << 20)
    rows = [row[1:] for lines in islice(starts, _SAMPLE) for row in map(_numbers, lines) if len(row) > 6]
    if len(set(map(len, rows))) != 1 or not (np.abs(values := np.array(rows)) <= 2).all():
        return False
    centres, sizes = values[:, None, :2], values[:, None, 2:4]
    size_is_no_vertex = (np.abs(sizes - centres) > 0.6 * sizes).any(2).mean() > 0.2
    for fields in (3, 2):  # x, y and perhaps visibility
        if (values.shape[1] - 4) % fields == 0:
            points = values[:, 4:].reshape(len(values), -1, fields)
            unseen, inside = ~points[..., :2].any(2), (np.abs(points[..., :2] - centres) <= 0.6 * sizes).all(2)
            flagged = fields == 3 and np.isin(points[..., 2], (0, 1, 2)).all()
            if (unseen | inside).all(1).mean() > 0.8 and (flagged or size_is_no_vertex):
                return True
    return False


def _mark(line: str, names: dict[int | str, str], size: tuple[int, int], pose: bool) -> Mark | None:
    number, *values = _numbers(line)[: 5 if pose else None] or [-1]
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
