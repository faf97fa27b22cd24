"""Look twice: one cheap pass over all the pixels, then a close look at each candidate."""

from dataclasses import dataclass, replace

import numpy as np

from lizardseg.imagery import Pixels, Window
from lizardseg.models.folder import Model
from lizardseg.predict.detection import Detection
from lizardseg.predict.first_look import FirstLook, Scan
from lizardseg.predict.nms import suppress_duplicates
from lizardseg.predict.objects import probability_bytes
from lizardseg.predict.second_look import Blend, SecondLook
from lizardseg.predict.sharing import on_free_cores
from lizardseg.predict.tiles import SEAM_PX, Tile, cut_tile, margin_px, tile_cores, tile_step_px

PAINT_DEPTH = 1 / 8  # within this share of a window from a region's sides, the probability is the first look's


@dataclass(frozen=True)
class Found:
    """Detections down to the near misses, and on request the (H, W) uint8 probability of an animal."""

    detections: list[Detection]
    probability: np.ndarray | None = None


class Searcher:
    """A model's compiled networks, shared by any number of threads.

    `threshold` replaces the model's in deciding what counts, and a lower one keeps fainter detections. The search
    follows the model's own, so that a score is the same whatever is asked for. `exhaustive` makes the first look the
    paper's 32 passes a pixel, and averages every second look. `device` is for callers that must not use a GPU.
    """

    def __init__(
        self, model: Model, threshold: float | None = None, exhaustive: bool = False, device: str | None = None
    ) -> None:
        self.model, self.exhaustive = model, exhaustive
        self.threshold = model.threshold if threshold is None else threshold
        self.floor = model.decoding.near_miss * min(self.threshold, model.threshold)
        self._first, self._second = FirstLook(model, exhaustive, device), SecondLook(model, exhaustive, device)

    def search(self, pixels: Pixels, area: Window | None = None, probability: bool = False) -> Found:
        """The animals in `area` (default: everywhere).

        An animal on the edge of `area` can be found from both sides: apply `suppress_duplicates` across neighbours.
        """
        area = area or Window(0, 0, *pixels.rgb.shape[1::-1])
        picture = np.zeros((area.height, area.width), np.uint8) if probability else None

        def search_tile(core: Window) -> list[Detection]:
            if not (tile := cut_tile(pixels, core, margin_px(self.model))):
                return []
            scan = self._first.scan(tile, probability)
            blends = self._second.look(tile.rgb, scan)
            if picture is not None:
                picture[tile.core.moved(*tile.around[:2]).within(area)] = self._probability(tile, scan, blends)
            found = [d for blend in blends for d in self._second.animals(blend, scan, self.floor)]
            return [d.placed(*tile.around[:2]) for d in self._inside(found, tile)]

        by_tile = on_free_cores(search_tile, tile_cores(area, tile_step_px(self.model)))
        return Found(suppress_duplicates([d for found in by_tile for d in found], self.model.decoding), picture)

    def candidates(self, pixels: Pixels) -> np.ndarray:
        """(N, 3) rows of x, y and logit: what the first look passes on."""

        def scan_tile(core: Window) -> np.ndarray:
            tile = cut_tile(pixels, core, margin_px(self.model))
            return self._first.scan(tile).candidates + np.array([*tile.around[:2], 0]) if tile else np.empty((0, 3))

        everything = Window(0, 0, *pixels.rgb.shape[1::-1])
        return np.vstack(on_free_cores(scan_tile, tile_cores(everything, tile_step_px(self.model))))

    def _inside(self, found: list[Detection], tile: Tile) -> list[Detection]:
        """The detections that belong to a tile, cut to the image."""
        (height, width), edge_px = tile.rgb.shape[:2], self.model.decoding.edge_px
        # Further out, what was seen may be the mirror image of the margin.
        x0, y0, x1, y1 = tile.core.grown(SEAM_PX).overlap(Window(0, 0, width, height).grown(edge_px))
        found = [_within(d, width, height) for d in found if x0 < d.x < x1 and y0 < d.y < y1]
        length_px = self.model.length_px * self.model.search_scale
        found = [d for d in found if not _mostly_outside(d, width, height, length_px, edge_px)]
        return [d for d in found if tile.valid is None or tile.valid[int(d.y), int(d.x)]]

    def _probability(self, tile: Tile, scan: Scan, blends: list[Blend]) -> np.ndarray:
        """Over a tile's core: the second look's where it looked, and elsewhere the first's."""
        picture = probability_bytes(scan.maps, scan.area)
        for blend in blends:
            closer = probability_bytes(blend.maps, blend.area)
            for region in map(Window._make, blend.regions.tolist()):
                middle = region.grown(-round(PAINT_DEPTH * self.model.window_px)).overlap(tile.core)
                if min(middle.width, middle.height) > 0:
                    picture[middle.within(scan.area)] = closer[middle.within(blend.area)]
        core = picture[tile.core.within(scan.area)]
        return core if tile.valid is None else core * tile.valid[tile.core.slices]


def _mostly_outside(found: Detection, width: int, height: int, length_px: float, edge_px: int) -> bool:
    """Whether an edge leaves less than half of an animal, which is then the neighbouring image's to count."""
    x0, y0, x1, y1 = found.box
    cuts = ((min(found.x, width - found.x), x1 - x0), (min(found.y, height - found.y), y1 - y0))
    return any(gap < edge_px and depth < length_px / 2 for gap, depth in cuts)


def _within(found: Detection, width: int, height: int) -> Detection:
    """The part that is inside the image; the rest was seen in the mirror."""
    corners = np.vstack([np.reshape(found.box, (2, 2)), found.outline])
    if corners.min() >= 1 and (corners < (width - 1, height - 1)).all():
        return found
    x0, y0, x1, y1 = np.clip(found.box, 0, (width, height) * 2).tolist()
    x, y = np.clip((found.x, found.y), 0.5, (width - 0.5, height - 0.5)).tolist()
    return replace(found, x=x, y=y, box=(x0, y0, x1, y1), outline=found.outline.clip(0, (width, height)))
