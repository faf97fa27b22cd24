"""The report's crops: a fair sample of the animals, from the surest to the most doubtful."""

import base64
import contextlib
import json
import math
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from pathlib import Path

import cv2
import numpy as np

from lizardseg.errors import ImageError
from lizardseg.files import write_json
from lizardseg.imagery import Raster, Window, encode_picture
from lizardseg.survey.grouping import grouped
from lizardseg.survey.results import Candidate, Results
from lizardseg.survey.sources import open_input

Crops = Mapping[tuple[str, float, float], bytes]

CROP_PX = 128
GALLERY_SIZE = 24


def crop_side_px(xmin: float, ymin: float, xmax: float, ymax: float) -> int:
    """The side, in input pixels, of the square that shows an animal with this box and some ground around it."""
    return max(2 * math.ceil(max(xmax - xmin, ymax - ymin)), 48)


def choose_gallery(
    results: Results, animals: Sequence[Candidate], crops: Crops | None, store: Path
) -> list[tuple[Candidate, bytes]]:
    """Animals and their JPEG crops, surest first.

    They come from `crops` if there are any, or else from those last shown, which are kept in `store`. The inputs fill
    the gaps; since that is slow, `crops` that fill half the gallery are enough.
    """
    ready = dict(crops or _load(store))
    chosen = _spread([animal for animal in animals if crop_key(animal) in ready], GALLERY_SIZE)
    if len(chosen) < min(len(animals), GALLERY_SIZE) / (2 if crops else 1):
        more = _spread([animal for animal in animals if crop_key(animal) not in ready], GALLERY_SIZE - len(chosen))
        ready |= _read_crops(results, more)
        chosen += [animal for animal in more if crop_key(animal) in ready]
    rows = [[*crop_key(animal), base64.b64encode(ready[crop_key(animal)]).decode()] for animal in chosen]
    write_json(store, {"format_version": 1, "crops": rows})
    return [(animal, ready[crop_key(animal)]) for animal in sorted(chosen, key=lambda animal: -animal.score)]


def crop_key(animal: Candidate) -> tuple[str, float, float]:
    return animal.image, animal.x_px, animal.y_px


def _load(store: Path) -> Crops:
    try:
        return {(image, x, y): base64.b64decode(jpeg) for image, x, y, jpeg in json.loads(store.read_bytes())["crops"]}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}  # Only a cache: the crops are cut again.


def _spread(animals: Sequence[Candidate], most: int) -> list[Candidate]:
    """Up to `most` animals, shared equally among the classes and evenly spaced through each one's scores."""
    classes = [sorted(group, key=lambda animal: -animal.score) for group in grouped(animals, "label").values()]
    turns = chain.from_iterable(zip_longest(*([i] * min(len(group), most) for i, group in enumerate(classes))))
    places = [i for i in turns if i is not None][:most]
    return [
        group[rank]
        for i, group in enumerate(classes)
        for rank in np.linspace(0, len(group) - 1, places.count(i)).round().astype(int)
    ]


def _read_crops(results: Results, animals: Sequence[Candidate]) -> Crops:
    crops, by_image = {}, grouped(animals, "image")
    for item in results.inputs:
        if item.image in by_image:
            with contextlib.suppress(ImageError), open_input(results, item) as raster:
                for animal in sorted(by_image[item.image], key=lambda animal: animal.y_px):
                    crops[crop_key(animal)] = _read_crop(raster, animal)
    return crops


def _read_crop(raster: Raster, animal: Candidate) -> bytes:
    side = crop_side_px(animal.xmin_px, animal.ymin_px, animal.xmax_px, animal.ymax_px)
    square = Window(0, 0, side, side).moved(round(animal.x_px - side / 2), round(animal.y_px - side / 2))
    seen = square.clipped(raster.width, raster.height)
    return square_jpeg(raster.read(seen).rgb, seen, square)


def square_jpeg(rgb: np.ndarray, seen: Window, square: Window) -> bytes:
    """A square at CROP_PX. `rgb` shows the part of it that can be `seen`, and the rest is grey."""
    crop = np.full((square.height, square.width, 3), 128, np.uint8)
    crop[seen.within(square)] = rgb
    method = cv2.INTER_AREA if square.width > CROP_PX else cv2.INTER_CUBIC
    return encode_picture(cv2.resize(crop, (CROP_PX, CROP_PX), interpolation=method), quality=85)
