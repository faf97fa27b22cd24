"""COCO: polygons, both kinds of run-length mask, boxes and single keypoints."""

from collections.abc import Iterable
from typing import Any

from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, Mark, Reader, stated_size
from lizardseg.labels.parsing.limits import MAX_IMAGES, MAX_OBJECTS, require_within


def _read(document: Document) -> Iterable[Entry]:
    content = document.json
    require_within(len(content["images"]), MAX_IMAGES, "images")
    require_within(len(content.get("annotations") or []), MAX_OBJECTS, "objects")
    names: dict[str, str] = {}
    for listed in content.get("categories") or []:
        name = str(listed.get("name") or f"class {listed['id']}")
        if names.setdefault(str(listed["id"]), name) != name:
            raise ValueError(f"two categories have the id {listed['id']!r}; give each its own")
    entries: dict[str, Entry] = {}
    for image in content["images"]:
        if str(image["id"]) in entries:
            raise ValueError(f"two images have the id {image['id']!r}; give each its own")
        group = image.get("group")
        entries[str(image["id"])] = Entry(
            document.image(image["file_name"]),
            size=stated_size(image.get("width"), image.get("height")),
            group=None if group in (None, "") else str(group),
        )
    for note in content.get("annotations") or []:
        entry, category = entries.get(str(note["image_id"])), note.get("category_id")
        if entry is None:
            raise ValueError(f"annotation {note.get('id')} is on image_id {note['image_id']!r}, which is not listed")
        if names and category is not None and str(category) not in names:
            raise ValueError(f"annotation {note.get('id')} has category_id {category!r}, which is not listed")
        label = names.get(str(category), "" if category is None else str(category))
        if mark := _mark(label, note):
            entry.marks.append(mark._replace(ignored=True) if _is_crowd(note) else mark)
        else:  # Camera-trap sets name an image's species this way.
            entry.named.add(label)
    traced = any(isinstance(note.get("segmentation"), dict) for note in content.get("annotations") or [])
    return entries.values() if traced else shapes.unmask_boxes(entries.values())


def _is_crowd(note: dict[str, Any]) -> bool:
    """CVAT sets `iscrowd` on everything that it writes as a mask, a single animal too."""
    from_cvat = isinstance(note.get("segmentation"), dict) and "occluded" in (note.get("attributes") or {})
    return note.get("iscrowd") in (1, "1") and not from_cvat


def _mark(label: str, note: dict[str, Any]) -> Mark | None:
    outline, bbox, keypoints = note.get("segmentation"), note.get("bbox"), note.get("keypoints") or []
    mark = None
    if outline and isinstance(outline, list):
        mark = shapes.polygon(label, *(outline if isinstance(outline[0], list) else [outline]))
    elif outline and outline["counts"]:
        (height, width), counts = map(int, outline["size"]), outline["counts"]
        runs = _unpack(counts) if isinstance(counts, str) else counts
        mark = shapes.from_runs(label, runs, (width, height), by_column=True)
    if mark:
        return mark
    if len(keypoints) in (2, 3) and (len(keypoints) == 2 or keypoints[2]):
        return shapes.point(label, *keypoints[:2])
    if bbox:
        if len(bbox) != 4:
            raise ValueError(f"annotation {note.get('id')} has the bbox {bbox}; it must be [x, y, width, height]")
        x, y, dx, dy = map(float, bbox)
        extras = note.get("attributes")  # where CVAT keeps a box's rotation
        degrees = extras.get("rotation") if isinstance(extras, dict) and "occluded" in extras else 0
        return shapes.turned_box(label, (x, y, x + dx, y + dy), float(degrees or 0))
    return None


def _unpack(text: str) -> list[int]:
    """Compressed counts: signed numbers in 5-bit digits, each from the fourth on relative to the one two before.

    pycocotools only unpacks them into a mask of the whole image, which a mosaic does not fit.
    """
    runs: list[int] = []
    value = shift = 0
    for code in text.encode():
        digit = code - 48
        if not 0 <= digit < 64 or shift > 50:
            raise ValueError("a compressed run-length mask is damaged; export the labels again")
        value, shift = value | (digit & 31) << shift, shift + 5
        if digit < 32:
            runs.append(value - ((digit >> 4) << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def _recognises(document: Document) -> bool:
    return isinstance(document.json.get("images"), list) and bool({"annotations", "categories"} & set(document.json))


READER = Reader("COCO", _recognises, _read)
