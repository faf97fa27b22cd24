"""The validation set: held-out pictures, searching them as a count would, and their scores."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import cv2
import numpy as np
import shapely
from tqdm import tqdm

from lizardseg.compose.append import Compositor
from lizardseg.config import Config
from lizardseg.data.augment import recompress
from lizardseg.data.cache import Cache
from lizardseg.data.pieces import Piece
from lizardseg.imagery import Pixels
from lizardseg.labels import Annotation, LabelledImage
from lizardseg.labels.parsing.shapes import from_mask
from lizardseg.machine import cores
from lizardseg.metrics.scores import Tally, false_rate, object_scores, pool
from lizardseg.models.folder import Model
from lizardseg.predict.cascade import Searcher
from lizardseg.predict.evaluation import Case, outlines_measured, score_cases
from lizardseg.training.corpus import Part
from lizardseg.training.cross_fitting import ALL_KEPT, ground_tally
from lizardseg.training.tracking.figures import Preview

T = TypeVar("T")
GROUND_ZOOMS = (0.8, 1.25)
LOWEST_SCORE = 0.15  # detections are kept at least down to this, for the threshold to be chosen among
PASTE_SPACING = 1.5  # in lengths of the longest animal
PASTE_JITTER = 0.1  # in spacings
MOST_PASTED = 30  # animals on one picture
# However little time there is, a search covers some ground, and goes on towards some animals.
LEAST_MEGAPIXELS, WANTED_ANIMALS, MEGAPIXELS_FOR_ANIMALS = 0.5, 40, 4


@dataclass(frozen=True)
class ValidationImage:
    """One held-out picture, made on demand so that memory does not grow with their number."""

    make: Callable[[], tuple[Pixels, LabelledImage]]
    empty: bool = False
    composited: bool = False
    pixels: float = 0
    animals: int = 0


@dataclass(frozen=True)
class Predictions:
    """One search of a validation set: its cases with animals, and those of ground known to be empty."""

    cases: list[Case]
    ground: list[Case]
    composited: bool

    def tally(self, border_px: float) -> Tally:
        return pool([case.tally(border_px) for case in self.cases])


def validation_set(part: Part, cache: Cache, compositor: Compositor | None, config: Config) -> list[ValidationImage]:
    """Held-out pieces as they are; and for ground, also at other scales and with held-out cut-outs pasted on.

    The kinds are mixed evenly, so that a search which stops early has a fair sample.
    """
    rng = np.random.default_rng(config.seed)
    room_px, images = config.validation.max_megapixels * 1e6, list[ValidationImage]()
    pieces = [part.pieces[i] for i in rng.permutation(len(part.pieces))]
    # However little room there is, the set holds an animal and some ground.
    with_animals = next((i for i, piece in enumerate(pieces) if len(piece.hulls)), 0)
    pieces.insert(0, pieces.pop(with_animals))
    for piece in pieces:
        if room_px > 0 or (piece.ground and not any(image.empty for image in images)):
            zooms = (1, *GROUND_ZOOMS) if piece.ground else (1,)
            images += [plain_image(cache, piece, zoom) for zoom in zooms]
            room_px -= piece.pixels * len(zooms)
    if compositor:
        ground, left = [piece for piece in pieces if piece.ground], config.validation.composites
        _, longest_px = compositor.lengths(0)
        while left > 0:
            piece = ground[len(images) % len(ground)]
            # Animals and clutter take turns.
            places = _scattered(rng, piece, PASTE_SPACING * longest_px)[: 2 * min(left, MOST_PASTED)]
            make = partial(_pasted, cache, piece, compositor, places, int(rng.integers(2**31)))
            images.append(ValidationImage(make, composited=True, pixels=piece.pixels, animals=len(places[::2])))
            left -= len(places[::2])
    ranked = [(rank / len(kind), image) for kind in _by_kind(images) for rank, image in enumerate(kind)]
    return [image for _, image in sorted(ranked, key=lambda pair: pair[0])]


def _by_kind(images: Sequence[ValidationImage]) -> list[list[ValidationImage]]:
    kinds = sorted({(image.empty, image.composited) for image in images})
    return [[image for image in images if (image.empty, image.composited) == kind] for kind in kinds]


def first_images(images: Sequence[ValidationImage], animals: int, megapixels: float) -> Sequence[ValidationImage]:
    """Those up to so many animals or megapixels, and at least one of each kind and `LEAST_MEGAPIXELS`."""
    held, area = np.cumsum([(image.animals, image.pixels / 1e6) for image in images], axis=0).T
    short = ((held < animals) & (area < megapixels)) | (area < LEAST_MEGAPIXELS)
    return images[: max(short.sum() + 1, len(_by_kind(images)))]


def plain_image(cache: Cache, piece: Piece, zoom: float = 1) -> ValidationImage:
    make = partial(_plain, cache, piece, zoom)
    return ValidationImage(make, empty=piece.ground, pixels=piece.pixels * zoom**2, animals=len(piece.hulls))


def _scattered(rng: np.random.Generator, piece: Piece, spacing_px: float) -> np.ndarray:
    """The (x, y) of a jittered grid over the piece, in a random order."""
    width, height = piece.truth.width, piece.truth.height
    columns, rows = max(int(width / spacing_px), 1), max(int(height / spacing_px), 1)
    grid = (np.mgrid[:columns, :rows].reshape(2, -1).T + 0.5) * (width / columns, height / rows)
    return rng.permutation(grid + rng.uniform(-PASTE_JITTER, PASTE_JITTER, grid.shape) * spacing_px)


def _plain(cache: Cache, piece: Piece, zoom: float) -> tuple[Pixels, LabelledImage]:
    rgb, valid = pixels = cache.pixels(piece)
    if zoom == 1:
        return pixels, piece.truth
    size = (round(piece.truth.height * zoom), round(piece.truth.width * zoom))
    rgb = cv2.resize(cv2.transpose(rgb), size, interpolation=cv2.INTER_CUBIC)
    valid = None if valid is None else cv2.resize(valid.T.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST) > 0
    return Pixels(rgb, valid), LabelledImage(piece.truth.path, *size, group=piece.truth.group)


def _pasted(
    cache: Cache, piece: Piece, compositor: Compositor, places: np.ndarray, seed: int
) -> tuple[Pixels, LabelledImage]:
    rng, (rgb, valid) = np.random.default_rng(seed), cache.pixels(piece)
    if valid is not None:
        height, width = valid.shape
        columns, rows = places.astype(int).clip(0, (width - 1, height - 1)).T
        places = places[valid[rows, columns]]
    scene = compositor.compose(rng, rgb, places[::2].tolist(), places[1::2].tolist())
    notes = []
    for number, animal in enumerate(scene.animals, 1):
        (x0, y0), (x1, y1) = animal.hull.min(0).astype(int).clip(0), animal.hull.max(0).astype(int) + 1
        if mark := from_mask(animal.label, scene.instances[y0:y1, x0:x1] == number, (x0, y0)):
            notes.append(Annotation(animal.label, "outline", mark.shape))
    return Pixels(recompress(rng, scene.rgb), valid), replace(piece.truth, annotations=tuple(notes))


def map_images(
    images: Sequence[ValidationImage],
    job: Callable[[Pixels, LabelledImage], T],
    doing: str,
    deadline: float | None = None,
) -> list[T]:
    """Do `job` on each image, on all cores, under a progress bar that says `doing`.

    Past the `deadline`, on `time.monotonic`, it begins no further image, apart from the few that a threshold needs.
    """
    least = len(first_images(images, WANTED_ANIMALS, MEGAPIXELS_FOR_ANIMALS))

    def in_time(number: int) -> list[T]:
        late = deadline and number >= least and time.monotonic() > deadline
        return [] if late else [job(*images[number].make())]

    with ThreadPoolExecutor(cores()) as threads:
        results = tqdm(threads.map(in_time, range(len(images))), doing, len(images), leave=False, disable=None)
        return [result for (result,) in itertools.takewhile(bool, results)]


def predict_validation(
    model: Model, images: Sequence[ValidationImage], doing: str = "validating", deadline: float | None = None
) -> Predictions:
    searcher = Searcher(model, device="CPU")
    searcher.floor = min(searcher.floor, LOWEST_SCORE)

    def search(pixels: Pixels, truth: LabelledImage) -> Case:
        return Case(truth, searcher.search(pixels).detections, model.length_px)

    searched = list(zip(map_images(images, search, doing, deadline), images, strict=False))
    return Predictions(
        cases=[case for case, image in searched if not image.empty],
        ground=[case for case, image in searched if image.empty],
        composited=any(image.composited for image in images),
    )


def validation_scores(found: Predictions, kept: Predictions, model: Model, border_px: float) -> dict[str, Any]:
    """The scores of the detections that cross-fitting `kept` of those `found`.

    Where there is empty ground, the false detections per area are its own.
    """
    scores = score_cases(kept.cases, model.classes, ALL_KEPT, border_px, outlines_measured(model, found.cases))
    scores |= {"threshold": model.threshold, "composited": found.composited, "border_px": round(border_px, 1)}
    if found.ground:
        ground = ground_tally(kept.ground, border_px)
        extrapolated = 100 * false_rate(ground_tally(found.ground, border_px), np.array([model.threshold])).item()
        scores |= {
            "false_per_100_megapixels": object_scores(ground, ALL_KEPT)["false_per_100_megapixels"],
            "extrapolated_false_per_100_megapixels": round(extrapolated, 2),
            "empty_megapixels": round(ground.megapixels, 1),
        }
    worse = max(scores["false_per_100_megapixels"], scores.get("extrapolated_false_per_100_megapixels", 0))
    return scores | {"false_per_ha": model.gsd_m and round(worse / (model.gsd_m**2 * 1e4), 1)}


def previews(images: Sequence[ValidationImage], predictions: Predictions, threshold: float) -> Iterator[Preview]:
    """The images in which anything is labelled or found."""
    for image, case in zip((image for image in images if not image.empty), predictions.cases, strict=False):
        found = [shapely.Polygon(d.outline) for d in case.found if d.score >= threshold]
        if found or case.truth.annotations:
            pixels, _ = image.make()
            yield Preview(pixels.rgb, [note.shape for note in case.truth.annotations], found)
