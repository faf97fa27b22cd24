"""Ground that was photographed on two occasions. The animals move in between, so adding both would count them twice."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise, starmap
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np
import shapely

from lizardseg.errors import ImageError, RevisitError
from lizardseg.imagery import Georef, Raster, Window
from lizardseg.survey.overlap.frames import flight_numbers
from lizardseg.survey.overlap.voting import Animal
from lizardseg.survey.results import Candidate, Input

# Neighbouring flights share a margin. More of a visit's ground than this makes it a repeat of another.
_LARGEST_MARGIN = 0.4
# Where neither times nor pixels can tell, visits differ if so many of the shared ground's animals are in only one.
_FEWEST_UNSHARED, _UNSHARED_SHARE = 3, 2 / 3
_SHORTEST_LANDING = timedelta(minutes=2)
_FALSE_ALARMS = 1e-3  # the chance that misses alone make one flight look like two
# Two mosaics are compared about a few animals, each averaged into a grid of cells.
_COMPARED_ANIMALS, _PATCH_PX, _CELLS = 9, 64, 8
_SAME_CELL_LEVELS = 12  # more than compression or resampling changes a cell


class VisitKey(NamedTuple):
    """A mosaic or a folder; the flight by the photos' times; and which part of that, by their animals."""

    home: str
    flight: int | None
    part: int


@dataclass(frozen=True)
class _Visit:
    """One mosaic, or one folder's frames from one flight. `share` is the part of its `ground` that it accounts for."""

    items: dict[str, Input]
    key: VisitKey
    ground: shapely.Geometry
    share: shapely.Geometry

    @property
    def first(self) -> Input:
        return next(iter(self.items.values()))

    def saw(self, animal: Animal) -> bool:
        return any(view.image in self.items for view in animal.views)


def visit_keys(items: list[Input], animals: list[Animal]) -> dict[str, VisitKey]:
    """The visit that each image belongs to."""
    flights, members = flight_numbers(items), defaultdict(list)
    for item in items:
        home = str(Path(item.path).parent) if item.placement == "frame" else item.image
        members[home, flights.get(item.image)].append(item)
    keys: dict[str, VisitKey] = {}
    for (home, flight), own in members.items():
        own.sort(key=_shooting_order)
        cut = _second_flight(own, animals)
        keys |= {item.image: VisitKey(home, flight, int(index >= cut)) for index, item in enumerate(own)}
    return keys


def _shooting_order(item: Input) -> tuple[str, str, int]:
    """Without times, `DJI_0001 (2)` follows `DJI_0500`: it came from another card."""
    stem = Path(item.path).stem
    number = max(re.findall(r"\d+", stem), key=len, default="0")
    return item.taken or "", stem.replace(number, "", 1), int(number)


def _second_flight(frames: list[Input], animals: list[Animal]) -> int:
    """The index from which frames show other animals on the same ground than those before; their number if none does.

    Only what two frames found and two others missed is evidence, and only more of it than the model's misses explain.
    """
    if len(frames) < 4:
        return len(frames)
    numbers = {item.image: index for index, item in enumerate(frames)}
    # For each index: the animals found on both sides of it, those found on one only, and the other side's misses.
    shared, unshared, missed = np.zeros((3, len(frames)), int)
    finds = chances = 0
    for animal in animals:
        seen = sorted(numbers[view.image] for view in animal.views if view.counted and view.image in numbers)
        if len(seen) < 2:
            continue
        shown = {numbers[image] for image in animal.shown_in if image in numbers}.union(seen)
        finds, chances = finds + len(seen), chances + len(shown)
        shared[seen[0] + 1 : seen[-1] + 1] += 1
        # The cuts that part the finds from at least two, three and so on of the other frames.
        before = [np.s_[frame + 1 : seen[0] + 1] for frame in sorted(shown) if frame < seen[0]][1:]
        after = [np.s_[seen[-1] + 1 : frame + 1] for frame in sorted(shown, reverse=True) if frame > seen[-1]][1:]
        for cuts in filter(None, (before, after)):
            unshared[cuts[0]] += 1
            for cut in (cuts[0], *cuts):
                missed[cut] += 1
    miss_rate = (chances - finds - missed + 1) / (chances - missed + 2)  # if those misses are a second flight's
    unexplained = len(frames) * miss_rate**missed < _FALSE_ALARMS
    may_have_landed = [False, *starmap(_may_have_landed, pairwise(item.taken for item in frames))]
    evidence = missed * unexplained * _mostly_unshared(unshared, shared + unshared) * may_have_landed
    return int(evidence.argmax()) if evidence.any() else len(frames)


def _may_have_landed(before: str | None, after: str | None) -> bool:
    return not (before and after) or datetime.fromisoformat(after) - datetime.fromisoformat(before) > _SHORTEST_LANDING


def _mostly_unshared(unshared: np.ndarray | int, of_all: np.ndarray | int) -> np.ndarray | bool:
    return (unshared >= _FEWEST_UNSHARED) & (unshared > _UNSHARED_SHARE * of_all)


