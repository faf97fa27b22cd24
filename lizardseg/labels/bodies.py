"""Labels on pixels: a body for every animal, whether it was outlined, boxed or pointed at."""

from collections.abc import Sequence

import numpy as np
import shapely

from lizardseg.errors import LabelError
from lizardseg.imagery import Raster
from lizardseg.imagery.geometry import unit_circle
from lizardseg.labels.annotations import Annotation, LabelledImage

CIRCLE = unit_circle(32)


def extents(annotations: Sequence[Annotation], point_length_px: float) -> np.ndarray:
    """(N, 4) boxes; a point's is `point_length_px` wide."""
    boxes = shapely.bounds([note.shape for note in annotations]).reshape(-1, 4)
    points = np.array([note.kind == "point" for note in annotations], bool)
    return boxes + points[:, None] * np.array([-1, -1, 1, 1]) * point_length_px / 2


def centres(annotations: Sequence[Annotation]) -> np.ndarray:
    """(N, 2): the middle of each animal's box."""
    boxes = extents(annotations, 0)
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def measured_length(note: Annotation) -> float | None:
    """The length of a line, or the longer side of a box or of the box around an outline. A bare point has none."""
    if note.kind == "point":
        return note.length_px
    x0, y0, x1, y1 = note.shape.bounds
    return max(x1 - x0, y1 - y0)


def bodies(annotations: Sequence[Annotation], point_length_px: float) -> np.ndarray:
    """A shapely polygon for each animal: its outline, or else the ellipse in its extent."""
    boxes = extents(annotations, point_length_px)[:, None]
    shapes = shapely.polygons((boxes[..., :2] + boxes[..., 2:] + CIRCLE * (boxes[..., 2:] - boxes[..., :2])) / 2)
    for index, note in enumerate(annotations):
        if note.kind == "outline":
            shapes[index] = note.shape
    return shapes


def check_size(image: LabelledImage, raster: Raster) -> None:
    """Raise LabelError if the labels were drawn on a picture of another size than the file's."""
    if (image.width, image.height) != (raster.width, raster.height):
        raise LabelError(
            f"{image.path}: it is {raster.width}×{raster.height} px upright, but its labels were drawn on "
            f"{image.width}×{image.height}; export them again from this picture"
        )
