"""The second look: a larger network decides on each candidate, and looks again for as long as the call is close."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lizardseg.imagery import Window
from lizardseg.models.folder import Model
from lizardseg.predict.blending import Canvas, cut
from lizardseg.predict.detection import Detection
from lizardseg.predict.first_look import Scan
from lizardseg.predict.objects import from_centres, from_mask, heat, logit, peaks
from lizardseg.predict.regions import Cover, depths, hull, overlapping_groups
from lizardseg.predict.runtime import Maps, load_network
from lizardseg.predict.tta import VIEWS, View, mean_of_views

READ_DEPTH = 1 / 4  # animals are read only this share of a window's side from a region's sides, or deeper


class Glance(NamedTuple):
    """The mean `maps` of so many `views` of a region."""

    region: Window
    maps: Maps
    views: int


@dataclass(frozen=True)
class Blend:
    """The blended `maps` of overlapping `regions`, over the `area` that holds them."""

    area: Window
    maps: Maps
    regions: np.ndarray


class SecondLook:
    """A model's deciding network. `exhaustive` gives each candidate a window of its own, in all eight views."""

    def __init__(self, model: Model, exhaustive: bool, device: str | None) -> None:
        self._model, self._decoding = model, model.decoding
        predict, window_px = model.settings.predict, model.window_px
        self._averaging = "always" if exhaustive else predict.averaging
        self._first_weight = predict.first_weight if model.has_second_look else 0.0
        # A mask peaks all over an animal and is read from the whole of a window, so its windows can lie further apart.
        lone_mask = model.settings.masks_only and not model.has_second_look
        per_side = self._decoding.mask_windows_per_side if lone_mask else self._decoding.windows_per_side
        self._spacing_px = window_px / per_side
        self._cover = Cover(window_px, window_px / 2 - self._spacing_px, windows_only=exhaustive)
        self._flood_from = None if exhaustive else self._decoding.flood_from
        self._network = load_network(model, model.deciding_look, None, window_px, device)

    def look(self, rgb: np.ndarray, scan: Scan) -> list[Blend]:
        """What the network sees about a scan's candidates."""
        threshold = logit(self._model.threshold)
        surest, faint = self._surest_and_faint(scan, threshold)
        blends = self._look_at(rgb, scan, surest)
        # On ground that is new to it, the first look can pass on every pebble.
        if len(faint) and any(len(self._peaks(blend, scan, threshold)) for blend in blends):
            blends += self._look_at(rgb, scan, faint)
        return blends

    def _surest_and_faint(self, scan: Scan, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """The (x, y) of the candidates. None is faint unless they may be a flood."""
        ranked = scan.candidates[np.argsort(-scan.candidates[:, 2], kind="stable")]
        flood, sure = self._flood_from, np.count_nonzero(ranked[:, 2] >= threshold)
        # With many sure ones this is a colony, which costs less in one go.
        first = len(ranked) if flood is None or sure > flood else flood
        return ranked[:first, :2], ranked[first:, :2]

    def _look_at(self, rgb: np.ndarray, scan: Scan, xy: np.ndarray) -> list[Blend]:
        if not len(xy):
            return []
        regions = self._cover.of(xy)
        groups = overlapping_groups(regions, (1 - self._decoding.blend_within) * self._model.window_px)
        return [self._look_at_group(rgb, scan, group) for group in groups]

    def animals(self, blend: Blend, scan: Scan, floor: float) -> list[Detection]:
        """The detections with a score from `floor` up."""
        x0, y0, *_ = blend.area
        if "centres" not in blend.maps:
            # A mask's floor shapes its parts, and with them their scores.
            parts = from_mask(blend.maps["mask"], logit(self._decoding.near_miss * self._model.threshold))
            return [d.placed(x0, y0) for d in parts if d.score >= floor]
        if not len(found := self._peaks(blend, scan, logit(floor))):
            return []
        found = found[depths(found[:, :2], blend.regions) >= READ_DEPTH * self._model.window_px]
        stride = blend.area.height // len(blend.maps["centres"])
        return [d.placed(x0, y0) for d in from_centres(blend.maps, found - (x0, y0, 0), stride, self._decoding)]

    def _look_at_group(self, rgb: np.ndarray, scan: Scan, regions: np.ndarray) -> Blend:
        decoding, window_px, threshold = self._decoding, self._model.window_px, logit(self._model.threshold)
        glances: list[Glance] = []

        def glance_at(regions: np.ndarray, views: Sequence[View]) -> tuple[Blend, np.ndarray, np.ndarray]:
            """The blend of all glances so far, its peaks that may be animals, and their depths."""
            for region in map(Window._make, regions.tolist()):
                glances.append(Glance(region, mean_of_views(self._network, cut(rgb, region), views), len(views)))
            blend = self._blended(glances)
            found = self._peaks(blend, scan, threshold - decoding.tta_below)
            return blend, found, depths(found[:, :2], blend.regions)

        first_views = VIEWS if self._averaging == "always" else VIEWS[:1]
        blend, found, depth = glance_at(regions, first_views)
        if not len(found):
            return blend
        # The first look often gives touching animals one candidate between them.
        follow_from = (0.5 - decoding.follow_within) * window_px
        follow_to = window_px / 2 - decoding.follow_spacing * self._spacing_px
        inside = ((found[:, :2] >= 0) & (found[:, :2] < rgb.shape[1::-1])).all(1)
        if len(on_rim := found[inside & (depth > follow_from) & (depth < follow_to), :2]):
            blend, found, depth = glance_at(self._cover.of(on_rim), first_views)
        if self._averaging != "close":
            return blend
        margins = (decoding.tta_above or np.inf, *decoding.tta_margins)
        for views, margin in zip((VIEWS[1:2], VIEWS[2:4], VIEWS[4:]), margins, strict=True):
            close = found[(np.abs(found[:, 2] - threshold) < margin) & (depth >= READ_DEPTH * window_px), :2]
            if not len(close):
                break
            blend, found, depth = glance_at(self._cover.of(close), views)
        return blend

    def _blended(self, glances: list[Glance]) -> Blend:
        regions = np.array([glance.region for glance in glances])
        if len(glances) == 1:
            return Blend(glances[0].region, glances[0].maps, regions)
        area = Window(*hull(regions).tolist())
        canvas = Canvas(area, self._model.window_px / 2)
        for glance in glances:
            canvas.add(*glance)
        return Blend(area, canvas.maps(), regions)

    def _peaks(self, blend: Blend, scan: Scan, least: float) -> np.ndarray:
        """Rows of x, y and logit from `least` up."""
        logits = heat(blend.maps)
        found = peaks(logits, least, blend.area.height // len(logits))
        if len(found):
            found[:, :2] += blend.area[:2]
            # The first look knows the ground best, but takes any odd object for an animal: only its doubt counts.
            found[:, 2] += self._first_weight * np.minimum(scan.highest_near(found[:, :2], self._spacing_px), 0)
        return found[found[:, 2] >= least]
