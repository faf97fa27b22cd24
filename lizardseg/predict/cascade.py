"""Look twice: one cheap pass over all the pixels, then a close look at each candidate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from lizardseg.imagery import Pixels, Window
from lizardseg.models.folder import Look, Model
from lizardseg.predict.blending import Canvas, blend_tiles, cut
from lizardseg.predict.detection import Detection
from lizardseg.predict.nms import suppress_duplicates
from lizardseg.predict.objects import from_centres, from_mask, heat, logit, peaks, sigmoid
from lizardseg.predict.runtime import Maps, Network, load_network
from lizardseg.predict.tta import look, progressive_tta

HALO_PX = 32  # context that a first-look tile gets beyond the part that it answers for
GRID_PX = 8  # the first look's cell; second-look windows sit on this grid
SEAM_PX = 16  # how far beyond its edge an area is searched, so that no animal falls between two
EDGE_PX = 2  # a centre this near the image's edge is that of an animal joined to its own mirror image
HOPELESS = 0.9  # logits below the threshold; anything surer gets a second view, which also improves its outline
CLOSE_CALLS = (0.6, 0.3)  # after two and after four views, a logit this near the threshold gets as many again
NEAR_MISS = 0.4  # detections are kept for review down to this share of the threshold
BLEND_TILE_PX = 256


def margin_px(model: Model) -> int:
    """The context that a search needs around its area; a multiple of 16."""
    return -(-model.window_px // 32) * 16 + SEAM_PX


@dataclass(frozen=True)
class Found:
    """Detections down to the near misses, and on request the (H, W) uint8 probability of an animal."""

    detections: list[Detection]
    probability: np.ndarray | None = None


@dataclass(frozen=True)
class Glance:
    """The first look's heat map of an area."""

    logits: np.ndarray
    area: Window

    def at(self, window: Window) -> float:
        """The highest logit about the middle of a window."""
        x, y = ((window[axis] + window.width // 2 - self.area[axis]) // GRID_PX for axis in (0, 1))
        x, y = min(max(x, 0), self.logits.shape[1]), min(max(y, 0), len(self.logits))
        return float(self.logits[max(y - 2, 0) : y + 2, max(x - 2, 0) : x + 2].max())


class Searcher:
    """A model's compiled networks, shared by any number of threads.

    `threshold` replaces the model's. `exhaustive` makes the first look the paper's 32 passes a pixel, and averages
    every second look. `device` is for callers that must not use a GPU.
    """

    def __init__(
        self, model: Model, threshold: float | None = None, exhaustive: bool = False, device: str | None = None
    ) -> None:
        self.model, self.exhaustive, self._device = model, exhaustive, device
        self.threshold = model.threshold if threshold is None else threshold
        self.floor = NEAR_MISS * self.threshold
        self._gate = logit(min(model.gate, self.threshold))
        self._tile_px: int = model.config["predict"]["tile_px"]
        self._averaging: str = "always" if exhaustive else model.config["predict"]["averaging"]
        self._first_weight: float = model.config["predict"]["first_weight"] * ("second" in model.precision)
        masks_only = model.config["preset"] == "paper"
        # A mask peaks all over an animal and is read from the whole of a window, so its windows can lie further apart.
        self._spacing = model.window_px / (3 if masks_only and "second" not in model.precision else 6)
        self._scan = self._load("first", None if masks_only else "centres", self._tile_px)
        self._close = self._load("second" if "second" in model.precision else "first", None, model.window_px)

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
        for core, origin, part in self._tiles(pixels, area):
            view = None if picture is None else picture[origin[1] :, origin[0] :][: len(part), : part.shape[1]]
            places, glance = self._candidates(part, core, view)
            if valid is not None:
                places = places[valid[(places[:, 1] + origin[1]).astype(int), (places[:, 0] + origin[0]).astype(int)]]
            found += [
                d.placed(*origin) for group in self._groups(places) for d in self._decide(part, group, glance, view)
            ]
        # Further out, what was seen may be the mirror image of the margin.
        x0, y0, x1, y1 = area.grown(SEAM_PX).overlap(Window(0, 0, width, height).grown(EDGE_PX))
        found = [_within(d, width, height) for d in found if x0 < d.x < x1 and y0 < d.y < y1]
        found = [d for d in found if not _mostly_outside(d, width, height, self.model.length_px)]
        if valid is not None:
            found = [d for d in found if valid[int(d.y), int(d.x)]]
            picture = None if picture is None else picture * valid
        return Found(suppress_duplicates(found), None if picture is None else picture[area.slices])

    def candidates(self, pixels: Pixels) -> np.ndarray:
        """(N, 3) rows of x, y and logit: what the first look passes on."""
        tiles = self._tiles(pixels, Window(0, 0, *pixels.rgb.shape[1::-1]))
        return np.vstack(
            [np.empty((0, 3)), *(self._candidates(p, c, None)[0] + np.array([*o, 0]) for c, o, p in tiles)]
        )

    def _tiles(self, pixels: Pixels, area: Window) -> Iterator[tuple[Window, tuple[int, int], np.ndarray]]:
        """Each tile that has any valid pixel: its core within its pixels, their origin, and those pixels."""
        step = self._tile_px - 2 * HALO_PX
        height, width = pixels.rgb.shape[:2]
        for y in range(area.y0, area.y1, step):
            for x in range(area.x0, area.x1, step):
                core = Window(x, y, x + step, y + step).clipped(area.x1, area.y1)
                around = core.grown(max(self.model.window_px + SEAM_PX, BLEND_TILE_PX // 2)).clipped(width, height)
                part = pixels.rgb[around.slices]
                if pixels.valid is not None and not (valid := pixels.valid[around.slices]).all():
                    if not pixels.valid[core.slices].any():
                        continue
                    # The network has never seen the hard edge of a black or white void.
                    ground = np.full_like(part, cv2.mean(part, valid.astype(np.uint8))[:3])
                    part = cv2.copyTo(part, valid.astype(np.uint8), ground)
                yield core.moved(-around.x0, -around.y0), around[:2], part

    def _candidates(self, rgb: np.ndarray, core: Window, picture: np.ndarray | None) -> tuple[np.ndarray, Glance]:
        seen = Window(core.x0, core.y0, core.x0 - -core.width // 16 * 16, core.y0 - -core.height // 16 * 16)
        seen = seen.grown(HALO_PX)
        if self.exhaustive or picture is not None:
            maps = blend_tiles(self._whole, rgb, seen, BLEND_TILE_PX, BLEND_TILE_PX // 2, self.exhaustive)
            if picture is not None:
                picture[core.slices] = _as_bytes(maps, seen)[core.moved(-seen.x0, -seen.y0).slices]
        if not self.exhaustive:
            maps = look(self._scan, cut(rgb, seen))
        glance = Glance(heat(maps), seen)
        places = peaks(glance.logits, self._gate, GRID_PX) + np.array([seen.x0, seen.y0, 0])
        # Two tiles can place one peak a cell apart, each on the other's side, so each also looks a little beyond.
        near = core.grown(SEAM_PX)
        places = places[((places[:, :2] >= near[:2]) & (places[:, :2] < near[2:])).all(1)]
        places[:, :2] = places[:, :2].clip(0, np.array(rgb.shape[1::-1]) - 1)
        return places, glance

    def _groups(self, places: np.ndarray) -> list[list[Window]]:
        """Windows about the candidates, none needlessly near a surer one, grouped where they overlap."""
        side, windows = self.model.window_px, []
        corners = np.empty((0, 2), int)
        for window in map(self._window, places[np.argsort(-places[:, 2], kind="stable"), :2]):
            if not (np.abs(corners - window[:2]).max(1) <= self._spacing).any():
                windows.append(window)
                corners = np.vstack([corners, window[:2]])
        groups = np.arange(len(corners))
        for corner in corners:
            linked = groups[np.abs(corners - corner).max(1) < side * 3 / 4]
            groups[np.isin(groups, linked)] = linked.min()
        return [[windows[i] for i in np.flatnonzero(groups == group)] for group in np.unique(groups)]

    def _window(self, place: np.ndarray) -> Window:
        x, y = (round(value / GRID_PX) * GRID_PX for value in place.tolist())
        return Window(x, y, x, y).grown(self.model.window_px // 2)

    def _look_closely(self, rgb: np.ndarray, windows: list[Window], glance: Glance) -> list[tuple[Window, Maps]]:
        """The maps of each window, and of further windows on any animal that those show off their middles.

        The first look often gives touching animals one candidate between them.
        """
        side, threshold, seen = self.model.window_px, logit(self.threshold), []
        queue = list(windows)
        for number, window in enumerate(queue):
            # The first look knows the ground best, but takes any odd object for an animal: only its doubt counts.
            doubt = self._first_weight * min(glance.at(window), 0)
            means = progressive_tta(self._close, np.ascontiguousarray(cut(rgb, window)))
            for maps, margin in zip(means, (np.inf, *CLOSE_CALLS, 0), strict=True):
                logits = heat(maps) + doubt
                places = peaks(logits, threshold - HOPELESS, side // len(logits))
                offsets = np.abs(places[:, :2] - side / 2).max(1)
                close = (np.abs(places[offsets <= side / 4, 2] - threshold) < margin).any()
                if self._averaging == "never" or (self._averaging == "close" and not close):
                    break
            if "centres" in maps:
                maps["centres"][..., 0] += doubt
            seen.append((window, maps))
            for place in places[offsets < 0.42 * side, :2] + window[:2] if number < len(windows) else ():
                inside = ((place >= 0) & (place < rgb.shape[1::-1])).all()
                if inside and np.abs(np.array(queue)[:, :2] + side / 2 - place).max(1).min() > 1.2 * self._spacing:
                    queue.append(self._window(place))
        return seen

    def _decide(
        self, rgb: np.ndarray, windows: list[Window], glance: Glance, picture: np.ndarray | None
    ) -> list[Detection]:
        """Blend the close looks at one group of windows, and read the animals off the middles of them."""
        seen, floor, reach = self._look_closely(rgb, windows, glance), logit(self.floor), self.model.window_px // 4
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
            return [d.placed(area.x0, area.y0) for d in from_mask(maps["mask"], floor) if d.score >= self.floor]
        stride = area.height // len(maps["centres"])
        places = peaks(heat(maps), floor, stride)
        middles = (corners[:, :2] + corners[:, 2:]) / 2 - area[:2]
        places = places[(np.abs(places[:, None, :2] - middles).max(-1) <= reach).any(-1)]
        return [d.placed(area.x0, area.y0) for d in from_centres(maps, places, stride)]


def _as_bytes(maps: Maps, area: Window) -> np.ndarray:
    """The mask's probability from 0 to 255, or the heat map's where there is no mask."""
    logits = maps["mask"].max(-1) if "mask" in maps else cv2.resize(heat(maps), (area.width, area.height))
    return np.rint(255 * sigmoid(logits)).astype(np.uint8)


def _mostly_outside(found: Detection, width: int, height: int, length_px: float) -> bool:
    """Whether an edge leaves less than half of an animal, which is then the neighbouring image's to count."""
    x0, y0, x1, y1 = found.box
    cuts = ((min(found.x, width - found.x), x1 - x0), (min(found.y, height - found.y), y1 - y0))
    return any(gap < EDGE_PX and depth < length_px / 2 for gap, depth in cuts)


def _within(found: Detection, width: int, height: int) -> Detection:
    """The part that is inside the image; the rest was seen in the mirror."""
    x0, y0, x1, y1 = np.clip(found.box, 0, (width, height) * 2).tolist()
    x, y = np.clip((found.x, found.y), 0.5, (width - 0.5, height - 0.5)).tolist()
    return replace(found, x=x, y=y, box=(x0, y0, x1, y1), outline=found.outline.clip(0, (width, height)))
