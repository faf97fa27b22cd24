"""A sample of the imagery that fits in memory: random tiles, and a tile about each mark."""

import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import shapely

from lizardseg.errors import LabelError
from lizardseg.imagery import Pixels, Raster, Window
from lizardseg.labels import Annotation, LabelledImage
from lizardseg.labels.bodies import centres, check_size
from lizardseg.training.counter.few_clicks.clicks import Clicks

TILE_PX = 512
STRIP_PX = 4096  # the width of a tile in a file that decodes whole rows, where a narrow one would cost as much
MARK_TILE_PX, MARK_MARGIN_PX = 192, 64
MOST_MARKS = 1000  # of each of clicks, yeses and noes, that get a tile of their own
TRIES_PER_TILE = 30  # for a mosaic that is mostly nodata


@dataclass(frozen=True, eq=False)
class Tile:
    """Pixels at the networks' scale, from the window `source` of a file. Nodata is filled with the ground's colour.

    `truth` holds the marks on it, and `searched` the ground on which they are complete, both in its own pixels.
    """

    pixels: Pixels
    source: Window
    truth: LabelledImage
    searched: shapely.Geometry

    @property
    def scale(self) -> np.ndarray:
        """Its pixels to one of the file's, along x and y."""
        return np.array([self.truth.width / self.source.width, self.truth.height / self.source.height])

    def from_file(self, xy: np.ndarray) -> np.ndarray:
        return (xy - self.source[:2]) * self.scale

    def to_file(self, xy: np.ndarray) -> np.ndarray:
        return xy / self.scale + self.source[:2]


@dataclass(frozen=True)
class TileSample:
    """`marks` has a site (tile, x, y) for each marked place, on a tile that shows its surroundings.

    For each, `labels` has its class's number, or -1 where it is no animal, and `suggested` whether it is an answer.
    """

    tiles: tuple[Tile, ...]
    marks: np.ndarray
    labels: np.ndarray
    suggested: np.ndarray
    classes: tuple[str, ...]
    length_px: float

    @cached_property
    def megapixels(self) -> float:
        return sum(tile.truth.width * tile.truth.height for tile in self.tiles) / 1e6

    def digest(self) -> str:
        """Changes with any pixel or mark."""
        digest = hashlib.sha256(repr((self.classes, self.length_px)).encode())
        for array in (self.marks, self.labels, self.suggested, *(tile.pixels.rgb for tile in self.tiles)):
            digest.update(array.tobytes())
        for tile in self.tiles:
            digest.update(b"".join(shapely.to_wkb([tile.searched, *tile.truth.ignored])))
        return digest.hexdigest()


def sample_tiles(
    clicks: Clicks, megapixels: float, rng: np.random.Generator, most_marks: int = MOST_MARKS
) -> TileSample:
    """About so many `megapixels` at random, or all the imagery if it is smaller, and the marks' surroundings.

    Raises LabelError for a mark on nodata.
    """
    marked, marks = {image.path: image for image in clicks.marked}, _chosen_marks(clicks, rng, most_marks)
    tiles, rows = list[Tile](), list[tuple[float, ...]]()
    room_px = megapixels * 1e6
    for done, index in enumerate(rng.permutation(len(clicks.imagery))):
        path = clicks.imagery[index]
        if room_px <= 0 and path not in marks:
            continue
        with Raster(path, clicks.bands) as raster:
            image = marked.get(path) or LabelledImage(path, raster.width, raster.height)
            check_size(image, raster)
            cutter, first = _Cutter(raster, image, clicks), len(tiles)
            tiles += cutter.random_tiles(room_px / (len(clicks.imagery) - done), rng)
            room_px -= sum(tile.truth.width * tile.truth.height for tile in tiles[first:])
            for x, y, label, suggested in marks.get(path, ()):
                showing = (number for number in range(first, len(tiles)) if cutter.shows(tiles[number], x, y))
                if (number := next(showing, len(tiles))) == len(tiles):
                    tiles.append(cutter.tile_about(x, y))
                rows.append((number, *_on_ground(tiles[number], x, y), label, suggested))
    table = np.reshape(rows, (-1, 5))
    return TileSample(
        tuple(tiles), table[:, :3], table[:, 3].astype(int), table[:, 4] > 0, clicks.classes, clicks.seen_length_px
    )


def tiles_over(clicks: Clicks, path: Path, window: Window) -> tuple[Tile, ...]:
    """Tiles that cover a window of a file, and overlap by an animal's length. They hold no marks."""
    with Raster(path, clicks.bands) as raster:
        return tuple(_Cutter(raster, LabelledImage(path, raster.width, raster.height), clicks).tiles_over(window))


_Mark = tuple[float, float, int, bool]  # x and y in the file, the class's number or -1, and whether it is an answer


def _chosen_marks(clicks: Clicks, rng: np.random.Generator, most: int) -> dict[Path, list[_Mark]]:
    """By file: up to `most` each of the clicks, the yeses and the noes."""
    by_kind, classes = defaultdict[tuple[bool, bool], list[tuple[Path, _Mark]]](list), clicks.classes
    for image in clicks.marked:
        for note, (x, y) in zip(image.annotations, centres(image.annotations).tolist(), strict=True):
            by_kind[True, note.suggested].append((image.path, (x, y, classes.index(note.label), note.suggested)))
        by_kind[False, True] += [(image.path, (x, y, -1, True)) for x, y in image.rejected]
    chosen = defaultdict(list)
    for marks in by_kind.values():
        for index in np.sort(rng.permutation(len(marks))[:most]):
            path, mark = marks[index]
            chosen[path].append(mark)
    return dict(chosen)


