"""Yes and no answers about suggested places: a table of image, x, y and answer, and perhaps a class."""

from collections.abc import Iterable

import numpy as np

from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.classes import class_column
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, Reader
from lizardseg.labels.parsing.sheets import find_header, read_sheet

COLUMNS = ("image", "x", "y", "answer", "class")
WORDS = {True: "yes", False: "no", None: "unsure"}
_MEANINGS: dict[str, bool | None] = {
    **dict.fromkeys(("yes", "y", "true", "1"), True),
    **dict.fromkeys(("no", "n", "false", "0"), False),
    **dict.fromkeys(("unsure", "?", ""), None),
}


def _header(text: str) -> tuple[str, int, list[str]] | None:
    return find_header(text, lambda keys: {"image", "x", "y", "answer"} <= set(keys))


def _read(document: Document) -> Iterable[Entry]:
    """Where one place is answered twice, the later row holds."""
    header = _header(document.text)
    assert header
    sheet = read_sheet(document.text, *header)
    labels = class_column(
        {name: sheet.columns[name] for name in sheet.columns if name not in COLUMNS[:4]},
        len(sheet.lines),
        document.notes,
    )
    places = shapes.plausible(np.nan_to_num(coordinates := sheet.numbers(["x", "y"])))
    complete = ~np.isnan(coordinates).any(1)
    latest = {}
    for row, (line, name) in enumerate(zip(sheet.lines, sheet.columns["image"], strict=True)):
        word = sheet.columns["answer"][row].casefold()
        if not (name and complete[row]):
            raise ValueError(f"line {line}: the image or a coordinate is missing; fill it in or remove the row")
        if word not in _MEANINGS:
            raise ValueError(f"line {line}: {word[:40]!r} is no answer; write yes, no or unsure")
        point, answer = shapes.point(labels[row], *places[row]), _MEANINGS[word]
        latest[name, point.shape] = point._replace(answer=answer, ignored=answer is None)
    entries = {name: Entry(document.image(name)) for name in dict.fromkeys(name for name, _ in latest)}
    for (name, _), point in latest.items():
        entries[name].marks.append(point)
    return entries.values()


READER = Reader("answers", lambda document: _header(document.text) is not None, _read)
