"""Cutting an image of any size into blocks that are searched one at a time, in bounded memory."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import shapely

from lizardseg.errors import ConfigError, ModelError
from lizardseg.imagery import Pixels, Raster, Window
from lizardseg.models.folder import Detector, Model
from lizardseg.predict.cascade import Searcher
from lizardseg.predict.detection import Detection
from lizardseg.predict.nms import suppress_duplicates
from lizardseg.predict.regions import OUTWARDS, hull
from lizardseg.predict.sharing import one_core
from lizardseg.predict.suitability import can_resample
from lizardseg.predict.tiles import STRIDE_PX, margin_px, tile_step_px

if TYPE_CHECKING:
    from lizardseg.labels import LabelledImage
    from lizardseg.predict.detecting import BoxSearcher

BLOCK_PIXELS = 32 << 20
BLOCK_WIDTH_PX = 8192
LEAST_BLOCK_PX = 256


@dataclass(frozen=True)
class Block:
    """A `core` of the image as the model sees it, which is `size` (width, height) once resampled."""

    core: Window
    size: tuple[int, int]

    def in_source(self, width: int, height: int, window: Window | None = None) -> Window:
        """The core, or another window, in the pixels of a `width` × `height` input. Neighbours fit exactly."""
        scales = (width / self.size[0], height / self.size[1]) * 2
        return Window(*(round(value * scale) for value, scale in zip(window or self.core, scales, strict=True)))


@dataclass(frozen=True)
class BlockResult:
    """`detections` are in the input's own pixels. `pixels` and `probability` cover the core, as the model saw it."""

    detections: list[Detection]
    pixels: Pixels
    probability: np.ndarray | None


def working_size(
    raster: "Raster | LabelledImage", pixel_size_m: tuple[float, float] | None, gsd_m: float | None, scale: float = 1
) -> tuple[int, int]:
    """`scale` times the image's size at resolution `gsd_m`, or its own if either is unknown or they are within 3%."""
    if not pixel_size_m or not gsd_m or all(abs(side / gsd_m - 1) < 0.03 for side in pixel_size_m):
        sx = sy = scale
    elif can_resample(pixel_size_m, gsd_m):
        sx, sy = (scale * side / gsd_m for side in pixel_size_m)
    else:
        raise ModelError(
            f"{raster.path}: its pixels are {1000 * pixel_size_m[0]:.3g} mm and the model's {1000 * gsd_m:.3g} mm, "
            "too far apart to resample; check --gsd-mm, or train at this resolution"
        )
    return max(round(raster.width * sx), 1), max(round(raster.height * sy), 1)


def plan_blocks(raster: Raster, model: Model, pixel_size_m: tuple[float, float] | None) -> list[Block]:
    """Blocks in reading order, shaped to how the file is stored, and none where it stores nothing.

    The plan depends on nothing but its arguments.
    """
    width, height = size = working_size(raster, pixel_size_m, model.gsd_m, model.search_scale)
    pixels = BLOCK_PIXELS * min(width * height / (raster.width * raster.height), 1)
    if raster.chunk == (raster.width, raster.height) and width * height <= 4 * BLOCK_PIXELS:
        return [Block(Window(0, 0, width, height), size)]  # a photo is decoded whole in any case
    # A strip is decoded from end to end whatever part is wanted.
    across = width if raster.chunk[0] >= raster.width else min(width, BLOCK_WIDTH_PX)
    down = max(int(pixels / across), LEAST_BLOCK_PX)
    # Blocks of whole tiles give exactly what one large block would, so they may take up to twice the memory for it.
    step = tile_step_px(model)
    xs = _cuts(width, across, step if across >= step else STRIDE_PX)
    ys = _cuts(height, max(down, step), step) if step * across <= 2 * BLOCK_PIXELS else _cuts(height, down, STRIDE_PX)
    cores = [Window(x0, y0, x1, y1) for y0, y1 in ys for x0, x1 in xs]
    if (stored := raster.stored_parts()) is not None:
        scales = np.divide(size * 2, (raster.width, raster.height) * 2)
        cores = _where_stored(cores, stored * scales, step) or cores[:1]
    return [Block(core, size) for core in cores]


