"""Training samples. Each is a pure function of its random generator, so a run can be repeated or resumed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import cv2
import numpy as np

from lizardseg.compose.append import Compositor, Position
from lizardseg.config import Augment, Stage
from lizardseg.data import augment as aug
from lizardseg.data.cache import NEAR_ANIMAL, OUTLINE
from lizardseg.data.pieces import Piece
from lizardseg.data.targets import centre_targets, mask_table
from lizardseg.imagery import Window

FILTER_TRIES = 20
MOST_PASTED, PLACING_TRIES = 3.5, 12
SPACING, CROWD_SPACING = 0.6, 0.35  # the least between pasted things, in typical lengths
NO_SITES = np.empty((0, 3))


class PieceReader(Protocol):
    def read(self, piece: Piece, window: Window | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """A window's RGB, and its kind map unless all is plain ground."""


@dataclass(frozen=True)
class Sample:
    """A square picture, its kind map, and the (N, 4) boxes and class numbers of the animals that reach into it."""

    rgb: np.ndarray
    kinds: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray

    @property
    def content(self) -> float:
        """The share of its pixels that are animal."""
        return cv2.countNonZero(cv2.inRange(self.kinds, OUTLINE, NEAR_ANIMAL - 1)) / self.kinds.size


class Generator:
    """Draws samples from pieces, with the compositor's cut-outs and clutter pasted on some of them.

    A site is a row of (piece number, x, y).
    """

    def __init__(
        self,
        cache: PieceReader,
        pieces: Sequence[Piece],
        classes: Sequence[str],
        augment: Augment,
        compositor: Compositor | None = None,
    ) -> None:
        self.cache, self.pieces, self.classes, self.compositor = cache, pieces, list(classes), compositor
        self._augment = augment
        self._centres = [(piece.hulls.min(1) + piece.hulls.max(1)) / 2 for piece in pieces]
        self._radius = max((float(np.ptp(piece.hulls, axis=1).max(initial=0)) for piece in pieces), default=0) / 2
        self._labels = [np.array([self.classes.index(n.label) for n in p.truth.annotations], int) for p in pieces]
        self.animals = self._sites(self._centres)
        self.rejected = self._sites([np.reshape(piece.truth.rejected, (-1, 2)) for piece in pieces])
        self._areas = np.cumsum([piece.pixels for piece in pieces])

    @staticmethod
    def _sites(places: Sequence[np.ndarray]) -> np.ndarray:
        return np.vstack([NO_SITES, *(np.insert(xy, 0, number, axis=1) for number, xy in enumerate(places))])

    def size(self, stage: Stage, side: int) -> float:
        """The samples in one copy of the data set: one for each animal, and tiles of ground where they are used."""
        animals = len(self.animals) + (len(self.compositor.labels) if self.compositor else 0)
        return animals + (self._areas[-1] / side**2 if stage.positive_share < 1 else 0)

    def anywhere(self, rng: np.random.Generator) -> np.ndarray:
        number = int(np.searchsorted(self._areas, rng.random() * self._areas[-1], "right"))
        return np.array([number, *rng.random(2) * (self.pieces[number].truth.width, self.pieces[number].truth.height)])

    def sample(
        self, rng: np.random.Generator, stage: Stage, side: int, hard: np.ndarray = NO_SITES, clutter: float = 1
    ) -> Sample:
        """A sample that passes the stage's content filter or, after many tries, the one that came nearest.

        `hard` are sites of hard negatives, and `clutter` scales the compositor's amount of it.
        """
        misses = []
        for _ in range(FILTER_TRIES):
            sample = self._draw(rng, stage, side, hard, clutter)
            if (stage.min_content, stage.max_content) == (
                0,
                1,
            ) or stage.min_content <= sample.content <= stage.max_content:
                return sample
            misses.append(sample)
        return min(misses, key=lambda miss: max(stage.min_content - miss.content, miss.content - stage.max_content))

    def sample_at(self, rng: np.random.Generator, site: np.ndarray, side: int) -> Sample:
        """An augmented sample about a site, with nothing pasted."""
        sample = self._crop(rng, int(site[0]), site[1:3], side)
        return replace(sample, rgb=aug.relight(rng, sample.rgb, self._augment))

    def _draw(self, rng: np.random.Generator, stage: Stage, side: int, hard: np.ndarray, clutter: float) -> Sample:
        positive, compositor, spacing = rng.random() < stage.positive_share, self.compositor, SPACING
        crowd_share = compositor.config.crowd_share if compositor and len(self.animals) else 0
        if positive and len(self.animals) and (compositor is None or rng.random() >= compositor.config.pasted_share):
            site, compositor = self.animals[rng.integers(len(self.animals))], None
        elif not positive and len(hard) and rng.random() < stage.hard_share:
            site, compositor = hard[rng.integers(len(hard))], None
        elif positive and crowd_share and rng.random() < crowd_share:
            site, spacing = self.animals[rng.integers(len(self.animals))], CROWD_SPACING
        else:
            site = self.anywhere(rng)
        sample = self._crop(rng, int(site[0]), site[1:], side)
        # Ground gets the same treatment with or without a paste, so that the treatment gives nothing away.
        varied = bool(
            self.compositor and self.compositor.config.mode == "realistic" and self.pieces[int(site[0])].ground
        )
        if varied:
            sample = replace(sample, rgb=_vary_ground(rng, sample.rgb))
        if compositor:
            sample = self._composite(rng, sample, compositor, positive, clutter * compositor.config.clutter, spacing)
        rgb = aug.recompress(rng, sample.rgb) if varied and rng.random() < 0.5 else sample.rgb
        return replace(sample, rgb=aug.relight(rng, rgb, self._augment))

    def _crop(self, rng: np.random.Generator, number: int, centre: np.ndarray, side: int) -> Sample:
        piece, fill = self.pieces[number], self._augment.fill
        size = (piece.truth.width, piece.truth.height)
        matrix = aug.draw_matrix(rng, self._augment, centre, side)
        window = aug.footprint(matrix, side).folded(*size)
        rgb, kinds = self.cache.read(piece, window)
        reach = np.array(window.grown(int(self._radius) + 1))
        near = ((self._centres[number] >= reach[:2]) & (self._centres[number] <= reach[2:])).all(1)
        boxes, which = aug.move_hulls(piece.hulls[near], matrix, side, size, fill)
        kinds = np.zeros((side, side), np.uint8) if kinds is None else aug.warp(kinds, window, matrix, side, fill)
        return Sample(aug.warp(rgb, window, matrix, side, fill), kinds, boxes, self._labels[number][near][which])

    def _composite(
        self,
        rng: np.random.Generator,
        under: Sample,
        compositor: Compositor,
        positive: bool,
        clutter_rate: float,
        spacing: float,
    ) -> Sample:
        """Paste an animal or clutter in the middle, and more where there is room: a network learns by the animal."""
        side, length = len(under.rgb), compositor.typical_length
        room = min((side / length) ** 2 - 0.7, MOST_PASTED)
        middle = 0.5 + self._augment.shift * rng.uniform(-1, 1, 2)
        places = side * np.vstack([middle, rng.uniform(0.15, 0.85, (PLACING_TRIES, 2))])
        taken = list((under.boxes[:, :2] + under.boxes[:, 2:]) / 2)
        animals, clutter = list[Position](), list[Position]()
        for number, (x, y) in enumerate(places.tolist()):
            is_animal = rng.random() >= clutter_rate / (clutter_rate + 1) if number else positive
            wanted = is_animal or clutter_rate > 0
            if wanted and all(math.dist((x, y), other) > spacing * length for other in taken):
                (animals if is_animal else clutter).append((x, y))
                taken.append((x, y))
                if len(animals) + len(clutter) + rng.random() > room:
                    break
        scene = compositor.compose(rng, under.rgb, animals, clutter)
        labels = np.array([self.classes.index(animal.label) for animal in scene.animals], int)
        kinds, pasted = under.kinds.copy(), scene.instances > 0
        kinds[pasted] = OUTLINE + labels[scene.instances[pasted] - 1]
        boxes = [(*animal.hull.min(0), *animal.hull.max(0)) for animal in scene.animals]
        return Sample(scene.rgb, kinds, np.vstack([under.boxes, *boxes]), np.append(under.labels, labels))

    def batch(
        self,
        rng: np.random.Generator,
        stage: Stage,
        shape: tuple[int, int],
        strides: dict[str, int],
        hard: np.ndarray,
        clutter: float = 1,
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """`shape` (count, side) pictures, and targets for the network outputs whose `strides` are given."""
        samples = [self.sample(rng, stage, shape[1], hard, clutter) for _ in range(shape[0])]
        targets = {}
        if "centres" in strides:
            stride, classes = strides["centres"], len(self.classes)
            targets["centres"] = np.stack(
                [centre_targets(s.boxes, s.labels, s.kinds, stride, classes) for s in samples]
            )
        if "mask" in strides:
            table = mask_table(len(self.classes), outlines_only="centres" in strides)
            targets["mask"] = np.stack(
                [cv2.merge([cv2.LUT(s.kinds, np.ascontiguousarray(column)) for column in table.T]) for s in samples]
            ).reshape(*shape, shape[1], -1)
        return np.stack([sample.rgb for sample in samples]), targets


def _vary_ground(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Change the colours of half of the backgrounds, since a few pictures must stand for all the ground of a survey."""
    if rng.random() < 0.5:
        return rgb
    mixing = (np.eye(3) + rng.normal(0, 0.25, (3, 3)) @ (np.eye(3) - 1 / 3)) * np.exp(rng.uniform(-0.4, 0.4))
    mean = np.array(cv2.mean(rgb)[:3])
    return cv2.transform(
        rgb, np.column_stack([mixing, mean * np.exp(rng.normal(0, 0.06, 3) + rng.uniform(-0.3, 0.3)) - mixing @ mean])
    )
