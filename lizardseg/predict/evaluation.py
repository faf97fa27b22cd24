"""Scoring a model against labels, through the same search that counts."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from tqdm import tqdm

from lizardseg.imagery import Raster, Window
from lizardseg.labels import LabelledImage, rasterise
from lizardseg.labels.bodies import bodies, check_size, extents
from lizardseg.machine import cores
from lizardseg.metrics.boxes import Boxes, box_scores
from lizardseg.metrics.matching import match
from lizardseg.metrics.scores import Tally
from lizardseg.models.folder import Detector, Model
from lizardseg.predict.blocks import join_blocks, make_searcher, plan_searches, working_size
from lizardseg.predict.detecting import AP_FLOOR
from lizardseg.predict.detection import Detection
from lizardseg.predict.familiarity import judge_files
from lizardseg.predict.resampling import sampled_scores
from lizardseg.predict.suitability import judge_length, require_suitable

log = logging.getLogger(__name__)

MASK_TILE_PX = 1024


@dataclass(frozen=True)
class Case:
    """What is on an image and what was found there. `length_px` is the body length to assume for a point."""

    truth: LabelledImage
    found: list[Detection]
    length_px: float

    def scored(self, border: float) -> shapely.Geometry:
        """The ground on which the labels are complete, less a border."""
        inner = shapely.box(0, 0, self.truth.width, self.truth.height).buffer(-border, join_style="mitre")
        if self.truth.searched is not None:
            inner &= shapely.union_all([shapely.box(*window) for window in self.truth.searched])
        return inner.difference(shapely.union_all(self.truth.ignored)) if self.truth.ignored else inner

    def matches(self) -> np.ndarray:
        """For each detection, the index of its animal or -1: within an animal's box, or the disc about its point."""
        notes = self.truth.annotations
        points = np.array([note.kind == "point" for note in notes], bool)
        zones = np.where(points, bodies(notes, self.length_px), shapely.box(*extents(notes, self.length_px).T))
        return match(zones, np.array([(d.x, d.y) for d in self.found]), np.array([d.score for d in self.found]))

    def tally(self, border: float = 0) -> Tally:
        """Animals and unmatched detections whose centres are outside the scored ground count for nothing."""
        boxes, ground = extents(self.truth.annotations, self.length_px), self.scored(border)
        counts = np.append(shapely.intersects_xy(ground, *((boxes[:, :2] + boxes[:, 2:]) / 2).T), False)
        x, y, scores = np.array([(d.x, d.y, d.score) for d in self.found]).reshape(-1, 3).T
        animal = self.matches()
        false = (animal < 0) & shapely.intersects_xy(ground, x, y)
        return Tally(scores[counts[animal]], scores[false], int(counts.sum()), self.scored(0).area / 1e6)

    def boxes(self, classes: Sequence[str], border: float = 0) -> Boxes:
        """As in `tally`, animals and detections are placed by their centres."""
        true, ground = extents(self.truth.annotations, self.length_px), self.scored(border)
        found = np.reshape([d.box for d in self.found], (-1, 4))
        counts, scored = (shapely.intersects_xy(ground, *((b[:, :2] + b[:, 2:]) / 2).T) for b in (true, found))
        names = np.array([note.label for note in self.truth.annotations], str)
        labels, scores = np.array([classes[d.label] for d in self.found], str), np.array([d.score for d in self.found])
        return Boxes(true[counts], names[counts], found, labels, scores, ~scored)

    def overlap(self, threshold: float, border: float = 0) -> np.ndarray:
        """Pixels in both the true and the found masks, in either, and in the scored ground."""
        ground, totals = self.scored(border), np.zeros(2)
        drawn = [shapely.Polygon(d.outline) for d in self.found if d.score >= threshold]
        trees = [shapely.STRtree(shapes) for shapes in (bodies(self.truth.annotations, self.length_px), drawn)]
        for y in range(0, self.truth.height, MASK_TILE_PX):
            for x in range(0, self.truth.width, MASK_TILE_PX):
                tile = Window(x, y, x + MASK_TILE_PX, y + MASK_TILE_PX).clipped(self.truth.width, self.truth.height)
                near = [list(tree.geometries[tree.query(shapely.box(*tile))]) for tree in trees]
                if any(near):
                    true, found, known = (rasterise(shapes, tile) > 0 for shapes in (*near, [ground]))
                    totals += (true & found & known).sum(), ((true | found) & known).sum()
        return np.append(totals, ground.area)


