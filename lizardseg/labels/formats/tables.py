"""Tables with a row for each point, box or WKT shape: DeepForest's, HerdNet's, keras-retinanet's and people's own."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile

import numpy as np
import shapely

from lizardseg.imagery.discovery import is_image
from lizardseg.imagery.georef import LONLAT
from lizardseg.labels.formats import table_dialects
from lizardseg.labels.formats.gis import place
from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.classes import BLANKS, person_column
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, Mark, Reader
from lizardseg.labels.parsing.limits import MAX_NESTING, require_within
from lizardseg.labels.parsing.sheets import Sheet, find_header, opening_rows, read_sheet

_IMAGE = re.compile(r"(image|img|file|photo|frame|tile|picture)s?(file)?(path|name|id)?|path")
_CENTRES = ["cx cy", "xcenter ycenter", "xcentre ycentre", "centerx centery"]
_SIZES = ["w h", "width height"]
_LAYOUTS = {
    "wkt": ["geometry", "wkt", "geom"],
    "corners": [
        *["xmin ymin xmax ymax", "x0 y0 x1 y1", "x1 y1 x2 y2"],
        *["left top right bottom", "xtl ytl xbr ybr", "minx miny maxx maxy"],
    ],
    "corner and size": [
        *["bboxx bboxy bboxwidth bboxheight", "bx by width height"],
        *[f"{corner} {size}" for corner in ("x y", "xmin ymin", "left top") for size in _SIZES],
    ],
    "centre and size": [f"{centre} {size}" for centre in _CENTRES for size in _SIZES],
    "point": ["x y", *_CENTRES, "pixelx pixely", "pointx pointy", "xcoord ycoord", "col row", "xm ym"],
    "degrees": ["lon lat", "long lat", "lng lat", "longitude latitude", "decimallongitude decimallatitude"],
    "grid": ["easting northing"],
}
_ON_THE_GROUND = ("degrees", "grid")
_HEADINGS = {layout: [option.split() for option in options] for layout, options in _LAYOUTS.items()}
_WKT = re.compile(r"[A-Z ]+\(", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


def _layouts(keys: Collection[str]) -> dict[str, list[str]]:
    """The ways in which these columns give a shape, most telling first. Pixels come before places on the ground."""
    present = set(keys)
    found: dict[str, list[str]] = {}
    for layout, options in _HEADINGS.items():
        names = next((option for option in options if present.issuperset(option)), None)
        if names and not (found and layout in _ON_THE_GROUND):
            found[layout] = names
    return found


def _header(text: str) -> tuple[str, int, list[str]] | None:
    return find_header(text, _layouts) or _implied_header(text)


def _recognises(document: Document) -> bool:
    """Prose, logs and code can mention x and y too, so the row below must be one of a table."""
    if not (header := _header(document.text)):
        return False
    delimiter, header_line, keys = header
    if document.path.suffix.lower() in (".csv", ".tsv") and delimiter != " ":
        return True
    layouts = _layouts(keys)
    columns = [keys.index(name) for name in next(iter(layouts.values()))]
    is_value = _WKT.match if "wkt" in layouts else _NUMBER.fullmatch
    below = (cells for line, cells in dict(opening_rows(document.text))[delimiter] if line > header_line)
    # R numbers its rows in a column with no heading.
    rows = (cells[len(cells) == len(keys) + 1 :] for cells in below)
    return any(all(column < len(row) and is_value(row[column]) for column in columns) for row in rows)


def _implied_header(text: str) -> tuple[str, int, list[str]] | None:
    """Without a header, a row is an image, then two corners or a point, then perhaps a class."""
    for delimiter, opening in opening_rows(text):
        if opening and all(
            len(cells) == 6 and is_image(cells[3]) and _leading_numbers(cells) == 2 for _, cells in opening
        ):
            return delimiter, 0, ["class", "x", "y", "image", "", ""]  # makesense.ai's points
        first = next((n for n, (_, cells) in enumerate(opening) if is_image(cells[0]) and len(cells) > 2), None)
        if first is None or any(sum(map(bool, cells)) > 2 for _, cells in opening[:first][-1:]):
            continue  # a full row above the data is a header that names other things
        cells = max((cells for _, cells in opening[first:]), key=_leading_numbers)
        if (count := _leading_numbers(cells)) in (2, 4, 5) or (count == 3 and _ends_in_class_number(opening[first:])):
            names = ["x", "y"] if count < 4 else ["xmin", "ymin", "xmax", "ymax"]
            spare = [""] * (len(cells) - len(names) - 2)
            return delimiter, opening[first][0] - 1, ["image", *names, "class", *spare]
    return None


def _ends_in_class_number(rows: list[tuple[int, list[str]]]) -> bool:
    """As opposed to a latitude, a longitude and a height."""
    return all(len(cells) <= 4 and re.fullmatch(r"\d{0,2}", "".join(cells[3:])) for _, cells in rows)


def _leading_numbers(cells: list[str]) -> int:
    return sum(1 for _ in takewhile(_NUMBER.fullmatch, cells[1:]))


def _read(document: Document) -> Iterable[Entry]:
    header = _header(document.text)
    assert header
    sheet = read_sheet(document.text, *header)
    layouts, image_column = _layouts(sheet.columns), _image_column(sheet)
    names = None if image_column is None else list(map(_file_name, sheet.columns[image_column]))
    if not sheet.lines:
        raise ValueError("the table has a header and no rows; export it again")
    table_dialects.refuse_totals(document, sheet, names or [""] * len(sheet.lines))
    if {"score", "scores", "confidence"} & set(sheet.columns):
        document.notes.append("the table has scores, so it may be a model's output; every row is taken as true")
    used = {image_column, *(name for names in _layouts(sheet.columns).values() for name in names)}
    labels = table_dialects.classes(sheet, used, document.notes)
    people = person_column(sheet.columns, len(sheet.lines))
    found = list(map(shapes.signed, _shapes(sheet, layouts, labels), people))
    if names is None or set(layouts) & set(_ON_THE_GROUND) or _in_map_units(document, names, found):
        placed = _read_over_mosaic(document, found, LONLAT if "degrees" in layouts else None, names)
        return table_dialects.as_the_tool_meant(document, sheet, placed)
    entries: dict[str, Entry] = {}
    for row, (line, name, marks) in enumerate(zip(sheet.lines, names, found, strict=True)):
        if not marks and not is_image(name) and (not name or " " in name):
            document.notes.append(f"line {line} has no image and no coordinates, and is passed over")
            continue
        if not name:
            raise ValueError(f"line {line} names no image; fill it in on every row")
        if name not in entries:
            entries[name] = Entry(document.image(name))
        entries[name].marks += [mark for mark in marks if not ("corners" in layouts and _stands_for_none(mark))]
        entries[name].people.add(people[row])
        if labels[row] and not marks:
            entries[name].named.add(labels[row])
    _undo_image_sized_boxes(document, entries.values(), layouts)
    return table_dialects.as_the_tool_meant(document, sheet, shapes.unmask_boxes(entries.values()))


def _image_column(sheet: Sheet) -> str | None:
    """The column of image files. Its content counts for more than its heading."""
    headed = [name for name in sheet.columns if _IMAGE.fullmatch(name)]
    for name in [*headed, *sheet.columns]:
        if any(is_image(_file_name(cell)) for cell in sheet.columns[name][:100]):
            return name
    return headed[0] if headed else None


def _file_name(cell: str) -> str:
    """ImageJ adds a selection's name after a colon."""
    before = cell.rpartition(":")[0]
    return before if is_image(before) else cell


