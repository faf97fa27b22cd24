"""Covering places with rectangles for a network to look at: a window for a lone place, one region for a crowd.

Rectangles are rows of x0, y0, x1 and y1. A cluster is the rectangle that just holds some of the places.
"""

from dataclasses import dataclass

import numpy as np
import shapely

GRID_PX = 8  # corners lie on this grid, and so on that of every map
SIDE_STEP_PX = 32  # few shapes, since each new one costs the runtime as much as five windows
CALL_PIXELS = 400  # a call to a network costs as much as these many more pixels
OUTWARDS = np.array([-1, -1, 1, 1])


@dataclass(frozen=True)
class Cover:
    """Rectangles show `context_px` about each place, less half a step of the grid, and are at least `window_px` square.

    With `windows_only`, none is larger.
    """

    window_px: int
    context_px: float
    windows_only: bool = False

    def of(self, xy: np.ndarray) -> np.ndarray:
        """Rectangles with few pixels in all, about one or more (x, y)."""
        clusters = self._merged_in_pairs(np.hstack([xy, xy]))
        if not self.windows_only:
            clusters, _ = self._merged_in_halves(clusters)
        sizes = self._sizes(clusters)
        corners = np.rint((clusters[:, :2] + clusters[:, 2:] - sizes) / 2 / GRID_PX) * GRID_PX
        return np.hstack([corners, corners + sizes]).astype(int)

    def _sizes(self, clusters: np.ndarray) -> np.ndarray:
        needed = clusters[:, 2:] - clusters[:, :2] + 2 * self.context_px
        larger = np.inf if self.windows_only else np.ceil(needed / SIDE_STEP_PX) * SIDE_STEP_PX
        return np.where(needed <= self.window_px, self.window_px, larger)

    def _costs(self, clusters: np.ndarray) -> np.ndarray:
        return self._sizes(clusters).prod(1) + CALL_PIXELS

    def _merged_in_pairs(self, clusters: np.ndarray) -> np.ndarray:
        """For as long as it saves pixels, each is merged with the neighbour with which it saves most."""
        while len(clusters) > 1:
            one, other = touching_pairs(clusters + OUTWARDS * self.window_px / 2)
            merged, costs = hull(np.stack([clusters[one], clusters[other]])), self._costs(clusters)
            savings = costs[one] + costs[other] - self._costs(merged)
            spans = (merged[:, 2:] - merged[:, :2]).sum(1)
            ranked = np.lexsort((spans, -savings))[: np.count_nonzero(savings > 0)]
            if not len(ranked):
                break
            chosen = ranked[_first_for_both(one[ranked], other[ranked])]
            clusters[one[chosen]] = merged[chosen]
            clusters = np.delete(clusters, other[chosen], axis=0)
        return clusters

    def _merged_in_halves(self, clusters: np.ndarray) -> tuple[np.ndarray, float]:
        """All as one, or else each half likewise; and the cost. A crowd can be cheaper whole when no pair in it is."""
        if len(clusters) <= 2:
            return clusters, self._costs(clusters).sum()
        whole = hull(clusters[:, None])
        cost = self._costs(whole).item()
        axis = np.argmax(whole[0, 2:] - whole[0, :2])
        along = clusters[np.argsort(clusters[:, axis] + clusters[:, axis + 2], kind="stable")]
        half = len(along) // 2
        (first, first_cost), (last, last_cost) = map(self._merged_in_halves, (along[:half], along[half:]))
        return (whole, cost) if cost <= first_cost + last_cost else (np.vstack([first, last]), first_cost + last_cost)


def hull(rectangles: np.ndarray) -> np.ndarray:
    """The rectangles that just hold those along the first axis."""
    return np.concatenate([rectangles[..., :2].min(0), rectangles[..., 2:].max(0)], axis=-1)


def _first_for_both(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Which pairs come before every other pair with either of their members."""
    ranks, first = np.arange(len(one)), np.full(other.max() + 1, len(one))
    for member in (one, other):
        np.minimum.at(first, member, ranks)
    return (first[one] == ranks) & (first[other] == ranks)


def touching_pairs(rectangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each two rectangles that touch or overlap, the lower first."""
    boxes = shapely.box(*rectangles.T)
    one, other = shapely.STRtree(boxes).query(boxes)
    return one[one < other], other[one < other]


def overlapping_groups(rectangles: np.ndarray, least_px: float) -> list[np.ndarray]:
    """The rectangles in groups that overlap by `least_px` along both axes, directly or through others."""
    groups = np.arange(len(rectangles))
    for one, other in zip(*touching_pairs(rectangles - OUTWARDS * least_px / 2), strict=True):
        groups[groups == groups[other]] = groups[one]
    return [rectangles[groups == group] for group in np.unique(groups)]


def depths(xy: np.ndarray, rectangles: np.ndarray) -> np.ndarray:
    """How far each of (N, 2) places is from the nearest side of the rectangle that it lies deepest in."""
    return np.minimum(xy[:, None] - rectangles[:, :2], rectangles[:, 2:] - xy[:, None]).min(2).max(1)
