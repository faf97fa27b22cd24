"""From files to tasks: what each input is, where it lies, and which of its blocks are to be searched."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import shapely

from lizardseg.errors import ImageError, LizardsegError
from lizardseg.imagery import Georef, Raster
from lizardseg.imagery.camera import read_pose
from lizardseg.imagery.identity import file_sample, image_version
from lizardseg.names import absolute, distinct_names
from lizardseg.predict.blocks import plan_blocks
from lizardseg.survey.count.blocks import SearchSettings, Task
from lizardseg.survey.overlap.frames import first_placement
from lizardseg.survey.results import Input

if TYPE_CHECKING:
    from lizardseg.survey.boundary import Boundary

_PREVIEW_PX = 1400  # the long side of a lone input's preview; more inputs share that many pixels
_LEAST_PREVIEW_PX = 32
_CROPS = 72  # shared among an input's blocks, and among the inputs


@dataclass(frozen=True)
class InputPlan:
    """An input before it is searched. `pixel_size_m` is what the search takes it to be."""

    item: Input
    tasks: tuple[Task, ...] = ()
    pixel_size_m: tuple[float, float] | None = None

    def megapixels(self, task: Task) -> float:
        source = task.block.in_source(self.item.width_px, self.item.height_px)
        return source.width * source.height / 1e6


def plan_inputs(
    paths: Sequence[Path], search: SearchSettings, gsd_m: float | None, area: "Boundary | None"
) -> list[InputPlan]:
    """Read only headers. An input that cannot be used has an `error` and no tasks."""
    plans, paths = [], [absolute(path) for path in paths]
    for path, name in zip(paths, distinct_names(paths), strict=True):
        item = Input(name, str(path), 0, 0, shapely.Polygon(), None, None, False, "none", None)
        try:
            plans.append(_plan(item, search, gsd_m, area, len(paths)))
        except (LizardsegError, OSError) as error:
            plans.append(InputPlan(replace(item, error=str(error))))
    return plans


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _plan(item: Input, search: SearchSettings, gsd_m: float | None, area: "Boundary | None", inputs: int) -> InputPlan:
    path = Path(item.path)
    version = image_version(path)
    with Raster(path, search.bands) as raster:
        size = (raster.width, raster.height)
        pixel_size_m = (gsd_m, gsd_m) if gsd_m else raster.pixel_size_m
        blocks = plan_blocks(raster, search.model, pixel_size_m)
        placement, georef = _place(raster, gsd_m)
    item = replace(
        item,
        width_px=size[0],
        height_px=size[1],
        gsd_m=gsd_m or (math.sqrt(math.prod(pixel_size_m)) if pixel_size_m else None),
        resampled=blocks[0].size != size,
        placement=placement,
        georef=georef,
        file_bytes=path.stat().st_size,
        file_sample=file_sample(path),
    )
    features = placement == "frame"
    if area and not georef:
        raise ImageError(f"{path}: has no position on the ground, so --area cannot be applied to it")
    if area and georef and placement == "georeferenced":  # A frame may yet move or turn, so it is cut afterwards.
        inside = area.in_pixels(georef, *size)
        blocks = [block for block in blocks if (inside & shapely.box(*block.in_source(*size))).area]
    preview_scale = min(max(_PREVIEW_PX / math.sqrt(inputs), _LEAST_PREVIEW_PX) / max(size), 1)
    crops = max(math.ceil(_CROPS / inputs / max(len(blocks), 1)), 2)
    keys = (_digest((search, version, block, features)) for block in blocks)
    tasks = (Task(key, path, version, b, preview_scale, crops, features) for key, b in zip(keys, blocks, strict=True))
    return InputPlan(item, tuple(tasks), pixel_size_m)


def _place(raster: Raster, gsd_m: float | None) -> tuple[Literal["georeferenced", "frame", "none"], Georef | None]:
    if raster.georef:
        return "georeferenced", raster.georef
    georef = first_placement(read_pose(raster.path), raster.width, raster.height, gsd_m)
    return "frame" if georef else "none", georef
