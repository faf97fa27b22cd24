"""COCO: polygons, both kinds of run-length mask, boxes and single keypoints."""

from collections.abc import Iterable
from typing import Any

from lizardseg.labels import shapes
from lizardseg.labels.documents import Document
from lizardseg.labels.entries import Entry, Mark, Reader, stated_size
from lizardseg.labels.finder import ImageFinder


def _read(document: Document, finder: ImageFinder) -> Iterable[Entry]:
    content = document.json
    names = {str(category["id"]): str(category["name"]) for category in content.get("categories") or []}
    entries: dict[str, Entry] = {}
    for image in content["images"]:
        if str(image["id"]) in entries:
            raise ValueError(f"two images have the id {image['id']!r}; give each its own")
        group = image.get("group")
        entries[str(image["id"])] = Entry(
            finder.find(image["file_name"], document.path),
            size=stated_size(image.get("width"), image.get("height")),
            group=None if group in (None, "") else str(group),
        )
    for note in content.get("annotations") or []:
        entry, category = entries.get(str(note["image_id"])), note.get("category_id")
        if entry is None:
            raise ValueError(f"annotation {note.get('id')} is on image_id {note['image_id']!r}, which is not listed")
        if len(names) > 1 and str(category) not in names:
            raise ValueError(f"annotation {note.get('id')} has category_id {category!r}, which is not listed")
        mark = _mark(names.get(str(category), "" if category is None else str(category)), note)
        entry.marks.append(mark._replace(ignored=True) if mark and note.get("iscrowd") in (1, "1") else mark)
    return entries.values()


def _mark(label: str, note: dict[str, Any]) -> Mark | None:
    outline, bbox, keypoints = note.get("segmentation"), note.get("bbox"), note.get("keypoints") or []
    mark = None
    if outline and isinstance(outline, list):
        mark = shapes.polygon(label, *(outline if isinstance(outline[0], list) else [outline]))
    if mark:
        return mark
    if len(keypoints) in (2, 3) and (len(keypoints) == 2 or keypoints[2]):
        return shapes.point(label, *keypoints[:2])
    if bbox:
        x, y, width, height = map(float, bbox)
        return shapes.box(label, x, y, x + width, y + height)
    return None


READER = Reader("COCO", lambda d: isinstance(d.json.get("images"), list) and "annotations" in d.json, _read)
