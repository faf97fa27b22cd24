"""Where an image's pixels lie on the ground."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pyproj
    import shapely

LONLAT = "EPSG:4326"
_EQUAL_AREA = "EPSG:6933"


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> "pyproj.Transformer":
    import pyproj

    return pyproj.Transformer.from_crs(source, target, always_xy=True)


def reproject(xy: np.ndarray, source: str, target: str) -> np.ndarray:
    """(N, 2) coordinates from one CRS to another, easting or longitude first."""
    if source == target:  # which need not be one that PROJ knows
        return np.array(xy, float).reshape(-1, 2)
    return np.column_stack(_transformer(source, target).transform(*np.reshape(xy, (-1, 2)).T))


@lru_cache(maxsize=1)
def _wgs84() -> "pyproj.Geod":
    import pyproj

    return pyproj.Geod(ellps="WGS84")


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
        return reproject(_project(np.reshape(self.matrix, (3, 3)), xy_px), self.crs, crs)

    def to_pixels(self, xy: np.ndarray, crs: str = LONLAT) -> np.ndarray:
        """The inverse of `to_ground`."""
        return _project(np.linalg.inv(np.reshape(self.matrix, (3, 3))), reproject(xy, crs, self.crs))

    def pixel_size_m(self, x_px: float, y_px: float) -> tuple[float, float]:
        """The true ground length of one pixel along x and along y, at a place in the image."""
        ends = self.to_ground(np.array([[-0.5, 0], [0, -0.5], [0.5, 0], [0, 0.5]]) + np.array([x_px, y_px]))
        along_x, along_y = _wgs84().inv(*ends[:2].T, *ends[2:].T)[2].tolist()
        return along_x, along_y

    def area_m2(self, shape_px: "shapely.Geometry") -> float:
        """The area on the ellipsoid of a shape given in pixels."""
        import shapely

        if not shape_px.area:
            return 0.0
        middle = self.to_ground(shapely.get_coordinates(shape_px.centroid))[0, 0]

        def equal_area(xy_px: np.ndarray) -> np.ndarray:
            return reproject(self.to_ground(xy_px) - (middle, 0), LONLAT, _EQUAL_AREA)

        # Edges that are straight in pixels bend on the way. Geod's areas are too coarse for an animal's outline.
        return shapely.transform(shapely.segmentize(shape_px, shape_px.length / 64), equal_area).area


def on_earth(georef: Georef, x_px: float, y_px: float) -> bool:
    """False for a site grid, another planet, or coordinates that are impossible in their CRS."""
    import pyproj

    try:
        ellipsoid = pyproj.CRS(georef.crs).ellipsoid
        if ellipsoid is None or not 6.3e6 < ellipsoid.semi_major_metre < 6.4e6:
            return False
        return all(0 < side < np.inf for side in georef.pixel_size_m(x_px, y_px))
    except pyproj.exceptions.ProjError:
        return False
