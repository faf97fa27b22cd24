"""`predict_tiled`: any network's output for a picture of any size, blended from overlapping tiles."""

import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lizardseg.errors import ConfigError, OutputError, WriteError
from lizardseg.files import PathLike, atomic
from lizardseg.imagery import Pixels, Raster, Window
from lizardseg.models.folder import Model, load_model
from lizardseg.predict.blending import blend_windows, tile_starts
from lizardseg.predict.runtime import Maps, load_network

BLOCK_PX = 2048  # the side of what is blended at a time
DEFAULT_TILE_PX = 256
ALIGNMENT_PX = 16  # tiles lie on the grid of a U-Net's coarsest level, if their size allows it
_KEPT_TYPES = (np.uint8, np.uint16, np.int16, np.float32, np.float64)  # OpenCV can mirror these
_UNNAMED = ""  # the key of an output that is not in a dict


def predict_tiled(
    network: Any,
    picture: np.ndarray | PathLike,
    out: PathLike | None = None,
    *,
    tile_px: int | None = None,
    overlap: float = 0.5,
    tta: bool = False,
    batch_size: int = 8,
    output: str | None = None,
    bands: Sequence[int] | None = None,
) -> Any:
    """The float32 output of `network` for all of `picture`, as (H, W, C), from tiles weighted by the squared spline.

    `network` is a Keras model, a trained counter, or a function from a batch (N, tile_px, tile_px, C) to one of that
    size or a whole fraction of it, or to a dict of such; a dict gives a dict, unless `output` names one of its keys.
    `picture` is an (H, W, C) array, or an image file whose nodata becomes NaN. `tile_px` defaults to a Keras model's
    input size, or 256, and `overlap` is the least share of it that neighbours have in common. `tta` averages the eight
    rotations and mirrors of each tile.

    With `out`, the result is streamed in bounded memory to that new GeoTIFF, on the picture's grid, and its path is
    returned. Raises a LizardsegError for bad input.
    """
    if tile_px is None:
        tile_px = _input_side_px(network) or DEFAULT_TILE_PX
    if not (tile_px >= 1 and batch_size >= 1 and 0 <= overlap < 1):
        raise ConfigError(
            "tile_px and batch_size must be 1 or more, and overlap from 0 to below 1; "
            f"got {tile_px}, {batch_size} and {overlap}"
        )
    if out is not None and Path(out).exists():
        raise OutputError(f"{out}: already exists; choose another `out`")
    with ExitStack() as stack:
        is_file = isinstance(picture, str | os.PathLike)
        image = stack.enter_context(Raster(picture, bands)) if is_file else _Array(picture)  # type: ignore[arg-type]
        tiling = _Tiling(_as_function(network, output), image, tile_px, overlap, tta, batch_size)
        return tiling.whole() if out is None else _write_geotiff(tiling, Path(out))


class _Array:
    """An array with as much of a `Raster` as tiling needs."""

    grid = None

    def __init__(self, picture: Any) -> None:
        values = np.asarray(picture)
        if values.ndim not in (2, 3) or not values.size:
            raise ConfigError(f"picture must be an array of (H, W, C) or (H, W), got the shape {values.shape}")
        self._values, (self.height, self.width) = np.atleast_3d(values), values.shape[:2]

    def read(self, window: Window) -> Pixels:
        part = self._values[window.slices]
        return Pixels(part if part.dtype in _KEPT_TYPES else part.astype(np.float32), None)


def _input_side_px(network: Any) -> int | None:
    shape = getattr(network, "input_shape", None)
    return shape[1] if isinstance(shape, tuple) else None


def _as_function(network: Any, output: str | None) -> Callable[[np.ndarray], Maps]:
    """To named float32 batches, of three axes or four."""
    if isinstance(network, str | os.PathLike | Model):
        model = load_model(network, Model.kind)
        network = load_network(model, model.deciding_look)
    if not callable(network):
        raise ConfigError(f"network must be a Keras model, a trained model or a function, got {network!r:.80}")

    def run(batch: np.ndarray) -> Maps:
        # A function gets a copy, since it may write to its batch, which can be a view of the picture.
        is_keras = hasattr(network, "predict_on_batch")
        given = network.predict_on_batch(batch.astype(np.float32)) if is_keras else network(batch.copy())
        named = given if isinstance(given, dict) else {_UNNAMED: given}
        if output is not None:
            if output not in named:
                raise ConfigError(f"output: the network gives no {output!r}, but {[*filter(None, named)] or 'one'}")
            named = {_UNNAMED: named[output]}
        return {name: np.asarray(values, np.float32) for name, values in named.items()}

    return run


@dataclass(frozen=True)
class _Output:
    """`channels` is the shape of a cell: () for a network that gives a bare number for each."""

    stride: int
    channels: tuple[int, ...]

    def cells(self, window: Window) -> Window:
        return Window(*(math.ceil(value / self.stride) for value in window))


