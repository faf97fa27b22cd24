"""From maps of logits to animals."""

from dataclasses import replace
from functools import reduce

import cv2
import numpy as np

from lizardseg.imagery import Window
from lizardseg.imagery.geometry import unit_circle
from lizardseg.models.decoding import Decoding
from lizardseg.models.folder import SIZE_UNIT_PX
from lizardseg.predict.detection import Detection
from lizardseg.predict.nms import suppress_duplicates
from lizardseg.predict.runtime import Maps

CIRCLE = unit_circle(16)


def sigmoid(logits: np.ndarray | float) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(np.asarray(logits) / 2)


_STEPS_PER_LOGIT = 20
_STEPS_TO_BYTES = np.rint(255 * sigmoid((np.arange(256) - 128) / _STEPS_PER_LOGIT)).astype(np.uint8)


def logit(probability: float) -> float:
    probability = min(max(probability, 1e-7), 1 - 1e-7)
    return float(np.log(probability / (1 - probability)))


def heat(maps: Maps) -> np.ndarray:
    """A 2-D map of logits that peaks on animals."""
    if "centres" in maps:
        return np.ascontiguousarray(maps["centres"][..., 0])
    return np.ascontiguousarray(cv2.dilate(_highest(maps["mask"]), np.ones((8, 8), np.uint8))[4::8, 4::8])


def probability_bytes(maps: Maps, area: Window) -> np.ndarray:
    """The mask's probability from 0 to 255 at each pixel of `area`, or the heat map's where there is no mask."""
    logits = _highest(maps["mask"]) if "mask" in maps else heat(maps)
    # Through bytes and a table, since a sigmoid of every pixel takes a third as long as the first look.
    steps = cv2.addWeighted(logits, _STEPS_PER_LOGIT, logits, 0, 128, dtype=cv2.CV_8U)
    return cv2.LUT(cv2.resize(steps, (area.width, area.height)), _STEPS_TO_BYTES)


def _highest(mask: np.ndarray) -> np.ndarray:
    """Over the classes."""
    return reduce(np.maximum, np.moveaxis(mask, -1, 0))


def peaks(logits: np.ndarray, floor: float, stride: int) -> np.ndarray:
    """(N, 3) rows of x, y and logit for the local maxima from `floor` up, placed to a fraction of a cell."""
    if not logits.size or logits.max() < floor:
        return np.empty((0, 3))
    rows, columns = np.nonzero((logits >= floor) & (logits == cv2.dilate(logits, None)))
    padded, top = cv2.copyMakeBorder(logits, 1, 1, 1, 1, cv2.BORDER_REPLICATE), logits[rows, columns]

    def vertex(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return 0.5 + 0.5 * (after - before) / np.maximum(2 * top - before - after, 1e-6)

    x = columns + vertex(padded[rows + 1, columns], padded[rows + 1, columns + 2])
    y = rows + vertex(padded[rows, columns + 1], padded[rows + 2, columns + 1])
    return np.column_stack([x * stride, y * stride, top])


def from_centres(maps: Maps, places: np.ndarray, stride: int, decoding: Decoding) -> list[Detection]:
    """An animal at each of the heat map's `places` (from `peaks`), sharing out any mask between them."""
    centres = maps["centres"]
    cells = centres[
        (places[:, 1] // stride).astype(int).clip(0, len(centres) - 1),
        (places[:, 0] // stride).astype(int).clip(0, centres.shape[1] - 1),
    ]
    halves = SIZE_UNIT_PX / 2 * np.exp(cells[:, 1:3].clip(-4, 5))
    found = suppress_duplicates(
        [
            Detection(x, y, score, int(cell[3:].argmax()), (x - w, y - h, x + w, y + h), CIRCLE * (w, h) + (x, y))
            for (x, y), score, cell, (w, h) in zip(
                places[:, :2].tolist(), sigmoid(places[:, 2]).tolist(), cells, halves.tolist(), strict=True
            )
        ],
        decoding,
    )
    if "mask" not in maps:
        return found
    boxes = np.array([d.box for d in found])
    return [_outlined(d, found, boxes, maps["mask"][..., 0]) for d in found]


def _outlined(animal: Detection, everyone: list[Detection], boxes: np.ndarray, mask: np.ndarray) -> Detection:
    """Give it the mask pixels about its box that are nearer to it than to any neighbour about as sure as it."""
    x0, y0, x1, y1 = animal.box
    area = Window(int(x0), int(y0), int(x1) + 1, int(y1) + 1).grown(int(0.2 * max(x1 - x0, y1 - y0)) + 2)
    area = area.clipped(mask.shape[1], mask.shape[0])
    own = mask[area.slices] > 0
    ys, xs = np.ogrid[area.slices]

    def distance(d: Detection) -> np.ndarray:
        return ((xs + 0.5 - d.x) / (d.box[2] - d.box[0])) ** 2 + ((ys + 0.5 - d.y) / (d.box[3] - d.box[1])) ** 2

    touching = ((boxes[:, :2] < area[2:]) & (boxes[:, 2:] > area[:2])).all(1)
    for other in (everyone[index] for index in np.flatnonzero(touching)):
        if other is not animal and other.score > 0.7 * animal.score:
            own &= distance(animal) <= distance(other)
    return replace(animal, outline=_ring(own, area)) if own.sum() > 3 else animal


def from_mask(logits: np.ndarray, floor: float) -> list[Detection]:
    """An animal for each connected part of a (H, W, classes) mask; its score is the mean over its surer half."""
    best = _highest(logits)
    # A low floor would join neighbours, so it only adds faint things that stand apart from every sure one.
    _, faint = cv2.connectedComponents((best > min(floor, 0)).astype(np.uint8))
    chosen = (best > 0) | ((faint > 0) & ~np.isin(faint, faint[best > 0]))
    _, parts, stats, _ = cv2.connectedComponentsWithStats(chosen.astype(np.uint8))
    found = []
    for number, (x, y, w, h, pixels) in enumerate(stats.tolist()):
        if number and pixels > 8:
            area = Window(x, y, x + w, y + h)
            own = parts[area.slices] == number
            score = float(np.sort(sigmoid(best[area.slices][own]))[pixels // 2 :].mean())
            label = int(logits[area.slices][own].mean(0).argmax())
            found.append(Detection(x + w / 2, y + h / 2, score, label, area, _ring(own, area)))
    return found


def _ring(own: np.ndarray, area: Window) -> np.ndarray:
    """The border of a mask's largest part, which holds the centres of exactly that part's pixels and its holes'."""
    # Contours run through the outermost pixels' centres; at three times the size, those lie near the true edge.
    large = cv2.resize(own.astype(np.uint8), None, fx=3, fy=3, interpolation=cv2.INTER_NEAREST)
    contours, _ = cv2.findContours(large, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return (max(contours, key=cv2.contourArea)[:, 0] + 0.5) / 3 + area[:2]
