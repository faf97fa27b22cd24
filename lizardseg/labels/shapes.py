"""The shapes that labelling tools draw, as marks."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
import rasterio.features
import shapely
from affine import Affine

from lizardseg.labels.entries import Mark
from lizardseg.labels.limits import MAX_COORDINATE_PX, MAX_OBJECTS, MAX_VERTICES, require_within

_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def point(label: str, x: Any, y: Any) -> Mark:
    return Mark(label, "point", (float(x), float(y)))


def box(label: str, x0: Any, y0: Any, x1: Any, y1: Any) -> Mark:
    """Between two opposite corners, in any order. A box with no size is a point."""
    x0, y0, x1, y1 = float(x0), float(y0), float(x1), float(y1)
    if x0 == x1 or y0 == y1:
        return point(label, (x0 + x1) / 2, (y0 + y1) / 2)
    return Mark(label, "box", (x0, y0, x1, y1))


def vertices(values: Any) -> np.ndarray:
    """(N, 2) from pairs or from a flat list."""
    xy = np.asarray(values, float)
    if xy.size % 2:
        raise ValueError(f"a shape has an odd number of coordinates ({xy.size})")
    require_within(xy.size // 2, MAX_VERTICES, "vertices in one shape")
    if xy.size and not np.abs(xy).max() < MAX_COORDINATE_PX:
        raise ValueError(f"a shape has the coordinate {np.abs(xy).max()}, which is on no image")
    return xy.reshape(-1, 2)


def polygon(label: str, *rings: Any) -> Mark | None:
    """One animal from the outlines of its parts. None where they have too few vertices."""
    parts = [shapely.polygons(xy) for xy in map(vertices, rings) if len(xy) > 2]
    if not parts:
        return None
    return Mark(label, "outline", parts[0] if len(parts) == 1 else shapely.multipolygons(parts))


def line(label: str, values: Any) -> Mark | None:
    """A line from snout to tail has no width, so it gives the point half way along. A closed one is an outline."""
    xy = vertices(values)
    if len(xy) < 2:
        return point(label, *xy[0]) if len(xy) else None
    path = shapely.LineString(xy)
    if len(xy) > 3 and np.hypot(*(xy[0] - xy[-1])) < 0.1 * path.length:
        return polygon(label, xy)
    return point(label, *path.interpolate(0.5, normalized=True).coords[0])


def _placed(unit: np.ndarray, x: Any, y: Any, rx: Any, ry: Any, radians: float) -> np.ndarray:
    centre, radii = vertices([x, y, rx, ry])
    cos, sin = np.cos(radians), np.sin(radians)
    return unit * radii @ np.array([[cos, sin], [-sin, cos]]) + centre


def ellipse(label: str, x: Any, y: Any, rx: Any, ry: Any, radians: float = 0) -> Mark | None:
    """Turned clockwise on the screen."""
    return polygon(label, _placed(_CIRCLE, x, y, rx, ry, radians)) if float(rx) and float(ry) else point(label, x, y)


def turned_box(label: str, corners: Iterable[Any], degrees: float) -> Mark:
    """The upright box around (x0, y0, x1, y1) turned about its centre."""
    if not degrees:
        return box(label, *corners)
    first, last = vertices(list(corners))
    (x, y), (rx, ry) = (first + last) / 2, (last - first) / 2
    return box_around(label, _placed(_SQUARE, x, y, rx, ry, np.radians(degrees)))


def box_around(label: str, values: Any) -> Mark:
    xy = vertices(values)
    return box(label, *xy.min(0), *xy.max(0))


def traced(label: str, mask: np.ndarray, x0: float = 0, y0: float = 0) -> Mark | None:
    """All the true pixels of `mask`, whose corner is at (x0, y0), as one animal."""
    outlines = _trace(np.ascontiguousarray(mask, np.uint8), x0, y0) if mask.any() else []
    return Mark(label, "outline", outlines[0]) if outlines else None


def regions(mask: np.ndarray) -> list[shapely.Geometry]:
    """Each 8-connected region of a bool mask, as an outline along pixel edges that rasterises to exactly its pixels."""
    x0, y0, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return []
    count, numbered = cv2.connectedComponents(mask[y0 : y0 + height, x0 : x0 + width].view(np.uint8))
    require_within(count, MAX_OBJECTS, "regions in one mask")
    return _trace(numbered, x0, y0)


def _trace(numbered: np.ndarray, x0: float, y0: float) -> list[shapely.Geometry]:
    # GDAL warns of an identity transform, so the corner is added afterwards.
    parts = defaultdict(list)
    for outline, number in rasterio.features.shapes(numbered, numbered > 0, transform=Affine.translation(1, 1)):
        shell, *holes = (np.add(ring, (x0 - 1, y0 - 1)) for ring in outline["coordinates"])
        parts[number].append(shapely.Polygon(shell, holes))
    return [found[0] if len(found) == 1 else shapely.MultiPolygon(found) for _, found in sorted(parts.items())]
