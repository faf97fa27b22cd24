"""From searched blocks to a survey: each input's animals and ground, with overlaps and the boundary settled."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
import shapely

from lizardseg.errors import RemoteError
from lizardseg.imagery import Window, encode_picture
from lizardseg.imagery.geometry import polygons
from lizardseg.predict.blocks import join_blocks
from lizardseg.predict.detection import Detection
from lizardseg.predict.familiarity import judge_ground
from lizardseg.survey.count.blocks import SearchedBlock, SearchSettings, Task
from lizardseg.survey.count.journal import Journal
from lizardseg.survey.count.planning import NO_POSITION_FOR_AREA, InputPlan
from lizardseg.survey.grouping import grouped
from lizardseg.survey.overlap.frames import reconcile
from lizardseg.survey.report.gallery import crop_key
from lizardseg.survey.results import Candidate, Input, without_length
from lizardseg.survey.warnings import SurveyWarning, collar_warnings, ground_warnings

if TYPE_CHECKING:
    from lizardseg.survey.boundary import Boundary

AnimalKey = tuple[str, float, float]
_LEAST_COLLAR = 0.005  # a smaller share rounds to 0%


@dataclass
class AssembledSurvey:
    """`outlines` (rings in pixels) and `crops` (JPEGs) are by (image, x_px, y_px), and `previews` by file name."""

    inputs: list[Input] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    outlines: dict[AnimalKey, np.ndarray] = field(default_factory=dict)
    crops: dict[AnimalKey, bytes] = field(default_factory=dict)
    previews: dict[str, bytes] = field(default_factory=dict)
    warnings: list[SurveyWarning] = field(default_factory=list)


def assemble(
    plans: list[InputPlan], journal: Journal, search: SearchSettings, area: "Boundary | None"
) -> AssembledSurvey:
    """Gather the plans' tasks, which must all be in the journal. The inputs are in the order of the plans."""
    survey, features, collars = AssembledSurvey(), {}, {}
    ground: list[tuple[Sequence[float], float]] = []
    for number, plan in enumerate(plans, 1):
        item, blocks = plan.item, [journal.get(task.key) for task in plan.tasks]
        ground += [(block.ground, block.shape.area) for block in blocks]
        if blocks:
            preview = f"previews/preview-{number}.jpg"
            item, survey.previews[preview] = replace(item, preview=preview), _preview(item, plan.tasks, blocks)
            if blocks[0].features:
                features[item.image] = {key: np.vstack([b.features[key] for b in blocks]) for key in blocks[0].features}
            if share := _collar_share(plan, blocks, search):
                collars[item.image] = share
        shapes = [block.shape for block in blocks if not block.shape.is_empty] or [shapely.Polygon()]
        survey.inputs.append(_with_ground(item, shapely.union_all(shapes).simplify(0) if shapes[1:] else shapes[0]))
        found = join_blocks(search.model, [block.detections for block in blocks])
        if item.error:  # A block sees a little way into its neighbours, and a failed one adds no area.
            found = [one for one in found if shapely.intersects_xy(survey.inputs[-1].searched, one.x, one.y)]
        crops = {place: jpeg for block in blocks for place, jpeg in block.crops.items()}
        for one, candidate in zip(found, _candidates(plan, found, search), strict=True):
            survey.candidates.append(candidate)
            survey.outlines[crop_key(candidate)] = one.outline
            if (one.x, one.y) in crops:
                survey.crops[crop_key(candidate)] = crops[one.x, one.y]
    floor = search.model.decoding.near_miss * search.model.threshold
    survey.inputs, survey.candidates, survey.warnings = reconcile(
        survey.inputs, survey.candidates, features, search.bands, floor
    )
    # Views are joined at the model's own threshold, so that what is one animal does not depend on the one asked for.
    if search.threshold != search.model.threshold:
        survey.candidates = [replace(one, counted=one.score >= search.threshold) for one in survey.candidates]
    survey.warnings += collar_warnings(collars) + ground_warnings(judge_ground(search.model, ground))
    if not search.model.outlines:
        survey.candidates = list(map(without_length, survey.candidates))
    if area:
        survey.inputs, survey.candidates = _cut(survey, area)
    return survey


def _collar_share(plan: InputPlan, blocks: list[SearchedBlock], search: SearchSettings) -> float:
    """The share of an input's searched blocks that was left out for its colour alone."""
    share = 1 - sum(block.shape.area for block in blocks) / sum(1e6 * plan.megapixels(task) for task in plan.tasks)
    if share < _LEAST_COLLAR:
        return 0
    with suppress(RemoteError), search.open(plan.tasks[0].path) as raster:  # A server may have gone since.
        return share if raster.collar else 0
    return 0


def _with_ground(item: Input, shape: shapely.Geometry) -> Input:
    return replace(item, searched=shape, area_ha=item.georef.area_m2(shape) / 1e4 if item.georef else None)


def _candidates(plan: InputPlan, found: list[Detection], search: SearchSettings) -> list[Candidate]:
    if not found:
        return []
    item = plan.item
    xy = np.round([(one.x, one.y) for one in found], 2)
    lonlats = item.georef.to_ground(xy).round(10).tolist() if item.georef else [(None, None)] * len(found)
    size_m = plan.pixel_size_m
    if item.georef and item.placement == "frame":  # The fit will scale these lengths along with the placement.
        size_m = item.georef.pixel_size_m(item.width_px / 2, item.height_px / 2)
    candidates = []
    for one, (x, y), (lon, lat) in zip(found, xy.tolist(), lonlats, strict=True):
        x0, y0, x1, y1 = (round(float(side), 2) for side in one.box)
        length_px = length = one.length
        if size_m and abs(size_m[1] / size_m[0] - 1) > 1e-3:
            length = one.placed(0, 0, 1, size_m[1] / size_m[0]).length
        length_m = round(length * size_m[0], 5) if size_m else None
        what = (item.image, x, y, round(one.score, 6), search.model.classes[one.label], x0, y0, x1, y1)
        sure = one.score >= search.model.threshold
        candidates.append(Candidate(*what, round(length_px, 2), lon, lat, length_m, sure))
    return candidates


def _cut(survey: AssembledSurvey, area: "Boundary") -> tuple[list[Input], list[Candidate]]:
    inputs, candidates, by_image = [], [], grouped(survey.candidates, "image")
    for item in survey.inputs:
        if not (item.georef or item.error):
            item = replace(item, error=f"{item.path}: {NO_POSITION_FOR_AREA}")
        inside = area.in_pixels(item.georef, item.width_px, item.height_px) if item.georef else shapely.Polygon()
        shapely.prepare(inside)
        inputs.append(_with_ground(item, polygons(item.searched & inside)))
        candidates += [one for one in by_image[item.image] if shapely.intersects_xy(inside, one.x_px, one.y_px)]
    return inputs, candidates


def _preview(item: Input, tasks: tuple[Task, ...], blocks: list[SearchedBlock]) -> bytes:
    if tasks[0].whole:
        return blocks[0].preview
    width, height = (max(round(side * tasks[0].preview_scale), 1) for side in (item.width_px, item.height_px))
    picture = np.full((height, width, 3), 128, np.uint8)
    for task, block in zip(tasks, blocks, strict=True):
        place: Window = task.block.in_source(width, height)
        if place.width and place.height:
            piece = cv2.imdecode(np.frombuffer(block.preview, np.uint8), cv2.IMREAD_COLOR_RGB)
            picture[place.slices] = cv2.resize(piece, (place.width, place.height))
    return encode_picture(picture, quality=85)