def _in_map_units(document: Document, names: Sequence[str], found: list[list[Mark | None]]) -> bool:
    """Whether the first shape is far past the pixels of its image, and that is a mosaic."""
    drawn = (
        (name, marks) for name, marks in zip(names, found, strict=True) if marks and not _stands_for_none(marks[0])
    )
    name, mark = next(((name, marks[0]) for name, marks in drawn), ("", None))
    if not (name and mark):
        return False
    with document.finder.open(document.image(name)) as raster:
        farthest = np.abs(shapely.bounds(shapes.geometries([mark]))).max()
        return bool(farthest > 2 * max(raster.width, raster.height) and raster.grid)


def _shapes(sheet: Sheet, layouts: dict[str, list[str]], labels: list[str]) -> list[list[Mark | None]]:
    """Each row's marks, from the most telling columns that it fills."""
    found: list[list[Mark | None]] = [[] for _ in labels]
    partial = np.zeros(len(labels), bool)
    for layout, names in layouts.items():
        if all(found):
            break
        if layout == "wkt":
            for row, text in enumerate(sheet.columns[names[0]]):
                if text.lower() not in BLANKS:
                    found[row] = shapes.from_geometry(labels[row], _parse_wkt(text, sheet.lines[row]))
            continue
        values = sheet.numbers(names)
        filled = ~np.isnan(values)
        partial |= filled[:, : 2 if layout.endswith("size") else 4].any(1)  # a size alone may be the image's
        shapes.plausible(values[filled])
        if layout == "centre and size":
            values[:, :2] -= values[:, 2:] / 2
        if layout.endswith("size"):
            values[:, 2:] += values[:, :2]
        if (
            layout == "corners"
            and names[0] == "xmin"
            and (turned := (values[:, 2:] < values[:, :2]).any(1)).mean() > 0.2
        ):
            line = sheet.lines[int(turned.argmax())]
            raise ValueError(
                f"line {line}: a box ends before it starts; if those are sizes, head them x,y,width,height"
            )
        make = shapes.point if len(names) == 2 else shapes.box
        for row in np.flatnonzero(filled.all(1)).tolist():
            found[row] = found[row] or [make(labels[row], *values[row].tolist())]
    for row in np.flatnonzero(partial).tolist():
        if not found[row]:
            raise ValueError(f"line {sheet.lines[row]}: a coordinate is missing; fill it in or remove the row")
    return found


