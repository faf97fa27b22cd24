"""Overlapping pictures as one survey: each piece of ground and each animal once."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple, cast

import cv2
import numpy as np
import pyproj
import shapely

from lizardseg.imagery.camera import Pose, has_sensor_shape, is_oblique, read_exposure, tilt_deg
from lizardseg.imagery.georef import LONLAT, Georef
from lizardseg.names import some_of
from lizardseg.survey.grouping import grouped
from lizardseg.survey.results import Candidate, Input
from lizardseg.survey.warnings import Code, SurveyWarning

if TYPE_CHECKING:
    from lizardseg.survey.overlap.locating import Block

FEATURE_SIDE_PX = 800
FEATURES = 1000
_CELL_PX = 16
_SMALLEST_PHOTO_PX = 600  # along its long side
_LONGEST_PAUSE = timedelta(hours=3)  # within one flight, for fresh batteries or a passing shower
_DOUBTS: dict[Code, str] = {
    "ground-revisited": "share a margin with pictures from another time; each part of it is counted in only one",
    "frames-unmatched": "match no neighbour and are placed by their tags, to within metres",
    "frames-same-position": "record another frame's position but show other ground, and are counted one by one",
    "placed-by-matching": "are placed only among one another, by matching, so their animals have no coordinates",
}


class Reconciled(NamedTuple):
    inputs: list[Input]
    candidates: list[Candidate]
    warnings: list[SurveyWarning]


@dataclass
class Evidence:
    """What is known of a survey's pictures, by image: their candidates, and what `describe` gave.

    `floor`: the score below which the search keeps nothing. `matched`: pairs that are known to overlap.
    `without_gps`: frames whose first placement rests on matching.
    """

    found: dict[str, list[Candidate]]
    features: dict[str, dict[str, np.ndarray]]
    bands: Sequence[int] | None
    floor: float
    matched: list[tuple[str, str]] = field(default_factory=list)
    without_gps: set[str] = field(default_factory=set)


def may_be_frame(item: Input) -> bool:
    """Whether an input is worth matching: it has a camera's tags, or at least a photo's shape, as a tile has not."""
    if item.placement != "none":
        return item.placement == "frame"
    size = (item.width_px, item.height_px)
    return (max(size) >= _SMALLEST_PHOTO_PX and has_sensor_shape(*size)) or read_exposure(item.path) is not None


def first_placement(pose: Pose | None, width: int, height: int, gsd_m: float | None = None) -> Georef | None:
    """Put an upright frame on level ground by its tags alone. `gsd_m` overrides the recorded height.

    None without a position or a ground resolution, and for a camera more than MAX_TILT_DEG from straight down.
    """
    if pose is None or not (gsd_m := gsd_m or pose.gsd_m):
        return None
    tilt = tilt_deg(pose.pitch_deg)
    focal_px = pose.focal_px or max(width, height)
    if is_oblique(pose.pitch_deg):
        return None
    # A ray's axes are the picture's right, its top, and the line of sight; after the turns, east, north and down.
    to_ray = np.array([[1, 0, -width / 2], [0, -1, height / 2], [0, 0, focal_px]])
    to_ground = _turn(pose.yaw_deg or 0, 0, 1) @ _turn(tilt, 1, 2) @ _turn(pose.roll_deg, 0, 1) @ to_ray
    if (to_ground[2] @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]).min() < focal_px / 4:
        return None  # A corner looks towards the horizon.
    geod, height_m = pyproj.Geod(ellps="WGS84"), gsd_m * focal_px
    east, north = (1e-5 / geod.inv(0, pose.lat, x, pose.lat + y)[2] for x, y in ((1e-5, 0), (0, 1e-5)))
    matrix = np.array([[east * height_m, 0, pose.lon], [0, north * height_m, pose.lat], [0, 0, 1]]) @ to_ground
    return Georef(LONLAT, tuple((matrix / matrix[2, 2]).ravel().tolist()))


def flight_numbers(inputs: Sequence[Input]) -> dict[str, int]:
    """For each frame with a time, the number of its flight: a run of photos with no long pause in it."""
    timed = sorted((datetime.fromisoformat(item.taken), item.image) for item in inputs if item.taken)
    numbers, flight = {}, 0
    for index, (taken, image) in enumerate(timed):
        if index and taken - timed[index - 1][0] > _LONGEST_PAUSE:
            flight += 1
        numbers[image] = flight
    return numbers


def check_flights(inputs: Sequence[Input]) -> None:
    """Before any search, raise RevisitError if the frames' tags already show the same ground at different times."""
    if any(flight_numbers(inputs).values()):
        frames = [item for item in inputs if item.taken]
        reconcile([replace(item, searched=shapely.box(0, 0, item.width_px, item.height_px)) for item in frames], [], {})


def _turn(degrees: float, first_axis: int, second_axis: int) -> np.ndarray:
    cos, sin, matrix = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), np.eye(3)
    matrix[np.ix_(*[[first_axis, second_axis]] * 2)] = [[cos, sin], [-sin, cos]]
    return matrix


