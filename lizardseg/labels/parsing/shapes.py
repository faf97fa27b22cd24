"""The shapes that labelling tools draw, as marks."""

import math
import re
import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from lizardseg.imagery.geometry import unit_circle
from lizardseg.imagery.photos import upright_to_stored
from lizardseg.labels.finder import ImageFinder
from lizardseg.labels.parsing.entries import Entry, Mark
from lizardseg.labels.parsing.limits import (
    MAX_COORDINATE,
    MAX_MASK_EDGES,
    MAX_SHAPE_PIXELS,
    MAX_VERTICES,
    MAX_WINDING,
    require_within,
)

_CIRCLE = unit_circle(64)
_BODY_PART = re.compile(r"(.*[\W_])?(head|snout|nose|beak|bill|eye|neck|tail|vent|cent(er|re))([\W_]?(tip|base))?")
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
    return plausible(xy).reshape(-1, 2)


def plausible(coordinates: np.ndarray) -> np.ndarray:
    if not (largest := np.abs(coordinates).max(initial=0)) < MAX_COORDINATE:
        raise ValueError(f"a shape has the coordinate {largest:g}, which is on no image; correct or remove it")
    return coordinates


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
    return point(label, *path.interpolate(0.5, normalized=True).coords[0])._replace(length_px=path.length or None)


def _placed(unit: np.ndarray, x: Any, y: Any, rx: Any, ry: Any, radians: float) -> np.ndarray:
    centre, radii = vertices([x, y, rx, ry])
    cos, sin = math.cos(radians), math.sin(radians)
    return unit * radii @ np.array([[cos, sin], [-sin, cos]]) + centre


def ellipse(label: str, x: Any, y: Any, rx: Any, ry: Any, radians: float = 0) -> Mark | None:
    """Turned clockwise on the screen."""
    return polygon(label, _placed(_CIRCLE, x, y, rx, ry, radians)) if float(rx) and float(ry) else point(label, x, y)


def circle_through(label: str, values: Any) -> Mark | None:
    """The circle through three points."""
    xy = vertices(values)
    x, y, _ = np.linalg.solve(np.column_stack([2 * xy, np.ones(3)]), (xy**2).sum(1))
    radius = math.dist((x, y), xy[0])
    return ellipse(label, x, y, radius, radius)


def turned_box(label: str, corners: Iterable[Any], degrees: float) -> Mark:
    """The upright box around (x0, y0, x1, y1) turned about its centre."""
    if not degrees:
        return box(label, *corners)
    first, last = vertices(list(corners))
    (x, y), (rx, ry) = (first + last) / 2, (last - first) / 2
    return box_around(label, _placed(_SQUARE, x, y, rx, ry, math.radians(degrees)))


def box_around(label: str, values: Any) -> Mark:
    xy = vertices(values)
    return box(label, *xy.min(0), *xy.max(0))


def from_geometry(label: str, shape: shapely.Geometry) -> list[Mark | None]:
    """Each point and line is an animal; the parts of a multipolygon are one."""
    if isinstance(shape, shapely.Polygon | shapely.MultiPolygon):
        return [Mark(label, "outline", shape)]
    if isinstance(shape, shapely.Point | shapely.LineString):
        return [line(label, shapely.get_coordinates(shape))]
    return [mark for part in shape.geoms for mark in from_geometry(label, part)]


def is_body_part(label: str) -> bool:
    return bool(_BODY_PART.fullmatch(label[-100:].casefold()))


def joined(marks: Iterable[tuple[Any, Mark | None]]) -> list[Mark | None]:
    """The animals that marks show, given each mark's group; a group of None joins nothing."""
    groups = defaultdict(list)
    for number, (group, mark) in enumerate(marks):
        groups[("alone", number) if group is None or mark is None else group].append(mark)
    return [one for parts in groups.values() for one in (_animals(list(filter(None, parts))) if parts[1:] else parts)]


def _animals(group: list[Mark]) -> list[Mark]:
    """In a group, outlines of one class are one animal's parts, and boxes and points add nothing to a fuller shape.

    Several boxes are several animals, and so are points, unless they are named as parts of a body.
    """
    outlines = defaultdict(list)
    for mark in group:
        if mark.kind == "outline":
            outlines[mark.label].append(mark)
    animals = [
        parts[0]._replace(shape=shapely.multipolygons(shapely.get_parts([part.shape for part in parts])))
        if parts[1:]
        else parts[0]
        for parts in outlines.values()
    ]
    boxes = [mark for mark in group if mark.kind == "box"]
    animals += [mark for mark in boxes if mark.label not in outlines or boxes[1:]]
    if animals or not any(is_body_part(mark.label) for mark in group):
        return animals or group
    label = next((mark.label for mark in group if not is_body_part(mark.label)), "")
    return [point(label, *np.mean([mark.shape for mark in group], axis=0))]


def signed(marks: Iterable[Mark | None], person: str) -> list[Mark | None]:
    return [mark._replace(by=person) if mark and person else mark for mark in marks]


