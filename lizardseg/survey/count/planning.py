"""From files to tasks: what each input is, where it lies, and which of its blocks are to be searched."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import shapely

from lizardseg.errors import ImageError, LizardsegError
from lizardseg.imagery import Georef, Raster
from lizardseg.imagery.camera import read_pose, time_taken
from lizardseg.imagery.identity import file_sample, image_version
from lizardseg.names import absolute, distinct_names
from lizardseg.predict.blocks import Block, plan_blocks
from lizardseg.predict.suitability import require_suitable, side_m
from lizardseg.remote import as_path
from lizardseg.survey.count.blocks import SearchSettings, Task
from lizardseg.survey.overlap.frames import first_placement, may_be_frame
from lizardseg.survey.report.gallery import MOST_PICTURED
from lizardseg.survey.results import Input

if TYPE_CHECKING:
    from lizardseg.survey.boundary import Boundary

NO_POSITION_FOR_AREA = "has no position on the ground, so --area cannot be applied to it"
_PREVIEW_PX = 1400  # the long side of a lone input's preview; more inputs share that many pixels
_LEAST_PREVIEW_PX = 32
_LEAST_CROPS = 4  # of a block; beyond that, the report's MOST_PICTURED are shared among the inputs and their blocks


@dataclass(frozen=True)
class InputPlan:
    """An input before it is searched. `pixel_size_m` is what the search takes it to be."""

    item: Input
    tasks: tuple[Task, ...] = ()
    pixel_size_m: tuple[float, float] | None = None

    def megapixels(self, task: Task) -> float:
        source = task.block.in_source(self.item.width_px, self.item.height_px)
        return source.width * source.height / 1e6


@dataclass(frozen=True)
class Planner:
    """Plans a survey's `paths` from their headers. `gsd_m` overrides their resolution, and `any_scale` its check."""

    paths: Sequence[Path]
    search: SearchSettings
    gsd_m: float | None
    area: "Boundary | None"
    any_scale: bool

    def plan(self, corrections: Mapping[str, float]) -> list[InputPlan]:
        """`corrections` multiply some images' pixel sizes. An input that is of no use has an `error` and no tasks."""
        plans = []
        for path, name in zip(map(absolute, self.paths), distinct_names(self.paths), strict=True):
            item = Input(name, str(path), 0, 0, shapely.Polygon(), None, None, False, "none", None)
            try:
                plans.append(self._plan_input(item, corrections.get(name)))
            except (LizardsegError, OSError) as error:
                plans.append(InputPlan(replace(item, error=str(error))))
        return plans

    def _plan_input(self, item: Input, correction: float | None) -> InputPlan:
        path, model = as_path(item.path), self.search.model
        version = image_version(path)
        with self.search.open(path) as raster:
            size = (raster.width, raster.height)
            pixel_size_m = (self.gsd_m, self.gsd_m) if self.gsd_m else raster.pixel_size_m
            if correction and not pixel_size_m and model.gsd_m:  # which is what the first search assumed
                pixel_size_m = (model.gsd_m, model.gsd_m)
            correction = correction or 1.0
            pixel_size_m = pixel_size_m and (pixel_size_m[0] * correction, pixel_size_m[1] * correction)
            if not self.any_scale:
                require_suitable(model, path, pixel_size_m)
            blocks = plan_blocks(raster, model, pixel_size_m)
            placement, georef = _place(raster, self.gsd_m)
        taken = time_taken(path) if placement != "georeferenced" else None
        item = replace(
            item,
            width_px=size[0],
            height_px=size[1],
            gsd_m=self.gsd_m or (side_m(pixel_size_m) if pixel_size_m else None),
            resampled=blocks[0].size != size,
            placement=placement,
            georef=georef,
            file_bytes=path.stat().st_size,
            file_sample=file_sample(path),
            taken=taken.isoformat() if taken else None,
        )
        if self.area and not georef and not self._may_be_matched(item):
            raise ImageError(f"{path}: {NO_POSITION_FOR_AREA}")
        # A frame may yet move or turn, so it is cut afterwards.
        if self.area and georef and placement == "georeferenced":
            inside = self.area.in_pixels(georef, *size)
            blocks = [block for block in blocks if (inside & shapely.box(*block.in_source(*size))).area]
        return InputPlan(item, self._tasks(item, version, blocks), pixel_size_m)

    def _may_be_matched(self, item: Input) -> bool:
        return len(self.paths) > 1 and may_be_frame(item)

    def _tasks(self, item: Input, version: str, blocks: list[Block]) -> tuple[Task, ...]:
        preview_px = max(_PREVIEW_PX / math.sqrt(len(self.paths)), _LEAST_PREVIEW_PX)
        preview_scale = min(preview_px / max(item.width_px, item.height_px), 1)
        crops = max(math.ceil(MOST_PICTURED / len(self.paths) / max(len(blocks), 1)), _LEAST_CROPS)
        features = item.placement == "frame" or self._may_be_matched(item)
        path, tasks = as_path(item.path), []
        for block in blocks:
            key = hashlib.sha256(ascii((self.search, version, block, features)).encode()).hexdigest()[:32]
            tasks.append(Task(key, path, version, block, preview_scale, crops, features))
        return tuple(tasks)


def _place(raster: Raster, gsd_m: float | None) -> tuple[Literal["georeferenced", "frame", "none"], Georef | None]:
    if raster.georef:
        return "georeferenced", raster.georef
    georef = first_placement(read_pose(raster.path), raster.width, raster.height, gsd_m)
    return "frame" if georef else "none", georef
