"""Hard-negative mining: finding where a network in training sees an animal and the labels have none.

Hard negatives are rows of (piece number, x, y, logit).
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from lizardseg.data.generator import Generator
from lizardseg.data.pieces import Piece
from lizardseg.imagery import Window
from lizardseg.predict.blending import cut
from lizardseg.predict.objects import heat, logit, peaks

if TYPE_CHECKING:
    import keras

TILE_PX, TILES_IN_A_BATCH = 256, 8
LEAST_SCORE = 0.08
EDGE_PX = 16  # labellers often pass over animals that an image's edge cuts
FADE = 0.5  # logits lost at each mining, so that old negatives give way to new ones without being forgotten at once
MOST_KEPT = 1500


def sites_of(negatives: np.ndarray) -> np.ndarray:
    """As the generator takes them, without their logits."""
    return negatives[:, :3]


def keep_hardest(fresh: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    both = np.vstack([fresh, earlier - np.array([0, 0, 0, FADE])])
    logits = both[:, 3]
    return both[np.argsort(-logits, kind="stable")[:MOST_KEPT]]


def mine_hard_negatives(
    rng: np.random.Generator, network: "keras.Model", generator: Generator, pixels: float
) -> np.ndarray:
    """Search about so many `pixels` of the generator's pieces, in random tiles."""
    tiles = [
        (number, Window(x, y, x + TILE_PX, y + TILE_PX).clipped(piece.truth.width, piece.truth.height))
        for number, piece in enumerate(generator.pieces)
        for y in range(0, piece.truth.height, TILE_PX)
        for x in range(0, piece.truth.width, TILE_PX)
    ]
    order = rng.permutation(len(tiles))[: math.ceil(pixels / TILE_PX**2)]
    found = [np.empty((0, 4))]
    for start in range(0, len(order), TILES_IN_A_BATCH):
        batch = [tiles[i] for i in order[start : start + TILES_IN_A_BATCH]]
        read = [generator.cache.read(generator.pieces[number], window) for number, window in batch]
        outputs = network.predict_on_batch(np.stack([cut(rgb, Window(0, 0, TILE_PX, TILE_PX)) for rgb, _ in read]))
        for i, ((number, window), (_, kinds)) in enumerate(zip(batch, read, strict=True)):
            logits = heat({name: np.asarray(maps[i], np.float32) for name, maps in outputs.items()})
            false = _false_peaks(logits, generator.pieces[number], window, kinds)
            found.append(np.insert(false, 0, number, axis=1))
    return np.vstack(found)


def _false_peaks(logits: np.ndarray, piece: Piece, window: Window, kinds: np.ndarray | None) -> np.ndarray:
    """Rows of x and y in the piece, and logit, for a tile's peaks on ground that is known to hold no animal."""
    found = peaks(logits, logit(LEAST_SCORE), TILE_PX // len(logits))
    found = found[(found[:, :2] < (window.width, window.height)).all(1)]
    if kinds is not None:
        columns, rows = found[:, :2].astype(int).T
        found = found[kinds[rows, columns] == 0]
    found[:, :2] += (window.x0, window.y0)
    xy = found[:, :2]
    doubtful = ((xy[:, None] >= piece.hulls.min(1)) & (xy[:, None] <= piece.hulls.max(1))).all(2).any(1)
    if not piece.ground:
        doubtful |= ((xy < EDGE_PX) | (xy > (piece.truth.width - EDGE_PX, piece.truth.height - EDGE_PX))).any(1)
    return found[~doubtful]