def describe(rgb: np.ndarray, part: tuple[float, ...] = (0, 0, 1, 1)) -> dict[str, np.ndarray]:
    """ORB features of an upright frame that has been shrunk to FEATURE_SIDE_PX, or of a `part` (x0, y0, x1, y1) of it.

    `points`: (N, 2) float32. They and `part` are fractions of the frame's width and height.
    `descriptors`: (N, 32) uint8. N may be zero.
    """
    extent = np.subtract(part[2:], part[:2])
    most = math.ceil(FEATURES * extent.prod())
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    # Even out the contrast, or tree crowns take every feature and the open ground, where the animals are, gets none.
    detail = cv2.subtract(grey, cv2.blur(grey, (15, 15)), dtype=cv2.CV_32F)
    even = cv2.convertScaleAbs(detail / (cv2.blur(np.abs(detail), (31, 31)) + 1), alpha=32, beta=128)
    orb = cv2.ORB_create(5 * most, scaleFactor=1.25, nlevels=3, edgeThreshold=16, fastThreshold=30)
    corners = sorted(orb.detect(even) if min(grey.shape) > 32 else (), key=lambda corner: corner.response)
    # The strongest corner in each cell, so that they spread out.
    cells = {(corner.octave, corner.pt[0] // _CELL_PX, corner.pt[1] // _CELL_PX): corner for corner in corners}
    best = sorted(cells.values(), key=lambda corner: corner.response)[-most:]
    found, descriptors = orb.compute(even, best) if best else ((), None)
    points = (np.reshape([point.pt for point in found], (-1, 2)) + 0.5) / grey.shape[::-1] * extent + part[:2]
    return {
        "points": points.astype(np.float32),
        "descriptors": np.empty((0, 32), np.uint8) if descriptors is None else descriptors,
    }


def reconcile(
    inputs: list[Input],
    candidates: list[Candidate],
    features: dict[str, dict[str, np.ndarray]],
    bands: Sequence[int] | None = None,
    floor: float = 0.0,
) -> Reconciled:
    """Refine the frames' placements, give each piece of ground to one input, and keep one view of each animal.

    `features` and `floor` are as in `Evidence`. Both lists are in the order of `inputs`. Inputs that have no place and
    match nothing, and those with no other nearby, pass through with their candidates. Raises OverlapError if they
    show the same ground at different times, or may overlap and cannot be placed.
    """
    evidence = Evidence(grouped(candidates, "image"), features, bands, floor)
    by_name, found = {item.image: item for item in inputs}, evidence.found
    adrift = _place_by_matching(by_name, evidence)
    sites = _sites([item for item in by_name.values() if item.georef and item.searched.area > 0])
    if not (sites or adrift):
        return Reconciled(list(by_name.values()), candidates, [])
    from lizardseg.survey.overlap.placement import reconcile_site  # SciPy is slow to import.

    doubts: list[tuple[str, Code]] = []
    for site in [*sites, *(block.frames for block in adrift)]:
        items, animals, site_doubts = reconcile_site(site, evidence)
        doubts += site_doubts
        for item in items:
            by_name[item.image], found[item.image] = item, []
        for one in animals:
            found[one.image].append(one)
    for block in adrift:
        for image in (frame.image for frame in block.frames):
            by_name[image], found[image] = _off_the_map(by_name[image], found[image], block.has_scale)
            doubts.append((image, "placed-by-matching"))
    kept = [one for item in inputs for one in found[item.image]]
    return Reconciled(list(by_name.values()), kept, _warnings(doubts, len(inputs)))


def _place_by_matching(by_name: dict[str, Input], evidence: Evidence) -> "list[Block]":
    """Update both arguments for the photos that matching places. Returns those that it cannot put on Earth."""
    photos = [item for item in by_name.values() if item.image in evidence.features and item.searched.area > 0]
    if len(photos) < 2 or all(item.georef for item in photos):
        return []
    from lizardseg.survey.overlap.locating import locate

    located = locate(photos, evidence.found, evidence.features)
    evidence.matched, evidence.without_gps = located.pairs, located.unsure
    by_name.update((frame.image, frame) for frame in (*located.frames, *located.apart))
    for frame in [*located.frames, *(frame for block in located.adrift for frame in block.frames)]:
        gsd_m = cast(Georef, frame.georef).pixel_size_m(frame.width_px / 2, frame.height_px / 2)[0]
        found = evidence.found[frame.image]
        found[:] = [replace(one, length_m=one.length_px and one.length_px * gsd_m) for one in found]
    return located.adrift


def _off_the_map(item: Input, found: list[Candidate], has_scale: bool) -> tuple[Input, list[Candidate]]:
    """Without what only the made-up map of its block gave it."""
    item = replace(item, placement="matched", georef=None, area_ha=item.area_ha if has_scale else None)
    return item, [replace(one, lon=None, lat=None, length_m=one.length_m if has_scale else None) for one in found]


def _warnings(doubts: list[tuple[str, Code]], inputs: int) -> list[SurveyWarning]:
    warnings = []
    for code, what in _DOUBTS.items():
        if names := [image for image, doubt in doubts if doubt == code]:
            warnings.append(SurveyWarning(code, f"{len(names):,} of {inputs:,} pictures ({some_of(names)}) {what}."))
    return warnings


def _sites(inputs: list[Input]) -> list[list[Input]]:
    """The groups of inputs that could overlap, each small enough for one flat map."""
    boxes, meridian = {}, None
    for index, item in enumerate(inputs):
        if item.georef and len(inputs) > 1:
            lon, lat = item.georef.to_ground(shapely.get_coordinates(item.searched.envelope)).T
            meridian = lon[0] if meridian is None else meridian
            lon = (lon - meridian + 180) % 360  # So that a survey can straddle the date line.
            box = shapely.box(lon.min(), lat.min(), lon.max(), lat.max())
            # A frame may yet move or turn.
            boxes[index] = box.buffer(box.length / 4 + 1e-4, join_style="mitre") if item.placement == "frame" else box
    if not boxes:
        return []
    patches = shapely.get_parts(shapely.union_all(list(boxes.values())))
    members, patch_numbers = shapely.STRtree(patches).query(shapely.centroid(list(boxes.values())), "intersects")
    sites, indices = defaultdict(list), list(boxes)
    for member, patch in zip(members, patch_numbers, strict=True):
        sites[patch].append(inputs[indices[member]])
    return [site for site in sites.values() if len(site) > 1]
