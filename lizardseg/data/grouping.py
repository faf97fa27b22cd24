"""Keeping pieces that show the same ground on one side of a split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import shapely
from scipy import sparse

from lizardseg.compose.cutouts import Cutout
from lizardseg.data.likeness import carried, copies, thumbnail_of
from lizardseg.data.overlaps import Overlap, find_overlaps
from lizardseg.data.pieces import MIN_BLOCK_PX, Piece, cut_pieces, frames_of
from lizardseg.labels import LabelledImage

LARGEST_SHARE = 1 / 3  # Overlapping images with more of a set than this cannot be held out as one.
BLOCKS_ACROSS = 5  # a frame that is cut up so that a band of its ground can be held out
_RIM_PX = 1  # pieces that abut share no ground


def grouped_pieces(
    images: Sequence[LabelledImage],
    sizes: Sequence[tuple[int, int]],
    overlaps: Sequence[Overlap],
    point_length_px: float,
    block_px: int,
    groups_needed: int,
) -> list[Piece]:
    """As `cut_pieces`, but frames that overlap, directly or through others, are one group.

    A whole flight can be joined up like that. Its ground is then grouped in bands, which meet: see `without_shared`.
    """
    frames, links = _linked_frames(images, overlaps)
    joined = _components(list(frames.values()), links)
    if len(set(joined.values())) == len(joined):
        return cut_pieces(images, sizes, point_length_px, block_px, groups_needed)
    named = [replace(image, group=joined[frames[image.path]]) for image in images]
    weights = _weights([len(image.annotations) for image in images], [width * height for width, height in sizes])
    shares = defaultdict[str, float](float)
    for image, weight in zip(images, weights, strict=True):
        shares[joined[frames[image.path]]] += weight
    large = {joined[first] for first, second in links if first != second and shares[joined[first]] > LARGEST_SHARE}
    if not large and len(shares) >= groups_needed:
        return cut_pieces(named, sizes, point_length_px, block_px, groups_needed)

    pieces = []
    for image, size in zip(named, sizes, strict=True):
        side_px = int(min(max(max(size) / BLOCKS_ACROSS, MIN_BLOCK_PX), block_px))
        if len(shares) >= groups_needed and image.group not in large:
            pieces += cut_pieces([image], [size], point_length_px, block_px, groups_needed=1)
        elif max(size) <= 2 * MIN_BLOCK_PX:  # a tile stays whole, with the others of its frame
            tile = replace(image, group=frames[image.path])
            pieces += cut_pieces([tile], [size], point_length_px, block_px, groups_needed=1)
        else:
            pieces += cut_pieces([image], [size], point_length_px, side_px, groups_needed=2)
    return _regrouped(pieces, overlaps, groups_needed)


def _linked_frames(
    images: Sequence[LabelledImage], overlaps: Sequence[Overlap]
) -> tuple[dict[Path, str], list[tuple[str, str]]]:
    """Each file's frame, and the pairs of frames that overlap."""
    frames = dict(zip((image.path for image in images), frames_of(images), strict=True))
    return frames, [(frames[o.first], frames[o.second]) for o in overlaps if o.first in frames and o.second in frames]


def photo_groups(photos: Sequence[LabelledImage]) -> list[str]:
    """Each photo's group, which its copies and other views of its scene share."""
    frames, links = _linked_frames(photos, find_overlaps(photos, None))
    joined = _components(list(frames.values()), links)
    return [joined[frames[photo.path]] for photo in photos]


def cutout_groups(cutouts: Sequence[Cutout]) -> list[str]:
    """Each cut-out's group: its photo, with any copies of that, or of the cut-out's own file.

    Cut-outs are not compared by their looks, since one species gives many that are alike.
    """
    photos = {cutout.source: cutout.texture for cutout in cutouts if cutout.texture is not None}
    names, thumbnails = list(photos), [thumbnail_of(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)) for rgb in photos.values()]
    links = [(names[first], names[second]) for first, second, _ in copies(thumbnails)]
    first_with = dict[bytes, str]()
    links += [(c.source, first_with.setdefault(c.rgba.tobytes(), c.source)) for c in cutouts if c.texture is None]
    sources = [cutout.source for cutout in cutouts]
    joined = _components(sources, links)
    return [joined[source] for source in sources]


def _weights(animals: Sequence[int], pixels: Sequence[int]) -> np.ndarray:
    """Shares of the animals or, on empty ground, of the area."""
    amounts = np.array(animals if any(animals) else pixels, float)
    return amounts / amounts.sum()


def _graph(names: Sequence[str], links: Iterable[tuple[str, str]]) -> tuple[list[str], sparse.csr_array]:
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    rows, columns = np.reshape([(numbers[a], numbers[b]) for a, b in links], (-1, 2)).astype(np.int32).T
    graph = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(numbers),) * 2)
    return list(numbers), graph + graph.T


def _components(names: Sequence[str], links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each name, the first of those that it is linked to, directly or through others."""
    distinct, graph = _graph(names, links)
    _, numbers = sparse.csgraph.connected_components(graph, directed=False)
    firsts = dict[int, str]()
    return {name: firsts.setdefault(number, name) for name, number in zip(distinct, numbers.tolist(), strict=True)}


def _regrouped(pieces: Sequence[Piece], overlaps: Sequence[Overlap], bands: int) -> list[Piece]:
    """Groups that share ground become one or, where that would be too large, bands that share little."""
    groups = [piece.group for piece in pieces]
    links = [(first.group, second.group) for first, second in sharing_ground(pieces, overlaps)]
    joined, (names, graph) = _components(groups, links), _graph(groups, links)
    own, whole, passed = (defaultdict[str, float](float) for _ in range(3))
    for group, weight in zip(groups, _weights([len(p.hulls) for p in pieces], [p.pixels for p in pieces]), strict=True):
        own[group] += weight
        whole[joined[group]] += weight
    renamed = dict(joined)
    # This order sweeps the ground from one end to the other.
    for group in (names[number] for number in sparse.csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)):
        if whole[component := joined[group]] > LARGEST_SHARE:
            renamed[group] = f"{component}#{min(int(bands * (passed[component] + own[group] / 2)), bands - 1)}"
            passed[component] += own[group]
    return [replace(piece, group=renamed[piece.group]) for piece in pieces]


def sharing_ground(pieces: Sequence[Piece], overlaps: Sequence[Overlap]) -> list[tuple[Piece, Piece]]:
    """The pairs of pieces, from different images, that show any of the same ground."""
    by_file = defaultdict[Path, list[Piece]](list)
    for piece in pieces:
        by_file[piece.truth.path].append(piece)
    pairs = []
    for overlap in overlaps:
        if (firsts := by_file[overlap.first]) and (seconds := by_file[overlap.second]):
            here = carried(shapely.box(*np.array([piece.source for piece in firsts]).T), overlap.matrix)
            here = shapely.buffer(here, overlap.error_px - _RIM_PX, join_style="mitre")
            there = shapely.STRtree(shapely.box(*np.array([piece.source for piece in seconds]).T))
            pairs += [(firsts[i], seconds[j]) for i, j in there.query(here, "intersects").T.tolist()]
    return pairs


def without_shared(
    train: Sequence[Piece], held_out: Sequence[Piece], sharing: Sequence[tuple[Piece, Piece]]
) -> tuple[Piece, ...]:
    """The training pieces that share no ground with a held-out one."""
    held = set(held_out)
    seen = {piece for pair in sharing if not held.isdisjoint(pair) for piece in pair}
    return tuple(piece for piece in train if piece not in seen)
