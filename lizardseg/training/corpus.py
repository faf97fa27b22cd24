"""Everything that a training run learns from, read, checked, cached and split."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from lizardseg.compose.cutouts import Cutout
from lizardseg.config import Config
from lizardseg.data.cache import Cache
from lizardseg.data.grouping import cutout_groups, grouped_pieces, sharing_ground, without_shared
from lizardseg.data.overlaps import Overlap, find_overlaps, shows_same_animals
from lizardseg.data.pieces import MIN_GROUPS, Piece
from lizardseg.data.splits import assign_folds
from lizardseg.errors import ConfigError, LabelError
from lizardseg.imagery import Raster
from lizardseg.imagery.camera import photo_gsd_m
from lizardseg.labels import LabelledImage
from lizardseg.labels.bodies import measured_length
from lizardseg.models.folder import Model
from lizardseg.predict.blocks import working_size

log = logging.getLogger(__name__)
T = TypeVar("T")
LONGEST_PERCENTILE = 95
NEVER_HELD_OUT = -1  # in place of a fold's number


@dataclass(frozen=True)
class Part:
    """Pieces of imagery, and cut-outs to paste on those of them that are ground."""

    pieces: tuple[Piece, ...]
    cutouts: tuple[Cutout, ...]

    def describe(self, fine_tuned: bool) -> dict[str, float]:
        """As a training sample, for `Model.training`."""
        rendered = sum(cutout.source.startswith("rendered-") for cutout in self.cutouts)
        return {
            "images": len({piece.truth.path for piece in self.pieces}),
            "megapixels": round(sum(piece.source.width * piece.source.height for piece in self.pieces) / 1e6, 2),
            "animals": sum(len(piece.hulls) for piece in self.pieces),
            "cutouts": len(self.cutouts) - rendered,
            "rendered": rendered,
            "fine_tuned": fine_tuned,
        }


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
    gsd_by_height: bool = False

    @property
    def validates_outlines(self) -> bool:
        """Whether validation can give pixel scores."""
        held_out = (note for _, valid in self.folds for piece in valid.pieces for note in piece.truth.annotations)
        return self.outlines and all(note.kind == "outline" for note in held_out)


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
    classes = _classes(labelled, valid, cutouts, init)
    if shared := {i.path.resolve() for i in valid} & {i.path.resolve() for i in (*labelled, *ground)}:
        raise LabelError(f"{min(shared)}: is in both the training data and --valid; leave it out of one")
    if valid and config.folds > 1:
        raise ConfigError("--valid and --folds both choose the validation data; give one of them (or --folds 1)")
    size_of = {image.path: size for image, size in zip(images, sizes, strict=True)}
    lengths = _animal_lengths(labelled, sizes[: len(labelled)], cutouts, config, init)
    length_px, longest_px = np.percentile(lengths, [50, LONGEST_PERCENTILE]).tolist()

    def pieces_of(some: Sequence[LabelledImage], overlaps: Sequence[Overlap], groups_needed: int) -> list[Piece]:
        own_sizes = [size_of[image.path] for image in some]
        return grouped_pieces(some, own_sizes, overlaps, length_px, config.data.block_px, groups_needed)

    overlaps, ground_overlaps = find_overlaps([*labelled, *valid], bands), find_overlaps(ground, bands)
    groups_to_split = max(config.folds, MIN_GROUPS)
    labelled_pieces = pieces_of(labelled, (), 1) if valid else pieces_of(labelled, overlaps, groups_to_split)
    valid_pieces = pieces_of(valid, (), 1)
    ground_pieces = [replace(p, ground=bool(cutouts)) for p in pieces_of(ground, ground_overlaps, groups_to_split)]
    pieces = [*labelled_pieces, *valid_pieces, *ground_pieces]
    cache = Cache(pieces, images, classes, length_px, bands, config.data.cache_dir)

    if valid:
        overlaps = _showing_same_animals(overlaps, [*labelled, *valid], size_of, length_px)
    sharing = sharing_ground(pieces, [*overlaps, *ground_overlaps])
    everything = Part((*labelled_pieces, *ground_pieces), tuple(cutouts))
    if valid:
        # Real animals measure recall, but false detections still need ground of their own.
        held_ground: tuple[Piece, ...] = ()
        if cutouts:
            _, held_out = _split([], ground_pieces, cutouts, config, ())[0]
            held_ground = held_out.pieces
        rest = tuple(piece for piece in everything.pieces if piece not in held_ground)
        folds = [(Part(rest, tuple(cutouts)), Part((*valid_pieces, *held_ground), ()))]
    else:
        folds = _split(labelled_pieces, ground_pieces, cutouts, config, sharing)
    folds = [(_apart(train, held_out, sharing), held_out) for train, held_out in folds]
    outlines = bool(cutouts) or any(note.kind == "outline" for image in labelled for note in image.annotations)
    by_height = bool(gsd_m) and gsd_by_height(images, config, init)
    return Corpus(cache, classes, gsd_m, length_px, longest_px, outlines, folds, everything, by_height)


def _showing_same_animals(
    overlaps: Sequence[Overlap],
    images: Sequence[LabelledImage],
    size_of: Mapping[Path, tuple[int, int]],
    length_px: float,
) -> list[Overlap]:
    """Another visit to the training ground is a fair test, if the user chooses it. The same animals are not."""
    by_path = {image.path: image for image in images}

    def same(overlap: Overlap) -> bool:
        first, second = by_path[overlap.first], by_path[overlap.second]
        width, _ = size_of[second.path]
        return shows_same_animals(overlap, first, second, length_px * second.width / width)

    return list(filter(same, overlaps))


def _apart(train: Part, held_out: Part, sharing: Sequence[tuple[Piece, Piece]]) -> Part:
    """`train` less what shows held-out ground. Raises LabelError if that leaves no animals."""
    pieces = without_shared(train.pieces, held_out.pieces, sharing)
    if len(pieces) == len(train.pieces):
        return train
    cutouts = train.cutouts if any(piece.ground for piece in pieces) else ()
    if not (cutouts or any(len(piece.hulls) for piece in pieces)):
        raise LabelError(
            f"{held_out.pieces[0].truth.path}: the validation pictures show the same ground as all those to train on; "
            "label pictures of other ground too"
        )
    share = 1 - sum(piece.pixels for piece in pieces) / sum(piece.pixels for piece in train.pieces)
    log.info("Leaving out %.1f%% of the training imagery, which overlaps or copies the validation's.", 100 * share)
    return Part(pieces, cutouts)


def gsd_by_height(images: Sequence[LabelledImage], config: Config, init: Model | None) -> bool:
    """Whether the resolution that `resolve_gsd` gave rests on drones' recorded heights."""
    if init and init.gsd_by_height:
        return True
    return not config.gsd_mm and any(photo_gsd_m(image.path) for image in images)