def settle_revisits(
    items: list[Input],
    keys: dict[str, VisitKey],
    footprints: np.ndarray,
    shares: list[shapely.Geometry],
    animals: list[Animal],
    bands: Sequence[int] | None,
) -> tuple[set[int], list[str]]:
    """Leave each margin that two visits share to the one that accounts for that ground.

    Returns the numbers of the animals to leave out, and the images that have such a margin.
    Raises RevisitError if a visit repeats more than a margin of the others' ground.
    """
    visits = _visits(items, keys, footprints, shares)
    if len(visits) < 2:
        return set(), []
    places = shapely.STRtree([animal.place for animal in animals])
    left_out: set[int] = set()
    repeated: dict[int, dict[int, shapely.Geometry]] = defaultdict(dict)
    for a, b, ground in _overlaps(visits):
        pair = (visits[a], visits[b])
        there = [n for n in places.query(ground, "contains").tolist() if any(visit.saw(animals[n]) for visit in pair)]
        if _differ(*pair, [animals[n] for n in there], bands):
            repeated[a][b] = repeated[b][a] = ground
            left_out.update(n for n in there if not _seen_by_owner(animals[n], visits))
    for number, grounds in repeated.items():
        if shapely.union_all(list(grounds.values())).area > _LARGEST_MARGIN * visits[number].ground.area:
            one, other = visits[number], visits[max(grounds, key=lambda other: grounds[other].area)]
            remedy = "put each flight in a folder of its own, and " * (one.key.home == other.key.home)
            raise RevisitError(
                f"{one.first.path} and {other.first.path}: show the same ground at different times, "
                f"which is not one survey; {remedy}pass --each to count each file or folder by itself"
            )
    return left_out, [image for number in repeated for image in visits[number].items]


def _visits(
    items: list[Input], keys: dict[str, VisitKey], footprints: np.ndarray, shares: list[shapely.Geometry]
) -> list[_Visit]:
    members = defaultdict(list)
    for index, item in enumerate(items):
        members[keys[item.image]].append(index)
    if len(members) < 2:
        return []
    return [
        _Visit(
            items={items[index].image: items[index] for index in own},
            key=key,
            ground=shapely.union_all(footprints[own]),
            share=shapely.union_all([shares[index] for index in own]),
        )
        for key, own in members.items()
    ]


def _overlaps(visits: list[_Visit]) -> Iterator[tuple[int, int, shapely.Geometry]]:
    grounds = [visit.ground for visit in visits]
    for a, b in shapely.STRtree(grounds).query(grounds, "intersects").T.tolist():
        if a < b and (ground := grounds[a] & grounds[b]).area:
            yield a, b, ground


def _seen_by_owner(animal: Animal, visits: list[_Visit]) -> bool:
    return any(visit.saw(animal) and visit.share.intersects(animal.place) for visit in visits)


def _differ(a: _Visit, b: _Visit, animals: list[Animal], bands: Sequence[int] | None) -> bool:
    """Whether two visits were made at different times, by their clocks or by the `animals` on the ground they share."""
    if None not in (a.key.flight, b.key.flight) and a.key.flight != b.key.flight:
        return True
    if (a.key.home, a.key.flight) == (b.key.home, b.key.flight):  # Their animals are what parted them.
        return True
    times = [[item.taken or "" for item in visit.items.values()] for visit in (a, b)]
    if not _may_have_landed(min(map(max, times)), max(map(min, times))):  # A camera starts new folders as it flies.
        return False
    counted = [animal for animal in animals if animal.views[0].counted]
    unshared = [animal for animal in counted if a.saw(animal) != b.saw(animal)]
    if "frame" in (a.first.placement, b.first.placement):
        return bool(_mostly_unshared(len(unshared), len(counted)))
    surest = sorted((animal.views[0] for animal in unshared), key=lambda view: -view.score)[:_COMPARED_ANIMALS]
    views = [view for view in surest if view.image in a.items or view.image in b.items]
    return bool(views) and _pixels_differ(a.first, b.first, views, bands)


def _pixels_differ(a: Input, b: Input, views: list[Candidate], bands: Sequence[int] | None) -> bool:
    """A model can overlook an animal in one copy of a picture, so only the pixels prove that it was not there."""
    georefs = {item.image: cast(Georef, item.georef) for item in (a, b)}
    changed = []
    try:
        with Raster(a.path, bands) as first, Raster(b.path, bands) as second:
            for view in views:
                corners = [(view.xmin_px, view.ymin_px), (view.xmax_px, view.ymin_px), (view.xmin_px, view.ymax_px)]
                lonlat = georefs[view.image].to_ground(np.array(corners))
                here = _cells(first, georefs[a.image].to_pixels(lonlat))
                there = _cells(second, georefs[b.image].to_pixels(lonlat))
                if here is not None and there is not None:
                    changed.append(cv2.absdiff(here, there).max() > _SAME_CELL_LEVELS)
    except ImageError:  # The search names a damaged input.
        return False
    return sum(changed) > len(changed) / 2


def _cells(raster: Raster, corners: np.ndarray) -> np.ndarray | None:
    """The mean colours in a box, from its top left, top right and bottom left. None unless all of it is ground."""
    around = np.vstack([corners, corners[1] + corners[2] - corners[0]])
    window = Window(*np.floor(around.min(0)).astype(int).tolist(), *np.ceil(around.max(0)).astype(int).tolist())
    if window != window.clipped(raster.width, raster.height) or not (window.width and window.height):
        return None
    rgb, valid = raster.read(window)
    if valid is not None:
        return None
    square = np.array([(0, 0), (_PATCH_PX, 0), (0, _PATCH_PX)], np.float32)
    # OpenCV counts from a pixel's centre.
    to_square = cv2.getAffineTransform((corners - window[:2] - 0.5).astype(np.float32), square - np.float32(0.5))
    patch = cv2.warpAffine(rgb, to_square, (_PATCH_PX, _PATCH_PX), borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(patch, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA)
