"""Which frames show the same ground, and at which points. Places are complex numbers: east + i·north, in metres."""

import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import Delaunay

MIN_MATCHES = 12
_ALL_PAIRS_UP_TO = 8
_GPS_WORST_M = 6.0
# As fractions of a frame's radius: how far tilt and the lens move a point any way, and parallax along the baseline.
_OFF_PLANE, _PARALLAX = 0.025, 0.15


class Features(NamedTuple):
    """A frame as first placed: its centre, half its diagonal, and its features' offsets from the centre."""

    centre: complex
    radius_m: float
    offsets: np.ndarray
    descriptors: np.ndarray


class Link(NamedTuple):
    """Two frames that match: an offset z in the second is near `turn * z + shift` in the first.

    `ties`: (N, 2) offsets of the same points in the first and the second. A few are wrong.
    """

    first: int
    second: int
    turn: complex
    shift: complex
    ties: np.ndarray


def as_xy(places: np.ndarray) -> np.ndarray:
    return np.column_stack([places.real, places.imag])


def frame_pairs(links: list[Link]) -> np.ndarray:
    return np.array([(link.first, link.second) for link in links], int).reshape(-1, 2)


def stack_ties(links: list[Link], most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """All ties as (N, 2) frames and (N, 2) offsets, with up to `most` from each link."""
    ties = [link.ties[:: math.ceil(len(link.ties) / most) if most else 1] for link in links]
    frames = np.repeat(frame_pairs(links), [len(part) for part in ties], axis=0)
    return frames, np.vstack([np.empty((0, 2), complex), *ties])


def neighbours(centres: np.ndarray) -> list[tuple[int, int]]:
    """At most four pairs a frame: each with the next, and the Delaunay edges, which also join the strips."""
    if len(centres) <= _ALL_PAIRS_UP_TO:
        return list(itertools.combinations(range(len(centres)), 2))
    # The jitter parts frames that share one position, or lie on one line.
    jitter = np.random.default_rng(0).normal(0, 0.02, (len(centres), 2))
    triangles = np.sort(Delaunay(as_xy(centres - centres.mean()) + jitter).simplices).tolist()
    edges = {pair for triangle in triangles for pair in itertools.combinations(triangle, 2)}
    return sorted(edges.union(itertools.pairwise(range(len(centres)))))


def link_frames(frames: list[Features]) -> list[Link]:
    """Match each frame with its neighbours. The recorded yaw plays no part."""
    links = (_link(frames, *pair) for pair in neighbours(np.array([frame.centre for frame in frames])))
    return [link for link in links if link]


def _link(frames: list[Features], first: int, second: int) -> Link | None:
    a, b = frames[first], frames[second]
    apart_m = abs(a.centre - b.centre)
    if apart_m > a.radius_m + b.radius_m or min(len(a.offsets), len(b.offsets)) < MIN_MATCHES:
        return None
    bits, nearest = cv2.batchDistance(a.descriptors, b.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2)
    ties = np.column_stack([a.offsets, b.offsets[nearest[:, 0]]])
    # One match for each feature of the second frame, or a fit that shrinks everything to a point could win.
    by_likeness = np.argsort(bits[:, 0], kind="stable")
    single = by_likeness[np.unique(nearest[by_likeness, 0], return_index=True)[1]]
    clear = ties[single[bits[single, 0] < 0.87 * bits[single, 1]]]
    if len(clear) < MIN_MATCHES:
        return None
    off_plane_m = _OFF_PLANE * a.radius_m
    fit, agree = cv2.estimateAffinePartial2D(
        as_xy(clear[:, 1]), as_xy(clear[:, 0]), ransacReprojThreshold=off_plane_m, maxIters=500
    )
    if fit is None or agree.sum() < MIN_MATCHES:
        return None
    turn, shift = complex(*fit[:, 0]), complex(*fit[:, 2])
    # Ground that repeats can match where the GPS rules it out. The last frame's position may just be stale.
    stale = apart_m < 0.01 and second == first + 1
    against_gps = not stale and abs(abs(shift) - apart_m) > _GPS_WORST_M + max(abs(shift), apart_m) / 2
    if against_gps or not 0.5 < abs(turn) < 2:
        return None
    miss = (turn * ties[single, 1] + shift - ties[single, 0]) * np.exp(-1j * np.angle(shift))
    near = (abs(miss.imag) < off_plane_m) & (abs(miss.real) < off_plane_m + _PARALLAX * abs(shift))
    return Link(first, second, turn, shift, ties[single[near]])
