"""Finds: the peaks of a heat map on unmarked ground, as rows of (tile, x, y, logit), surest first."""

from collections.abc import Sequence

import numpy as np
import shapely
from scipy.spatial import KDTree

from lizardseg.labels.bodies import centres
from lizardseg.predict.objects import peaks
from lizardseg.training.counter.few_clicks.tiles import Tile

SAME_ANIMAL = 0.3  # in lengths: of two peaks this close, only the surer is a find
NEAR_MARK = 0.4  # in lengths: a peak this close to a mark is the thing that was marked
NO_FINDS = np.empty((0, 4))


def tile_peaks(logits: np.ndarray, floor: float, stride: int, length_px: float, shift_px: float = 0) -> np.ndarray:
    """Rows of x, y and logit, surest first, after non-maximum suppression."""
    found = peaks(logits, floor, stride) + np.array([shift_px, shift_px, 0])
    found = found[np.argsort(-found[:, 2], kind="stable")]
    kept = np.ones(len(found), bool)
    for surer, other in sorted(KDTree(found[:, :2]).query_pairs(SAME_ANIMAL * length_px)):
        kept[other] &= not kept[surer]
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
    """Each tile's rows, which start with x, y and logit, as one table with the tile's number in front."""
    rows = np.vstack([np.insert(found, 0, number, axis=1) for number, found in enumerate(by_tile)])
    return rows[np.argsort(-rows[:, 3], kind="stable")]


def on_searched_ground(tiles: Sequence[Tile], finds: np.ndarray) -> np.ndarray:
    """Which finds are known to be false, since a person who searched there did not mark them."""
    areas = np.array([tile.searched for tile in tiles], object)
    return shapely.intersects_xy(areas[finds[:, 0].astype(int)], finds[:, 1], finds[:, 2])
