"""CVAT for images 1.1."""

import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, Mark, Reader, stated_size


def _read(document: Document) -> Iterator[Entry]:
    if document.xml.find("track") is not None:
        raise ValueError("it holds video tracks; export it as 'CVAT for images'")
    drawn = {shape.get("label") for shape in document.xml.iterfind("image/*") if shape.tag != "tag"}
    for image in document.xml.iterfind("image"):
        marks = [(int(shape.get("group_id") or 0) or None, mark) for shape in image for mark in _marks(shape)]
        size = stated_size(image.get("width"), image.get("height"))
        named = {label for tag in image.iterfind("tag") if (label := tag.get("label", "")) in drawn}
        yield Entry(document.image(image.attrib["name"]), shapes.joined(marks), size, named=named)


def _marks(shape: Element) -> list[Mark | None]:
    values, label, degrees = shape.attrib, shape.get("label", ""), float(shape.get("rotation") or 0)
    points = values.get("points", "").replace(";", " ").replace(",", " ").split()
    match shape.tag:
        case "box":
            return [shapes.turned_box(label, [values[name] for name in ("xtl", "ytl", "xbr", "ybr")], degrees)]
        case "polygon":
            return [shapes.polygon(label, points)]
        case "polyline":
            return [shapes.line(label, points)]
        case "points":
            return [shapes.point(label, x, y) for x, y in shapes.vertices(points)]
        case "ellipse":
            return [
                shapes.ellipse(label, values["cx"], values["cy"], values["rx"], values["ry"], math.radians(degrees))
            ]
        case "mask":
            size, corner = (int(values["width"]), int(values["height"])), (float(values["left"]), float(values["top"]))
            return [shapes.from_runs(label, list(map(int, values["rle"].split(","))), size, corner)]
        case "skeleton":
            joints = [
                joint.attrib["points"].split(",") for joint in shape.iterfind("points") if joint.get("outside") != "1"
            ]
            return [shapes.box_around(label, joints) if joints else None]
        case "tag":
            return []
    raise ValueError(f"the shape {shape.tag!r} is not known; draw a box, a point or an outline")


def _recognises(document: Document) -> bool:
    return document.xml.tag == "annotations" and any(child.tag in ("image", "track", "meta") for child in document.xml)


READER = Reader("CVAT", _recognises, _read)