def _classes(
    labelled: Sequence[LabelledImage], valid: Sequence[LabelledImage], cutouts: Sequence[Cutout], init: Model | None
) -> tuple[str, ...]:
    """Those of the training data, or all of a parent's if they are among them."""
    names = {note.label for image in labelled for note in image.annotations} | {cutout.label for cutout in cutouts}
    if not names:
        raise LabelError("the training labels hold no animals; add some, or use --photos or --animal with --ground")
    classes = init.classes if init and names <= set(init.classes) else tuple(sorted(names))
    if strange := {note.label for image in valid for note in image.annotations} - set(classes):
        raise LabelError(
            f"--valid has the classes {sorted(strange)}, but the training labels have only {list(classes)}"
        )
    return classes


def _animal_lengths(
    labelled: Sequence[LabelledImage],
    sizes: Sequence[tuple[int, int]],
    cutouts: Sequence[Cutout],
    config: Config,
    init: Model | None,
) -> np.ndarray:
    """In the model's pixels: those of the pasted and the labelled animals or, for points, those given or inherited."""
    given = config.compose.length_px
    lengths = [np.linspace(*given, len(cutouts))] if cutouts and given else []
    for image, (width, _) in zip(labelled, sizes, strict=True):
        drawn = [length for length in map(measured_length, image.annotations) if length]
        lengths.append(np.array(drawn) * width / image.width)
    if len(known := np.concatenate(lengths)):
        return known
    if given:
        return np.linspace(*given)
    if typical_px := init.length_px if init else config.data.point_length_px:
        return np.array([typical_px])
    raise ConfigError(
        "the labels are only points, which do not show the animals' length; give --length-px MIN MAX "
        "or --length-cm MIN MAX, or draw a box or a line from snout to tail on some"
    )


def _split(
    labelled: Sequence[Piece],
    ground: Sequence[Piece],
    cutouts: Sequence[Cutout],
    config: Config,
    sharing: Sequence[tuple[Piece, Piece]],
) -> list[tuple[Part, Part]]:
    """Each fold's training and validation parts. A single fold holds out one of `MIN_GROUPS` shares."""
    count, pasting = config.folds if config.folds > 1 else MIN_GROUPS, bool(cutouts)

    def assign(groups: list[str], weights: list[int], what: str, required: bool) -> Sequence[int]:
        if len(set(groups)) > 1 or required:
            return assign_folds(groups, weights, count, config.seed, what).tolist()
        return [NEVER_HELD_OUT] * len(groups)

    animals = [len(piece.hulls) for piece in labelled]
    labelled_folds = assign([piece.group for piece in labelled], animals, "labelled frame or block", not pasting)
    ground_folds = assign([piece.group for piece in ground], [0] * len(ground), "piece of ground", pasting)
    cutout_folds = assign(cutout_groups(cutouts) if cutouts else [], [1] * len(cutouts), "photo", pasting)

    def part(fold: int, held_out: bool) -> Part:
        def pick(items: Sequence[T], folds: Sequence[int]) -> tuple[T, ...]:
            return tuple(item for item, its in zip(items, folds, strict=True) if (its == fold) == held_out)

        own_ground = pick(ground, ground_folds)
        pieces = pick(labelled, labelled_folds) + own_ground
        pasted = pick(cutouts, cutout_folds) if own_ground else ()
        if not pasted and not any(len(piece.hulls) for piece in pieces):
            raise LabelError(
                f"the animals lie in too few frames or blocks to split {count} ways; "
                "add labels, lower --folds or pass --valid"
            )
        return Part(pieces, pasted)

    def animals_lost(fold: int) -> int:
        """To training, for showing the same ground as this fold's pieces."""
        held_out = [piece for piece, its in zip(labelled, labelled_folds, strict=True) if its == fold]
        rest = [piece for piece, its in zip(labelled, labelled_folds, strict=True) if its != fold]
        kept = without_shared(rest, held_out, sharing)
        return sum(len(piece.hulls) for piece in rest) - sum(len(piece.hulls) for piece in kept)

    chosen = list(range(config.folds))
    if config.folds == 1 and animals_lost(0):
        # A band at the end of a flight has fewer neighbours than one in its middle.
        occupied = {fold for fold, own in zip(labelled_folds, animals, strict=True) if own}
        chosen = [min(sorted(occupied), key=animals_lost)]
    return [(part(fold, held_out=False), part(fold, held_out=True)) for fold in chosen]
