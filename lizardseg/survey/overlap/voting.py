"""Deciding each animal on all the frames that show its place, so that false detections do not add up with overlap."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree

from lizardseg.survey.overlap.deduplication import Views
from lizardseg.survey.overlap.matching import as_xy
from lizardseg.survey.results import Candidate, Input

# An animal that moved is looked for among this many of the nearest others, within this many times its tolerance.
_NEAREST, _MOVED_TOLERANCES = 8, 8


class Animal(NamedTuple):
    """Where it is on the site's map, to within `doubt_m`, and its views, the surest first.

    `shown_in`: the frames that have its place well inside them, from the one that looks most directly down on it.
    """

    place: shapely.Point
    doubt_m: float
    views: list[Candidate]
    shown_in: list[str]


class Verdict(NamedTuple):
    counted: bool
    score: float


def gather_animals(
    groups: list[list[int]], views: Views, candidates: list[Candidate], items: list[Input], footprints: np.ndarray
) -> list[Animal]:
    """An animal for each group of rows in `views` and `candidates`."""
    rows = np.array([group[0] for group in groups], int)
    places = shapely.points(as_xy(views.places[rows]))
    doubts_m = (2 * views.reach_m + views.parallax * abs(views.places - views.cameras) + views.untied_m)[rows]
    frames = np.flatnonzero([item.placement == "frame" for item in items])
    animal, frame = shapely.STRtree(footprints[frames]).query(places, "intersects")
    inside = shapely.distance(places[animal], shapely.boundary(footprints[frames])[frame]) > doubts_m[animal]
    off_centre_m = shapely.distance(places[animal], shapely.centroid(footprints[frames])[frame])
    shown_in: list[list[str]] = [[] for _ in groups]
    for pair in np.flatnonzero(inside)[np.argsort(off_centre_m[inside], kind="stable")].tolist():
        shown_in[animal[pair]].append(items[frames[frame[pair]]].image)
    surest_first = (sorted((candidates[row] for row in group), key=lambda view: -view.score) for group in groups)
    return list(map(Animal, places, doubts_m.tolist(), surest_first, shown_in))


def verdicts(animals: Sequence[Animal], visits: Mapping[str, Hashable], floor: float) -> list[Verdict]:
    """The median of each animal's scores, where a frame of the same visit that shows it and found nothing has `floor`.

    So the model's threshold means what it does for one picture. The frame nearest overhead breaks a tie.
    """
    if not animals:
        return []
    xy = shapely.get_coordinates([animal.place for animal in animals])
    distances_m, nearest = KDTree(xy).query(xy, _NEAREST + 1)
    decided = []
    for animal, apart_m, others in zip(animals, distances_m, nearest, strict=True):
        near = [animals[other] for other in others[apart_m < _MOVED_TOLERANCES * animal.doubt_m]]
        decided.append(_verdict(animal, near, visits, floor))
    return decided


def _verdict(animal: Animal, near: list[Animal], visits: Mapping[str, Hashable], floor: float) -> Verdict:
    seen = {view.image: Verdict(view.counted, view.score) for view in animal.views}
    surest, unseen = max(seen.values()), Verdict(False, min(floor, animal.views[0].score))
    own_visits = {visits[image] for image in seen}
    shown_in = [image for image in animal.shown_in if visits[image] in own_visits]
    if not shown_in:
        return surest
    # A frame that found an animal close by, which these frames did not, may have seen this one after it moved.
    # The frame overhead still votes, so that the animal is counted in one place and not in both.
    strays = (other for other in near if seen.keys().isdisjoint(view.image for view in other.views))
    excused = {view.image for other in strays for view in other.views if view.counted}
    voters = [shown_in[0], *(image for image in shown_in[1:] if image not in excused)]
    # An animal that a frame's edge cuts can speak for itself, but not against.
    voters += [image for image, verdict in seen.items() if verdict.counted and image not in voters]
    if len(voters) % 2 == 0:
        voters.append(voters[0])
    return sorted(max(seen.get(image, unseen), unseen) for image in voters)[len(voters) // 2]
