"""Where an image's pixels lie on the ground."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyproj
import shapely

LONLAT = "EPSG:4326"


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(source, target, always_xy=True)


def _project(matrix: np.ndarray, xy: np.ndarray) -> np.ndarray:
    points = np.asarray(xy, float).reshape(-1, 2) @ matrix[:, :2].T + matrix[:, 2]
    return points[:, :2] / points[:, 2:]


@dataclass(frozen=True)
class Georef:
    """A CRS, and the row-major 3×3 matrix from pixels to it: affine for a mosaic, a homography for a raw frame."""

    crs: str
    matrix: tuple[float, ...]

    def to_ground(self, xy_px: np.ndarray, crs: str = LONLAT) -> np.ndarray:
        """(N, 2) pixels to (N, 2) coordinates in `crs`, easting or longitude first."""
        native = _project(np.reshape(self.matrix, (3, 3)), xy_px)
        return np.column_stack(_transformer(self.crs, crs).transform(*native.T))

    def to_pixels(self, xy: np.ndarray, crs: str = LONLAT) -> np.ndarray:
        """The inverse of `to_ground`."""
        native = np.column_stack(_transformer(crs, self.crs).transform(*np.reshape(xy, (-1, 2)).T))
        return _project(np.linalg.inv(np.reshape(self.matrix, (3, 3))), native)

    def pixel_size_m(self, x_px: float, y_px: float) -> tuple[float, float]:
        """The true ground length of one pixel along x and along y, at a place in the image."""
        origin, *ends = self.to_ground(np.array([[0, 0], [100, 0], [0, 100]]) + np.array([x_px, y_px]))
        along_x, along_y = (pyproj.Geod(ellps="WGS84").inv(*origin, *end)[2] / 100 for end in ends)
        return along_x, along_y

    def area_m2(self, shape_px: shapely.Geometry) -> float:
        """The geodesic area of a shape given in pixels."""
        lonlat = shapely.orient_polygons(shapely.transform(shape_px, self.to_ground))
        return pyproj.Geod(ellps="WGS84").geometry_area_perimeter(lonlat)[0]
