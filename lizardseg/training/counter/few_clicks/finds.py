"""Finds: the peaks of a heat map on unmarked ground, as rows of (tile, x, y, logit, length), surest first."""

from collections.abc import Sequence

import numpy as np
import shapely
from scipy.spatial import KDTree

from lizardseg.labels.bodies import centres
from lizardseg.training.counter.few_clicks.tiles import Tile

SAME_ANIMAL = 0.35  # in lengths: of two peaks this close, only the surer is a find
NEAR_MARK = 0.4  # in lengths: a peak this close to a mark is the thing that was marked
NO_FINDS = np.empty((0, 5))
SITE, XY, LOGIT, LENGTH = slice(0, 3), slice(1, 3), 3, 4  # columns


def non_max_suppressed(found: np.ndarray) -> np.ndarray:
    """One tile's rows of x, y, logit and length, surest first, with one on each animal."""
    found = found[np.argsort(-found[:, 2], kind="stable")]
    xy, reach = found[:, :2], SAME_ANIMAL * found[:, 3]
    surer, other = KDTree(xy).query_pairs(reach.max(initial=0), output_type="ndarray").T
    close = np.linalg.norm(xy[surer] - xy[other], axis=1) < (reach[surer] + reach[other]) / 2
    kept = np.ones(len(found), bool)
    for i, j in sorted(zip(surer[close].tolist(), other[close].tolist(), strict=True)):
        kept[j] &= not kept[i]
    return found[kept]


def unmarked(tile: Tile, found: np.ndarray, length_px: float) -> np.ndarray:
    """The peaks that lie on the tile's ground, and on nothing that a person has marked."""
    truth, valid = tile.truth, tile.pixels.valid
    found = found[((found[:, :2] >= 0) & (found[:, :2] < (truth.width, truth.height))).all(1)]
    if valid is not None:
        found = found[valid[found[:, 1].astype(int), found[:, 0].astype(int)]]
    places = np.vstack([centres(truth.annotations), np.reshape(truth.rejected, (-1, 2))])
    marks = shapely.STRtree([*shapely.points(places), *truth.ignored])
    on_mark, _ = marks.query(shapely.points(found[:, :2]), "dwithin", NEAR_MARK * length_px)
    return np.delete(found, on_mark, axis=0)


def ranked(by_tile: Sequence[np.ndarray]) -> np.ndarray:
    """Each tile's rows, which start with x, y, logit and length, as one table with the tile's number in front."""
    rows = np.vstack([np.insert(found, 0, number, axis=1) for number, found in enumerate(by_tile)])
    return rows[np.argsort(-rows[:, LOGIT], kind="stable")]


def on_searched_ground(tiles: Sequence[Tile], finds: np.ndarray) -> np.ndarray:
    """Which finds are known to be false, since a person who searched there did not mark them."""
    areas = np.array([tile.searched for tile in tiles], object)
    return shapely.intersects_xy(areas[finds[:, 0].astype(int)], finds[:, 1], finds[:, 2])
