"""Fitting the linear probe that guides Segment Anything."""

import logging
import time
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from tqdm import tqdm

from lizardseg.compose.extract import box_of, cuttable
from lizardseg.imagery import read_picture
from lizardseg.labels import LabelledImage, rasterise
from lizardseg.predict.foundation.sam import view_of

log = logging.getLogger(__name__)
RIDGE = 3000.0  # about three photos' patches
MOST_PHOTOS = 300  # there are only a few hundred weights to learn


def fit_probe(
    images: Sequence[LabelledImage], encode: Callable[[np.ndarray], np.ndarray], seed: int, until: float | None
) -> np.ndarray:
    """Weights, then a bias, from a patch's features to 1 on animals and -1 on ground, by ridge regression.

    Each photo gives the view of its largest outline, in a random order until the time is up.
    """
    chosen = np.random.default_rng(seed).permutation(len(images))[:MOST_PHOTOS]
    gram, moments = np.zeros(()), np.zeros(())
    for count, index in enumerate(tqdm(chosen, "encoding", leave=False, disable=None)):
        if count and until and time.monotonic() > until:
            log.warning("Time ran out, so only %d of %d photos are learned from", count, len(chosen))
            break
        patches, targets = _patches(images[index], encode)
        gram, moments = gram + patches.T @ patches, moments + patches.T @ targets
    return np.linalg.solve(gram + RIDGE * np.eye(len(gram)), moments)


def _patches(image: LabelledImage, encode: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A row of features for each patch, with a 1 for the bias, and its target. Boxed animals' patches are left out."""
    rgb, outlines = read_picture(image.path), [note for note in image.annotations if note.kind == "outline"]
    view = view_of(box_of(max(outlines, key=lambda note: note.shape.area), image), rgb)
    features = encode(rgb[view.slices])
    animal, boxed = (
        cv2.resize((rasterise(shapes, view) > 0) * np.float32(1), features.shape[1::-1], interpolation=cv2.INTER_AREA)
        for shapes in ([n.shape for n in outlines], [n.shape for n in cuttable(image) if n.kind != "outline"])
    )
    known = boxed == 0
    return np.column_stack([features[known], np.ones(known.sum())]), 2 * animal[known] - 1
