"""One-to-one matching of detections to animals."""

import numpy as np
import shapely
from scipy import sparse


def match(zones: np.ndarray, xy: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each detection, the index of the animal that it matches, or -1. `zones` holds a shapely shape per animal.

    Surer detections come first, so the matches above any threshold are as many as that threshold allows.
    """
    found, animal = shapely.STRtree(zones).query(shapely.points(xy.reshape(-1, 2)), "intersects")
    if not len(found):
        return np.full(len(xy), -1)
    distance = np.linalg.norm(xy[found] - shapely.get_coordinates(shapely.centroid(zones))[animal], axis=1)
    rank = np.argsort(np.argsort(scores, kind="stable"))
    # Each detection also has a column of its own, for going unmatched, which costs more the surer it is.
    everyone = np.arange(len(xy))
    costs = np.r_[1 + distance / (1 + distance.sum()), 3.0 + rank]
    table = sparse.csr_array((costs, (np.r_[found, everyone], np.r_[animal, len(zones) + everyone])))
    _, columns = sparse.csgraph.min_weight_full_bipartite_matching(table)
    return np.where(columns < len(zones), columns, -1)
