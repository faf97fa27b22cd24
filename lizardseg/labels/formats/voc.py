"""Pascal VOC: an XML file for each image."""

import math
from collections.abc import Iterable
from pathlib import PureWindowsPath
from xml.etree.ElementTree import Element

from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, Mark, Reader, stated_size


def _read(document: Document) -> Iterable[Entry]:
    root, own = document.xml, document.path.stem
    name = (root.findtext("filename") or "").strip() or own
    # Tools pair the two files by name, and the name inside goes stale when both are renamed.
    path = (PureWindowsPath(name).stem != own and document.namesake) or document.image(name, own)
    size = stated_size(root.findtext("size/width", "").strip(), root.findtext("size/height", "").strip())
    return [Entry(path, [_mark(thing) for thing in root.iterfind("object")], size)]


def _numbers(parent: Element, *names: str) -> list[float]:
    values = {child.tag: child.text or "" for child in parent}
    return [float(values[name].replace(",", ".")) for name in names]


def _mark(thing: Element) -> Mark | None:
    label = thing.findtext("name", "").strip()
    if (outline := thing.find("polygon")) is not None and len(outline):
        points = [_numbers(point, "x", "y") for point in outline.iterfind("pt")]
        return shapes.polygon(label, points or [child.text for child in outline if child.tag[:1] in "xy"])
    if (box := thing.find("bndbox")) is not None:
        extras = {extra.findtext("name"): extra.findtext("value") for extra in thing.iterfind("attributes/attribute")}
        return shapes.turned_box(
            label, _numbers(box, "xmin", "ymin", "xmax", "ymax"), float(extras.get("rotation") or 0)
        )
    if (turned := thing.find("robndbox")) is not None:
        x, y, width, height, radians = _numbers(turned, "cx", "cy", "w", "h", "angle")
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return shapes.turned_box(label, corners, math.degrees(radians))
    if (point := thing.find("point")) is not None:
        return shapes.point(label, *_numbers(point, "x", "y"))
    raise ValueError(f"the object {label!r} has no bndbox; export the labels again")


READER = Reader("Pascal VOC", lambda document: document.xml.tag == "annotation", _read)