class _Tiling:
    """One grid of tiles over the whole image, so that blocks of any size give the same result."""

    def __init__(
        self,
        run: Callable[[np.ndarray], Maps],
        image: Raster | _Array,
        tile_px: int,
        overlap: float,
        tta: bool,
        batch_size: int,
    ) -> None:
        self.image, self._run, self._tile_px, self._tta, self._batch_size = image, run, tile_px, tta, batch_size
        self.extent = Window(0, 0, image.width, image.height)
        pixel = image.read(Window(0, 0, 1, 1)).rgb
        trial = run(np.tile(pixel, (1, tile_px, tile_px, 1)))
        self.outputs = {name: _output_of(values.shape, tile_px) for name, values in trial.items()}
        unit_px = math.lcm(*(output.stride for output in self.outputs.values()))
        step_px = int(tile_px * (1 - overlap))
        if step_px >= ALIGNMENT_PX and tile_px % ALIGNMENT_PX == 0:
            unit_px = math.lcm(unit_px, ALIGNMENT_PX)
        step_px = max(step_px // unit_px, 1) * unit_px
        self._xs, self._ys = (tile_starts(0, side, tile_px, step_px, unit_px) for side in (image.width, image.height))
        self._block_px = math.ceil(max(BLOCK_PX, 4 * tile_px) / unit_px) * unit_px

    def whole(self) -> np.ndarray | Maps:
        sizes = {name: output.cells(self.extent) for name, output in self.outputs.items()}
        maps = {
            name: np.full((size.height, size.width, *self.outputs[name].channels), np.nan, np.float32)
            for name, size in sizes.items()
        }
        for name, cells, values in self.blocks():
            maps[name][cells.slices] = values.reshape(*values.shape[:2], *self.outputs[name].channels)
        return maps.get(_UNNAMED, maps)

    def blocks(self) -> Iterator[tuple[str, Window, np.ndarray]]:
        """An output's name, some of its cells and their (h, w, C) values. Blocks of nothing but nodata are left out."""
        side, image = self._tile_px, self.image
        for cell in self.extent.cells(self._block_px, self._block_px):
            core = cell.overlap(self.extent)
            xs, ys = (
                [start for start in starts if low - side < start < high]
                for starts, low, high in ((self._xs, core.x0, core.x1), (self._ys, core.y0, core.y1))
            )
            source = Window(xs[0], ys[0], xs[-1] + side, ys[-1] + side).folded(image.width, image.height)
            rgb, valid = image.read(source)
            valid = None if valid is None else valid[core.within(source)]
            if valid is not None and not valid.any():
                continue
            tiles = [
                Window(x, y, x + side, y + side).moved(-source.x0, -source.y0) for y, x in itertools.product(ys, xs)
            ]
            area = core.moved(-source.x0, -source.y0)
            maps = blend_windows(self._with_channels, rgb, tiles, area, self._tta, self._batch_size)
            for name, values in maps.items():
                stride = self.outputs[name].stride
                if valid is not None:
                    values[~valid[::stride, ::stride]] = np.nan
                yield name, self.outputs[name].cells(core), values

    def _with_channels(self, batch: np.ndarray) -> Maps:
        return {name: values.reshape(*values.shape[:3], -1) for name, values in self._run(batch).items()}


def _output_of(shape: tuple[int, ...], tile_px: int) -> _Output:
    if len(shape) not in (3, 4) or shape[0] != 1 or shape[1] != shape[2] or not shape[1] or tile_px % shape[1]:
        raise ConfigError(
            f"network: for a batch of one tile of {tile_px} px it gave the shape {shape}; "
            "it must give (1, h, h, C), where h divides tile_px"
        )
    return _Output(tile_px // shape[1], shape[3:])


def _write_geotiff(tiling: _Tiling, path: Path) -> Path:
    import rasterio

    if len(tiling.outputs) > 1:
        raise ConfigError(f"a GeoTIFF holds one of the network's outputs; pass `output`, one of {list(tiling.outputs)}")
    (output,) = tiling.outputs.values()
    size, grid = output.cells(tiling.extent), tiling.image.grid
    profile: dict[str, Any] = {"width": size.width, "height": size.height, "count": math.prod(output.channels)}
    profile |= {"dtype": "float32", "nodata": np.nan, "tiled": True, "sparse_ok": True, "bigtiff": "if_safer"}
    profile |= {"compress": "deflate", "zlevel": 1, "predictor": 3}
    if grid:
        transform = rasterio.Affine(*grid.matrix[:6]) @ rasterio.Affine.scale(output.stride)
        profile |= {"crs": grid.crs or None, "transform": transform}
    with atomic(path) as draft, rasterio.Env(GDAL_CACHEMAX=64 << 20), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        try:
            written = 0
            with rasterio.open(draft, "w", "GTiff", **profile) as file:
                for _, cells, values in tiling.blocks():
                    file.write(values.transpose(2, 0, 1), window=((cells.y0, cells.y1), (cells.x0, cells.x1)))
                    written += int(np.count_nonzero(~np.isnan(values)))
            with rasterio.open(draft) as file:  # GDAL only logs a write that fails as a file is closed
                stored = sum(np.count_nonzero(~np.isnan(file.read(window=w))) for _, w in file.block_windows(1))
        except rasterio.errors.RasterioIOError as error:
            raise WriteError(f"{path}: cannot be written ({error}); the disk may be full") from None
        if stored != written:
            raise WriteError(f"{path}: does not hold what was written; the disk may be full")
    return path
