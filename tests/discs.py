"""Animals that a tiny network learns in seconds."""

from contextlib import suppress

import cv2
import numpy as np
import shapely

import lizardseg
from lizardseg.errors import TrainingError
from lizardseg.imagery import Window
from lizardseg.labels import rasterise

TINY = {
    "model.filters": 8,
    "second_look.encoder": None,
    "second_look.filters": 8,
    "second_look.batch_size": 8,
    "data.crop_px": 64,
    "data.batch_size": 8,
    "compose.own_outlines": False,
    "stages.rough.epochs": 1,
    "stages.subtle.epochs": 3,
    "stages.*.steps": 2,
}
ONE_LOOK = {**TINY, "second_look.enabled": False, "predict.precision": "f32"}


def train_briefly(labels, out, **options):
    """The model that a training leaves, though it was too short to learn anything."""
    with suppress(TrainingError):
        lizardseg.train(labels, out, **options)
    return lizardseg.load_model(out)


def disc_scene(rng, width, height, count):
    """Mottled ground and a list of (0 for red or 1 for blue, outline)."""
    rgb = cv2.resize(rng.integers(70, 130, (height // 8, width // 8, 3), np.uint8), (width, height))
    cells = rng.permutation(np.mgrid[24 : width - 20 : 36, 24 : height - 20 : 36].reshape(2, -1).T)[:count]
    discs = [
        (int(rng.integers(2)), shapely.Point(xy + rng.uniform(-4, 4, 2)).buffer(rng.uniform(8, 11))) for xy in cells
    ]
    numbers = rasterise([shape for _, shape in discs], Window(0, 0, width, height))
    for number, (kind, _) in enumerate(discs, 1):
        rgb[numbers == number] = [(230, 40, 30), (30, 50, 230)][kind]
    return rgb, discs
