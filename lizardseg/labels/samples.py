"""A few pictures with their labels drawn on, to see at a glance whether the two line up."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import shapely

from lizardseg.imagery import Raster, Window, write_picture
from lizardseg.labels.annotations import LabelledImage

_SAMPLES, _SIDE_PX = 8, 1024
_COLOURS = [(255, 225, 0), (0, 230, 255), (255, 60, 200), (60, 255, 60), (255, 120, 0), (150, 130, 255)]
_IGNORED = (200, 200, 200)
T = TypeVar("T")


def spread(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` items, evenly spaced."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def write_samples(images: Sequence[LabelledImage], out: Path, bands: Sequence[int] | None = None) -> list[Path]:
    """Views around labelled animals, where they are large enough to see; or whole images, if none has labels."""
    classes = sorted({note.label for image in images for note in image.annotations})
    animals = spread([(image, note.shape) for image in images for note in image.annotations], _SAMPLES)
    views = [(image, _around(shape, image)) for image, shape in animals]
    views = views or [(image, Window(0, 0, image.width, image.height)) for image in spread(images, _SAMPLES)]
    paths = []
    for number, (image, window) in enumerate({(view[0].path, view[1]): view for view in views}.values(), 1):
        paths.append(out / f"{number}-{image.path.stem[:100]}.jpg")
        write_picture(paths[-1], _drawn(image, window, classes, bands))
    return paths


def _around(shape: shapely.Geometry, image: LabelledImage) -> Window:
    left, top, right, bottom = shape.bounds
    side = int(max(_SIDE_PX, 4 * (right - left), 4 * (bottom - top)))
    x0 = max(min(int(left + right - side) // 2, image.width - side), 0)
    y0 = max(min(int(top + bottom - side) // 2, image.height - side), 0)
    return Window(x0, y0, x0 + side, y0 + side).clipped(image.width, image.height)


def _drawn(image: LabelledImage, window: Window, classes: list[str], bands: Sequence[int] | None) -> np.ndarray:
    zoom = _SIDE_PX / max(window.width, window.height)
    with Raster(image.path, bands) as raster:
        picture = raster.read(
            window, (max(round(window.width * zoom), 1), max(round(window.height * zoom), 1))
        ).rgb.copy()
    colours = {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(classes)}
    drawings = [(shape, _IGNORED) for shape in image.ignored] + [(n.shape, colours[n.label]) for n in image.annotations]
    for index in np.flatnonzero(shapely.intersects([shape for shape, _ in drawings], shapely.box(*window))):
        shape, colour = drawings[index]
        rings = shapely.get_parts((shape if shape.area else shape.buffer(6 / zoom)).boundary)
        lines = [((shapely.get_coordinates(ring) - window[:2]) * zoom).astype(np.int32) for ring in rings]
        cv2.polylines(picture, lines, True, (0, 0, 0), 3, cv2.LINE_AA)
        cv2.polylines(picture, lines, True, colour, 1, cv2.LINE_AA)
    for row, name in enumerate(sorted({note.label for note in image.annotations})[:20], 1):
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()[:40]
        (width, _), _ = cv2.getTextSize(plain, cv2.FONT_HERSHEY_SIMPLEX, 0.6, 1)
        cv2.rectangle(picture, (0, 22 * row - 22), (width + 12, 22 * row), (0, 0, 0), cv2.FILLED)
        cv2.putText(picture, plain, (6, 22 * row - 6), cv2.FONT_HERSHEY_SIMPLEX, 0.6, colours[name], 1, cv2.LINE_AA)
    return picture
