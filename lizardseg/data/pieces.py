"""Labelled images cut into pieces of bounded size, at the model's resolution."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from lizardseg.imagery import Window
from lizardseg.labels import Annotation, LabelledImage
from lizardseg.labels.bodies import CIRCLE, bodies

MIN_GROUPS = 5
MIN_BLOCK_PX = 256
MOSAIC_PX = 10_000  # longer than any single frame
SPARSE_BLOCK_PX = 512  # for images that were only searched in places


@dataclass(frozen=True, eq=False)
class Piece:
    """Part of an image. `truth` is its labels in its own pixels, and `source` where it lies in the file's.

    `hulls` is (N, 32, 2): each animal's furthest point in 32 directions, which gives its box at any rotation.
    `ground` marks animal-free ground, on which cut-outs are pasted.
    """

    truth: LabelledImage
    source: Window
    group: str
    hulls: np.ndarray
    ground: bool = False

    @property
    def pixels(self) -> int:
        return self.truth.width * self.truth.height


def hull_points(points: np.ndarray) -> np.ndarray:
    return points[(points @ CIRCLE.T).argmax(0)].astype(np.float32)


def hulls_of(annotations: Sequence[Annotation], point_length_px: float) -> np.ndarray:
    """As `Piece.hulls`."""
    shapes = bodies(annotations, point_length_px)
    return np.reshape([hull_points(shapely.get_coordinates(shape)) for shape in shapes], (-1, len(CIRCLE), 2))


def frames_of(images: Sequence[LabelledImage]) -> list[str]:
    """Each image's source frame: the one that its labels name, else its file.

    Files named like `DJI_0018_03` are taken for tiles of `DJI_0018` if that still leaves enough frames: keeping
    strangers together costs nothing, while parting tiles of one frame would flatter the validation scores.
    """
    files = [image.group or str(image.path) for image in images]
    stems = [i.group or str(i.path.parent / re.sub(r"(?<=\w{4})[_-]\d+$", "", i.path.stem)) for i in images]
    largest = max(np.unique(stems, return_counts=True)[1], default=0)
    return stems if len(set(stems)) >= MIN_GROUPS and largest <= len(images) / 3 else files


def cut_pieces(
    images: Sequence[LabelledImage],
    sizes: Sequence[tuple[int, int]],
    point_length_px: float,
    block_px: int,
    groups_needed: int = MIN_GROUPS,
) -> list[Piece]:
    """Cut images, resampled to `sizes`, into pieces.

    A piece's `truth` names its frame. Its own group is that frame too or, for a mosaic or when there are too few
    frames to split, its spatial block.
    An animal belongs to the piece that holds its centre; any part of it in another piece is ignored there.
    """
    frames = frames_of(images)
    by_block = len(set(frames)) < groups_needed
    if by_block:
        even = math.sqrt(sum(w * h for w, h in sizes) / (4 * groups_needed))
        block_px = int(min(max(even, MIN_BLOCK_PX), block_px))
    pieces = []
    for image, size, frame in zip(images, sizes, frames, strict=True):
        for window, cell, truth in _cut(replace(image, group=frame), size, block_px, point_length_px):
            block = f"{image.path}@{cell}"
            hulls = hulls_of(truth.annotations, point_length_px)
            scales = (image.width / size[0], image.height / size[1]) * 2
            source = Window(*(round(value * scale) for value, scale in zip(window, scales, strict=True)))
            pieces.append(Piece(truth, source, block if by_block or max(size) > MOSAIC_PX else frame, hulls))
    return pieces


def _cut(
    image: LabelledImage, size: tuple[int, int], block_px: int, point_length_px: float
) -> Iterator[tuple[Window, tuple[int, int], LabelledImage]]:
    """Each piece's window, its block and its labels. Sparse pieces nest in the blocks that a whole image gets."""
    if size == (image.width, image.height) and max(size) <= block_px and image.searched is None:
        yield Window(0, 0, *size), (0, 0), image
        return
    scale = np.divide(size, (image.width, image.height))
    parts_across = 1 if image.searched is None else math.ceil(block_px / SPARSE_BLOCK_PX)
    xs, ys = (
        np.unique(np.linspace(0, n, parts_across * math.ceil(n / block_px) + 1).round().astype(int)) for n in size
    )
    shapes = _moved([note.shape for note in image.annotations], scale, 0)
    notes = [replace(note, shape=shape) for note, shape in zip(image.annotations, shapes, strict=True)]
    owners: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, (x0, y0, x1, y1) in enumerate(shapely.bounds(shapes).reshape(-1, 4)):
        column, row = (int(np.searchsorted(e[1:-1], c, "right")) for e, c in ((xs, (x0 + x1) / 2), (ys, (y0 + y1) / 2)))
        owners[column, row].append(index)
    unsure = shapely.STRtree([*bodies(notes, point_length_px), *_moved(image.ignored, scale, 0)])
    searched = shapely.STRtree(_moved([shapely.box(*w) for w in image.searched or ()], scale, 0))
    rejected = np.reshape(image.rejected, (-1, 2)) * scale
    for row, column in np.ndindex(len(ys) - 1, len(xs) - 1):
        window = Window(*(int(v) for v in (xs[column], ys[row], xs[column + 1], ys[row + 1])))
        box, corner, own = shapely.box(*window), -np.array(window[:2]), owners[column, row]
        parts = _moved(shapely.intersection(searched.geometries[searched.query(box, "intersects")], box), 1, corner)
        known = tuple(Window(*np.rint(part.bounds).astype(int).tolist()) for part in parts if part.area)
        if image.searched is None or known:
            inside = ((rejected >= window[:2]) & (rejected < window[2:])).all(1)
            yield (
                window,
                (column // parts_across, row // parts_across),
                replace(
                    image,
                    width=window.width,
                    height=window.height,
                    annotations=tuple(
                        Annotation(notes[i].label, notes[i].kind, shape)
                        for i, shape in zip(own, _moved(shapes[own], 1, corner), strict=True)
                    ),
                    searched=known or None,
                    ignored=tuple(
                        _moved(unsure.geometries[np.setdiff1d(unsure.query(box), own).astype(int)], 1, corner)
                    ),
                    rejected=tuple(map(tuple, (rejected[inside] + corner).tolist())),
                ),
            )


def _moved(
    shapes: Sequence[shapely.Geometry] | np.ndarray, scale: np.ndarray | float, shift: np.ndarray | float
) -> np.ndarray:
    return shapely.transform(np.array(shapes, object), lambda xy: xy * scale + shift)
