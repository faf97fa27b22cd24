"""From files to tasks: what each input is, where it lies, and which of its blocks are to be searched."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import shapely

from lizardseg.errors import ImageError, LizardsegError
from lizardseg.imagery import Georef, Raster
from lizardseg.imagery.camera import read_pose
from lizardseg.imagery.formats import vrt_contents
from lizardseg.labels.decisions import file_sample
from lizardseg.predict.blocks import plan_blocks
from lizardseg.survey.count.blocks import Search, Task
from lizardseg.survey.overlap.frames import first_placement
from lizardseg.survey.results import Input, printable

if TYPE_CHECKING:
    from lizardseg.survey.boundary import Boundary

_PREVIEW_PX = 1400  # the long side of a lone input's preview; more inputs share that many pixels
_LEAST_PREVIEW_PX = 32
_CROPS = 72  # shared among an input's blocks, and among the inputs


@dataclass(frozen=True)
class Plan:
    """An input before it is searched. `pixel_size_m` is what the search takes it to be."""

    item: Input
    tasks: tuple[Task, ...] = ()
    pixel_size_m: tuple[float, float] | None = None

    def megapixels(self, task: Task) -> float:
        source = task.block.in_source(self.item.width_px, self.item.height_px)
        return source.width * source.height / 1e6


def plan_inputs(paths: Sequence[Path], search: Search, gsd_m: float | None, area: "Boundary | None") -> list[Plan]:
    """Read only headers. An input that cannot be used has an `error` and no tasks."""
    plans, paths = [], [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (a link keeps its own name)
    for path, name in zip(paths, image_names(paths), strict=True):
        item = Input(name, str(path), 0, 0, shapely.Polygon(), None, None, False, "none", None)
        try:
            plans.append(_plan(item, search, gsd_m, area, len(paths)))
        except (LizardsegError, OSError) as error:
            plans.append(Plan(replace(item, error=str(error))))
    return plans


def image_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name, with as many of its folders as tell it from the others."""
    names, depth = [path.name for path in paths], 1
    while depth < max(len(path.parts) for path in paths) and max((uses := Counter(names)).values()) > 1:
        depth += 1
        names = [
            Path(*path.parts[-depth:]).as_posix() if uses[name] > 1 else name
            for path, name in zip(paths, names, strict=True)
        ]
    return [printable(name) for name in names]


def input_version(path: Path) -> str:
    """Changes when the file does, or a VRT's source, or a mask beside either."""
    files = [path, *sorted(vrt_contents(path).sources)] if path.suffix.lower() == ".vrt" else [path]
    stamps: list[object] = [str(path)]
    for name in (f"{file}{suffix}" for file in files for suffix in ("", ".msk", ".aux.xml")):
        try:
            stat = os.stat(name)  # noqa: PTH116
        except OSError:
            continue
        # A copy can keep both size and modification time, but not the time of the last change.
        stamps += [name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return _digest(stamps)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _plan(item: Input, search: Search, gsd_m: float | None, area: "Boundary | None", inputs: int) -> Plan:
    path = Path(item.path)
    version = input_version(path)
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
    return Plan(item, tuple(tasks), pixel_size_m)


def _place(raster: Raster, gsd_m: float | None) -> tuple[Literal["georeferenced", "frame", "none"], Georef | None]:
    if raster.georef:
        return "georeferenced", raster.georef
    georef = first_placement(read_pose(raster.path), raster.width, raster.height, gsd_m)
    return "frame" if georef else "none", georef
