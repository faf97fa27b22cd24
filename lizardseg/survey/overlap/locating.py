"""A first placement, by matching, for photos that their tags do not place. Places are complex: east + i·north."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import NamedTuple, cast

import numpy as np
import pyproj
from scipy.sparse import csgraph

from lizardseg.errors import OverlapError
from lizardseg.imagery.camera import Exposure, Pose, is_oblique, read_exposure
from lizardseg.imagery.georef import Georef
from lizardseg.names import some_of
from lizardseg.survey.overlap.frames import first_placement
from lizardseg.survey.overlap.matching import DETAILED, Features, Link, chain, likely_pairs, link_graph, link_pair
from lizardseg.survey.results import Candidate, Input

_GEOD = pyproj.Geod(ellps="WGS84")
_NOMINAL_RADIUS_M = 25.0  # of a photo whose scale stays unknown, so that tolerances in metres still suit it
# GPS gives a block its scale if the fit leaves this standard error or, for only two photos, if they are this far apart.
_GPS_SCALE_ERROR, _GPS_BASELINE_M = 0.03, 20.0
# Photos further apart than this are taken to show different ground.
_APART_M, _APART_TIME = 200.0, timedelta(minutes=5)

Lonlat = tuple[float, float]


class Block(NamedTuple):
    """Photos that match one another and have no place on Earth, placed on a map of their own."""

    frames: list[Input]
    has_scale: bool


@dataclass
class Located:
    """`frames`: photos newly placed on Earth. `apart`: those that overlap no other, with the area of their ground.

    `pairs`: the images that matched. `unsure`: those with no GPS behind their position.
    """

    frames: list[Input] = field(default_factory=list)
    apart: list[Input] = field(default_factory=list)
    adrift: list[Block] = field(default_factory=list)
    pairs: list[tuple[str, str]] = field(default_factory=list)
    unsure: set[str] = field(default_factory=set)


class _Photo(NamedTuple):
    """`features` have offsets in half diagonals."""

    item: Input
    exposure: Exposure | None
    features: Features

    @property
    def radius_px(self) -> float:
        return math.hypot(self.item.width_px, self.item.height_px) / 2

    @property
    def lonlat(self) -> Lonlat | None:
        return self.exposure.lonlat if self.exposure else None

    @property
    def is_oblique(self) -> bool:
        """A pitch of exactly 0 is more often a gimbal's silence than a view of the horizon."""
        return bool(self.exposure and self.exposure.pitch_deg and is_oblique(self.exposure.pitch_deg))

    @property
    def is_matchable(self) -> bool:
        """Whether it would match any photo that shares much of its ground."""
        return not self.is_oblique and len(self.features.offsets) >= DETAILED


def locate(
    inputs: Sequence[Input], found: Mapping[str, list[Candidate]], features: Mapping[str, dict[str, np.ndarray]]
) -> Located:
    """Place each of `inputs` that has no place by the others that it matches. All must have `features`.

    Raises OverlapError if one with detections cannot be placed, yet may overlap another.
    """
    photos = [_Photo(item, read_exposure(item.path), _in_radii(item, features[item.image])) for item in inputs]
    described = [photo.features for photo in photos]
    loose = np.array([item.georef is None for item in inputs])
    matched = [link for pair in likely_pairs(described, loose) if (link := link_pair(described, *pair))]
    links = [link for link in matched if not (photos[link.first].is_oblique or photos[link.second].is_oblique)]
    _, blocks = csgraph.connected_components(link_graph(len(photos), links), directed=False)
    sizes = np.bincount(blocks)
    unplaced = np.flatnonzero(loose & (sizes[blocks] == 1)).tolist()
    _require_no_overlap(photos, unplaced, matched, found)

    located = Located(pairs=[(inputs[link.first].image, inputs[link.second].image) for link in links])
    for photo in (photos[index] for index in unplaced):
        if photo.exposure and photo.is_matchable and photo.item.gsd_m:
            located.apart.append(replace(photo.item, area_ha=_area_ha(photo.item, photo.item.gsd_m)))
    roots, centres, turns = chain(len(photos), links, anchors=np.flatnonzero(~loose))
    for root in np.unique(roots[loose & (sizes[blocks] > 1)]).tolist():
        own = np.flatnonzero(loose & (roots == root))
        members = [photos[index] for index in own]
        if loose[root]:
            _place_block(members, centres[own], turns[own], located)
        else:
            origin, turn = _pose_of(inputs[root])
            located.frames += _as_frames(members, origin, turn * centres[own], turn * turns[own])
            located.unsure.update(photo.item.image for photo in members)
    return located


def _in_radii(item: Input, features: dict[str, np.ndarray]) -> Features:
    size = np.array([item.width_px, item.height_px])
    offsets = (features["points"] - 0.5) * size @ [1, -1j] / (np.hypot(*size) / 2)
    return Features(0j, 1.0, offsets, features["descriptors"], has_gps=False)


def _pose_of(frame: Input) -> tuple[Lonlat, complex]:
    """A placed frame's centre, and the metres that half a diagonal to the right of it spans."""
    x, y = frame.width_px / 2, frame.height_px / 2
    centre, beside = cast(Georef, frame.georef).to_ground(np.array([(x, y), (x + 1, y)])).tolist()
    return centre, _metres_from(centre, beside) * math.hypot(x, y)


