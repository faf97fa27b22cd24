"""Frozen ImageNet features on a grid of 8 px, whose cell (i, j) is centred on the pixel (8·i, 8·j)."""

import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from lizardseg.errors import ConfigError
from lizardseg.imagery import Window
from lizardseg.machine import cores
from lizardseg.models.encoder import encoder_weights
from lizardseg.predict.blending import cut
from lizardseg.predict.runtime import Network, fastest_float, openvino_network
from lizardseg.predict.tiles import round_up

CELL_PX = 8
MARGIN_PX = 16
T = TypeVar("T")
R = TypeVar("R")


@lru_cache(1)
def load_extractor(encoder: str | None) -> Network:
    """The compiled feature extractor, which is kept for the next call. Keras must have been started."""
    from lizardseg.models.onnx_graph import write_onnx
    from lizardseg.models.probe import build_feature_extractor

    if not (weights := encoder_weights(encoder)):
        raise ConfigError("a few marks can only be learnt from with a pretrained encoder; leave out --encoder none")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "features.onnx"
        write_onnx(build_feature_extractor(weights), path)
        return openvino_network(path, fastest_float())


def padded(rgb: np.ndarray) -> np.ndarray:
    """A picture mirrored on the right and below, up to a size that a network takes."""
    height, width = rgb.shape[:2]
    return np.ascontiguousarray(cut(rgb, Window(0, 0, round_up(width), round_up(height))))


def extract(extractor: Network, pictures: np.ndarray) -> list[np.ndarray]:
    """For each of (N, H, W, 3) pictures, the (H / 8, W / 8, 448) features of all levels."""
    levels = extractor(pictures)
    return [
        np.concatenate([_halved(fine), middle, _doubled(coarse)], axis=-1)
        for fine, middle, coarse in zip(levels["fine"], levels["middle"], levels["coarse"], strict=True)
    ]


def extract_whole(extractor: Network, rgb: np.ndarray) -> np.ndarray:
    """One picture's features, up to its edges. It is mirrored beyond them, since the encoder's own padding shows."""
    height, width = rgb.shape[:2]
    around, cells = Window(0, 0, round_up(width), round_up(height)).grown(MARGIN_PX), MARGIN_PX // CELL_PX
    (features,) = extract(extractor, np.ascontiguousarray(cut(rgb, around))[None])
    return features[cells:-cells, cells:-cells]


def _halved(features: np.ndarray) -> np.ndarray:
    return cv2.blur(features, (3, 3))[::2, ::2]


def _doubled(features: np.ndarray) -> np.ndarray:
    """Each cell, and after it the mean of it and the next; along both axes."""
    for axis in (0, 1):
        doubled = np.repeat(features, 2, axis)
        along = np.moveaxis(doubled, axis, 0)
        along[1:-1:2] += along[2::2]
        along[1:-1:2] /= 2
        features = doubled
    return features


def cells_under(grid: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """The values of an (H, W, C) grid at (N, 2) places, given in cells."""
    columns, rows = xy.astype(int).clip(0, (grid.shape[1] - 1, len(grid) - 1)).T
    return grid[rows, columns]


def on_all_cores(job: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(cores()) as threads:
        return list(threads.map(job, items))
