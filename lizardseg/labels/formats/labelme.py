"""LabelMe: a JSON file for each image, often with a copy of the picture inside it."""

import base64
import hashlib
import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import platformdirs
from PIL import Image

from lizardseg.files import atomic
from lizardseg.imagery.formats import MAX_CHUNK_PX
from lizardseg.imagery.photos import no_warnings
from lizardseg.labels.finder import MissingImageError
from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, Mark, Reader, stated_size
from lizardseg.labels.parsing.limits import MAX_FILE_BYTES, require_within

# Saving a JPEG again moves the mean of an 8 px block by a level or two.
_SAME_PICTURE_LEVELS = 12


def _read(document: Document) -> Iterable[Entry]:
    content = document.json
    marks = [(shape.get("group_id"), mark) for shape in content["shapes"] for mark in _marks(shape)]
    size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
    return [Entry(_picture(document), shapes.joined(marks), size)]


def _marks(shape: dict[str, Any]) -> Iterator[Mark | None]:
    label, points = str(shape.get("label") or ""), shapes.vertices(shape["points"])
    match shape.get("shape_type") or "polygon":
        case "polygon":
            marks = [shapes.polygon(label, points)]
        case "rectangle" | "oriented_rectangle" | "rotation":
            marks = [shapes.box_around(label, points)]
        case "circle":
            radius = math.dist(points[0], points[1])
            marks = [shapes.ellipse(label, points[0, 0], points[0, 1], radius, radius)]
        case "point" | "points":
            marks = [shapes.point(label, x, y) for x, y in points]
        case "line" | "linestrip":
            marks = [shapes.line(label, points)]
        case "mask":
            mask = _decode(base64.b64decode(shape["mask"]), cv2.IMREAD_GRAYSCALE)
            marks = [None if mask is None else shapes.from_mask(label, mask, np.floor(points.min(0)))]
        case other:
            raise ValueError(f"the shape {other!r} is not known; draw a box, a point or an outline")
    if label != "_background_":
        yield from (mark and mark._replace(ignored=label == "__ignore__") for mark in marks)


def _picture(document: Document) -> Path:
    """LabelMe shows the embedded picture when there is one, so that is what was labelled, whatever the name says."""
    name = document.json.get("imagePath") or document.path.stem
    embedded = base64.b64decode(document.json.get("imageData") or "")
    try:
        path = document.image(name, document.path.stem)
    except MissingImageError:
        if not embedded:
            raise
        path = None
    if path and (not embedded or _shows(path, embedded)):
        return path
    if _decode(embedded, cv2.IMREAD_REDUCED_GRAYSCALE_8) is None:
        raise ValueError("its embedded picture (imageData) is damaged; save it again from LabelMe")
    if path:
        document.notes.append(f"was drawn on its embedded picture, which is not {path.name}; the embedded one is used")
    folder = platformdirs.user_cache_path("lizardseg") / "embedded" / hashlib.sha256(embedded).hexdigest()[:24]
    copy = folder / (document.path.stem + (".png" if embedded.startswith(b"\x89PNG") else ".jpg"))
    if not copy.exists():
        with atomic(copy) as draft:
            draft.write_bytes(embedded)
    return copy


def _decode(data: bytes, flags: int) -> np.ndarray | None:
    """None if the picture is damaged. Its size is checked from its header."""
    try:
        with no_warnings(), Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "TIFF", "BMP", "WEBP"]) as picture:
            require_within(math.prod(picture.size), MAX_CHUNK_PX, "pixels in one picture")
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except Image.DecompressionBombError:
        raise ValueError(f"a picture is past the limit of {MAX_CHUNK_PX:,} pixels; label smaller tiles") from None
    except (cv2.error, OSError):
        return None


def _shows(path: Path, embedded: bytes) -> bool:
    require_within(path.stat().st_size, MAX_FILE_BYTES, f"bytes in {path.name}")
    if (data := path.read_bytes()) == embedded:
        return True
    first, second = (_decode(picture, cv2.IMREAD_REDUCED_GRAYSCALE_8) for picture in (data, embedded))
    if first is None or second is None or first.shape != second.shape:
        return False
    return bool(cv2.absdiff(first, second).max() <= _SAME_PICTURE_LEVELS)


READER = Reader("LabelMe", lambda d: "shapes" in d.json and bool({"imagePath", "imageData"} & set(d.json)), _read)
