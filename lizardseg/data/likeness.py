"""Which pictures show the same ground by their content: copies, and views that overlap."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import shapely

from lizardseg.imagery import Raster

SIDE_PX = 800  # pictures are compared at no more than this size
THUMBNAIL_PX, COPY_CORRELATION = 16, 0.9
LEAST_CONTRAST, MOST_CONTRAST = 0.3, 2  # of a thumbnail's detail, in grey levels
ALL_FEATURES, FEWEST_FEATURES, MOST_FEATURES = 100_000, 40, 800  # over a whole set, and of one picture
NEIGHBOURS, NEAR_BITS = 8, 28  # a feature votes for the pictures of its nearest few, if they differ in few bits
LEAST_VOTES, MOST_CANDIDATES = 4, 24
LEAST_MATCHES, CLEAR_RATIO = 10, 0.8
TOLERANCE = 0.015  # of a picture's longer side: how far relief and the lens move a point from a flat fit
LEAST_SPREAD = 0.1  # of the overlap, that its matches span. A watermark or a pasted animal matches in one spot.
_ROWS_AT_ONCE = 512

Match = tuple[int, int, np.ndarray]
"""Two pictures' numbers, and the 3×3 matrix from the first's pixels to the second's."""


@dataclass(frozen=True)
class Appearance:
    """A picture's `thumbnail_of`, and its features. `points` are in its own pixels."""

    size: tuple[int, int]
    thumbnail: np.ndarray
    points: np.ndarray
    descriptors: np.ndarray


def features_each(pictures: int) -> int:
    return int(np.clip(ALL_FEATURES / max(pictures, 1), FEWEST_FEATURES, MOST_FEATURES))


def thumbnail_of(grey: np.ndarray) -> np.ndarray:
    """A picture's coarse detail, at unit length or, if it has none, zero."""
    thumbnail = cv2.resize(grey.astype(np.float32), (THUMBNAIL_PX,) * 2, interpolation=cv2.INTER_AREA)
    # Clipped, or one hard edge, such as that of a tile's padding, would make strangers alike.
    detail = (thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), 1)).clip(-MOST_CONTRAST, MOST_CONTRAST)
    return detail / np.linalg.norm(detail) if detail.std() > LEAST_CONTRAST else np.zeros_like(detail)


def appearance(raster: Raster, features: int) -> Appearance:
    size = np.array([raster.width, raster.height])
    small = np.rint(size * min(SIDE_PX / size.max(), 1)).clip(1).astype(int)
    rgb, valid = raster.read(None, tuple(small.tolist()))
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    mask = None if valid is None else valid.astype(np.uint8)
    points, descriptors = cv2.ORB.create(features, nlevels=4, edgeThreshold=19).detectAndCompute(grey, mask)
    xy = np.reshape([point.pt for point in points], (-1, 2)) * size / small
    return Appearance(
        (raster.width, raster.height), thumbnail_of(grey), xy, descriptors if points else np.empty((0, 32), np.uint8)
    )


def copies(pictures: Sequence[np.ndarray]) -> Iterator[Match]:
    """By their `thumbnail_of`, pictures that are one, though resized, recompressed, brightened, mirrored or turned.

    The matrices take each picture to be one unit wide and high.
    """
    thumbnails = np.reshape(pictures, (-1, THUMBNAIL_PX, THUMBNAIL_PX))
    rows = thumbnails.reshape(-1, THUMBNAIL_PX**2)
    for transposed, mirrored, upended in np.ndindex(2, 2, 2):
        turned, matrix = thumbnails, np.eye(3)
        if transposed:
            turned, matrix = turned.transpose(0, 2, 1), matrix[[1, 0, 2]]
        if mirrored:
            turned, matrix[0] = turned[:, :, ::-1], matrix[2] - matrix[0]
        if upended:
            turned, matrix[1] = turned[:, ::-1], matrix[2] - matrix[1]
        turned = turned.reshape(rows.shape)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            alike = turned[start : start + _ROWS_AT_ONCE] @ rows[start:].T > COPY_CORRELATION
            for first, second in (np.argwhere(np.triu(alike, 1)) + start).tolist():
                yield first, second, matrix


def likely_pairs(pictures: Sequence[Appearance]) -> set[tuple[int, int]]:
    """The pairs that share enough features to be worth matching, found through one index of them all."""
    owners = np.repeat(np.arange(len(pictures)), [len(picture.points) for picture in pictures])
    if len(owners) <= NEIGHBOURS:
        return set()
    descriptors = np.vstack([picture.descriptors for picture in pictures])
    cv2.setRNGSeed(0)
    locality_hashing = {"algorithm": 6, "table_number": 10, "key_size": 20, "multi_probe_level": 0}
    nearest, bits = cv2.flann.Index(descriptors, locality_hashing).knnSearch(descriptors, NEIGHBOURS)
    voters, ranks = np.nonzero((nearest >= 0) & (bits <= NEAR_BITS))
    pairs = np.sort([owners[voters], owners[nearest[voters, ranks]]], axis=0).T
    votes, taken, chosen = Counter(map(tuple, pairs.tolist())), Counter[int](), set()
    for (first, second), count in votes.most_common():
        if first != second and count >= LEAST_VOTES and min(taken[first], taken[second]) < MOST_CANDIDATES:
            chosen.add((first, second))
            taken.update((first, second))
    return chosen


def fit_overlap(first: Appearance, second: Appearance) -> np.ndarray | None:
    """The matrix from the first's pixels to the second's, if their features agree on one all over the overlap."""
    if min(len(first.points), len(second.points)) < LEAST_MATCHES:
        return None
    bits, nearest = cv2.batchDistance(first.descriptors, second.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2)
    clear = bits[:, 0] < CLEAR_RATIO * bits[:, 1]
    if clear.sum() < LEAST_MATCHES:
        return None
    here, there = first.points[clear], second.points[nearest[clear, 0]]
    fit, agree = cv2.estimateAffinePartial2D(here, there, ransacReprojThreshold=TOLERANCE * max(second.size))
    if fit is None or len(np.unique(agreed := there[agree.ravel() > 0], axis=0)) < LEAST_MATCHES:
        return None
    matrix = np.vstack([fit, (0, 0, 1)])
    shared = carried(shapely.box(0, 0, *first.size), matrix) & shapely.box(0, 0, *second.size)
    return matrix if shapely.multipoints(agreed).convex_hull.area > LEAST_SPREAD * shared.area > 0 else None


def carried(shapes: Any, matrix: np.ndarray) -> Any:
    """A shape, or an array of them, in another picture's pixels, by an affine 3×3 `matrix`."""
    return shapely.transform(shapes, lambda xy: xy @ matrix[:2, :2].T + matrix[:2, 2])
