"""The report's maps: the searched ground with its animals, their density and the habitats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import cv2
import numpy as np
import shapely

from lizardseg.imagery import Georef, encode_picture
from lizardseg.imagery.georef import LONLAT
from lizardseg.names import some_of
from lizardseg.survey.grouping import grouped
from lizardseg.survey.report.charts import round_step, ticks
from lizardseg.survey.report.gallery import MOST_PICTURED
from lizardseg.survey.report.habitats import Habitats
from lizardseg.survey.results import Candidate, Input, Results

MOST_SITES = 12
MOST_PICTURES = 6
_WIDTH_PX, _HEIGHT_PX = 1200, 1000
_MOST_MARKS = 3000  # Past this, animals are drawn into a picture, whose size does not grow with their number.
_MOST_OUTLINE_POINTS = 20_000
_SPECK_PX = 12  # An input that is drawn smaller than this gets a frame, so that it can be found.
_PAPER, _BARE, _FAILED = (244, 243, 239), (176, 178, 164), (226, 150, 135)
CLASS_COLOURS = ("#ffe100", "#00e5ff", "#7dff5a", "#ffffff", "#ff8a1f", "#4d8dff")


@dataclass
class Map:
    """One picture, and the layers over it as SVG paths in its pixels.

    `marks`: a path of dots for each colour, or else `dots`, a PNG. `bands`: the ground from each of `levels` to the
    next, in animals per hectare, or per megapixel of the input when `unit` is px. `scale`: the bar's length in `unit`
    and on the picture. `centre`: longitude and latitude; None for a picture with no position.
    `places`: animals that can be pointed at, and where. `failed`: whether it shows ground that could not be searched.
    `too_fine`: whether the habitats have too many edges to draw.
    """

    title: str
    width: int
    height: int
    jpeg: bytes
    unit: str
    scale: tuple[float, float]
    count: int
    centre: tuple[float, float] | None = None
    marks: dict[str, str] = field(default_factory=dict)
    dots: bytes | None = None
    levels: list[float] = field(default_factory=list)
    bands: list[str] = field(default_factory=list)
    smoothing: float = 0.0
    outlines: str = ""
    too_fine: bool = False
    failed: bool = False
    places: list[tuple[Candidate, float, float]] = field(default_factory=list)
    names: list[tuple[str, float, float]] = field(default_factory=list)


def class_colours(classes: Sequence[str]) -> dict[str, str]:
    return {label: CLASS_COLOURS[i % len(CLASS_COLOURS)] for i, label in enumerate(classes)}


def draw_maps(
    results: Results, animals: Sequence[Candidate], habitats: Habitats | None, pictured: Sequence[Candidate] = ()
) -> list[Map]:
    """A north-up map of each site, then the pictures with no position that hold the most animals.

    `pictured`: the animals in the gallery, which are always among a map's `places`.
    """
    by_image = grouped(animals, "image")
    # A frame can give all its ground to others, and keep an animal that only it found.
    searched = [
        item for item in results.inputs if by_image[item.image] or not item.searched.is_empty or _lost_ground(item)
    ]
    placed = [item for item in searched if item.georef]
    lonlat = np.array([item.georef.to_ground(_corners(item)) for item in searched if item.georef])
    maps, sheets = [], []
    if placed:
        lonlat[..., 0] = (lonlat[..., 0] - lonlat[0, 0, 0] + 180) % 360 - 180 + lonlat[0, 0, 0]
    sites = _sites(lonlat) if placed else []
    for number, site in enumerate(sites, 1):
        lon, lat = (lonlat[site].min((0, 1)) + lonlat[site].max((0, 1))) / 2
        degree_m = Georef(LONLAT, (1e-6, 0, lon, 0, -1e-6, lat, 0, 0, 1)).pixel_size_m(0, 0)
        to_m = np.multiply(degree_m, (1e6, -1e6))
        items = [placed[i] for i in site]
        sheet = _Sheet(
            results, items, (lonlat[site] - (lon, lat)) * to_m, _WIDTH_PX if len(sites) == 1 else _WIDTH_PX // 2
        )
        title = f"Site {number}: {some_of([item.image for item in items])}" if len(sites) > 1 else ""
        maps.append(sheet.draw(title, "m", by_image, pictured))
        sheets.append(sheet)
        maps[-1].centre = (lon + 180) % 360 - 180, lat
        if habitats:
            (step_x, step_y), (left, top) = sheet.pixel / to_m, sheet.origin / to_m + (lon, lat)
            _outline(maps[-1], habitats, Georef(LONLAT, (step_x, 0, left, 0, step_y, top, 0, 0, 1)))
    loose = sorted((item for item in searched if not item.georef), key=lambda item: -len(by_image[item.image]))
    loose = [item for item in loose[:MOST_PICTURES] if by_image[item.image]] or ([] if maps else loose[:1])
    width = _WIDTH_PX if len(maps) + len(loose) == 1 else _WIDTH_PX // 2
    for item in loose:
        sheet = _Sheet(results, [item], _corners(item)[None] * (item.gsd_m or 1), width)
        maps.append(sheet.draw(item.image, "m" if item.gsd_m else "px", by_image, pictured))
        sheets.append(sheet)
    for unit in ("m", "px"):
        _shade([(drawn, sheet) for drawn, sheet in zip(maps, sheets, strict=True) if drawn.unit == unit])
    return maps


def _lost_ground(item: Input) -> bool:
    """Whether it is known where an input lies that could not all be searched."""
    return bool(item.error and item.georef)


def _corners(item: Input) -> np.ndarray:
    """Those of the box round an input's searched ground, or round the input if it has none or lost some."""
    whole = item.searched.is_empty or _lost_ground(item)
    bounds = (0, 0, item.width_px, item.height_px) if whole else item.searched.bounds
    return shapely.get_coordinates(shapely.box(*bounds))[:4]


