"""The VGG Image Annotator, versions 1 to 3: projects, JSON exports and CSV exports."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.classes import class_column
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, Mark, Reader
from lizardseg.labels.parsing.sheets import find_header, json_cell, read_sheet

# An image's name, one shape on it if it has any, and that shape's attributes.
Region = tuple[str, dict[str, Any] | list[float] | None, dict[str, Any]]


def _entries(document: Document, regions: Iterable[Region]) -> Iterable[Entry]:
    regions = list(regions)
    entries = {name: Entry(document.image(name)) for name in dict.fromkeys(name for name, _, _ in regions)}
    drawn = [(name, shape, attributes) for name, shape, attributes in regions if shape]
    used = list(dict.fromkeys(name for _, _, attributes in drawn for name, value in attributes.items() if value))[:100]
    columns = {name: [attributes.get(name) for _, _, attributes in drawn] for name in used}
    for (name, shape, _), label in zip(
        drawn, class_column(columns, len(drawn), document.notes, lone=True), strict=True
    ):
        entries[name].marks.append(_mark(label, shape) if isinstance(shape, dict) else _mark_3(label, shape))
    return entries.values()


def _mark(label: str, shape: dict[str, Any]) -> Mark | None:
    match shape["name"]:
        case "rect":
            x, y = float(shape["x"]), float(shape["y"])
            return shapes.box(label, x, y, x + float(shape["width"]), y + float(shape["height"]))
        case "point":
            return shapes.point(label, shape["cx"], shape["cy"])
        case "circle":
            return shapes.ellipse(label, shape["cx"], shape["cy"], shape["r"], shape["r"])
        case "ellipse":
            return shapes.ellipse(
                label, shape["cx"], shape["cy"], shape["rx"], shape["ry"], float(shape.get("theta", 0))
            )
        case "polygon" | "polyline" as name:
            if len(shape["all_points_x"]) != len(shape["all_points_y"]):
                raise ValueError(f"a {name} has different numbers of x and y; draw it again")
            points = list(zip(shape["all_points_x"], shape["all_points_y"], strict=True))
            return shapes.polygon(label, points) if name == "polygon" else shapes.line(label, points)
    raise ValueError(f"the shape {shape['name']!r} is not known; draw a box, a point or an outline")


def _mark_3(label: str, numbers: list[float]) -> Mark | None:
    match numbers:
        case [1, x, y]:
            return shapes.point(label, x, y)
        case [2, x, y, width, height]:
            return shapes.box(label, x, y, float(x) + float(width), float(y) + float(height))
        case [3, x, y, radius]:
            return shapes.ellipse(label, x, y, radius, radius)
        case [4, x, y, rx, ry]:
            return shapes.ellipse(label, x, y, rx, ry)
        case [5 | 6, *points]:
            return shapes.line(label, points)
        case [7, *points]:
            return shapes.polygon(label, points)
        case [8, *points]:
            return shapes.box_around(label, points)
        case [9, *points] if len(points) == 6:
            return shapes.circle_through(label, points)
    raise ValueError(f"the shape {str(numbers)[:40]} is not known; draw a box, a point or an outline")


def _files(content: dict[str, Any]) -> list[dict[str, Any]]:
    files = content.get("_via_img_metadata", content).values()
    return [file for file in files if isinstance(file, dict) and "filename" in file and "regions" in file]


def _json_regions(content: dict[str, Any]) -> Iterator[Region]:
    for file in _files(content):
        yield file["filename"], None, {}
        regions = file["regions"] or []
        for region in filter(None, regions.values() if isinstance(regions, dict) else regions):
            yield file["filename"], region["shape_attributes"], region.get("region_attributes") or {}


def _csv_header(document: Document) -> tuple[str, int, list[str]] | None:
    return find_header(document.text, lambda keys: {"filename", "regionshapeattributes"} <= set(keys))


def _read(document: Document) -> Iterable[Entry]:
    if not (header := _csv_header(document)):
        return _entries(document, _json_regions(document.json))
    sheet = read_sheet(document.text, *header)
    columns = (
        sheet.columns.get(name, [""] * len(sheet.lines))
        for name in ("filename", "regionshapeattributes", "regionattributes")
    )
    regions = (
        (name, json_cell(line, shape), json_cell(line, attributes) or {})
        for line, name, shape, attributes in zip(sheet.lines, *columns, strict=True)
    )
    return _entries(document, regions)


def _named(values: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    """VIA 3 stores attributes and their options by number."""
    named = {}
    for number, value in values.items():
        attribute = attributes.get(number, number)
        name, options = (
            (attribute["aname"], attribute.get("options")) if isinstance(attribute, dict) else (attribute, None)
        )
        named[name] = " ".join(options.get(part, part) for part in str(value).split(",")) if options else value
    return named


def _project_regions(content: dict[str, Any]) -> Iterator[Region]:
    names = {view: content["file"][str(listed["fid_list"][0])]["fname"] for view, listed in content["view"].items()}
    yield from ((name, None, {}) for name in names.values())
    for note in content["metadata"].values():
        if note.get("z"):
            raise ValueError("it labels a video; label still images")
        yield names[str(note["vid"])], note.get("xy"), _named(note.get("av") or {}, content.get("attribute") or {})


def _csv_header_3(document: Document) -> tuple[str, int, list[str]] | None:
    return find_header(document.text, lambda keys: {"filelist", "spatialcoordinates", "metadata"} <= set(keys))


def _read_3(document: Document) -> Iterable[Entry]:
    if not (header := _csv_header_3(document)):
        return _entries(document, _project_regions(document.json))
    listed = re.search(r'(?m)^"?# ATTRIBUTES? = (\{.*\})', document.text[:1_000_000])
    sheet = read_sheet(document.text, *header)
    attributes = (
        json_cell(1, listed[1].replace('""', '"') if listed[1].startswith('{""') else listed[1]) if listed else {}
    )
    columns = (sheet.columns[name] for name in ("filelist", "spatialcoordinates", "metadata"))
    regions = (
        (json_cell(line, files)[0], json_cell(line, shape), _named(json_cell(line, values) or {}, attributes))
        for line, files, shape, values in zip(sheet.lines, *columns, strict=True)
    )
    return _entries(document, regions)


READER = Reader("VIA", lambda d: "_via_img_metadata" in d.json or bool(_files(d.json) or _csv_header(d)), _read)
READER_3 = Reader("VIA 3", lambda d: {"file", "view", "metadata"} <= set(d.json) or bool(_csv_header_3(d)), _read_3)
