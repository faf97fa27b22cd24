"""Overlap of boxes, and average precision as COCO defines it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

IOUS = (0.3, 0.5, 0.7)
_RECALLS = np.linspace(0, 1, 101)


class Boxes(NamedTuple):
    """One image. `true` and `found` are (N, 4) corners, each with an array of class names.

    `unscored` marks detections that lie where the labels say nothing: unless they match, they count for nothing.
    """

    true: np.ndarray
    true_classes: np.ndarray
    found: np.ndarray
    found_classes: np.ndarray
    scores: np.ndarray
    unscored: np.ndarray


def box_iou(first: np.ndarray, second: np.ndarray, of_smaller: bool = False) -> np.ndarray:
    """(N, M) intersections of (N, 4) and (M, 4) corners, over their unions or over the smaller box."""
    common = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = common.clip(0).prod(2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (first, second)]
    whole = np.minimum(areas[0][:, None], areas[1]) if of_smaller else areas[0][:, None] + areas[1] - shared
    return shared / np.maximum(whole, 1e-12)


def _hits(true: np.ndarray, found: np.ndarray) -> np.ndarray:
    """(IOUS, N) bool. Each detection in turn takes the free animal that it overlaps most, if it does enough."""
    hits, free = np.zeros((len(IOUS), len(found)), bool), np.ones((len(IOUS), len(true)), bool)
    for number in range(len(found) if len(true) else 0):
        overlaps = free * box_iou(found[number : number + 1], true)
        hits[:, number] = hit = overlaps.max(1) >= IOUS
        free[hit, overlaps.argmax(1)[hit]] = False
    return hits


def _average_precisions(images: Sequence[Boxes], name: str) -> list[float]:
    parts, animals = [], 0
    for image in images:
        own = np.flatnonzero(image.found_classes == name)
        own, true = own[np.argsort(-image.scores[own], kind="stable")], image.true[image.true_classes == name]
        parts.append((image.scores[own], image.unscored[own], _hits(true, image.found[own])))
        animals += len(true)
    scores, unscored, hits = (np.concatenate(column, -1) for column in zip(*parts, strict=True))
    order, values = np.argsort(-scores, kind="stable"), []
    for hit in hits[:, order]:
        matched = np.cumsum(hit[hit | ~unscored[order]])
        precision = np.maximum.accumulate((matched / np.arange(1, len(matched) + 1))[::-1])[::-1]
        values.append(float(np.append(precision, 0)[np.searchsorted(matched / animals, _RECALLS)].mean()))
    return values


def box_scores(images: Sequence[Boxes]) -> dict[str, Any]:
    """`map30`, `map50` and `map70`, and under `ap` each class's. Classes with no true box are left out."""
    names = sorted({str(name) for image in images for name in image.true_classes})
    table = {name: _average_precisions(images, name) for name in names}
    keys = [f"ap{round(100 * iou)}" for iou in IOUS]
    means = np.mean(list(table.values()), 0).round(4).tolist() if table else [None] * len(IOUS)
    return {
        **{f"m{key}": mean for key, mean in zip(keys, means, strict=True)},
        "ap": {name: dict(zip(keys, np.round(row, 4).tolist(), strict=True)) for name, row in table.items()},
    }
