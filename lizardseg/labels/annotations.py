"""The one form that every label format is read into."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from lizardseg.imagery import Window

Kind = Literal["outline", "box", "point"]


@dataclass(frozen=True, slots=True)
class Annotation:
    """One animal. `shape` is in the upright image's pixels: a (Multi)Polygon, a rectangle or a Point, by `kind`.

    `length_px`: for a point that was drawn as a line from snout to tail, that line's length.
    `suggested`: a model proposed it and a person agreed, so it is no fair sample of the animals.
    """

    label: str
    kind: Kind
    shape: shapely.Geometry
    length_px: float | None = None
    suggested: bool = False


@dataclass(frozen=True, slots=True)
class LabelledImage:
    """An image file and all the animals on it; with none, it is a negative.

    `group`: its source frame, where the labels name one. Images of one group never straddle a split.
    `searched`: where only some of the image was labelled, those windows; the rest says nothing.
    `ignored`: shapes that are neither animal nor ground (crowds, unsure calls).
    `rejected`: (x, y) of things that look like animals and are not.
    """

    path: Path
    width: int
    height: int
    annotations: tuple[Annotation, ...] = ()
    group: str | None = None
    searched: tuple[Window, ...] | None = None
    ignored: tuple[shapely.Geometry, ...] = ()
    rejected: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True, slots=True)
class Labels:
    """A labelled set. `notes` are one-line remarks on anything that was passed over."""

    images: tuple[LabelledImage, ...]
    format: str
    notes: tuple[str, ...] = ()

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({note.label for image in self.images for note in image.annotations}))


def rasterise(shapes: list[shapely.Geometry], window: Window) -> np.ndarray:
    """A uint16 map of `window`: i + 1 on pixels whose centre lies in `shapes[i]`, later shapes on top, else 0."""
    numbered = [(shape, number) for number, shape in enumerate(shapes, 1) if not shape.is_empty]
    if not numbered:
        return np.zeros((window.height, window.width), np.uint16)
    corner = Affine.translation(window.x0, window.y0)
    return rasterio.features.rasterize(numbered, (window.height, window.width), transform=corner, dtype="uint16")