def _metres_from(origin: Lonlat, lonlat: Lonlat) -> complex:
    bearing_deg, _, distance_m = _GEOD.inv(*origin, *lonlat)
    return complex(distance_m * np.exp(1j * np.radians(90 - bearing_deg)))


def _place_block(photos: list[_Photo], centres: np.ndarray, turns: np.ndarray, located: Located) -> None:
    """A block with no placed frame in it: on Earth if its photos' track fits their GPS, and otherwise adrift."""
    fixes = {index: photo.lonlat for index, photo in enumerate(photos) if photo.lonlat}
    origin = next(iter(fixes.values()), (0.0, 0.0))
    track, gps = centres[list(fixes)], np.array([_metres_from(origin, lonlat) for lonlat in fixes.values()])
    if turn := _gps_turn(track, gps):
        centres = (centres - track.mean()) * turn + gps.mean()
        centres[list(fixes)] = gps
        unscaled = [photo._replace(item=replace(photo.item, gsd_m=None)) for photo in photos]
        frames = _as_frames(unscaled, origin, centres, turn * turns)
        located.frames += (replace(frame, gsd_m=photo.item.gsd_m) for frame, photo in zip(frames, photos, strict=True))
        located.unsure.update(photo.item.image for photo in photos if not photo.lonlat)
        return
    radii_m = np.array([(photo.item.gsd_m or np.nan) * photo.radius_px for photo in photos]) / abs(turns)
    has_scale = not np.isnan(radii_m).all()
    scale = np.nanmedian(radii_m) if has_scale else _NOMINAL_RADIUS_M
    located.adrift.append(Block(_as_frames(photos, (0.0, 0.0), scale * centres, scale * turns), has_scale))
    located.unsure.update(photo.item.image for photo in photos)


def _gps_turn(track: np.ndarray, gps: np.ndarray) -> complex | None:
    """The rotation and scale from a track by matching to the same by GPS, if they are well determined."""
    if len(track) < 2 or not (spread := np.linalg.norm(track := track - track.mean())):
        return None
    gps = gps - gps.mean()
    turn = complex(np.vdot(track, gps) / spread**2)
    if len(track) == 2:
        return turn if abs(gps[1] - gps[0]) > _GPS_BASELINE_M else None
    error = np.linalg.norm(gps - turn * track) / math.sqrt(2 * len(track) - 4) / spread
    return turn if error < _GPS_SCALE_ERROR * abs(turn) else None


def _as_frames(photos: list[_Photo], origin: Lonlat, centres_m: np.ndarray, turns_m: np.ndarray) -> list[Input]:
    """A photo's own resolution, where it has one, outranks its turn's, which drifts along a chain."""
    frames = []
    for photo, centre, turn in zip(photos, centres_m, turns_m, strict=True):
        item = photo.item
        lon, lat, _ = _GEOD.fwd(*origin, 90 - np.angle(centre, deg=True), abs(centre))
        gsd_m = item.gsd_m or abs(turn) / photo.radius_px
        georef = first_placement(
            Pose(lon, lat, yaw_deg=-np.angle(turn, deg=True)), item.width_px, item.height_px, gsd_m
        )
        frames.append(replace(item, placement="frame", georef=georef, area_ha=_area_ha(item, gsd_m)))
    return frames


def _area_ha(item: Input, gsd_m: float) -> float:
    return item.searched.area * gsd_m**2 / 10_000


def _require_no_overlap(
    photos: list[_Photo], unplaced: list[int], matched: list[Link], found: Mapping[str, list[Candidate]]
) -> None:
    """Only a photo with detections can count an animal twice. A detailed one that matches nothing overlaps nothing."""
    with_animals = [index for index, photo in enumerate(photos) if any(one.counted for one in found[photo.item.image])]
    overlapping = {index for link in matched for index in (link.first, link.second)}
    doubtful = []
    for index in sorted(set(unplaced).intersection(with_animals)):
        photo = photos[index]
        others = (photos[other].exposure for other in with_animals if other != index)
        if index in overlapping or (
            not photo.is_matchable and any(_may_overlap(photo.exposure, other) for other in others)
        ):
            doubtful.append(photo)
    if not doubtful:
        return
    first = doubtful[0]
    if first.is_oblique:
        why, remedy = "it does not look straight down", "move such photos away"
    elif first.lonlat:
        why, remedy = "it records no usable height and has too little detail to match", "pass --gsd-mm"
    else:
        why, remedy = "it records no position and has too little detail to match", "geotag such photos or move them"
    raise OverlapError(
        f"{some_of([photo.item.path for photo in doubtful])}: cannot be placed, since {why}, so animals in overlapping "
        f"photos would count twice and there is no total; {remedy}, or pass --each to count each photo by itself"
    )


def _may_overlap(first: Exposure | None, second: Exposure | None) -> bool:
    """Pictures with none of a camera's tags are more often tiles or samples than one flight's."""
    if not (first and second):
        return False
    if first.lonlat and second.lonlat:
        return abs(_metres_from(first.lonlat, second.lonlat)) < _APART_M
    return not (first.taken and second.taken) or abs(first.taken - second.taken) < _APART_TIME
