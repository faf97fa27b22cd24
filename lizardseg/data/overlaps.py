"""Which labelled images show the same ground, and where: by their footprints, and by their content."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from tqdm import tqdm

from lizardseg.data import likeness
from lizardseg.data.likeness import Appearance, carried
from lizardseg.data.pieces import MOSAIC_PX
from lizardseg.imagery import Raster
from lizardseg.imagery.camera import read_pose
from lizardseg.imagery.georef import LONLAT, reproject
from lizardseg.labels import LabelledImage
from lizardseg.labels.bodies import centres
from lizardseg.machine import cores

TAGGED_ERROR_M, TAGGED_ERROR = 5.0, 0.15  # of a frame placed by its tags: in metres, and at most this share of its side
FIT_ERROR = 2 * likeness.TOLERANCE
LEAST_SHARED = 0.005  # of the smaller footprint; less is where tiles abut
_CORNERS = np.array([(0, 0), (1, 0), (0, 1)])
_Fit = tuple[tuple[int, int], tuple[np.ndarray, float]]  # two images' numbers, and their matrix with its error


@dataclass(frozen=True)
class Overlap:
    """The 3×3 `matrix` takes the `first` file's pixels to the `second`'s, to within `error_px` there."""

    first: Path
    second: Path
    matrix: np.ndarray
    error_px: float


@dataclass(frozen=True)
class _Footprint:
    """The longitude and latitude of an image's top-left, top-right and bottom-left corners. `tagged`: roughly."""

    corners: np.ndarray
    tagged: bool


def find_overlaps(images: Sequence[LabelledImage], bands: Sequence[int] | None) -> list[Overlap]:
    """Georeferencing is taken as it is. Other pairs go by their content, and failing that by a drone's tags."""
    images = list({image.path: image for image in images}.values())
    if len(images) < 2:
        return []
    features = likeness.features_each(len(images))

    def examine(image: LabelledImage) -> tuple[_Footprint | None, Appearance | None]:
        with Raster(image.path, bands) as raster:
            is_mosaic = max(raster.width, raster.height) > MOSAIC_PX
            return _footprint(raster), None if is_mosaic else likeness.appearance(raster, features)

    with ThreadPoolExecutor(cores()) as threads:
        examined = tqdm(threads.map(examine, images), "comparing", len(images), leave=False, disable=None)
        footprints, appearances = zip(*examined, strict=True)
    placed = dict(_by_footprint(images, footprints))
    rough = {pair for pair, (_, error_px) in placed.items() if error_px}
    matched = dict(_by_content(appearances, rough))
    fits = placed | matched | {pair: placed[pair] for pair in placed.keys() - rough}
    return [Overlap(images[first].path, images[second].path, *fits[first, second]) for first, second in sorted(fits)]


def _footprint(raster: Raster) -> _Footprint | None:
    corners_px = _CORNERS * (raster.width, raster.height)
    if raster.georef:
        return _Footprint(raster.georef.to_ground(corners_px), tagged=False)
    if not ((pose := read_pose(raster.path)) and pose.gsd_m):
        return None
    offsets = (corners_px - (raster.width / 2, raster.height / 2)) @ (1, -1j) * pose.gsd_m
    offsets *= np.exp(-1j * np.radians((pose.yaw_deg or 0) + pose.roll_deg))
    east_north = np.column_stack([offsets.real, offsets.imag])
    degree_m = 111_320 * np.array([np.cos(np.radians(pose.lat)), 1])
    return _Footprint(east_north / degree_m + (pose.lon, pose.lat), tagged=True)


def _by_footprint(images: Sequence[LabelledImage], footprints: Sequence[_Footprint | None]) -> Iterator[_Fit]:
    placed = {number: footprint for number, footprint in enumerate(footprints) if footprint}
    if len(placed) < 2:
        return
    numbers, corners = list(placed), np.array([footprint.corners for footprint in placed.values()])
    lon, lat = corners[0, 0]
    on_map = reproject(corners, LONLAT, f"+proj=laea +lon_0={lon} +lat_0={lat} +datum=WGS84 +type=crs")
    to_map, shapes = [], []
    for number, (origin, right, down) in zip(numbers, on_map.reshape(-1, 3, 2), strict=True):
        width, height = images[number].width, images[number].height
        to_map.append(
            np.vstack([np.column_stack([(right - origin) / width, (down - origin) / height, origin]), (0, 0, 1)])
        )
        shapes.append(carried(shapely.box(0, 0, width, height), to_map[-1]))
    for i, j in shapely.STRtree(shapes).query(shapes, "intersects").T.tolist():
        if i < j and (shapes[i] & shapes[j]).area > LEAST_SHARED * min(shapes[i].area, shapes[j].area):
            first, second = numbers[i], numbers[j]
            error_px = 0.0
            if placed[first].tagged or placed[second].tagged:
                side_px = max(images[second].width, images[second].height)
                error_px = min(TAGGED_ERROR_M / np.linalg.norm(to_map[j][:2, 0]), TAGGED_ERROR * side_px)
            yield (first, second), (np.linalg.inv(to_map[j]) @ to_map[i], float(error_px))


def _by_content(appearances: Sequence[Appearance | None], suspected: set[tuple[int, int]]) -> Iterator[_Fit]:
    """The `suspected` pairs are matched whether or not their features suggest it. Copies come last."""
    pictures = {number: own for number, own in enumerate(appearances) if own}
    numbers, listed = list(pictures), list(pictures.values())
    likely = {(numbers[i], numbers[j]) for i, j in likeness.likely_pairs(listed)}
    for first, second in likely | {pair for pair in suspected if pictures.keys() >= set(pair)}:
        if (matrix := likeness.fit_overlap(pictures[first], pictures[second])) is not None:
            yield (first, second), (matrix, FIT_ERROR * max(pictures[second].size))
    for i, j, matrix in likeness.copies([picture.thumbnail for picture in listed]):
        to_unit, from_unit = np.diag(1 / np.append(listed[i].size, 1)), np.diag([*listed[j].size, 1])
        yield (numbers[i], numbers[j]), (from_unit @ matrix @ to_unit, 0.0)


def shows_same_animals(overlap: Overlap, first: LabelledImage, second: LabelledImage, length_px: float) -> bool:
    """Whether most labelled animals on the shared ground coincide, which those of two visits do not."""
    here = carried(shapely.points(centres(first.annotations)), overlap.matrix)
    here = here[shapely.intersects(here, shapely.box(0, 0, second.width, second.height))]
    there = shapely.multipoints(centres(second.annotations))
    coinciding = shapely.dwithin(here, there, overlap.error_px + length_px / 2)
    return bool(len(here) and coinciding.mean() >= 0.5)
