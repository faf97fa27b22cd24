"""Training samples from tiles whose labels are a person's marks and a model's finds."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import shapely

from lizardseg.config import Augment
from lizardseg.data.cache import ELLIPSE, NODATA, UNKNOWN
from lizardseg.data.generator import Generator
from lizardseg.data.pieces import Piece, hulls_of
from lizardseg.imagery import Window
from lizardseg.labels import Annotation, rasterise
from lizardseg.labels.bodies import centres
from lizardseg.training.counter.few_clicks.finds import NO_FINDS
from lizardseg.training.counter.few_clicks.tiles import Tile, TileSample

# Radii, in lengths. They are small, so that the ground between neighbours in a crowd is still taught.
DOUBT_RADIUS, CORE_RADIUS = 0.35, 0.25
LEAST_RADIUS_PX = 5


class TileStore:
    """Pixels and kind maps in memory, read as the disk cache's are."""

    def __init__(self, contents: dict[Piece, tuple[np.ndarray, np.ndarray]]) -> None:
        self._contents = contents

    def read(self, piece: Piece, window: Window | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        rgb, kinds = self._contents[piece]
        return (rgb[window.slices], kinds[window.slices]) if window else (rgb, kinds)


def pseudo_labelled(
    sample: TileSample,
    augment: Augment,
    sure: np.ndarray = NO_FINDS,
    doubtful: np.ndarray = NO_FINDS,
    sure_labels: Sequence[int] | None = None,
) -> Generator:
    """A generator over the tiles in which `sure` finds are animals, `doubtful` ones unknown, and the rest ground.

    `sure_labels` are the sure finds' classes, where there is more than one.
    """
    labels = np.zeros(len(sure), int) if sure_labels is None else np.asarray(sure_labels)
    contents = {}
    for number, tile in enumerate(sample.tiles):
        own = sure[:, 0] == number
        points = zip(labels[own], shapely.points(sure[own, 1:3]), strict=True)
        notes = (*tile.truth.annotations, *(Annotation(sample.classes[c], "point", point) for c, point in points))
        doubts = doubtful[doubtful[:, 0] == number, 1:3]
        piece = Piece(replace(tile.truth, annotations=notes), tile.source, "", hulls_of(notes, sample.length_px))
        contents[piece] = tile.pixels.rgb, _kind_map(tile, centres(notes), doubts, sample.length_px)
    return Generator(TileStore(contents), list(contents), sample.classes, augment)


def _kind_map(tile: Tile, animals: np.ndarray, doubts: np.ndarray, length_px: float) -> np.ndarray:
    def paint(places: np.ndarray, radius: float, kind: int) -> None:
        for x, y in places.astype(int).tolist():
            cv2.circle(kinds, (x, y), round(max(radius * length_px, LEAST_RADIUS_PX)), kind, cv2.FILLED)

    truth = tile.truth
    kinds = np.zeros((truth.height, truth.width), np.uint8)
    if truth.ignored:
        unsure = [shape.buffer(DOUBT_RADIUS * length_px) for shape in truth.ignored]
        kinds[rasterise(unsure, Window(0, 0, truth.width, truth.height)) > 0] = UNKNOWN
    paint(doubts, DOUBT_RADIUS, UNKNOWN)
    paint(np.reshape(truth.rejected, (-1, 2)), CORE_RADIUS, 0)
    paint(animals, CORE_RADIUS, ELLIPSE)
    if tile.pixels.valid is not None:
        kinds[~tile.pixels.valid] = NODATA
    return kinds
