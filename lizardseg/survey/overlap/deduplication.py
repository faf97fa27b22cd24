"""Which candidates in overlapping pictures are the same animal. Places are complex numbers, in metres."""

from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree

from lizardseg.survey.overlap.matching import as_xy

_NEAREST = 10
# The share of the tolerance that each round allows. Sure pairs go first, and their mean place is better than either.
_ROUNDS = (0.25, 0.5, 1.0, 1.0, 1.0)
# Added to the distance, in tolerances, for a different class and for being on the other side of the threshold.
_UNLIKE = 0.2
# A tolerance tends to this share of the distance to the farthest of the nearest views, but grows by so much at most.
_CHANCE, _MOVED_M = 0.15, 0.3


class Views(NamedTuple):
    """A row for each candidate. `cameras`: where it was seen from.

    Two views can be one animal within `reach_m` of each other, plus `parallax` times the baseline along that baseline.
    If their `blocks` differ, nothing ties their pictures together and `drift_m` is added; mosaics have block -1.
    `untied_m`: that drift, for a picture that is not in its site's largest block.
    `kinds`: (N, K) traits that views of one animal tend to share.
    """

    places: np.ndarray
    cameras: np.ndarray
    reach_m: np.ndarray
    parallax: np.ndarray
    blocks: np.ndarray
    drift_m: np.ndarray
    untied_m: np.ndarray
    kinds: np.ndarray

    @classmethod
    def joined(cls, parts: "list[Views]") -> "Views":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def group_views(by_picture: list[Views], footprints: np.ndarray) -> list[list[int]]:
    """The rows of each animal's views, counting through all pictures. No group has two from one picture."""
    views = Views.joined(by_picture)
    pictures = np.repeat(np.arange(len(by_picture)), [len(each.places) for each in by_picture])
    groups = [{picture: row} for row, picture in enumerate(pictures.tolist())]
    for share in _ROUNDS:
        if len(groups) > 1:
            groups = _merge(groups, views, footprints, share)
    return sorted(sorted(group.values()) for group in groups)


def _merge(groups: list[dict[int, int]], views: Views, footprints: np.ndarray, share: float) -> list[dict[int, int]]:
    """Join groups that are within `share` of their tolerance, nearest first."""
    rows, sizes = np.array([row for group in groups for row in group.values()]), np.array([len(g) for g in groups])
    starts = np.cumsum(sizes) - sizes
    places, cameras = (np.add.reduceat(values[rows], starts) / sizes for values in (views.places, views.cameras))
    reach_m, parallax, drift_m, blocks = (
        np.maximum.reduceat(values[rows], starts)
        for values in (views.reach_m, views.parallax, views.drift_m, views.blocks)
    )
    pictures, kinds = np.array([next(iter(group)) for group in groups]), views.kinds[rows[starts]]

    distances_m, nearest = KDTree(as_xy(places)).query(as_xy(places), _NEAREST)
    nearest = nearest[:, : len(groups)]
    a, b = np.repeat(np.arange(len(groups)), nearest.shape[1]), nearest.ravel()
    baseline, untied = cameras[a] - cameras[b], blocks[a] != blocks[b]
    miss = (places[a] - places[b]) * np.exp(-1j * np.angle(baseline))
    across_m = np.maximum(reach_m[a], reach_m[b]) + untied * np.maximum(drift_m[a], drift_m[b])
    along_m = across_m + np.maximum(parallax[a], parallax[b]) * abs(baseline)
    # Where animals are few, a near miss is more likely one that moved than two that were each overlooked once.
    # In a crowd it is the other way round.
    room_m = _CHANCE * distances_m[a, -1] - np.sqrt(across_m * along_m)
    moved_m = np.clip(room_m, -across_m / 4, _MOVED_M) * (~untied & (blocks[a] >= 0))
    across_m, along_m = across_m + moved_m, along_m + moved_m
    cost = np.hypot(miss.real / along_m, miss.imag / across_m) + _UNLIKE * share * (kinds[a] != kinds[b]).sum(axis=1)
    close = np.flatnonzero((cost <= share) & (pictures[a] != pictures[b]))
    close = close[np.argsort(cost[close], kind="stable")]

    def sees(group: int, other: int) -> bool:
        place = places[other]
        return bool(shapely.intersects_xy(footprints[list(groups[group])], place.real, place.imag).any())

    heads = list(range(len(groups)))
    for first, second, loose in zip(a[close].tolist(), b[close].tolist(), untied[close].tolist(), strict=True):
        while heads[first] != first:
            first = heads[first]
        while heads[second] != second:
            second = heads[second]
        if first == second or not groups[first].keys().isdisjoint(groups[second]):
            continue
        if not loose or sees(first, second) or sees(second, first):
            keep, drop = (first, second) if len(groups[first]) >= len(groups[second]) else (second, first)
            groups[keep].update(groups[drop])
            heads[drop] = keep
    return [group for index, group in enumerate(groups) if heads[index] == index]
