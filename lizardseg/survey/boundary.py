"""Polygons from a GIS file, in any CRS, brought into an image's pixels."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyproj
import shapely

from lizardseg.errors import ConfigError
from lizardseg.files import PathLike
from lizardseg.imagery import Georef
from lizardseg.imagery.geometry import polygons

_EQUATOR_M = 2 * math.pi * 6_378_137
_STEPS = 32  # A straight line in one CRS bends in another, so it is followed in this many steps across an image.


@dataclass(frozen=True)
class Boundary:
    """Valid polygons in one CRS."""

    crs: str
    shapes: tuple[shapely.Geometry, ...]

    def in_pixels(self, georef: Georef, width: int, height: int) -> shapely.Geometry:
        """The part of an image that lies inside: a valid polygon or multipolygon in its pixels, which may be empty."""
        _, parts = self.cut(georef, width, height)
        return shapely.union_all(parts) if len(parts) else shapely.Polygon()

    def cut(self, georef: Georef, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """The ascending indices of the shapes that reach into an image, and the part of each that does, in its pixels.

        Shapes are clipped before they are projected, since ground far from an image has no place in its pixels.
        """
        image = shapely.box(0, 0, width, height)
        rim = shapely.segmentize(shapely.box(-2, -2, width + 2, height + 2), max(width, height) / _STEPS)
        ring = georef.to_ground(shapely.get_coordinates(rim), self.crs)
        if not np.isfinite(ring).all():
            return np.empty(0, int), np.empty(0, object)
        # An image on the 180th meridian lies at both ends of a world map.
        ring[:, 0] = np.unwrap(ring[:, 0], period=self._period)
        copies = _mend(shapely.polygons([np.add(ring, (turn * self._period, 0)) for turn in (-1, 0, 1)]))
        copy, index = self._tree.query(copies, "intersects")
        parts = _mend(shapely.intersection(self._tree.geometries[index], copies[copy]))
        parts = shapely.segmentize(parts, copies[1].length / (4 * _STEPS))
        parts = shapely.transform(parts, lambda xy: georef.to_pixels(xy, self.crs))
        placed = np.isfinite(shapely.length(parts))
        index, parts = index[placed], _mend(shapely.intersection(_mend(parts[placed]), image))
        order = [i for i in np.argsort(index) if not parts[i].is_empty]
        return index[order], parts[order]

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    @cached_property
    def _period(self) -> float:
        return 360.0 if pyproj.CRS(self.crs).is_geographic else _EQUATOR_M


def _mend(shapes: Any) -> np.ndarray:
    """An array of shapes as valid polygons, without the points and lines that clipping leaves."""
    mended = shapely.make_valid(np.asarray(shapes, object), method="structure", keep_collapsed=False)
    for i in np.flatnonzero(shapely.get_type_id(mended) == shapely.GeometryType.GEOMETRYCOLLECTION):
        mended[i] = polygons(mended[i])
    mended[~(shapely.area(mended) > 0)] = shapely.Polygon()
    return mended


def read_polygons(path: PathLike) -> tuple[Boundary, dict[str, list[Any]]]:
    """A GIS file's polygons, mended where they cross themselves, and their fields. Points and lines are passed over.

    Raises a LizardsegError if the file is unreadable, holds no polygons or does not place them on Earth.
    """
    from lizardseg.labels.parsing.layers import (
        read_layer,  # Most counts have no GIS file, and need not load a second GDAL.
    )

    layer = read_layer(path)
    shapes = _mend(shapely.force_2d(np.array(list(layer.shapes), object)))
    kept = np.flatnonzero(~shapely.is_empty(shapes))
    if not len(kept):
        raise ConfigError(f"{path}: holds no polygons; draw the areas as polygons, not as points or lines")
    crs = pyproj.CRS(layer.crs) if layer.crs else None
    if crs is None or not (crs.is_geographic or crs.is_projected):
        raise ConfigError(
            f"{path}: has no CRS that places it on Earth; assign one in a GIS (a shapefile needs its .prj)"
        )
    xmin, ymin, xmax, ymax = np.abs(shapely.total_bounds(shapes))
    if crs.is_geographic and (max(xmin, xmax) > 360 or max(ymin, ymax) > 90):
        raise ConfigError(
            f"{path}: its CRS is in degrees, but ({max(xmin, xmax):g}, {max(ymin, ymax):g}) is not a longitude and "
            "latitude; assign the right CRS in a GIS"
        )
    fields = {name: [values[i] for i in kept] for name, values in layer.fields.items()}
    return Boundary(crs.to_wkt(), tuple(shapes[kept])), fields


def field_text(value: Any) -> str:
    """A field's value as a name, or "" if it has none. A GIS turns whole numbers into floats when one is missing."""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip()


def read_boundary(path: PathLike) -> Boundary:
    """The ground inside any polygon of a GIS file. Raises as `read_polygons` does."""
    return read_polygons(path)[0]