def score_cases(
    cases: Sequence[Case], classes: Sequence[str], threshold: float, border: float = 0, outlines: bool = True
) -> dict[str, Any]:
    """Object scores, which ignore classes; pixel scores, or None without `outlines`; and each class's counts."""
    true = Counter(note.label for case in cases for note in case.truth.annotations)
    found = Counter(classes[d.label] for case in cases for d in case.found if d.score >= threshold)
    return {
        "threshold": threshold,
        **sampled_scores(cases, threshold, border),
        **(_pixel_scores(cases, threshold, border) if outlines else {"jaccard": None, "accuracy": None}),
        "classes": {name: {"animals": true[name], "detections": found[name]} for name in sorted({*classes, *true})},
    }


def _pixel_scores(cases: Sequence[Case], threshold: float, border: float) -> dict[str, float]:
    both, either, pixels = np.sum([case.overlap(threshold, border) for case in cases], axis=0).tolist()
    return {
        "jaccard": round(both / either, 4) if either else 1.0,
        "accuracy": round(1 - (either - both) / max(pixels, 1), 6),
    }


def outlines_measured(model: Model, cases: Sequence[Case]) -> bool:
    """Whether both sides have true outlines. The ellipse in a box, or the disc about a point, is only assumed."""
    return model.outlines and all(note.kind == "outline" for case in cases for note in case.truth.annotations)


def score_boxes(cases: Sequence[Case], classes: Sequence[str], border: float = 0) -> dict[str, Any]:
    """Average precision, by class and as means, from detections of every score."""
    return box_scores([case.boxes(classes, border) for case in cases])


class LabelledSearch:
    """A model's search of labelled images, planned and checked. The options are those of `evaluate`."""

    def __init__(
        self,
        model: Model,
        labelled: Sequence[LabelledImage],
        threshold: float | None,
        gsd_mm: float | None,
        bands: Sequence[int] | None,
        exhaustive: bool,
        any_scale: bool,
    ) -> None:
        searcher = make_searcher(model, threshold, exhaustive, AP_FLOOR)
        self.model, self.threshold, self._bands, self._plans = model, searcher.threshold, bands, []
        seen_sizes = {}
        for truth in labelled:
            with Raster(truth.path, bands) as raster:
                check_size(truth, raster)
                pixel_size_m = (gsd_mm / 1000,) * 2 if gsd_mm else raster.pixel_size_m
                if not any_scale:
                    require_suitable(model, truth.path, pixel_size_m)
                length_px = model.length_px * truth.width / working_size(raster, pixel_size_m, model.gsd_m)[0]
                seen_sizes[truth.path] = working_size(raster, pixel_size_m, model.gsd_m, model.search_scale)
                self._plans.append((truth, length_px, plan_searches(searcher, raster, pixel_size_m)))
        self._ground = judge_files(model, seen_sizes, bands)

    def run(self) -> list[Case]:
        """A case for each image, in order."""

        def search(job: tuple[Path, Callable[[Raster], list[Detection]]]) -> list[Detection]:
            with Raster(job[0], self._bands) as raster:
                return job[1](raster)

        model, plans = self.model, self._plans
        jobs = [(truth.path, one) for truth, _, searches in plans for one in searches]
        with ThreadPoolExecutor(cores()) as threads:
            found = iter(list(tqdm(threads.map(search, jobs), "evaluating", len(jobs), leave=False, disable=None)))
        cases = [Case(truth, join_blocks(model, [next(found) for _ in own]), length) for truth, length, own in plans]
        _warn_of_other_sizes(model, cases)
        if self._ground.verdict == "unfamiliar":
            log.warning("warning: %s", self._ground.reason)
        return cases

    def scores(self, cases: Sequence[Case], border: float) -> dict[str, Any]:
        """All that this kind of model and these labels allow."""
        model = self.model
        scores = score_cases(cases, model.classes, self.threshold, border, outlines_measured(model, cases))
        scores["ground"] = self._ground.verdict
        return scores | score_boxes(cases, model.classes, border) if isinstance(model, Detector) else scores


def _warn_of_other_sizes(model: Model, cases: Sequence[Case]) -> None:
    """Labels can show a difference of scale that no resolution does. The scores are true, and this may be why."""
    if isinstance(model, Detector):
        return
    lengths = []
    for case in cases:
        boxes = extents([note for note in case.truth.annotations if note.kind != "point"], 0)
        lengths += ((boxes[:, 2:] - boxes[:, :2]).max(1) * model.length_px / case.length_px).tolist()
    if lengths and (fit := judge_length(float(np.median(lengths)), model.length_px)).verdict == "unsuited":
        log.warning("warning: %s; check --gsd-mm", fit.reason)
