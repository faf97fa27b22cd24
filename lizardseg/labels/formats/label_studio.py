"""Label Studio's JSON, JSON-MIN and CSV exports. Shapes are in percentages of the image."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from lizardseg.imagery.discovery import is_image
from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, Mark, Reader
from lizardseg.labels.parsing.limits import MAX_SHAPE_PIXELS, require_within
from lizardseg.labels.parsing.sheets import find_header, json_cell, read_sheet

Region = dict[str, Any]
# A task's data, and the regions of each annotation of it that was submitted.
Task = tuple[dict[str, Any], dict[str, list[Region]]]


def _csv_header(document: Document) -> tuple[str, int, list[str]] | None:
    return find_header(document.text, lambda keys: {"annotationid", "annotator", "leadtime"} <= set(keys))


def _is_full(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and bool({"annotations", "completions"} & set(record))


def _recognises(document: Document) -> bool:
    records = document.records or [document.json]
    return any(_is_full(record) or "annotation_id" in record for record in records) or bool(_csv_header(document))


def _tasks(document: Document) -> Iterator[Task]:
    records = document.records or [document.json]
    if header := _csv_header(document):
        sheet = read_sheet(document.text, *header)
        records = [
            {name: json_cell(line, cell) if '{"' in cell else cell for name, cell in row.items()}
            for line, row in sheet.records()
        ]
    for record in records:
        if _is_full(record):
            answers = enumerate(record.get("annotations") or record.get("completions") or [])
            yield record["data"], {str(n): _regions(a["result"]) for n, a in answers if not a.get("was_cancelled")}
        else:
            regions = [one for value in record.values() if isinstance(value, list) for one in value]
            number = record.get("annotation_id") or record.get("annotationid")
            yield record, {str(number): [one for one in regions if isinstance(one, dict)]} if number else {}


def _regions(results: list[dict[str, Any]]) -> list[Region]:
    """Results with one id are one region: its shape, its labels and any choices about it."""
    regions: dict[Any, Region] = defaultdict(dict)
    for number, result in enumerate(results):
        own = result.get("id", number)
        sizes = {name: result.get(name) for name in ("original_width", "original_height")}
        regions[own] |= {**(result.get("value") or {}), **sizes, "group": result.get("parentID") or own}
        if "rle" in regions[own]:  # One brush may paint many animals.
            regions[own]["group"] = None
    return list(regions.values())


def _read(document: Document) -> Iterator[Entry]:
    for data, answers in _tasks(document):
        if not answers:
            document.notes.append("tasks that were skipped or not yet labelled are left out")
            continue
        names = (re.sub(r"\?(?!d=).*", "", value) for value in data.values() if isinstance(value, str))
        if not (name := next(filter(is_image, names), None)):
            raise ValueError("a task names no image; export a project that labels images")
        entry = Entry(path := document.image(name), size=(size := document.finder.size(path)), people=set(answers))
        for person, regions in answers.items():
            marks = shapes.joined((r.get("group"), mark) for r in regions for mark in _marks(r, np.array(size) / 100))
            entry.marks += shapes.signed(marks, person)
        yield entry


def _marks(region: Region, per_cent: np.ndarray) -> list[Mark | None]:
    named = [value for name, value in region.items() if name.endswith("labels")] + [region.get("choices")]
    label = next((str(names[0]) for names in named if names), "")
    if "rle" in region:
        return _painted(label, region["rle"], (int(region["original_width"]), int(region["original_height"])), per_cent)
    if "points" in region:
        return [shapes.polygon(label, shapes.vertices(region["points"]) * per_cent)]
    if "x" not in region:
        return []
    xy, radians = shapes.vertices([region["x"], region["y"]])[0] * per_cent, math.radians(region.get("rotation") or 0)
    if "radiusX" in region:
        radii = shapes.vertices([region["radiusX"], region["radiusY"]])[0] * per_cent
        return [shapes.ellipse(label, xy[0], xy[1], radii[0], radii[1], radians)]
    if "height" not in region:
        return [shapes.point(label, *xy)]
    width, height = shapes.vertices([region["width"], region["height"]])[0] * per_cent
    # A box turns about its first corner.
    corners = complex(*xy) + np.array([0, width, width + 1j * height, 1j * height]) * np.exp(1j * radians)
    return [shapes.box_around(label, corners.view(float))]


def _painted(label: str, packed: list[int], size: tuple[int, int], per_cent: np.ndarray) -> list[Mark | None]:
    """Each patch of a brush's mask is an animal. The mask is run-length RGBA, packed in bits."""
    require_within(size[0] * size[1], MAX_SHAPE_PIXELS, "pixels in one shape")
    if not np.allclose(size, 100 * per_cent):
        raise ValueError(f"a brush was used on an image of {size[0]}×{size[1]} px; use the images that were labelled")
    bits, position = "".join(f"{byte:08b}" for byte in bytes(packed)), 0

    def take(count: int) -> int:
        nonlocal position
        if (position := position + count) > len(bits):
            raise ValueError("a brush's mask is cut short; export the labels again")
        return int(bits[position - count : position], 2)

    total, value_bits, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    values, ends = list[int](), [0]
    while ends[-1] < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        for run in [length] if repeats else [1] * length:
            values.append(take(value_bits))
            ends.append(ends[-1] + run)
    if ends[-1] != 4 * size[0] * size[1]:
        raise ValueError("a brush's mask does not fit its image; export the labels again")
    opaque = np.repeat(np.array(values) > 127, np.diff(np.array(ends) // 4)).reshape(size[::-1])
    patches = cv2.connectedComponents(opaque.view(np.uint8))[1]
    return [Mark(label, "outline", outline) for outline in shapes.trace(patches, (0, 0))]


READER = Reader("Label Studio", _recognises, _read)
