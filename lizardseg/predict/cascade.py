"""Look twice: one cheap pass over all the pixels, then a close look at each candidate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike

from lizardseg.imagery import Pixels, Window
from lizardseg.models.folder import Look, Model
from lizardseg.predict.blending import Canvas, blend_tiles, cut
from lizardseg.predict.detection import Detection
from lizardseg.predict.nms import suppress_duplicates
from lizardseg.predict.objects import from_centres, from_mask, heat, logit, peaks, sigmoid
from lizardseg.predict.runtime import Maps, Network, load_network
from lizardseg.predict.tta import look, progressive_tta

GRID_PX = 8  # the first look's cell; second-look windows sit on this grid
STRIDE_PX = 16  # the sides of a network's input are multiples of this
SEAM_PX = 16  # how far beyond its edge an area is searched, so that no animal falls between two
BLEND_TILE_PX = 256


def margin_px(model: Model) -> int:
    """The context that a search needs around its area; a multiple of 16."""
    return round_up(model.window_px / 2) + SEAM_PX


def round_up(length_px: float) -> int:
    """To a side that the networks take."""
    return math.ceil(length_px / STRIDE_PX) * STRIDE_PX


@dataclass(frozen=True)
class Found:
    """Detections down to the near misses, and on request the (H, W) uint8 probability of an animal."""

    detections: list[Detection]
    probability: np.ndarray | None = None


@dataclass(frozen=True)
class HeatMap:
    """The first look's logits over an area, one for each cell of the grid."""

    logits: np.ndarray
    area: Window

    def at(self, window: Window) -> float:
        """The highest logit in the four by four cells about the middle of a window."""
        rows, columns = self.logits.shape
        column = (window.x0 + window.width // 2 - self.area.x0) // GRID_PX
        row = (window.y0 + window.height // 2 - self.area.y0) // GRID_PX
        column, row = min(max(column, 0), columns), min(max(row, 0), rows)
        return float(self.logits[max(row - 2, 0) : row + 2, max(column - 2, 0) : column + 2].max())


@dataclass(frozen=True)
class Tile:
    """`rgb` is the part of a picture that lies in `around`. The tile answers for `core`, given in `rgb`'s pixels."""

    rgb: np.ndarray
    around: Window
    core: Window


class Searcher:
    """A model's compiled networks, shared by any number of threads.

    `threshold` replaces the model's in deciding what counts, and a lower one keeps fainter detections. The search
    follows the model's own, so that a score is the same whatever is asked for. `exhaustive` makes the first look the
    paper's 32 passes a pixel, and averages every second look. `device` is for callers that must not use a GPU.
    """

    def __init__(
        self, model: Model, threshold: float | None = None, exhaustive: bool = False, device: str | None = None
    ) -> None:
        self.model, self.exhaustive, self._device = model, exhaustive, device
        self.threshold = model.threshold if threshold is None else threshold
        self._decoding = decoding = model.decoding
        self.floor = decoding.near_miss * min(self.threshold, model.threshold)
        self._gate = logit(min(model.gate, model.threshold))
        predict, masks_only = model.settings.predict, model.settings.preset == "paper"
        self._tile_px = predict.tile_px
        self._averaging = "always" if exhaustive else predict.averaging
        self._first_weight = predict.first_weight if model.has_second_look else 0.0
        # A mask peaks all over an animal and is read from the whole of a window, so its windows can lie further apart.
        lone_mask = masks_only and not model.has_second_look
        self._spacing = model.window_px / (decoding.mask_windows_per_side if lone_mask else decoding.windows_per_side)
        self._scan = self._load("first", None if masks_only else "centres", self._tile_px)
        self._close = self._load(model.deciding_look, None, model.window_px)

    def _load(self, name: Look, only: str | None, usual_px: int) -> Network:
        return load_network(self.model, name, only, usual_px, self._device)

    @cached_property
    def _whole(self) -> Network:
        return self._load("first", None, BLEND_TILE_PX)

    def search(self, pixels: Pixels, area: Window | None = None, probability: bool = False) -> Found:
        """The animals in `area` (default: everywhere), which starts on a multiple of 16.

        An animal on the edge of `area` can be found from both sides: apply `suppress_duplicates` across neighbours.
        """
        rgb, valid = pixels
        height, width = rgb.shape[:2]
        area = area or Window(0, 0, width, height)
        picture = np.zeros((height, width), np.uint8) if probability else None
        found: list[Detection] = []
        for tile in self._tiles(pixels, area):
            x0, y0 = tile.around.x0, tile.around.y0
            view = None if picture is None else picture[tile.around.slices]
            candidates, heat_map = self._first_look(tile, view)
            if valid is not None:
                columns, rows = (candidates[:, :2] + (x0, y0)).astype(int).T
                candidates = candidates[valid[rows, columns]]
            for group in self._overlapping(self._windows(candidates)):
                found += [d.placed(x0, y0) for d in self._decide(tile.rgb, group, heat_map, view)]
        found = self._inside(found, area, width, height)
        if valid is not None:
            found = [d for d in found if valid[int(d.y), int(d.x)]]
            picture = None if picture is None else picture * valid
        return Found(suppress_duplicates(found, self._decoding), None if picture is None else picture[area.slices])

    def candidates(self, pixels: Pixels) -> np.ndarray:
        """(N, 3) rows of x, y and logit: what the first look passes on."""
        height, width = pixels.rgb.shape[:2]
        rows = [np.empty((0, 3))]
        for tile in self._tiles(pixels, Window(0, 0, width, height)):
            candidates, _ = self._first_look(tile, None)
            rows.append(candidates + np.array([tile.around.x0, tile.around.y0, 0]))
        return np.vstack(rows)

    def _inside(self, found: list[Detection], area: Window, width: int, height: int) -> list[Detection]:
        """The detections that belong to `area`, cut to the image."""
        edge_px = self._decoding.edge_px
        # Further out, what was seen may be the mirror image of the margin.
        x0, y0, x1, y1 = area.grown(SEAM_PX).overlap(Window(0, 0, width, height).grown(edge_px))
        found = [_within(d, width, height) for d in found if x0 < d.x < x1 and y0 < d.y < y1]
        length_px = self.model.length_px * self.model.search_scale
        return [d for d in found if not _mostly_outside(d, width, height, length_px, edge_px)]

    def _tiles(self, pixels: Pixels, area: Window) -> Iterator[Tile]:
        """The tiles that have any valid pixel."""
        step = self._tile_px - 2 * self._decoding.halo_px
        context_px = max(self.model.window_px + SEAM_PX, BLEND_TILE_PX // 2)
        height, width = pixels.rgb.shape[:2]
        for y in range(area.y0, area.y1, step):
            for x in range(area.x0, area.x1, step):
                core = Window(x, y, x + step, y + step).clipped(area.x1, area.y1)
                around = core.grown(context_px).clipped(width, height)
                rgb = pixels.rgb[around.slices]
                if pixels.valid is not None and not (valid := pixels.valid[around.slices]).all():
                    if not pixels.valid[core.slices].any():
                        continue
                    # The network has never seen the hard edge of a black or white void.
                    ground = np.full_like(rgb, cv2.mean(rgb, valid.astype(np.uint8))[:3])
                    rgb = cv2.copyTo(rgb, valid.astype(np.uint8), ground)
                yield Tile(rgb, around, core.moved(-around.x0, -around.y0))

    def _first_look(self, tile: Tile, picture: np.ndarray | None) -> tuple[np.ndarray, HeatMap]:
        """A tile's candidates, as rows of x, y and logit, and its heat map. Fills the tile's core in `picture`."""
        rgb, core = tile.rgb, tile.core
        padded = Window(core.x0, core.y0, core.x0 + round_up(core.width), core.y0 + round_up(core.height))
        seen = padded.grown(self._decoding.halo_px)
        if self.exhaustive or picture is not None:
            maps = blend_tiles(self._whole, rgb, seen, BLEND_TILE_PX, BLEND_TILE_PX // 2, self.exhaustive)
            if picture is not None:
                picture[core.slices] = _as_bytes(maps, seen)[core.moved(-seen.x0, -seen.y0).slices]
        if not self.exhaustive:
            maps = look(self._scan, cut(rgb, seen))
        heat_map = HeatMap(heat(maps), seen)
        candidates = peaks(heat_map.logits, self._gate, GRID_PX) + np.array([seen.x0, seen.y0, 0])
        # Two tiles can place one peak a cell apart, each on the other's side, so each also looks a little beyond.
        near, xy = core.grown(SEAM_PX), candidates[:, :2]
        candidates = candidates[((xy >= (near.x0, near.y0)) & (xy < (near.x1, near.y1))).all(1)]
        height, width = rgb.shape[:2]
        candidates[:, :2] = candidates[:, :2].clip(0, (width - 1, height - 1))
        return candidates, heat_map

    def _windows(self, candidates: np.ndarray) -> list[Window]:
        """Windows about the candidates, surest first, none needlessly near a surer one."""
        xy, logits = candidates[:, :2], candidates[:, 2]
        windows, corners = [], np.empty((0, 2), int)
        for window in map(self._window, xy[np.argsort(-logits, kind="stable")]):
            corner = (window.x0, window.y0)
            if not (_axis_distances(corners, corner) <= self._spacing).any():
                windows.append(window)
                corners = np.vstack([corners, corner])
        return windows

    def _overlapping(self, windows: list[Window]) -> list[list[Window]]:
        """The windows in groups that overlap, directly or through others."""
        corners = np.array([(window.x0, window.y0) for window in windows])
        groups = np.arange(len(windows))
        for corner in corners:
            linked = groups[_axis_distances(corners, corner) < self.model.window_px * self._decoding.blend_within]
            groups[np.isin(groups, linked)] = linked.min()
        return [[windows[i] for i in np.flatnonzero(groups == group)] for group in np.unique(groups)]

    def _window(self, xy: np.ndarray) -> Window:
        x, y = (round(value / GRID_PX) * GRID_PX for value in xy.tolist())
        return Window(x, y, x, y).grown(self.model.window_px // 2)

    def _second_look(self, rgb: np.ndarray, window: Window, heat_map: HeatMap) -> tuple[Maps, np.ndarray]:
        """A window's maps, averaged over more views while the call is close, and the (x, y) of the peaks to follow."""
        side, threshold, decoding = self.model.window_px, logit(self.model.threshold), self._decoding
        # The first look knows the ground best, but takes any odd object for an animal: only its doubt counts.
        doubt = self._first_weight * min(heat_map.at(window), 0)
        means = progressive_tta(self._close, np.ascontiguousarray(cut(rgb, window)))
        for maps, margin in zip(means, (np.inf, *decoding.tta_margins, 0), strict=True):
            logits = heat(maps) + doubt
            found = peaks(logits, threshold - decoding.tta_below, side // len(logits))
            xy, peak_logits = found[:, :2], found[:, 2]
            off_middle = _axis_distances(xy, side / 2)
            close = (np.abs(peak_logits[off_middle <= side / 4] - threshold) < margin).any()
            if self._averaging == "never" or (self._averaging == "close" and not close):
                break
        if "centres" in maps:
            maps["centres"][..., 0] += doubt
        return maps, xy[off_middle < decoding.follow_within * side] + (window.x0, window.y0)

    def _look_closely(self, rgb: np.ndarray, windows: list[Window], heat_map: HeatMap) -> list[tuple[Window, Maps]]:
        """The maps of each window, and of further windows on any animal that those show off their middles.

        The first look often gives touching animals one candidate between them.
        """
        height, width = rgb.shape[:2]
        least_px = self._decoding.follow_spacing * self._spacing
        seen, further = [], list[Window]()
        for window in windows:
            maps, animals = self._second_look(rgb, window, heat_map)
            seen.append((window, maps))
            for xy in animals:
                inside = 0 <= xy[0] < width and 0 <= xy[1] < height
                if inside and _axis_distances(_middles(windows + further), xy).min() > least_px:
                    further.append(self._window(xy))
        return seen + [(window, self._second_look(rgb, window, heat_map)[0]) for window in further]

    def _decide(
        self, rgb: np.ndarray, windows: list[Window], heat_map: HeatMap, picture: np.ndarray | None
    ) -> list[Detection]:
        """Blend the close looks at one group of windows, and read the animals off the middles of them."""
        seen = self._look_closely(rgb, windows, heat_map)
        floor, reach = logit(self.floor), self.model.window_px // 4
        if picture is None and all(heat(maps).max() < floor for _, maps in seen):
            return []
        windows = [window for window, _ in seen]
        corners = np.array(windows)
        canvas = Canvas(Window(*corners[:, :2].min(0).tolist(), *corners[:, 2:].max(0).tolist()))
        for window, maps in seen:
            canvas.add(window, maps)
        maps, area = canvas.maps(), canvas.area
        if picture is not None:
            values = _as_bytes(maps, area)
            for window in windows:
                middle = window.grown(-reach // 2).clipped(picture.shape[1], picture.shape[0])
                picture[middle.slices] = values[middle.moved(-area.x0, -area.y0).slices]
        if "centres" not in maps:
            # A mask's floor shapes its parts, and with them their scores.
            parts = from_mask(maps["mask"], logit(self._decoding.near_miss * self.model.threshold))
            return [d.placed(area.x0, area.y0) for d in parts if d.score >= self.floor]
        stride = area.height // len(maps["centres"])
        found = peaks(heat(maps), floor, stride)
        middles = _middles(windows) - (area.x0, area.y0)
        central = (_axis_distances(found[:, None, :2], middles) <= reach).any(-1)
        return [d.placed(area.x0, area.y0) for d in from_centres(maps, found[central], stride, self._decoding)]


def _axis_distances(points: np.ndarray, other: ArrayLike) -> np.ndarray:
    """The larger of the distances along x and along y, which suits square windows."""
    return np.abs(points - other).max(-1)


def _middles(windows: list[Window]) -> np.ndarray:
    corners = np.array(windows)
    return (corners[:, :2] + corners[:, 2:]) / 2


def _as_bytes(maps: Maps, area: Window) -> np.ndarray:
    """The mask's probability from 0 to 255, or the heat map's where there is no mask."""
    logits = maps["mask"].max(-1) if "mask" in maps else cv2.resize(heat(maps), (area.width, area.height))
    return np.rint(255 * sigmoid(logits)).astype(np.uint8)


def _mostly_outside(found: Detection, width: int, height: int, length_px: float, edge_px: int) -> bool:
    """Whether an edge leaves less than half of an animal, which is then the neighbouring image's to count."""
    x0, y0, x1, y1 = found.box
    cuts = ((min(found.x, width - found.x), x1 - x0), (min(found.y, height - found.y), y1 - y0))
    return any(gap < edge_px and depth < length_px / 2 for gap, depth in cuts)


def _within(found: Detection, width: int, height: int) -> Detection:
    """The part that is inside the image; the rest was seen in the mirror."""
    x0, y0, x1, y1 = np.clip(found.box, 0, (width, height) * 2).tolist()
    x, y = np.clip((found.x, found.y), 0.5, (width - 0.5, height - 0.5)).tolist()
    return replace(found, x=x, y=y, box=(x0, y0, x1, y1), outline=found.outline.clip(0, (width, height)))
