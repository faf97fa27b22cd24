"""Zooniverse's export of classifications: a row for each volunteer and image, with their marks in JSON."""

from collections.abc import Iterator
from typing import Any

from lizardseg.imagery.discovery import is_image
from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, Mark, Reader, stated_size
from lizardseg.labels.parsing.sheets import find_header, json_cell, read_sheet


def _header(document: Document) -> tuple[str, int, list[str]] | None:
    return find_header(document.text, lambda keys: {"classificationid", "annotations", "subjectdata"} <= set(keys))


def _read(document: Document) -> Iterator[Entry]:
    header = _header(document)
    assert header
    sheet = read_sheet(document.text, *header)
    rows = [(line, row, list(_marks(json_cell(line, row["annotations"])))) for line, row in sheet.records()]
    # Those who only answered a question have not said that the image is empty.
    drawing = {row.get("workflowid") for _, row, marks in rows if marks}
    if not drawing:
        raise ValueError("holds no marks; export the classifications of a Zooniverse workflow with a drawing task")
    for line, row, marks in rows:
        if row.get("workflowid") in drawing:
            subjects = (json_cell(line, row["subjectdata"]) or {}).values()
            if not (name := next((v for subject in subjects for v in subject.values() if is_image(str(v))), None)):
                raise ValueError(f"line {line} names no image; give the subjects a column of file names in Zooniverse")
            shown = (json_cell(line, row.get("metadata", "")) or {}).get("subject_dimensions") or [None]
            size = shown[0] and stated_size(shown[0].get("naturalWidth"), shown[0].get("naturalHeight"))
            person = row["classificationid"]
            yield Entry(document.image(name), shapes.signed(marks, person), size or None, people={person})


def _marks(answer: Any) -> Iterator[Mark | None]:
    """Tasks hold lists of marks or of further tasks."""
    for part in answer if isinstance(answer, list) else ():
        if isinstance(part, dict) and {"tool", "toolIndex"} & set(part):
            yield _mark({name: value for name, value in part.items() if value is not None})
        elif isinstance(part, dict):
            yield from _marks(part.get("value"))


def _mark(drawn: dict[str, Any]) -> Mark | None:
    label = str(drawn.get("tool_label") or f"tool {drawn.get('tool', drawn.get('toolIndex'))}")
    degrees = float(drawn.get("angle", 0))
    match drawn:
        case {"points": points}:
            return shapes.polygon(label, [(point["x"], point["y"]) for point in points])
        case {"x1": x1, "y1": y1, "x2": x2, "y2": y2}:
            return shapes.line(label, [x1, y1, x2, y2])
        case {"x": x, "y": y, "width": width, "height": height}:
            return shapes.turned_box(label, (x, y, x + width, y + height), degrees)
        case {"x_center": x, "y_center": y, "width": width, "height": height}:
            return shapes.turned_box(label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), degrees)
        # A circle or an ellipse is dragged roughly around an animal, so only its centre is used.
        case {"x": x, "y": y} | {"x_center": x, "y_center": y}:
            return shapes.point(label, x, y)
    return None


READER = Reader("Zooniverse", lambda document: _header(document) is not None, _read)