def _sites(lonlat: np.ndarray) -> list[np.ndarray]:
    """The indices of footprints, (N, 4, 2), in groups: parted by gaps that take up much of a map or dwarf them."""
    flat = lonlat * (math.cos(math.radians(lonlat[..., 1].mean())), 1)
    starts, ends = flat.min(1), flat.max(1)
    sites = [np.arange(len(flat))]
    while len(sites) < MOST_SITES:
        cuts = []
        for number, site in enumerate(sites):
            extent = (ends[site].max(0) - starts[site].min(0)).max()
            largest = (ends[site] - starts[site]).max()
            for axis in (0, 1) if len(site) > 1 else ():
                order = site[np.argsort(starts[site, axis])]
                gaps = starts[order[1:], axis] - np.maximum.accumulate(ends[order[:-1], axis])
                if gaps.max() > min(0.4 * extent, 3 * largest):
                    cuts.append((gaps.max(), number, np.split(order, [gaps.argmax() + 1])))
        if not cuts:
            break
        _, number, halves = max(cuts, key=lambda cut: cut[0])
        sites[number : number + 1] = halves
    return [np.sort(site) for site in sites]


class _Sheet:
    """A canvas on which inputs are laid, given where their corners lie in some flat unit, y pointing down."""

    def __init__(self, results: Results, items: list[Input], corners: np.ndarray, width: int) -> None:
        self.results, self.items = results, items
        low, high = corners.min((0, 1)), corners.max((0, 1))
        self.pixel = float(((high - low) / (width, width * _HEIGHT_PX / _WIDTH_PX)).max())
        self.width, self.height = width, max(math.ceil((high - low)[1] / self.pixel - 1e-6), width // 6)
        self.origin = (low + high - self.pixel * np.array([self.width, self.height])) / 2
        self.matrices = [
            cv2.getPerspectiveTransform(np.float32(_corners(item)), np.float32((quad - self.origin) / self.pixel))
            for item, quad in zip(items, corners, strict=True)
        ]
        self.rgb = np.tile(np.array(_PAPER, np.uint8), (self.height, self.width, 1))
        self.searched = np.zeros((self.height, self.width), np.uint8)
        self.quads = (corners - self.origin) / self.pixel
        self.density: np.ndarray | None = None

    def draw(self, title: str, unit: str, by_image: dict[str, list[Candidate]], pictured: Sequence[Candidate]) -> Map:
        places, animals = [], []
        self._lay_frames()
        for item, matrix in zip(self.items, self.matrices, strict=True):
            if not item.searched.is_empty:
                self._lay(item, matrix)
            places.append(_through(matrix, [(animal.x_px, animal.y_px) for animal in by_image[item.image]]))
            animals += by_image[item.image]
        xy = np.concatenate(places).clip(0, (self.width - 1e-3, self.height - 1e-3))
        bar = round_step(self.pixel * self.width / 10)
        jpeg = encode_picture(self.rgb, quality=72)
        drawn = Map(title, self.width, self.height, jpeg, unit, (bar, bar / self.pixel), len(xy))
        drawn.failed = any(map(_lost_ground, self.items))
        named = set(map(id, animals if len(animals) <= MOST_PICTURED else pictured))  # Faster than by value.
        drawn.places = [
            (animal, x, y) for animal, (x, y) in zip(animals, xy.round(1).tolist(), strict=True) if id(animal) in named
        ]
        if len(xy):
            self._mark(drawn, xy, np.array([animal.label for animal in animals]))
        if len(xy) > 1:
            self._smooth(drawn, xy)
        return drawn

    def _lay_frames(self) -> None:
        """What goes under the searched ground: the whole of each input that failed, and a frame round each speck."""
        speckled = len(self.items) * _SPECK_PX**2 < self.searched.size / 100  # Otherwise they show as a mass.
        for item, quad in zip(self.items, self.quads, strict=True):
            if speckled and np.ptp(quad, axis=0).max() < _SPECK_PX:
                middle = quad.mean(0).astype(int)
                cv2.rectangle(self.rgb, (middle - _SPECK_PX).tolist(), (middle + _SPECK_PX).tolist(), (90, 90, 90), 2)
            if _lost_ground(item):
                cv2.fillPoly(self.rgb, [np.int32(quad)], _FAILED)

    def _lay(self, item: Input, matrix: np.ndarray) -> None:
        """Paint an input's searched ground from its preview, or in a plain colour."""
        rings = [
            _through(matrix, shapely.get_coordinates(ring))
            for ring in shapely.get_rings(shapely.get_parts(item.searched))
        ]
        points = np.concatenate(rings)
        x0, y0 = np.floor(points.min(0)).astype(int).clip(0, (self.width - 1, self.height - 1))
        x1, y1 = (np.floor(points.max(0)).astype(int) + 1).clip(1, (self.width, self.height))
        mask = np.zeros((y1 - y0, x1 - x0), np.uint8)
        cv2.fillPoly(mask, [np.int32(ring - (x0, y0)) for ring in rings], 1)
        self.searched[y0:y1, x0:x1] |= mask
        path = self.results.folder / (item.preview or "")
        preview = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB) if path.is_file() else None
        if preview is None:
            preview = np.array([[_BARE]], np.uint8)
        x_min, y_min, x_max, y_max = item.searched.bounds
        needed = max(mask.shape) * max(item.width_px, item.height_px) / max(x_max - x_min, y_max - y_min)
        if (factor := int(max(preview.shape[:2]) / needed)) > 1:
            size = [max(side // factor, 1) for side in preview.shape[1::-1]]
            preview = cv2.resize(preview, size, interpolation=cv2.INTER_AREA)
        # OpenCV puts a pixel's centre, not its corner, at whole coordinates.
        sx, sy = item.width_px / preview.shape[1], item.height_px / preview.shape[0]
        warp = (
            [[1, 0, -x0 - 0.5], [0, 1, -y0 - 0.5], [0, 0, 1]] @ matrix @ [[sx, 0, sx / 2], [0, sy, sy / 2], [0, 0, 1]]
        )
        patch = cv2.warpPerspective(preview, warp, mask.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        cv2.copyTo(patch, mask, self.rgb[y0:y1, x0:x1])

    def _mark(self, drawn: Map, xy: np.ndarray, labels: np.ndarray) -> None:
        colours = class_colours(self.results.classes)
        if len(xy) <= _MOST_MARKS:
            for label, colour in colours.items():
                dots = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in xy[labels == label])
                drawn.marks[colour] = drawn.marks.get(colour, "") + dots
            return
        rgba = np.zeros((self.height, self.width, 4), np.uint8)
        for label, colour in colours.items():
            x, y = xy[labels == label].astype(int).T
            for dx, dy in np.ndindex((2, 2) if len(xy) < 10 * _MOST_MARKS else (1, 1)):
                rgba[np.maximum(y - dy, 0), np.maximum(x - dx, 0)] = [*bytes.fromhex(colour[1:]), 255]
        drawn.dots = encode_picture(rgba, ".png")

    def _smooth(self, drawn: Map, xy: np.ndarray) -> None:
        """A Gaussian kernel density, divided by the share of the kernel that was searched so that edges are not low."""
        cell = 6
        size = math.ceil(self.width / cell), math.ceil(self.height / cell)
        counts = np.histogram2d(xy[:, 1], xy[:, 0], size[::-1], [(0, self.height), (0, self.width)])[0]
        cover = cv2.resize(np.float32(self.searched), size, interpolation=cv2.INTER_AREA)
        sigma = max(math.sqrt(cover.sum()) * min(0.05, 0.12 * len(xy) ** (-1 / 6)), 1.0)
        counts, cover = (
            cv2.GaussianBlur(np.float32(grid), (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
            for grid in (counts, cover)
        )
        cell_area = self.width * self.height * self.pixel**2 / counts.size / (1e4 if drawn.unit == "m" else 1e6)
        density = cv2.resize(counts / np.maximum(cover, 1e-4), (self.width, self.height)) * self.searched / cell_area
        if density.any():
            self.density, drawn.smoothing = density, sigma * cell * self.pixel


def _shade(maps: list[tuple[Map, _Sheet]]) -> None:
    """Draw the densities of maps in one unit, all to the same scale of colours."""
    shaded = [(drawn, sheet.density, sheet.searched) for drawn, sheet in maps if sheet.density is not None]
    if not shaded:
        return
    peak = max(float(density.max()) for _, density, _ in shaded)
    mean = float(np.mean([density.sum() / searched.sum() for _, density, searched in shaded]))
    levels = _levels(peak, mean)
    for drawn, density, _ in shaded:
        contours = [
            cv2.findContours(np.uint8(density >= level), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0] for level in levels
        ]
        paths = [_path([cv2.approxPolyDP(ring, 0.8, True)[:, 0] for ring in rings]) for rings in contours]
        drawn.levels, drawn.bands = levels, [outer + inner for outer, inner in pairwise([*paths, ""])]


def _levels(peak: float, mean: float) -> list[float]:
    """Up to five round densities below the peak: in even steps, or by factors where one colony dwarfs the rest."""
    if peak < 8 * mean:
        return ticks(peak, 6)[1:-1]
    return sorted(level for level in {round_step(peak / 1.5**i) for i in range(12)} if level < peak)[-4:]


def _through(matrix: np.ndarray, xy: Sequence[tuple[float, float]] | np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(np.array([xy], float), matrix)[0] if len(xy) else np.empty((0, 2))


def _path(rings: Sequence[np.ndarray]) -> str:
    return "".join("M" + " ".join(f"{value:.0f}" for value in ring.ravel()) + "z" for ring in rings if len(ring) > 2)


def _outline(drawn: Map, habitats: Habitats, georef: Georef) -> None:
    """Add the habitats' edges, unless they are too fine to show, and name the largest patch of each."""
    names, _, shapes = habitats.divide(georef, drawn.width, drawn.height)
    rings = shapely.get_rings(shapely.get_parts(shapely.simplify(shapes, 0.7)))
    drawn.too_fine = bool(shapely.get_num_coordinates(rings).sum() > _MOST_OUTLINE_POINTS)
    if not drawn.too_fine:
        drawn.outlines = _path([shapely.get_coordinates(ring) for ring in rings])
        largest = {names[i]: shapes[i] for i in np.argsort(shapely.area(shapes)) if shapes[i].area > 2500}
        for name, shape in largest.items():
            drawn.names.append((name, *shapely.maximum_inscribed_circle(shape, 2).coords[0]))
