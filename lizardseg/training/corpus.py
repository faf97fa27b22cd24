"""Everything that a training run learns from, read, checked, cached and split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from lizardseg.compose.cutouts import Cutout
from lizardseg.config import Config
from lizardseg.data.cache import Cache
from lizardseg.data.pieces import MIN_GROUPS, Piece, cut_pieces
from lizardseg.data.splits import assign_folds
from lizardseg.errors import ConfigError, LabelError
from lizardseg.imagery import Raster
from lizardseg.labels import LabelledImage
from lizardseg.labels.bodies import extents
from lizardseg.models.folder import Model
from lizardseg.predict.blocks import working_size

T = TypeVar("T")


@dataclass(frozen=True)
class Part:
    """Pieces of imagery, and cut-outs to paste on those of them that are ground."""

    pieces: tuple[Piece, ...]
    cutouts: tuple[Cutout, ...]


@dataclass(frozen=True)
class Corpus:
    """`folds` are (training, validation) pairs; `everything` is what a refit after cross-validation trains on.

    `length_px` is the typical animal's length and `longest_px` that of nearly the longest.
    """

    cache: Cache
    classes: tuple[str, ...]
    gsd_m: float | None
    length_px: float
    longest_px: float
    outlines: bool
    folds: list[tuple[Part, Part]]
    everything: Part


def resolve_gsd(
    images: Sequence[LabelledImage], config: Config, init: Model | None, bands: Sequence[int] | None
) -> tuple[float | None, list[tuple[int, int]]]:
    """The model's ground resolution, and each image's size at it."""
    given = (config.gsd_mm / 1000,) * 2 if config.gsd_mm else None
    known = []
    for image in images:
        with Raster(image.path, bands) as raster:
            known.append(given or raster.pixel_size_m)
    sides = sorted(float(np.sqrt(np.prod(size))) for size in known if size)
    gsd_m = (init and init.gsd_m) or (float(f"{sides[len(sides) // 2]:.4g}") if sides else None)
    return gsd_m, [working_size(image, size, gsd_m) for image, size in zip(images, known, strict=True)]


def build_corpus(
    labelled: Sequence[LabelledImage],
    valid: Sequence[LabelledImage],
    ground: Sequence[LabelledImage],
    cutouts: Sequence[Cutout],
    resolution: tuple[float | None, list[tuple[int, int]]],
    config: Config,
    init: Model | None,
    bands: Sequence[int] | None,
) -> Corpus:
    """`resolution` is what `resolve_gsd` gave for the labelled, validation and ground images, in that order."""
    images, (gsd_m, sizes) = [*labelled, *valid, *ground], resolution
    classes = tuple(sorted({note.label for i in labelled for note in i.annotations} | {c.label for c in cutouts}))
    if not classes:
        raise LabelError("the training labels hold no animals; add some, or use --photos or --animal with --ground")
    classes = init.classes if init and set(classes) <= set(init.classes) else classes
    if strange := {note.label for image in valid for note in image.annotations} - set(classes):
        raise LabelError(
            f"--valid has the classes {sorted(strange)}, but the training labels have only {list(classes)}"
        )
    if shared := {i.path.resolve() for i in valid} & {i.path.resolve() for i in (*labelled, *ground)}:
        raise LabelError(f"{min(shared)}: is in both the training data and --valid; leave it out of one")

    lengths = [np.linspace(*config.compose.length_px, len(cutouts))] if cutouts and config.compose.length_px else []
    for image, size in zip(labelled, sizes, strict=False):
        boxes = extents([note for note in image.annotations if note.kind != "point"], 0)
        lengths.append((boxes[:, 2:] - boxes[:, :2]).max(1) * size[0] / image.width)
    known = np.concatenate(lengths)
    if not len(known):  # the labels are only points
        known = np.linspace(*config.compose.length_px or (init.length_px if init else config.data.point_length_px,) * 2)
    length_px, longest_px = np.percentile(known, [50, 95]).tolist()

    size_of, needed = dict(zip((i.path for i in images), sizes, strict=True)), max(config.folds, MIN_GROUPS)
    own, held, bare = (
        cut_pieces(part, [size_of[i.path] for i in part], length_px, config.data.block_px, groups)
        for part, groups in ((labelled, 1 if valid else needed), (valid, 1), (ground, needed))
    )
    bare = [replace(piece, ground=bool(cutouts)) for piece in bare]
    cache = Cache([*own, *held, *bare], images, classes, length_px, bands, config.data.cache_dir)
    everything = Part((*own, *bare), tuple(cutouts))
    if valid and config.folds > 1:
        raise ConfigError("--valid and --folds both choose the validation data; give one of them (or --folds 1)")
    if valid:
        # Real animals measure recall, but false detections still need ground of their own.
        empty = _split([], bare, cutouts, config)[0][1].pieces if cutouts else ()
        rest = tuple(piece for piece in everything.pieces if piece not in empty)
        folds = [(Part(rest, tuple(cutouts)), Part((*held, *empty), ()))]
    else:
        folds = _split(own, bare, cutouts, config)
    outlines = bool(cutouts) or any(note.kind == "outline" for image in labelled for note in image.annotations)
    return Corpus(cache, classes, gsd_m, length_px, longest_px, outlines, folds, everything)


def _split(own: list[Piece], bare: list[Piece], cutouts: Sequence[Cutout], config: Config) -> list[tuple[Part, Part]]:
    count = config.folds if config.folds > 1 else MIN_GROUPS
    animals = [len(piece.hulls) for piece in own]
    folds = [
        assign_folds(groups, weights, count, config.seed, what)
        if len(set(groups)) > 1 or required
        else [-1] * len(groups)
        for groups, weights, what, required in (
            ([piece.group for piece in own], animals, "labelled frame or block", not cutouts),
            ([piece.group for piece in bare], [0] * len(bare), "piece of ground", bool(cutouts)),
            ([cutout.source for cutout in cutouts], [1] * len(cutouts), "photo", bool(cutouts)),
        )
    ]

    def part(fold: int, held: bool) -> Part:
        def pick(items: Sequence[T], numbers: Iterable[int]) -> tuple[T, ...]:
            return tuple(item for item, its in zip(items, numbers, strict=True) if (its == fold) == held)

        ground = pick(bare, folds[1])
        pieces, pasted = pick(own, folds[0]) + ground, pick(cutouts, folds[2]) if ground else ()
        if not pasted and not any(len(piece.hulls) for piece in pieces):
            raise LabelError(
                f"the animals lie in too few frames or blocks to split {count} ways; "
                "add labels, lower --folds or pass --valid"
            )
        return Part(pieces, pasted)

    return [(part(fold, False), part(fold, True)) for fold in range(config.folds)]
