"""Which frames show the same ground, and at which points. Places are complex numbers: east + i·north, in metres."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import Delaunay

MIN_MATCHES, _MIN_MATCHES_WITHOUT_GPS = 12, 20
DETAILED = 300  # features: a picture with so many matches any that shares much of its ground
_ALL_PAIRS_UP_TO = 8
_LIKELIEST = 6  # photos to try for one with no position
_WORD_BYTES = 3  # of a descriptor; photos of the same ground share many more such words than chance gives
_COMMONEST_WORD = 32  # photos
_GPS_WORST_M = 6.0
# As fractions of a frame's radius: how far tilt and the lens move a point any way, and parallax along the baseline.
_OFF_PLANE, _PARALLAX = 0.025, 0.15


class Features(NamedTuple):
    """A frame as first placed: its centre, half its diagonal, and its features' offsets from the centre.

    Unless it `has_gps`, the centre is only a guess.
    """

    centre: complex
    radius_m: float
    offsets: np.ndarray
    descriptors: np.ndarray
    has_gps: bool = True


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


def likely_pairs(photos: list[Features], wanted: np.ndarray) -> list[tuple[int, int]]:
    """Each `wanted` photo with the one before and after it, and with those that look most like it."""
    if len(photos) <= _ALL_PAIRS_UP_TO:
        pairs = set(itertools.combinations(range(len(photos)), 2))
    else:
        pairs, words = set(itertools.pairwise(range(len(photos)))), _shared_words(photos)
        by_word = words.T.tocsr()
        for index in np.flatnonzero(wanted).tolist():
            shared = (words[[index]] @ by_word).toarray()[0]
            likeliest = np.argsort(-shared, kind="stable")[: _LIKELIEST + 1].tolist()
            pairs.update((min(index, other), max(index, other)) for other in likeliest if other != index)
    return sorted(pair for pair in pairs if wanted[list(pair)].any())


def _shared_words(photos: list[Features]) -> sparse.csr_array:
    """Which photo (row) has which word (column), among the words that only a few share: locality-sensitive hashing."""
    vocabularies = []
    for photo in photos:
        per_descriptor = photo.descriptors.shape[1] // _WORD_BYTES
        pieces = photo.descriptors[:, : per_descriptor * _WORD_BYTES].reshape(-1, per_descriptor, _WORD_BYTES)
        words = pieces @ 256 ** np.arange(_WORD_BYTES) * per_descriptor + np.arange(per_descriptor)
        vocabularies.append(np.unique(words).astype(np.int32))
    owners = np.repeat(np.arange(len(photos), dtype=np.int32), list(map(len, vocabularies)))
    _, columns, uses = np.unique(np.concatenate(vocabularies), return_inverse=True, return_counts=True)
    telling = (uses[columns] > 1) & (uses[columns] <= _COMMONEST_WORD)
    entries = np.ones(telling.sum(), np.float32), (owners[telling], columns[telling])
    return sparse.csr_array(entries, shape=(len(photos), len(uses) + 1))


def link_graph(frame_count: int, links: list[Link]) -> sparse.csr_array:
    """The links as edges, which cost less the more ties they have."""
    costs = [1 / len(link.ties) for link in links]
    return sparse.csr_array((costs, frame_pairs(links).T), shape=(frame_count, frame_count))


def chain(frame_count: int, links: list[Link], anchors: Iterable[int] = ()) -> tuple[np.ndarray, ...]:
    """Follow the links with the most ties to each frame from its root: one of `anchors`, or else its block's first.

    Returns each frame's root, and its centre and turn among the root's offsets.
    """
    hub = frame_count  # joined to every anchor at next to no cost, so that each heads a tree of its own
    spokes = list(anchors)
    graph = link_graph(hub + 1, links)
    graph += sparse.csr_array((np.full(len(spokes), 1e-9), (spokes, [hub] * len(spokes))), shape=graph.shape)
    tree = csgraph.minimum_spanning_tree(graph)[:hub, :hub]
    _, trees = csgraph.connected_components(tree, directed=False)
    _, heads, sizes = np.unique(trees, return_index=True, return_counts=True)
    heads[trees[spokes]] = spokes
    steps = {(link.first, link.second): (link.turn, link.shift) for link in links}
    steps |= {(link.second, link.first): (1 / link.turn, -link.shift / link.turn) for link in links}
    centres, turns = np.zeros(frame_count, complex), np.ones(frame_count, complex)
    for head in heads[sizes > 1]:
        order, parents = csgraph.breadth_first_order(tree, head, directed=False)
        for frame, parent in zip(order[1:], parents[order[1:]], strict=True):
            turn, shift = steps[parent, frame]
            centres[frame], turns[frame] = centres[parent] + turns[parent] * shift, turns[parent] * turn
    return heads[trees], centres, turns


def link_frames(frames: list[Features], known_pairs: Iterable[tuple[int, int]] = ()) -> list[Link]:
    """Match each frame with its neighbours, and the `known_pairs`. The recorded yaw plays no part."""
    centres = np.array([frame.centre for frame in frames])
    pairs = {*neighbours(centres), *((min(pair), max(pair)) for pair in known_pairs)}
    with_gps = [index for index, frame in enumerate(frames) if frame.has_gps]
    if len(with_gps) < len(frames):  # A wrong guess must not come between true neighbours.
        pairs.update((with_gps[first], with_gps[second]) for first, second in neighbours(centres[with_gps]))
    return [link for pair in sorted(pairs) if (link := link_pair(frames, *pair))]


def link_pair(frames: list[Features], first: int, second: int) -> Link | None:
    a, b = frames[first], frames[second]
    apart_m, has_gps = abs(a.centre - b.centre), a.has_gps and b.has_gps
    if (has_gps and apart_m > a.radius_m + b.radius_m) or min(len(a.offsets), len(b.offsets)) < MIN_MATCHES:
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
    if fit is None or agree.sum() < (MIN_MATCHES if has_gps else _MIN_MATCHES_WITHOUT_GPS):
        return None
    turn, shift = complex(*fit[:, 0]), complex(*fit[:, 2])
    # Ground that repeats can match where the GPS rules it out. The last frame's position may just be stale.
    stale = apart_m < 0.01 and second == first + 1
    against_gps = not stale and abs(abs(shift) - apart_m) > _GPS_WORST_M + max(abs(shift), apart_m) / 2
    if (has_gps and against_gps) or not 0.5 < abs(turn) < 2:
        return None
    miss = (turn * ties[single, 1] + shift - ties[single, 0]) * np.exp(-1j * np.angle(shift))
    near = (abs(miss.imag) < off_plane_m) & (abs(miss.real) < off_plane_m + _PARALLAX * abs(shift))
    return Link(first, second, turn, shift, ties[single[near]])
