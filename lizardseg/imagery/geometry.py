"""Plane geometry that labels, detections and searched ground share."""

import numpy as np
import shapely


def unit_circle(corners: int) -> np.ndarray:
    """(corners, 2) points, clockwise on the screen from (1, 0)."""
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def polygons(shape: shapely.Geometry, least_area: float = 0) -> shapely.Geometry:
    """`shape` made valid, without the lines, points and slivers that overlays and projections leave."""
    parts = shapely.get_parts(shapely.make_valid(shape, method="structure", keep_collapsed=False))
    return shapely.union_all(parts[shapely.area(parts) > least_area]) or shapely.Polygon()
