"""The detector's training samples: photos and appended scenes, augmented, with their boxes as the heads' targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lizardseg.compose.append import Compositor
from lizardseg.data import augment as aug
from lizardseg.data.cache import NODATA, UNKNOWN, Cache
from lizardseg.data.pieces import Piece, hull_points
from lizardseg.imagery import Window
from lizardseg.labels.bodies import CIRCLE
from lizardseg.models.detector_config import DetectorConfig, DetectorSection

ANCHOR_RATIO = 2.5  # an anchor answers for a box whose sides are all within this factor of its own
LEAST_SEEN = 0.25  # with less than this share of it in the sample, an animal is neither asked for nor punished
MOST_APPENDED = 3
MOST_COVERED = 0.4  # of an appended animal's box, by those appended before it


@dataclass(frozen=True)
class BoxSample:
    """A square picture, its (N, 4) boxes and their classes, and an (H, W) bool that is True where it is unlabelled."""

    rgb: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    unknown: np.ndarray


def encode(sample: BoxSample, classes: int, section: DetectorSection) -> dict[str, np.ndarray]:
    """Each head's target. An anchor in a cell that answers for an animal holds its centre from the cell's centre and
    its size, in cells; a weight, of which each animal has one in all; and its class. An unlabelled place weighs -1."""
    heads = section.heads
    anchors = np.array([anchors for _, anchors in heads.values()])
    targets = []
    for stride, _ in heads.values():
        unknown = sample.unknown[stride // 2 :: stride, stride // 2 :: stride]
        targets.append(np.zeros((*unknown.shape, 3, 5 + classes), np.float32))
        targets[-1][unknown, :, 4] = -1
    sizes = sample.boxes[:, 2:] - sample.boxes[:, :2]
    for index in np.argsort(-sizes.prod(1)):  # a small animal has fewer cells, so it wins the shared ones
        size, centre = sizes[index], sample.boxes[index, :2] + sizes[index] / 2
        misfit = np.maximum(size / anchors, anchors / size).max(2)
        places = []
        for target, (stride, _), fits in zip(
            targets, heads.values(), misfit <= max(ANCHOR_RATIO, misfit.min()), strict=True
        ):
            # Never so near the end of a cell's span that its sigmoid saturates, nor far from the animal's middle.
            reach = np.maximum(np.minimum(0.4 * section.span, 0.3 * size / stride), 0.5)
            dx, dy = (at / stride - np.arange(len(target)) - 0.5 for at in centre)
            rows, columns = np.flatnonzero(np.abs(dy) <= reach[1]), np.flatnonzero(np.abs(dx) <= reach[0])
            places += [
                (target[row, column, anchor], (dx[column], dy[row], *(size / stride)))
                for row in rows
                for column in columns
                for anchor in np.flatnonzero(fits)
            ]
        kind = np.arange(classes) == sample.labels[index]
        for cell, box in places:
            cell[:5], cell[5:] = (*box, 1 / len(places)), kind
    return {name: target.reshape(*target.shape[:2], -1) for name, target in zip(heads, targets, strict=True)}


@dataclass(frozen=True)
class Sampler:
    """Draws from labelled `pieces` and, with a compositor, from cut-outs appended to `backgrounds`."""

    cache: Cache
    pieces: list[Piece]
    backgrounds: list[Piece]
    compositor: Compositor | None
    classes: Sequence[str]
    config: DetectorConfig

    def batch(self, rng: np.random.Generator, positive_share: float) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        peopled = [piece for piece in self.pieces if len(piece.hulls)]
        samples = [
            self.appended(rng, self.compositor)
            if self.compositor and rng.random() < self.config.compose.pasted_share
            else self.photo(rng, peopled, True)
            if rng.random() < positive_share
            else self.photo(rng, self.pieces, False)
            for _ in range(self.config.data.batch_size)
        ]
        targets = [encode(sample, len(self.classes), self.config.detector) for sample in samples]
        return np.stack([s.rgb for s in samples]), {name: np.stack([t[name] for t in targets]) for name in targets[0]}

    def photo(self, rng: np.random.Generator, pieces: list[Piece], on_animal: bool) -> BoxSample:
        piece, side = pieces[rng.integers(len(pieces))], self.config.detector.side_px
        size = np.array([piece.truth.width, piece.truth.height])
        centre = rng.random(2) * size
        if on_animal:
            centre = piece.hulls[rng.integers(len(piece.hulls))].mean(0) + side * rng.uniform(-0.3, 0.3, 2)
        slack = np.maximum(size - side, 0) / 2  # none for a whole photo, which starts in the middle
        matrix = aug.draw_matrix(rng, self.config.augment, centre.clip(size / 2 - slack, size / 2 + slack), side)
        window = aug.footprint(matrix, side).folded(*size)
        rgb, kinds = self.cache.read(piece, window)
        labels = [self.classes.index(note.label) for note in piece.truth.annotations]
        unknown = None if kinds is None else (kinds == UNKNOWN) | (kinds == NODATA)
        return self._augmented(rng, rgb, unknown, window, matrix, piece.hulls, labels, (size[0], size[1]))

    def appended(self, rng: np.random.Generator, compositor: Compositor) -> BoxSample:
        piece, side = self.backgrounds[rng.integers(len(self.backgrounds))], self.config.detector.side_px
        size = np.minimum((piece.truth.width, piece.truth.height), side)
        corner = rng.integers(0, np.array([piece.truth.width, piece.truth.height]) - size + 1, 2)
        ground, _ = self.cache.read(piece, Window(*corner, *(corner + size)))
        count = int(rng.integers(1, MOST_APPENDED + 1))
        clutter = rng.random((rng.poisson(self.config.compose.clutter * count), 2)) * size
        scene = compositor.compose(rng, ground, [], list(clutter))
        drawn = [(int(i), compositor.pose(rng, int(i))) for i in rng.integers(len(compositor.labels), size=count)]
        for index, posed in sorted(drawn, key=lambda pair: -pair[1].size):  # small animals in front
            room = np.maximum(size - 0.8 * np.array(posed.shape[1::-1]), 0)
            for place in size / 2 + room * rng.uniform(-0.5, 0.5, (4, 2)):
                half = np.array(posed.shape[1::-1]) / 2
                box = Window(*np.r_[place - half, place + half].astype(int)).clipped(*size)
                if np.count_nonzero(scene.instances[box.slices]) <= MOST_COVERED * box.width * box.height:
                    compositor.add(rng, scene, index, posed, tuple(place))
                    break
        hulls, labels, unknown = [], [], np.zeros(scene.instances.shape, bool)
        for number, animal in enumerate(scene.animals, 1):
            seen = scene.instances == number
            if seen.sum() <= LEAST_SEEN * cv2.contourArea(animal.hull.astype(np.float32)):
                unknown |= seen
                continue
            hulls.append(hull_points(cv2.convexHull(cv2.findNonZero(seen.view(np.uint8))).reshape(-1, 2) + 0.5))
            labels.append(self.classes.index(animal.label))
        matrix, whole = aug.draw_matrix(rng, self.config.augment, size / 2, side), Window(0, 0, *size)
        stacked = np.reshape(hulls, (-1, len(CIRCLE), 2))
        return self._augmented(rng, scene.rgb, unknown, whole, matrix, stacked, labels, (size[0], size[1]))

    def _augmented(
        self,
        rng: np.random.Generator,
        rgb: np.ndarray,
        unknown: np.ndarray | None,
        window: Window,
        matrix: np.ndarray,
        hulls: np.ndarray,
        labels: Sequence[int],
        size: tuple[int, int],
    ) -> BoxSample:
        """`rgb` and `unknown` show `window` of a picture of `size`, in whose pixels the hulls are."""
        side, augment = self.config.detector.side_px, self.config.augment
        gain = 1 + self.config.detector.contrast * rng.uniform(-1, 1)
        rgb = cv2.addWeighted(rgb, gain, rgb, 0, (1 - gain) * np.mean(cv2.mean(rgb)[:3]))
        rgb = aug.warp(aug.relight(rng, rgb, augment), window, matrix, side, augment.fill)
        unknown = np.zeros((1, 1), bool) if unknown is None else unknown
        unknown = aug.warp(unknown.view(np.uint8), window, matrix, side, augment.fill) > 0
        whole, which = aug.move_hulls(hulls, matrix, side, size, augment.fill)
        boxes = whole.clip(0, side)
        seen, full = (corners[:, 2:] - corners[:, :2] for corners in (boxes, whole))
        kept = (seen.prod(1) >= LEAST_SEEN * full.prod(1)) & (seen.min(1) >= 2)
        for box in np.rint(boxes[~kept]).astype(int):
            unknown[Window(*box).slices] = True
        return BoxSample(rgb, boxes[kept], np.array(labels, int)[which[kept]], unknown)
