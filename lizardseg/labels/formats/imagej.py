"""The marker file of ImageJ's Cell Counter. ImageJ's Results are a table."""

from collections.abc import Iterable

from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, Mark, Reader


def _read(document: Document) -> Iterable[Entry]:
    root, marks, slices = document.xml, list[Mark | None](), set()
    for counter in root.iterfind("marker_data/marker_type"):
        label = counter.findtext("name", "").strip() or f"Type {counter.findtext('type', '').strip()}"
        for marker in counter.iterfind("marker"):
            values = {child.tag: (child.text or "").strip() for child in marker}
            marks.append(shapes.point(label, values["markerx"], values["markery"]))
            slices.add(values.get("markerz"))
    if len(slices) > 1:
        raise ValueError("marks several slices of a stack; open and count each image by itself")
    # The name is a window's title, which ImageJ adds to.
    own = document.path.stem.removeprefix("CellCounter_")
    name = root.findtext("image_properties/image_filename", "").strip().removeprefix("Counter Window - ")
    return [shapes.turned_upright(Entry(document.image(name or own, own), marks), document.finder)]


READER = Reader("ImageJ Cell Counter", lambda document: document.xml.tag == "cellcounter_marker_file", _read)
