"""Cutting animals out of photos: by their outlines, by a segmenter, by GrabCut, or by their own alpha."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from tqdm import tqdm

from lizardseg.compose.cutouts import Cutout, crop_tightly, parse_name, shrink
from lizardseg.compose.lizard import render_lizard
from lizardseg.errors import ConfigError, LabelError
from lizardseg.files import PathLike
from lizardseg.imagery import Raster, Window, find_images, read_picture
from lizardseg.labels import Annotation, LabelledImage, NoLabelsError, rasterise
from lizardseg.labels.bodies import check_size
from lizardseg.labels.parsing.entries import UNNAMED
from lizardseg.labels.sets import labelled_set

log = logging.getLogger(__name__)
SHEET_PREFIX = "contact-sheet"
MIN_PIXELS = 30
SCRAP_SHARE = 0.15  # a part of a mask smaller than this share of the largest is a scrap of it, not another animal
GRABCUT_PX = TEXTURE_PX = 256


class Click(NamedTuple):
    """A pixel of an animal."""

    x: int
    y: int


Prompt = Window | Click | None
"""What is known of an animal's place: its box, a click on it, or only that it is the photo's subject."""
Segment = Callable[[np.ndarray, Prompt], np.ndarray]
"""RGB and a prompt, to an (H, W) bool mask of the animal."""


def grabcut(rgb: np.ndarray, prompt: Prompt) -> np.ndarray:
    """A `Segment` that needs no training. With no box it assumes that the photo's rim is background."""
    height, width = rgb.shape[:2]
    box = prompt if isinstance(prompt, Window) else Window(0, 0, width, height)
    around = box.grown(max(box.width, box.height) // 4).clipped(width, height)
    small = shrink(rgb[around.slices], GRABCUT_PX)
    inner = np.array(box.moved(-around.x0, -around.y0)) * small.shape[1] / around.width
    x0, y0, x1, y1 = np.rint(inner).clip(1, np.tile(small.shape[1::-1], 2) - 1).astype(int).tolist()
    mask, state = np.zeros((height, width), bool), np.zeros(small.shape[:2], np.uint8)
    if min(x1 - x0, y1 - y0) > 3:
        cv2.setRNGSeed(0)
        cv2.grabCut(small, state, (x0, y0, x1 - x0, y1 - y0), None, None, 4, cv2.GC_INIT_WITH_RECT)
        mask[around.slices] = cv2.resize((state & 1) * 255, (around.width, around.height)) > 127
    return mask


def part_at(mask: np.ndarray, click: Click) -> np.ndarray:
    """The connected part of a mask that is nearest to the click."""
    if not mask.any():
        return mask
    _, parts = cv2.connectedComponents(mask.astype(np.uint8))
    rows, columns = np.nonzero(mask)
    nearest = np.hypot(columns - click.x, rows - click.y).argmin()
    return parts == parts[rows[nearest], columns[nearest]]


def box_around(mask: np.ndarray) -> Window:
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return Window(x, y, x + width, y + height)


def render_cutouts(animal: str, count: int, seed: int, whole: bool = False) -> list[Cutout]:
    """With `whole`, each is entire and seen from above."""
    if animal.lower() != "lizard":
        raise ConfigError(f"--animal {animal}: only 'lizard' can be rendered; use --photos for other animals")
    sprites = (render_lizard(np.random.default_rng([seed, number]), whole=whole) for number in range(count))
    return [Cutout(sprite, "lizard", f"rendered-{number}") for number, sprite in enumerate(sprites)]


def gather_cutouts(photos: PathLike, segment: Segment | None = None, longest: int | None = None) -> list[Cutout]:
    """All of `iter_cutouts`, reduced to at most `longest` pixels."""
    return [replace(cutout, rgba=shrink(cutout.rgba, longest)) for cutout in iter_cutouts(photos, segment)]


def iter_cutouts(photos: PathLike, segment: Segment | None = None, folder: PathLike | None = None) -> Iterator[Cutout]:
    """The animals of labelled photos, of RGBA cut-outs or, with `segment`, of bare photos.

    Outlines are used as they are. Boxes go to `segment`, or to GrabCut without one, and points need `segment`.
    `folder` holds the photos, if they are not beside their labels. Raises LabelError if there are no animals.
    """
    try:
        images = read_photos(photos, folder)
    except NoLabelsError:
        paths = [path for path in find_images([photos]) if not path.name.startswith(SHEET_PREFIX)]
        found = (
            c
            for path in tqdm(paths, "reading", leave=False, disable=None)
            for c in _unlabelled(path, Path(photos), segment)
        )
    else:
        if segment is None:
            images = [replace(image, annotations=tuple(cuttable(image))) for image in images]
        found = (
            c
            for image in tqdm(images, "cutting out", leave=False, disable=None)
            for c in _labelled(image, segment or grabcut)
        )
    if (first := next(found, None)) is None:
        raise LabelError(
            f"{photos}: no animal to cut out; give RGBA cut-outs, or photos with masks, outlines or boxes "
            "(points need `lizardseg extract --segmenter sam`)"
        )
    yield first
    yield from found


def _cut(rgb: np.ndarray, masks: Iterable[tuple[str, np.ndarray]], source: Path, quiet: bool = False) -> list[Cutout]:
    around, cutouts, empty = shrink(rgb, TEXTURE_PX), [], 0
    for label, mask in masks:
        if np.count_nonzero(mask) < MIN_PIXELS:
            empty += 1
            continue
        box = box_around(mask)
        rgba = np.dstack([rgb[box.slices], mask[box.slices] * np.uint8(255)])
        cutouts.append(Cutout(rgba, label, str(source), around, (box.x0, box.y0)))
    if empty and not quiet:
        log.warning("%s: %d of its animals came out empty and are left out", source, empty)
    return cutouts


def _labelled(image: LabelledImage, segment: Segment) -> list[Cutout]:
    if not image.annotations:
        return []
    with Raster(image.path) as raster:
        check_size(image, raster)
        return cut_animals(raster.read().rgb, image, segment)


def cut_animals(rgb: np.ndarray, image: LabelledImage, segment: Segment, quiet: bool = False) -> list[Cutout]:
    """A picture's animals: by their outlines, or by `segment` from boxes and points. `quiet` is about empty ones."""
    whole = Window(0, 0, image.width, image.height)
    masks = (
        (
            note.label,
            rasterise([note.shape], whole) > 0
            if note.kind == "outline"
            else _main_parts(segment(rgb, _prompt_of(note, image))),
        )
        for note in image.annotations
    )
    return _cut(rgb, masks, image.path, quiet)


def _prompt_of(note: Annotation, image: LabelledImage) -> Prompt:
    if note.kind != "point":
        return box_of(note, image)
    return Click(*np.clip(note.shape.coords[0][:2], 0, (image.width - 1, image.height - 1)).astype(int).tolist())


def box_of(note: Annotation, image: LabelledImage) -> Window:
    return Window(*np.rint(note.shape.bounds).astype(int).tolist()).clipped(image.width, image.height)


def cuttable(image: LabelledImage) -> list[Annotation]:
    """Its boxes and outlines."""
    return [note for note in image.annotations if note.kind != "point"]


def read_photos(photos: PathLike, folder: PathLike | None = None) -> list[LabelledImage]:
    """Labelled photos. A twig across an animal parts its mask, so there a scrap joins a large outline near it."""
    labels = labelled_set(photos, folder)
    return [_without_scraps(image) if labels.format == "masks" else image for image in labels.images]


def _without_scraps(image: LabelledImage) -> LabelledImage:
    animals: list[list[Annotation]] = []
    for note in sorted(image.annotations, key=lambda note: -note.shape.area):
        hosts = [
            parts
            for parts in animals
            if note.label == parts[0].label
            and note.shape.area < SCRAP_SHARE * parts[0].shape.area
            and note.shape.distance(parts[0].shape) < 0.5 * parts[0].shape.area ** 0.5
        ]
        if hosts:
            hosts[0].append(note)
        else:
            animals.append([note])
    joined = (replace(parts[0], shape=shapely.union_all([part.shape for part in parts])) for parts in animals)
    return replace(image, annotations=tuple(joined))


def _main_parts(mask: np.ndarray) -> np.ndarray:
    _, parts, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = np.append(0, stats[1:, cv2.CC_STAT_AREA])
    return (areas > SCRAP_SHARE * areas.max())[parts]


def _unlabelled(path: Path, root: Path, segment: Segment | None) -> list[Cutout]:
    """An RGBA file is a cut-out already: its name, or else its subfolder, gives its class."""
    rgba = read_picture(path, alpha=True)
    label = UNNAMED if root in (path, path.parent) or path.parent.name.lower() == "images" else path.parent.name
    if rgba[..., 3].min() < 128 or parse_name(path):
        whole = np.count_nonzero(rgba[..., 3] > 127) >= MIN_PIXELS
        return [Cutout(crop_tightly(rgba), *(parse_name(path) or (label, str(path))))] if whole else []
    if segment is None:
        raise LabelError(
            f"{path}: has no transparency, mask, outline or box; "
            "label it, or cut it out with `lizardseg extract --segmenter MODEL`"
        )
    mask = _main_parts(segment(rgba[..., :3], None))
    return _cut(rgba[..., :3], [(label, mask)], path)