def _cuts(length: int, most: int, unit: int) -> list[tuple[int, int]]:
    """Spans of about equal length, up to `most`, that start on multiples of `unit`."""
    units = math.ceil(length / unit)
    parts = 1 if length <= most else math.ceil(units / (most // unit))
    return list(itertools.pairwise(min(part * units // parts * unit, length) for part in range(parts + 1)))


def _where_stored(cores: list[Window], stored: np.ndarray, step: int) -> list[Window]:
    """The cores that meet any of the `stored` rectangles, each cut down to the tiles that do."""
    tiles = np.hstack([np.floor(stored[:, :2] / step), np.ceil(stored[:, 2:] / step)]).astype(int) * step
    inner = shapely.box(*(np.array(cores) - OUTWARDS / 2).T)  # to touch along a side is not to meet
    which_core, which_tile = shapely.STRtree(shapely.box(*tiles.T)).query(inner)
    met, firsts = np.unique(which_core, return_index=True)
    hulls = [Window(*hull(group).tolist()) for group in np.split(tiles[which_tile], firsts)[1:]]
    return [cores[number].overlap(held) for number, held in zip(met, hulls, strict=True)]


def check_search(model: Model, exhaustive: bool, probability: bool = False) -> None:
    """Raise ConfigError for options that this kind of model does not have."""
    if isinstance(model, Detector) and (exhaustive or probability):
        option = "--exhaustive" if exhaustive else "--probability"
        raise ConfigError(f"{model.folder}: a detector gives only boxes; leave out {option}")


def make_searcher(
    model: Model, threshold: float | None = None, exhaustive: bool = False, floor: float | None = None
) -> "Searcher | BoxSearcher":
    """What searches blocks with this kind of model. `floor` asks a detector for its doubtful boxes too."""
    check_search(model, exhaustive)
    if isinstance(model, Detector):
        from lizardseg.predict.detecting import BoxSearcher  # its imports would slow the start of every other count

        return BoxSearcher(model, threshold, floor)
    return Searcher(model, threshold, exhaustive)


def join_blocks(model: Model, blocks: Sequence[list[Detection]]) -> list[Detection]:
    """An image's detections, surest first, with each animal on a seam once."""
    if isinstance(model, Detector) and len(blocks) == 1:  # in a photo, a calf can stand right before its mother
        return blocks[0]
    return suppress_duplicates([found for block in blocks for found in block], model.decoding)


def search_block(
    searcher: "Searcher | BoxSearcher", raster: Raster, block: Block, probability: bool = False
) -> BlockResult:
    """Read and search one block. Pass all of an image's detections through `join_blocks` to settle the seams."""
    window = block.core.grown(margin_px(searcher.model)).clipped(*block.size)
    source = block.in_source(raster.width, raster.height, window)
    with one_core():
        rgb, valid = pixels = raster.read(source, (window.width, window.height))
    core = block.core.moved(-window.x0, -window.y0)
    found = searcher.search(pixels, core, probability)
    placing = (source.x0, source.y0, source.width / window.width, source.height / window.height)
    inner = Pixels(rgb[core.slices], None if valid is None else valid[core.slices])
    return BlockResult([d.placed(*placing) for d in found.detections], inner, found.probability)


def plan_searches(
    searcher: "Searcher | BoxSearcher", raster: Raster, pixel_size_m: tuple[float, float] | None
) -> list[Callable[[Raster], list[Detection]]]:
    """Jobs that see a picture as training did: whole, or block by block. Their results go to `join_blocks`."""
    if not isinstance(searcher, Searcher) and searcher.whole:
        return [searcher.photo]

    def search(block: Block, opened: Raster) -> list[Detection]:
        return search_block(searcher, opened, block).detections

    return [partial(search, block) for block in plan_blocks(raster, searcher.model, pixel_size_m)]
