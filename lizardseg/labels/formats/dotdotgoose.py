"""DotDotGoose's project file. Its CSV export is a table."""

from collections.abc import Iterator

from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, Reader


def _read(document: Document) -> Iterator[Entry]:
    for name, by_class in document.json["points"].items():
        marks = [shapes.point(label, at["x"], at["y"]) for label, points in by_class.items() for at in points]
        yield shapes.turned_upright(Entry(document.image(name), [*marks]), document.finder)


READER = Reader("DotDotGoose", lambda d: isinstance(d.json.get("points"), dict) and "classes" in d.json, _read)
