"""Running a detector: boxes from its heads, non-maximum suppression, and whole pictures or tiles."""

import math

import cv2
import numpy as np

from lizardseg.imagery import Pixels, Raster, Window
from lizardseg.metrics.boxes import box_iou
from lizardseg.models.detector_config import DetectorSection
from lizardseg.models.folder import Detector
from lizardseg.predict.cascade import Found
from lizardseg.predict.detection import Detection
from lizardseg.predict.nms import suppress_duplicates
from lizardseg.predict.objects import CIRCLE, logit, sigmoid
from lizardseg.predict.runtime import Maps, load_network
from lizardseg.predict.tiles import SEAM_PX

AP_FLOOR = 0.005  # average precision needs the doubtful boxes too
TILE_PX = 1024  # of the network's pixels, without margins
LARGER_PHOTO = 1.25  # a count tiles pictures that outgrow the largest training picture by more than this


def decode(maps: Maps, section: DetectorSection, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """One picture's (N, 4) corners and (N, classes) scores, for the anchors whose objectness reaches `floor`."""
    boxes, scores = [], []
    for name, (stride, anchors) in section.heads.items():
        cells = maps[name].reshape(*maps[name].shape[-3:-1], len(anchors), -1)
        rows, columns, which = np.nonzero(cells[..., 4] >= logit(floor))
        logits = cells[rows, columns, which]
        chances = sigmoid(logits)
        centres = (np.column_stack([columns, rows]) + 0.5 + section.span * (chances[:, :2] - 0.5)) * stride
        halves = np.exp(logits[:, 2:4].clip(-9, 9)) * np.array(anchors)[which] / 2
        boxes.append(np.hstack([centres - halves, centres + halves]))
        scores.append(chances[:, 4:5] * chances[:, 5:])
    return np.vstack(boxes), np.vstack(scores)


def suppress(boxes: np.ndarray, scores: np.ndarray, iou: float, floor: float) -> list[Detection]:
    """Non-maximum suppression over all classes at once. Each box that stays becomes the mean of those that it hid."""
    best = scores.max(1)
    kept = np.ravel(cv2.dnn.NMSBoxes(np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]), best, floor, iou))
    found = []
    for index in kept.tolist():
        overlap = box_iou(boxes[index : index + 1], boxes)[0]
        votes = (overlap > iou) * overlap * best**2
        if votes.any():  # a box that lay wholly on padding has no area left
            x0, y0, x1, y1 = box = tuple((votes @ boxes / votes.sum()).tolist())
            x, y, label = (x0 + x1) / 2, (y0 + y1) / 2, int((votes @ scores).argmax())
            found.append(Detection(x, y, float(best[index]), label, box, CIRCLE * (x1 - x, y1 - y) + (x, y)))
    return found


class BoxSearcher:
    """A detector's compiled network, shared by any number of threads. It gives detections down to `floor`."""

    def __init__(self, model: Detector, threshold: float | None = None, floor: float | None = None) -> None:
        self.model, self.section = model, model.settings.detector
        self.threshold = model.threshold if threshold is None else threshold
        self.floor = min(floor or 1, model.decoding.near_miss * min(self.threshold, model.threshold))
        self.whole = self.section.view == "whole"
        self._network = load_network(model, "first", usual_px=self.section.side_px)

    def frame(self, rgb: np.ndarray, zoom: float | None = None) -> list[Detection]:
        """The animals in a photo, seen as in training: whole, or in tiles. A `zoom` asks for tiles at that zoom."""
        if self.whole and not zoom:
            return self._look(rgb, self.section.side_px / max(rgb.shape[:2]))
        return self._tiled(rgb, Window(0, 0, *rgb.shape[1::-1]), zoom or self.model.zoom)

    def photo(self, raster: Raster) -> list[Detection]:
        """The animals in an image of any size, seen whole."""
        scale = min(4 * self.section.side_px / max(raster.width, raster.height), 1)
        size = (math.ceil(raster.width * scale), math.ceil(raster.height * scale))
        found = self.frame(raster.read(size=size).rgb)
        return [d.placed(0, 0, raster.width / size[0], raster.height / size[1]) for d in found]

    def search(self, pixels: Pixels, area: Window | None = None, probability: bool = False) -> Found:
        """As `Searcher.search`, with no probability map. What is larger than a training picture is always tiled."""
        rgb, valid = pixels
        everything = Window(0, 0, *rgb.shape[1::-1])
        rgb = rgb if valid is None else cv2.copyTo(rgb, valid.view(np.uint8))
        if area in (None, everything) and max(everything) <= LARGER_PHOTO * self.model.picture_px:
            found = self.frame(rgb)
        else:
            found = self._tiled(rgb, area or everything, self.model.zoom)
        return Found([d for d in found if valid is None or valid[int(d.y), int(d.x)]])

    def _tiled(self, rgb: np.ndarray, area: Window, zoom: float) -> list[Detection]:
        step, margin = (math.ceil(length / zoom) for length in (TILE_PX, self.section.side_px / 2))
        found = []
        for cell in Window(0, 0, area.width, area.height).cells(step, step):
            core = cell.moved(area.x0, area.y0).overlap(area)
            around = core.grown(margin).clipped(*rgb.shape[1::-1])
            if (part := rgb[around.slices]).any():
                # Two tiles place one animal a little apart, so each also answers for a strip beyond its edge.
                x0, y0, x1, y1 = core.grown(math.ceil(SEAM_PX / zoom))
                whole = _not_nested(self._look(part, zoom), self.model.decoding.nested_share)
                seen = (d.placed(around.x0, around.y0) for d in whole)
                found += [d for d in seen if x0 < d.x < x1 and y0 < d.y < y1]
        return suppress_duplicates(found, self.model.decoding)

    def _look(self, rgb: np.ndarray, zoom: float) -> list[Detection]:
        """One pass over a picture, zoomed and centred on black."""
        given = np.array(rgb.shape[1::-1])
        size = np.maximum(np.rint(given * zoom), 1).astype(int)
        padding = np.maximum(-(-size // 32) * 32, self.section.side_px) - size
        (left, top), (right, bottom) = (padding // 2).tolist(), (padding - padding // 2).tolist()
        picture = cv2.copyMakeBorder(_resized(rgb, size), top, bottom, left, right, cv2.BORDER_CONSTANT)
        # Fainter boxes still vote, and always the same ones, so that a box does not depend on the threshold.
        boxes, scores = decode(self._network(picture[None]), self.section, min(self.floor, AP_FLOOR))
        boxes = ((boxes - (left, top) * 2) * np.tile(given / size, 2)).clip(0, np.tile(given, 2))
        return suppress(boxes, scores, self.section.nms_iou, self.floor)


def _not_nested(found: list[Detection], share: float) -> list[Detection]:
    """Seen from afar, a box inside another is a part of the same animal. Of the two, the earlier, surer one stays."""
    boxes = np.reshape([d.box for d in found], (-1, 4))
    return [d for i, d in enumerate(found) if not (box_iou(boxes[i : i + 1], boxes[:i], True) > share).any()]


def _resized(rgb: np.ndarray, size: np.ndarray) -> np.ndarray:
    while (2 * size <= rgb.shape[1::-1]).all():  # halving is many times faster than averaging at any other ratio
        rgb = cv2.resize(rgb, (rgb.shape[1] // 2, len(rgb) // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(rgb, size.tolist(), interpolation=cv2.INTER_AREA if size[1] < len(rgb) else cv2.INTER_LINEAR)
