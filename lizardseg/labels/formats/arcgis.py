"""What ArcGIS's "Export Training Data" adds to masks and Pascal VOC: KITTI rectangles, and the classes' names."""

import re
from collections.abc import Iterable
from pathlib import Path

from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.documents import Document, blamed_on, parse_json, read_bytes
from lizardseg.labels.parsing.entries import Entry, Reader

DEFINITION = "esri_model_definition.emd"
# A class, three numbers that are not used, a box, and seven or eight more.
_KITTI_ROW = re.compile(r"(.+?)(?:\s+[-\d.]+){3}((?:\s+[-\d.]+){4})(?:\s+[-\d.]+){7}")
_KITTI_FIELDS = 15


def _rows(document: Document) -> list[str]:
    return [line.strip() for line in document.text.splitlines() if line.strip()]


def _recognises(document: Document) -> bool:
    """YOLO's lines of as many numbers hold only fractions."""
    first = document.text[:300].strip().partition("\n")[0].strip() if document.path.suffix.lower() == ".txt" else ""
    row = _KITTI_ROW.fullmatch(first) if len(first.split()) >= _KITTI_FIELDS else None
    return bool(row and re.search(r"\s(\d\d|[3-9])", row[2]))


def _read(document: Document) -> Iterable[Entry]:
    entry = Entry(document.image(document.path.stem))
    for line in _rows(document):
        if not (row := _KITTI_ROW.fullmatch(line[:300])):
            raise ValueError(f"{line[:60]!r} is not a class and then KITTI's 14 numbers; correct it")
        entry.marks.append(shapes.box(row[1], *row[2].split())._replace(ignored=row[1] == "DontCare"))
    return [entry]


def name_classes(entries: Iterable[Entry], folder: Path) -> None:
    """ArcGIS labels by number, and lists the names in a file beside `labels/`."""
    places = (place / DEFINITION for place in (folder, folder.resolve().parent))
    if not (path := next(filter(Path.is_file, places), None)):
        return
    with blamed_on(path):
        classes = parse_json(read_bytes(path)).get("Classes") or []
        names = {f"{prefix}{one['Value']}": str(one["Name"]) for one in classes for prefix in ("", "class ")}
    names |= {"": str(classes[0]["Name"])} if len(classes) == 1 else {}
    for entry in entries:
        entry.marks = [mark and mark._replace(label=names.get(mark.label, mark.label)) for mark in entry.marks]


READER = Reader("KITTI", _recognises, _read)
