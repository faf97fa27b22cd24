"""One animal that was marked more than once: by several people, by a point and a box, or by a slip of the hand."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import shapely
from scipy.spatial import KDTree

from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.entries import Entry, Mark

# Two people's clicks are one animal within this many times their usual distance apart, kept within these bounds.
_CLICK_SPREADS, _CLOSEST_PX, _FARTHEST_PX = 4, 8, 40
_DOUBLE_CLICK_PX = 1.5
_SAME_CLASS_IOU, _OTHER_CLASS_IOU = 0.8, 0.95
_NEAREST = 6
_IMAGE_SPACING = 1e9  # further than any coordinate, so that one tree serves all images


def pool_people(entries: Sequence[Entry], notes: list[str]) -> None:
    """Where several people labelled an image, leave one mark for each animal.

    If they all searched the same ground, what fewer than half of them marked is neither animal nor ground.
    """
    shared = [entry for entry in entries if len(entry.everyone) > 1 and any(entry.marks)]
    if not shared:
        return
    marks = [list(dict.fromkeys(filter(None, entry.marks))) for entry in shared]
    boxes = [np.nan_to_num(shapely.bounds(shapes.geometries(own))) for own in marks]
    reach_px = _click_reach(marks, boxes)
    clusters = [_clusters(own, own_boxes, reach_px) for own, own_boxes in zip(marks, boxes, strict=True)]
    sizes = np.array([len(cluster) for own in clusters for cluster in own])
    same_ground, doubtful = sizes[sizes > 1].sum() > sizes.sum() / 3, 0
    for entry, own in zip(shared, clusters, strict=True):
        too_few = [same_ground and 2 * len(cluster) < len(entry.everyone) for cluster in own]
        agreed = map(_agreed, own)
        entry.marks = [mark._replace(ignored=mark.ignored or few) for mark, few in zip(agreed, too_few, strict=True)]
        doubtful += sum(too_few)
    if same_ground or sizes.max() > 1:
        note = f"several people marked the same animals, so {sizes.sum()} marks are read as {len(sizes) - doubtful}"
        notes.append(note + f"; {doubtful} more that under half of them marked are ignored" * bool(doubtful))


def _centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def _click_reach(marks: list[list[Mark]], boxes: list[np.ndarray]) -> float:
    gaps = []
    for own, own_boxes in zip(marks, boxes, strict=True):
        centres, people = _centres(own_boxes), np.array([mark.by for mark in own])
        for first, second in pairwise(dict.fromkeys(people)):
            gaps += KDTree(centres[people == second]).query(centres[people == first])[0].tolist()
    usual_px = float(np.median(gaps)) if gaps else np.inf
    # People who are further apart than that took a part of the image each.
    return _CLOSEST_PX if usual_px > _FARTHEST_PX else min(max(_CLICK_SPREADS * usual_px, _CLOSEST_PX), _FARTHEST_PX)


def _clusters(marks: list[Mark], boxes: np.ndarray, click_reach_px: float) -> list[list[Mark]]:
    """Each person's marks join the nearest clusters so far, one to a cluster."""
    centres, lengths = _centres(boxes), (boxes[:, 2:] - boxes[:, :2]).max(1)
    reach_px = np.where(lengths > 0, lengths / 2, click_reach_px)
    by_person = defaultdict(list)
    for row, mark in enumerate(marks):
        by_person[mark.by].append(row)
    clusters: list[list[int]] = []
    for rows in by_person.values():
        joined: dict[int, int] = {}
        if clusters:
            tree, taken = KDTree([centres[cluster].mean(0) for cluster in clusters]), set()
            gaps, nearest = tree.query(centres[rows], _NEAREST)
            for gap, row, cluster in sorted(zip(gaps.flat, np.repeat(rows, _NEAREST), nearest.flat, strict=True)):
                if gap <= reach_px[row] and row not in joined and cluster not in taken:
                    joined[row] = cluster
                    taken.add(cluster)
        for row, cluster in joined.items():
            clusters[cluster].append(row)
        clusters += [[row] for row in rows if row not in joined]
    return [[marks[row] for row in cluster] for cluster in clusters]


def _agreed(cluster: list[Mark]) -> Mark:
    """The commonest class, on the shape of median size or at the median of the points."""
    label = Counter(mark.label for mark in cluster).most_common(1)[0][0]
    if drawn := [mark for mark in cluster if mark.kind != "point"]:
        middle = np.argsort(shapely.area(shapes.geometries(drawn)))[len(drawn) // 2]
        return drawn[middle]._replace(label=label)
    return cluster[0]._replace(label=label, shape=tuple(np.median([mark.shape for mark in cluster], axis=0).tolist()))


def repeated(marks: list[Mark], geometries: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Which marks show an animal that another mark on the same image shows as well or better. None may be empty."""
    again = np.zeros(len(marks), bool)
    if len(marks) < 2:
        return again
    boxes = shapely.bounds(geometries)
    places = np.column_stack([_centres(boxes), owners * _IMAGE_SPACING])
    gaps, nearest = KDTree(places).query(places, _NEAREST, distance_upper_bound=_IMAGE_SPACING / 2)
    # Pairs of a mark and a better one: an outline before a box before a point, and then the earlier.
    kinds = np.array([("outline", "box", "point").index(mark.kind) for mark in marks])
    rank = kinds * len(marks) + np.arange(len(marks))
    mine, column = np.nonzero(np.isfinite(gaps))
    other, gaps = nearest[mine, column], gaps[mine, column]
    within = gaps < np.hypot(*(boxes[:, 2:] - boxes[:, :2]).T)[other] / 2 + _DOUBLE_CLICK_PX
    mine, other, gaps = (values[within & (rank[other] < rank[mine])] for values in (mine, other, gaps))
    labels, is_point = np.array([mark.label.casefold() for mark in marks], object), kinds == 2
    same_class = labels[mine] == labels[other]

    again[mine[is_point[other] & (gaps < _DOUBLE_CLICK_PX)]] = True
    drawn = np.flatnonzero(~is_point[mine] & (_iou(*shapely.envelope(geometries[[mine, other]])) > _SAME_CLASS_IOU))
    first, second = geometries[mine[drawn]], geometries[other[drawn]]
    overlap = _iou(first, np.where(kinds[mine[drawn]] == kinds[other[drawn]], second, shapely.envelope(second)))
    again[mine[drawn[overlap > np.where(same_class[drawn], _SAME_CLASS_IOU, _OTHER_CLASS_IOU)]]] = True

    is_part = np.array([shapes.is_body_part(label) for label in labels[mine]], bool)
    on_shape = is_point[mine] & ~is_point[other] & (same_class | is_part)
    on_shape &= shapely.dwithin(geometries[mine], geometries[other], _DOUBLE_CLICK_PX)
    inside = np.unique(mine[on_shape])
    # Where only a few points lie in shapes, they are neighbours in a crowd.
    if len(inside) > (is_point & np.isin(owners, owners[~is_point])).sum() / 2:
        again[inside] = True
    return again


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = shapely.area(shapely.intersection(first, second))
    return shared / np.maximum(shapely.area(first) + shapely.area(second) - shared, 1e-9)