def turned_upright(entry: Entry, finder: ImageFinder) -> Entry:
    """For the points of a tool that shows a photo as it is stored, whatever its orientation tag says."""
    with finder.open(entry.path) as raster:
        size, orientation = (raster.width, raster.height), raster.orientation
    to_upright = np.linalg.inv(upright_to_stored(orientation, *size))[:2]
    if orientation != 1:
        entry.marks = [mark and point(mark.label, *to_upright @ (*mark.shape, 1)) for mark in entry.marks]
    entry.size = size
    return entry


def unmask_boxes(entries: Iterable[Entry]) -> list[Entry]:
    """Many tools write boxes as polygons. Where every outline is an upright rectangle, they are read as boxes."""
    entries = list(entries)
    outlines = [mark.shape for entry in entries for mark in entry.marks if mark and mark.kind == "outline"]
    if outlines and (shapely.get_num_coordinates(outlines) == 5).all():
        corners = plausible(shapely.get_coordinates(outlines))
        sides = np.abs(np.diff(corners.reshape(-1, 5, 2), axis=1))
        if (sides.min(2) <= 1e-3 * sides.max(2)).all():
            bounds = iter(shapely.bounds(outlines).tolist())
            for entry in entries:
                entry.marks = [
                    mark._replace(kind="box", shape=tuple(next(bounds))) if mark and mark.kind == "outline" else mark
                    for mark in entry.marks
                ]
    return entries


def from_runs(
    label: str, counts: Any, size: tuple[int, int], corner: Any = (0, 0), by_column: bool = False
) -> Mark | None:
    """A run-length mask of `size` (width, height), background first. Only the animal's own box is ever unpacked."""
    runs = np.asarray(counts, np.int64).ravel()
    if min(size) < 1 or (runs < 0).any() or sum(runs.tolist()) > size[0] * size[1]:
        raise ValueError(f"a run-length mask does not fit its size, {size[0]}×{size[1]} px; export the labels again")
    lengths, ends = runs[1::2], runs.cumsum()[1::2]
    lengths, starts = lengths[lengths > 0], (ends - lengths)[lengths > 0]
    if not len(lengths):
        return None
    stride = size[by_column]
    (rows, columns), (last_rows, last_columns) = divmod(starts, stride), divmod(starts + lengths - 1, stride)
    left, right = (0, stride) if (rows != last_rows).any() else (columns.min(), last_columns.max() + 1)
    height, width = int(last_rows[-1] + 1 - rows[0]), int(right - left)
    require_within(height * width, MAX_SHAPE_PIXELS, "pixels in one shape")
    edges, first = np.zeros(height * width + 1, np.int8), (rows - rows[0]) * width + columns - left
    edges[first] += 1
    edges[first + lengths] -= 1
    mask = edges.cumsum(dtype=np.int8)[:-1].reshape(height, width)
    return (
        from_mask(label, mask.T, (rows[0], left))
        if by_column
        else from_mask(label, mask, np.add(corner, (left, rows[0])))
    )


def from_mask(label: str, mask: np.ndarray, corner: Any) -> Mark | None:
    """All the set pixels of `mask`, whose top-left corner is at (x, y), as one animal."""
    outlines = trace(np.ascontiguousarray(mask != 0).view(np.uint8), corner)
    return Mark(label, "outline", outlines[0]) if outlines else None


_tracing = threading.Lock()  # rasterio silences a warning here in a way that is not safe across threads


def trace(numbered: np.ndarray, corner: Any) -> list[shapely.Geometry]:
    """For each number above 0, an outline along pixel edges that rasterises back to exactly its pixels."""
    require_within(int(np.count_nonzero(numbered[:, 1:] != numbered[:, :-1])), MAX_MASK_EDGES, "edges in one mask")
    parts = defaultdict(list)
    # GDAL warns of an identity transform, so it is given a shift that is then undone.
    with _tracing:
        outlines = list(rasterio.features.shapes(numbered, numbered > 0, transform=Affine.translation(1, 1)))
    for outline, number in outlines:
        shell, *holes = (np.add(ring, corner) - 1 for ring in outline["coordinates"])
        parts[number].append(shapely.Polygon(shell, holes))
    return [found[0] if len(found) == 1 else shapely.MultiPolygon(found) for _, found in sorted(parts.items())]


def geometries(marks: list[Mark]) -> np.ndarray:
    """The marks' shapes, built in bulk, with crossed outlines mended."""
    built = np.empty(len(marks), object)
    for kind in ("box", "point", "outline"):
        chosen = [index for index, mark in enumerate(marks) if mark.kind == kind]
        if not chosen:
            continue
        given = np.array([marks[index].shape for index in chosen])
        plausible(shapely.get_coordinates(given) if kind == "outline" else given)
        if kind == "box":
            given = shapely.box(*np.minimum(given[:, :2], given[:, 2:]).T, *np.maximum(given[:, :2], given[:, 2:]).T)
        elif kind == "point":
            given = shapely.points(given)
        else:
            crossed = ~shapely.is_valid(given)
            given[crossed] = _mended(given[crossed])
        built[chosen] = given
    return built


def _mended(outlines: np.ndarray) -> np.ndarray:
    # Mending takes time by the number of crossings, which only a scribble has without bound.
    if (shapely.length(outlines) > MAX_WINDING * shapely.length(shapely.envelope(outlines)) / 2).any():
        raise ValueError("an outline crosses itself past mending; draw it again")
    return shapely.make_valid(outlines, method="structure", keep_collapsed=False)
