"""What a detector learns from: its pictures at the network's scale, and the animals cut out of them."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import shapely.affinity

from lizardseg.compose.cutouts import Cutout, shrink
from lizardseg.compose.extract import Segment, box_of, cut_animals, cuttable
from lizardseg.config import load_config
from lizardseg.data.cache import Cache
from lizardseg.data.pieces import Piece
from lizardseg.errors import LabelError
from lizardseg.files import PathLike
from lizardseg.labels import LabelledImage
from lizardseg.labels.bodies import extents
from lizardseg.labels.parsing.entries import UNNAMED
from lizardseg.models.detector_config import DetectorConfig
from lizardseg.models.folder import Model
from lizardseg.models.ground import GroundDescription
from lizardseg.predict.familiarity import DESCRIBED_PATCHES, describe_ground
from lizardseg.predict.patches import patches_of_files
from lizardseg.training.corpus import Corpus, build_corpus, resolve_gsd

log = logging.getLogger(__name__)
CLOSE_UP = 1 / 6  # with no ground resolution, pictures are seen whole if animals take up this much of them
TILED_LENGTH_PX = (48, 72)  # in tiles, the typical animal is zoomed to within these lengths
MOST_ZOOM = 4
MOST_CUTOUTS = 2000
SNUG = 0.7  # a mask that spans less of its box, either way, has lost part of the animal


@dataclass(frozen=True)
class Material:
    """Pieces at the network's scale. `config` has the view decided; the last three fields are as in `Detector`."""

    config: DetectorConfig
    corpus: Corpus
    train: list[Piece]
    held: list[Piece]
    backgrounds: list[Piece]
    zoom: float
    picture_px: int
    ground: GroundDescription | None


def prepare(
    labelled: Sequence[LabelledImage],
    valid: Sequence[LabelledImage],
    backgrounds: Sequence[LabelledImage],
    config: DetectorConfig,
    parent: Model | None,
) -> Material:
    """Choose the view and the scale, then cache and split. Raises LabelError if there are no boxes or outlines."""
    boxes = [extents([note for note in image.annotations if note.kind != "point"], 0) for image in labelled]
    lengths = [(own[:, 2:] - own[:, :2]).max(1) for own in boxes]
    shares = np.concatenate([own / max(i.width, i.height) for own, i in zip(lengths, labelled, strict=True)])
    if not len(shares):
        raise LabelError("the labels hold no boxes or outlines, which a detector needs; `lizardseg train` takes points")
    bare = {image.path.resolve() for image in backgrounds}
    if taken := [image.path for image in (*labelled, *valid) if image.path.resolve() in bare]:
        raise LabelError(f"{taken[0]}: is both labelled and in --backgrounds, which is for other, animal-free pictures")
    images, side, count = [*labelled, *valid, *backgrounds], config.detector.side_px, len(labelled)
    gsd_m, resampled = resolve_gsd(images, config, parent, None)
    view = config.detector.view or ("whole" if np.median(shares) >= CLOSE_UP and not gsd_m else "tiles")
    config = load_config(config, {"detector.view": view}, schema=DetectorConfig)
    if view == "whole":
        gsd_m, sizes = None, np.array([(image.width, image.height) for image in images])
        photos = count + len(valid)
        zooms = side / np.concatenate([sizes[:photos].max(1), sizes[photos:].min(1)])  # a background fills the input
    else:
        sizes = np.array(resampled)
        typical = np.median(shares * sizes[:count].max(1).repeat([len(own) for own in lengths]))
        zooms = np.full(len(images), min(np.clip(typical, *TILED_LENGTH_PX) / typical, MOST_ZOOM))
    zoomed = [(width, height) for width, height in np.rint(sizes * zooms[:, None]).clip(1).astype(int).tolist()]
    corpus = build_corpus(labelled, valid, backgrounds, (), (gsd_m, zoomed), config, parent, None)
    train, held = (
        [piece for piece in part.pieces if piece.truth.path.resolve() not in bare] for part in corpus.folds[0]
    )
    ground = [piece for piece in corpus.everything.pieces if piece.truth.path.resolve() in bare]
    counted = {image.path: (width, height) for image, (width, height) in zip(images, sizes.tolist(), strict=True)}
    described = describe_ground(patches_of_files(counted, None, DESCRIBED_PATCHES))
    return Material(
        config, corpus, train, held, ground, float(np.median(zooms[:count])), int(sizes[:count].max()), described
    )


def usable_cutouts(cutouts: Sequence[Cutout], folder: PathLike, material: Material) -> list[Cutout]:
    """The user's own cut-outs at the network's scale, less those of held-out photos. Raises LabelError."""
    classes, side = material.corpus.classes, material.config.detector.side_px
    if len(classes) == 1:
        cutouts = [replace(c, label=classes[0]) if c.label == UNNAMED else c for c in cutouts]
    if strange := {cutout.label for cutout in cutouts} - set(classes):
        raise LabelError(f"{folder}: has the classes {sorted(strange)}, but the labels have only {list(classes)}")
    held = {piece.truth.path.stem for piece in material.held}
    zooms = {piece.truth.path.stem: piece.truth.width / piece.source.width for piece in material.train}
    usable = []
    for cutout in cutouts:
        # The name of a file from `extract` gives its photo's stem; any other source is a path.
        photo = Path(cutout.source).stem if Path(cutout.source).is_file() else cutout.source
        if photo not in held:
            size = np.rint(np.array(cutout.rgba.shape[1::-1]) * zooms.get(photo, material.zoom)).clip(1).astype(int)
            zoomed = cv2.resize(cutout.rgba, size.tolist(), interpolation=cv2.INTER_AREA)
            usable.append(replace(cutout, rgba=shrink(zoomed, side)))
    if not usable:
        raise LabelError(f"{folder}: every cut-out is from a held-out photo; add others, or pass --valid")
    return usable


def cut_out(cache: Cache, pieces: Sequence[Piece], segment: Segment, seed: int, until: float | None) -> list[Cutout]:
    """The pieces' animals, in a random order until the time is up, less those whose masks do not fill their boxes."""
    animals = [(piece, note) for piece in pieces for note in cuttable(piece.truth)]
    cutouts, tried = [], 0
    for index in np.random.default_rng(seed).permutation(len(animals))[:MOST_CUTOUTS]:
        if until and time.monotonic() > until:
            break
        piece, note = animals[index]
        box, tried = box_of(note, piece.truth), tried + 1
        around = box.grown(max(box.width, box.height) // 4).clipped(piece.truth.width, piece.truth.height)
        if min(box.width, box.height) > 1:
            moved = replace(note, shape=shapely.affinity.translate(note.shape, -around.x0, -around.y0))
            alone = LabelledImage(piece.truth.path, around.width, around.height, (moved,))
            least = SNUG * np.array([box.height, box.width])
            found = cut_animals(cache.read(piece, around)[0], alone, segment, quiet=True)
            cutouts += [cutout for cutout in found if (cutout.rgba.shape[:2] >= least).all()]
    if cutouts:
        log.info("%d of the %d animals tried were cut out cleanly, to be appended", len(cutouts), tried)
    else:
        log.warning("No animal was cut out cleanly, so none is appended; give more --masked photos or --minutes")
    return cutouts
