"""Training samples from tiles whose labels are a person's marks and a model's finds."""

from dataclasses import replace

import cv2
import numpy as np
import shapely

from lizardseg.compose.append import Compositor
from lizardseg.config import Augment
from lizardseg.data.cache import ELLIPSE, NODATA, UNKNOWN
from lizardseg.data.generator import Generator
from lizardseg.data.pieces import Piece, hulls_of
from lizardseg.imagery import Window
from lizardseg.labels import Annotation, rasterise
from lizardseg.labels.bodies import centres
from lizardseg.training.counter.few_clicks.finds import LENGTH, NO_FINDS, XY
from lizardseg.training.counter.few_clicks.tiles import Tile, TileSample

# Radii in lengths. About an animal: its core, the ring that is no other animal's middle, and where neighbours may be.
CORE_RADIUS, OWN_RADIUS, NEIGHBOUR_RADIUS = 0.25, 0.4, 1.0
DOUBT_RADIUS = 0.35
LEAST_RADIUS_PX = 5
NO_LABELS = np.empty(0, int)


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
    labels: np.ndarray = NO_LABELS,
    doubtful: np.ndarray = NO_FINDS,
    compositor: Compositor | None = None,
) -> Generator:
    """A generator over the tiles in which `sure` finds are animals, `doubtful` ones unknown, and the rest ground.

    `labels` are the numbers of the sure finds' classes.
    """
    contents = {}
    for number, tile in enumerate(sample.tiles):
        own = sure[:, 0] == number
        xy, half = sure[own, XY], sure[own, LENGTH, None] / 2
        boxes = zip(labels[own], shapely.box(*(xy - half).T, *(xy + half).T), strict=True)
        notes = (*tile.truth.annotations, *(Annotation(sample.classes[label], "box", box) for label, box in boxes))
        doubts = doubtful[doubtful[:, 0] == number]
        piece = Piece(replace(tile.truth, annotations=notes), tile.source, "", hulls_of(notes, sample.length_px))
        contents[piece] = tile.pixels.rgb, _kind_map(tile, centres(notes), doubts, sample.length_px, bool(compositor))
    return Generator(TileStore(contents), list(contents), sample.classes, augment, compositor)


def _kind_map(tile: Tile, animals: np.ndarray, doubts: np.ndarray, length_px: float, pasting: bool) -> np.ndarray:
    def paint(places: np.ndarray, radii_px: np.ndarray | float, kind: int) -> None:
        radii = np.broadcast_to(np.maximum(radii_px, LEAST_RADIUS_PX), len(places))
        for x, y, radius in np.column_stack([places, radii]).astype(int).tolist():
            cv2.circle(kinds, (x, y), radius, kind, cv2.FILLED)

    truth = tile.truth
    kinds = np.zeros((truth.height, truth.width), np.uint8)
    if truth.ignored:
        unsure = [shape.buffer(DOUBT_RADIUS * length_px) for shape in truth.ignored]
        kinds[rasterise(unsure, Window(0, 0, truth.width, truth.height)) > 0] = UNKNOWN
    if pasting:
        # An animal's neighbours are the likeliest to be missed. Pasted crowds teach what lies between them instead.
        paint(animals, NEIGHBOUR_RADIUS * length_px, UNKNOWN)
        paint(animals, OWN_RADIUS * length_px, 0)
    paint(doubts[:, XY], DOUBT_RADIUS * doubts[:, LENGTH], UNKNOWN)
    paint(np.reshape(truth.rejected, (-1, 2)), CORE_RADIUS * length_px, 0)
    paint(animals, CORE_RADIUS * length_px, ELLIPSE)
    if tile.pixels.valid is not None:
        kinds[~tile.pixels.valid] = NODATA
    return kinds
