"""What DotDotGoose and ImageJ mean by the tables that they export."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from lizardseg.imagery.discovery import is_image
from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.classes import as_name, class_column
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, NotLabelsError
from lizardseg.labels.parsing.sheets import Sheet

_DOTDOTGOOSE_STARTS = (["surveyid", "image"], ["iddelestudio", "imagen"], ["kutatásiazonosító", "kép"])
_IMAGEJ_MEASURES = {"mean", "area", "counter", "slice"}
_WHOLE_NUMBER = re.compile(r"(\d+)([.,]0*)?")
_GROUP_SIZES = ("count", "number", "individuals", "individualcount", "groupsize")
# ImageJ measures in inches where a file states a print resolution, which is at least this many pixels an inch.
_LEAST_DPI = 72


def _dotdotgoose_columns(sheet: Sheet) -> list[str]:
    """In any language it writes a survey, an image, then these columns, then x and y."""
    keys = list(sheet.columns)
    for start in _DOTDOTGOOSE_STARTS:
        if {*start, "x", "y"} <= set(keys) and keys[:2] != start:  # A spreadsheet has moved them.
            return [name for name in keys if name not in (*start, "x", "y")]
    end = keys.index("x") if "x" in keys else 0
    if end < 3 or keys[end + 1 : end + 2] != ["y"] or not any(map(is_image, sheet.columns[keys[1]])):
        return []
    return keys[2:end]


def _are_whole_numbers(column: Sequence[str]) -> bool:
    """But for one cell, which may be in a row of units."""
    numbers = sum(bool(_WHOLE_NUMBER.fullmatch(cell)) for cell in column)
    return numbers >= max(sum(map(bool, column)) - 1, 1)


def refuse_totals(document: Document, sheet: Sheet, images: Sequence[str]) -> None:
    """DotDotGoose's other export has a row for each photo: a total for each class, and where the photo was taken."""
    totals = {name: sheet.columns[name] for name in _dotdotgoose_columns(sheet)}
    if not totals or not all(map(_are_whole_numbers, totals.values())):
        return
    in_degrees = (np.abs(np.nan_to_num(sheet.numbers(["x", "y"]))) <= 180).all()
    if in_degrees and len(set(images)) == len(images) and not any(class_column(totals, len(images), [])):
        raise NotLabelsError(
            f"{document.path}: holds each photo's total counts, not animals; export the points instead"
        )


def classes(sheet: Sheet, used: Collection[str | None], notes: list[str]) -> list[str]:
    """Each row's class, from the columns that are not `used` for its image and shape."""
    columns = {name: column for name, column in sheet.columns.items() if name not in used}
    count, between = len(sheet.lines), _dotdotgoose_columns(sheet)
    if _are_whole_numbers(columns.get("counter", ())):  # of ImageJ's multi-point tool
        columns["classes"] = [_WHOLE_NUMBER.sub(r"Counter \1", cell) for cell in columns.pop("counter")]
    elif sizes := next(
        (name for name in _GROUP_SIZES if {"", "0", "1"} < {"", "0", "1", *columns.get(name, ())}), None
    ):
        notes.append(f"{sizes!r} is not read: each row is one animal, so mark each of a group")
    remarks: list[str] = []
    labels = class_column(columns, count, remarks)
    if len(between) == 1 and not any(labels) and any(repr(between[0]) in remark for remark in remarks):
        notes.append(f"{between[0]!r} is read as the class, as in DotDotGoose's export; remove it if it is not")
        return list(map(as_name, columns[between[0]]))
    notes += remarks
    return labels


def as_the_tool_meant(document: Document, sheet: Sheet, entries: list[Entry]) -> list[Entry]:
    """Neither tool turns a photo by its orientation tag. Raises ValueError if ImageJ did not measure in pixels."""
    keys = list(sheet.columns)
    from_imagej = len(_IMAGEJ_MEASURES.intersection(keys)) > 1 or {"type", "slice"} <= set(keys)
    points = [mark.shape for entry in entries for mark in entry.marks if mark and mark.kind == "point"]
    only_points = len(points) == sum(len(entry.marks) for entry in entries)
    if not (points and only_points and (from_imagej or keys[:2] in _DOTDOTGOOSE_STARTS)):
        return entries
    entries = [shapes.turned_upright(entry, document.finder) for entry in entries]
    longest_px = max(max(entry.size or ()) for entry in entries)
    if from_imagej and np.max(points) <= longest_px / _LEAST_DPI:
        raise ValueError("its coordinates are not in pixels; in ImageJ, remove the scale (Set Scale) and measure again")
    return entries
