"""The unit of a count: search one block, and keep all that is wanted of its pixels. Threads and Dask both run it."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import imagecodecs
import numpy as np
import shapely

from lizardseg import __version__
from lizardseg.errors import ConfigError, ImageError, ModelError
from lizardseg.imagery import Raster, Window, encode_picture
from lizardseg.models.folder import Model, load_model
from lizardseg.predict.blocks import Block, make_searcher, search_block
from lizardseg.predict.cascade import Searcher
from lizardseg.predict.detection import Detection
from lizardseg.predict.familiarity import measure_block
from lizardseg.survey.count.valid_shape import valid_shape
from lizardseg.survey.overlap.frames import FEATURE_SIDE_PX, describe
from lizardseg.survey.report.gallery import crop_side_px, square_jpeg

if TYPE_CHECKING:
    from lizardseg.predict.detecting import BoxSearcher

NODATA = 255  # in a probability map, which otherwise holds percentages
_PERCENT = np.rint(np.arange(256) * 100 / 255).astype(np.uint8)
_loading = threading.Lock()
_thread = threading.local()


@dataclass(frozen=True)
class SearchSettings:
    """Everything, besides its pixels, that decides what a block yields. `fingerprint` is the model's."""

    model: Model = field(compare=False, repr=False)
    fingerprint: str
    threshold: float
    exhaustive: bool
    bands: tuple[int, ...] | None
    probability: bool
    keep_collar: bool
    release: str = __version__

    def open(self, path: Path) -> Raster:
        return Raster(path, self.bands, self.keep_collar)


@dataclass(frozen=True)
class Task:
    """One block of one input. `version` changes when the input does, and `key` when anything that matters does.

    `preview_scale`: preview pixels to an input pixel. `crops`: the most to cut. `features`: whether to describe it.
    """

    key: str
    path: Path
    version: str
    block: Block
    preview_scale: float
    crops: int
    features: bool

    @property
    def whole(self) -> bool:
        """Whether the block is all of its input."""
        return self.block.core[:] == (0, 0, *self.block.size)


@dataclass(frozen=True)
class SearchedBlock:
    """What is kept of a block. `detections` and `shape`, the valid ground, are in the input's own pixels.

    `preview` is a JPEG, and `probability` the core's percentages, compressed by Zstandard. `crops` are JPEGs by
    detection (x, y). `ground` is from `measure_block`.
    """

    detections: list[Detection]
    shape: shapely.Geometry
    preview: bytes
    crops: dict[tuple[float, float], bytes]
    features: dict[str, np.ndarray]
    probability: bytes | None
    ground: Sequence[float] = ()


def run_task(search: SearchSettings, task: Task) -> SearchedBlock:
    """Raises ImageError if the block cannot be read. Holds none of its pixels afterwards."""
    searcher = load_searcher(search)
    try:
        raster = _open(task, search)
        result = search_block(searcher, raster, task.block, search.probability)
    except (ImageError, OSError) as error:
        _close()
        raise ImageError(str(error)) from None
    if task.whole:
        _close()
    (rgb, valid), source = result.pixels, task.block.in_source(raster.width, raster.height)
    scale = np.divide((source.width, source.height), rgb.shape[1::-1])
    shape = shapely.box(*source)
    if valid is not None and not valid.all():
        shape = shapely.transform(valid_shape(valid), lambda xy: (xy * scale + source[:2]).round(6))
    features, small = {}, rgb
    if task.features:
        small = _shrunk(rgb, FEATURE_SIDE_PX / max(task.block.size), 3)
        features = describe(small, tuple(np.divide(task.block.core, task.block.size * 2)))
    preview = _shrunk(small, task.preview_scale * source.width / small.shape[1], 2)
    probability = None
    if result.probability is not None:
        percent = cv2.LUT(result.probability, _PERCENT)
        percent = percent if valid is None else np.where(valid, percent, NODATA)
        probability = bytes(imagecodecs.zstd_encode(percent.tobytes(), 1))
    counted = [found for found in result.detections if found.score >= search.threshold]
    crops = _crops(rgb, source, counted, task.crops)
    jpeg, ground = encode_picture(preview, quality=85), measure_block(search.model, result.pixels)
    return SearchedBlock(result.detections, shape, jpeg, crops, features, probability, ground)


def load_searcher(search: SearchSettings) -> "Searcher | BoxSearcher":
    """The process's one Searcher for this search."""
    with _loading:
        return _searcher(search)


@lru_cache(maxsize=1)
def _searcher(search: SearchSettings) -> "Searcher | BoxSearcher":
    if search.release != __version__:
        raise ConfigError(f"a worker has lizardseg {__version__}, not {search.release}; install the same on all")
    if load_model(search.model.folder).fingerprint() != search.fingerprint:
        raise ModelError(f"{search.model.folder}: is not the model that the job started with; run the command again")
    return make_searcher(search.model, search.threshold, search.exhaustive)


def _open(task: Task, search: SearchSettings) -> Raster:
    """Each thread keeps its input open from block to block, since some files can only be decoded from the start."""
    wanted = (task.version, search.bands, search.keep_collar)
    if vars(_thread).get("held") != wanted:
        _close()
        _thread.raster, _thread.held = search.open(task.path), wanted
    return _thread.raster


def _close() -> None:
    if vars(_thread).pop("held", None):
        vars(_thread).pop("raster").close()


def _shrunk(rgb: np.ndarray, scale: float, samples: int) -> np.ndarray:
    """Each new pixel is the mean of `samples` × `samples` old ones; reading them all is too slow."""
    size = [max(round(side * min(scale, 1)), 1) for side in rgb.shape[1::-1]]
    if scale * samples < 1:
        rgb = cv2.resize(rgb, [side * samples for side in size], interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def _crops(rgb: np.ndarray, source: Window, found: list[Detection], most: int) -> dict[tuple[float, float], bytes]:
    """Squares about some of `found`, evenly spaced from the surest to the most doubtful. `rgb` shows `source`."""
    crops, scale = {}, np.divide(rgb.shape[1::-1], (source.width, source.height))
    for rank in np.linspace(0, len(found), min(most, len(found)) * 2 + 1)[1::2].astype(int):
        animal = found[rank]
        centre, half = np.subtract((animal.x, animal.y), source[:2]) * scale, crop_side_px(*animal.box) / 2 * scale
        square = Window(*np.floor(centre - half).astype(int), *np.ceil(centre + half).astype(int))
        seen = square.clipped(*rgb.shape[1::-1])
        crops[animal.x, animal.y] = square_jpeg(rgb[seen.slices], seen, square)
    return crops