def _on_ground(tile: Tile, x: float, y: float) -> np.ndarray:
    """A mark's place in a tile."""
    xy = tile.from_file(np.array([x, y])).clip(0.5, (tile.truth.width - 0.5, tile.truth.height - 0.5))
    if tile.pixels.valid is not None and not tile.pixels.valid[int(xy[1]), int(xy[0])]:
        raise LabelError(
            f"{tile.truth.path}: the mark at ({x:g}, {y:g}) px lies off the imagery, on nodata; "
            "check that the marks were made on this image, or remove that one"
        )
    return xy


class _Cutter:
    """Cuts tiles from one open file."""

    def __init__(self, raster: Raster, image: LabelledImage, clicks: Clicks) -> None:
        self._raster, self._image = raster, image
        self._size = clicks.seen_size(raster)
        self._scale = np.divide(self._size, (raster.width, raster.height))
        self._searched = clicks.searched.get(image.path, shapely.Polygon())
        self._animals = shapely.STRtree([note.shape for note in image.annotations])
        self._margin = clicks.seen_length_px / self._scale.min()

    def random_tiles(self, wanted_px: float, rng: np.random.Generator) -> list[Tile]:
        """Tiles with any ground on them, until they have `wanted_px` or the file runs out."""
        tiles, tries = list[Tile](), TRIES_PER_TILE * math.ceil(wanted_px / TILE_PX**2)
        for window in itertools.islice(self._shuffled_grid(rng), max(tries, 0)):
            tile = self._cut(window)
            if tile.pixels.valid is None or tile.pixels.valid.any():
                tiles.append(tile)
                if (wanted_px := wanted_px - window.width * window.height) <= 0:
                    break
        return tiles

    def _shuffled_grid(self, rng: np.random.Generator) -> Iterator[Window]:
        width, height = self._size
        across_px = STRIP_PX if self._raster.chunk[0] >= self._raster.width else TILE_PX
        columns, rows = max(round(width / across_px), 1), max(round(height / TILE_PX), 1)
        xs, ys = (np.linspace(0, side, cells + 1).astype(int) for side, cells in ((width, columns), (height, rows)))
        for cell in rng.permutation(columns * rows):
            row, column = divmod(int(cell), columns)
            yield Window(int(xs[column]), int(ys[row]), int(xs[column + 1]), int(ys[row + 1]))

    def shows(self, tile: Tile, x: float, y: float) -> bool:
        """Whether a tile holds the surroundings of a place in the file, as far as the file does."""
        reach = math.floor(MARK_MARGIN_PX / self._scale.max())
        around = Window(int(x), int(y), int(x), int(y)).grown(reach).clipped(self._raster.width, self._raster.height)
        return around.overlap(tile.source) == around

    def tiles_over(self, window: Window) -> Iterator[Tile]:
        seen = Window(*np.rint(np.multiply(window, np.tile(self._scale, 2))).astype(int).tolist())
        for cell in Window(0, 0, seen.width, seen.height).cells(TILE_PX, TILE_PX):
            part = cell.moved(seen.x0, seen.y0).overlap(seen).grown(math.ceil(self._margin * self._scale.min() / 2))
            yield self._cut(part.clipped(*self._size))

    def tile_about(self, x: float, y: float) -> Tile:
        column, row = np.clip(self._scale * (x, y), 0, self._size).astype(int).tolist()
        return self._cut(Window(column, row, column, row).grown(MARK_TILE_PX // 2).clipped(*self._size))

    def _cut(self, window: Window) -> Tile:
        source = Window(*np.rint(np.divide(window, np.tile(self._scale, 2))).astype(int).tolist())
        rgb, valid = self._raster.read(source, (window.width, window.height))
        if valid is not None:
            rgb = np.where(valid[..., None], rgb, np.array(cv2.mean(rgb, valid.astype(np.uint8))[:3], np.uint8))
        blank = LabelledImage(self._image.path, window.width, window.height)
        tile = Tile(Pixels(rgb, valid), source, blank, shapely.Polygon())
        near = shapely.box(*source).buffer(self._margin / 2, join_style="mitre")

        def moved(shapes: Sequence[shapely.Geometry]) -> list[shapely.Geometry]:
            return [shapely.transform(shape, tile.from_file) for shape in shapes if near.intersects(shape)]

        notes = [self._image.annotations[index] for index in np.sort(self._animals.query(near, "intersects"))]
        shapes = moved([note.shape for note in notes])
        rejected = moved(list(shapely.points(np.reshape(self._image.rejected, (-1, 2)))))
        truth = replace(
            blank,
            annotations=tuple(Annotation(n.label, n.kind, shape) for n, shape in zip(notes, shapes, strict=True)),
            ignored=tuple(moved(self._image.ignored)),
            rejected=tuple((point.x, point.y) for point in rejected),
        )
        return replace(tile, truth=truth, searched=shapely.transform(self._searched & near, tile.from_file))
