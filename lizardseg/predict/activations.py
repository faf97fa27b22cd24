"""What a counter without a description of its ground still tells of it.

Batch normalisation keeps the mean and variance of its input over the training samples. On ground of another colour or
texture, that mean shifts.
"""

import io
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from lizardseg.models.folder import Model

# Such a first look begins with three convolutions at stride 2. The first two have a bias and a ReLU.
_LAYERS = ("conv2d", "conv2d_1", "conv2d_2", "batch_normalization")
_INPUT_SCALE, _INPUT_OFFSET = 1 / 64, -2


@dataclass(frozen=True)
class Stem:
    """A first look as far as its first batch normalisation."""

    hidden: tuple[tuple[np.ndarray, np.ndarray], ...]
    last_kernel: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def shifts(self, patches: np.ndarray) -> np.ndarray:
        """How far each channel's mean on the patches lies from that in training, in standard deviations."""
        maps = patches.astype(np.float32) * _INPUT_SCALE + _INPUT_OFFSET
        for kernel, bias in self.hidden:
            maps = np.maximum(np.tensordot(_windows(maps), kernel, 3) + bias, 0)
        mean = np.tensordot(_windows(maps).mean((0, 1, 2)), self.last_kernel, 3)
        return (mean - self.mean) / np.sqrt(self.variance)


def _windows(maps: np.ndarray) -> np.ndarray:
    """(N, H, W, C) to (N, about H/2, about W/2, 3, 3, C)."""
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(maps, (3, 3), (1, 2))[:, ::2, ::2], 3, -1)


def read_stem(model: Model) -> Stem | None:
    """None unless the first look begins as that of format 1's `fast` did, and its Keras file is there."""
    path, settings = model.folder / "first.keras", model.settings
    has_stem = settings.preset == "fast" and not settings.model.dilates_finely and settings.model.shrink == 1
    return _read(path, path.stat().st_mtime_ns) if has_stem and path.is_file() else None


@lru_cache(maxsize=2)
def _read(path: Path, _version: int) -> Stem | None:
    import h5py

    try:
        with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
            *hidden, (last_kernel,), (_, _, mean, variance) = (
                tuple(weights[()] for weights in file[f"layers/{name}/vars"].values()) for name in _LAYERS
            )
    except (OSError, KeyError, ValueError, zipfile.BadZipFile):  # Counting does not need the file.
        return None
    return Stem(tuple(hidden), last_kernel, mean, variance)