def _stands_for_none(mark: Mark | None) -> bool:
    """DeepForest lists an empty image as a box of four zeros."""
    return mark is not None and not any(mark.shape if isinstance(mark.shape, tuple) else mark.shape.bounds)


def _parse_wkt(text: str, line: int) -> shapely.Geometry:
    require_within(text.upper().count("COLLECTION"), MAX_NESTING, "levels of nesting")
    with np.errstate(all="ignore"):
        shape = shapely.from_wkt(text, on_invalid="fix")
    if shape is None:
        raise ValueError(f"line {line}: {text[:40]!r} is not a WKT shape; correct it")
    return shapely.force_2d(shape)


def _undo_image_sized_boxes(document: Document, entries: Iterable[Entry], layouts: dict[str, list[str]]) -> None:
    """In `x, y, width, height`, the last two may be the image's own size, and the row a point."""
    if next(iter(layouts)) != "corner and size":
        return
    for entry in entries:
        entry.size = document.finder.size(entry.path)
        boxes = np.array([mark.shape for mark in entry.marks if mark and mark.kind == "box"]).reshape(-1, 4)
        if len(boxes) and np.allclose(boxes[:, 2:] - boxes[:, :2], entry.size):
            entry.marks = [mark._replace(kind="point", shape=mark.shape[:2]) for mark in entry.marks if mark]


def _read_over_mosaic(
    document: Document, found: list[list[Mark | None]], crs: str | None, names: Sequence[str] | None
) -> list[Entry]:
    rows = [(row, mark) for row, marks in enumerate(found) for mark in marks if mark and not _stands_for_none(mark)]
    marks = [mark for _, mark in rows]
    images = None if names is None else [names[row] for row, _ in rows]
    labels, people = [mark.label for mark in marks], [mark.by for mark in marks]
    return place(document, shapes.geometries(marks), labels, crs, images, people)


READER = Reader("table", _recognises, _read)
