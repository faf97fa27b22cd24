"""The report's crops: a fair sample of the animals from the surest to the most doubtful, and those of its atlas."""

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

CROP_PX = 128  # The longest side of a crop.
GALLERY_SIZE = 24
MOST_PICTURED = 2000  # With more animals on the maps, only those of the gallery are pictured.
_MOST_AT_FULL_SIZE, _SMALL_CROP_PX = 300, 64


def crop_side_px(xmin: float, ymin: float, xmax: float, ymax: float) -> int:
    """The side, in input pixels, of the square that shows an animal with this box and some ground around it."""
    return max(2 * math.ceil(max(xmax - xmin, ymax - ymin)), 48)


class Pictures:
    """JPEG crops of animals: from `crops` if there are any, or else those last shown, which are kept in `store`.

    The inputs fill the gaps.
    """

    def __init__(self, results: Results, crops: Crops | None, store: Path) -> None:
        self._results, self._store, self._given = results, store, bool(crops)
        self._ready = dict(crops or _load(store))
        self._shown: dict[tuple[str, float, float], bytes] = {}

    def gallery(self, animals: Sequence[Candidate], size: int) -> list[tuple[Candidate, bytes]]:
        """A sample, surest first. Reading is slow, so given crops that fill half of a true sample are enough."""
        chosen = _spread([animal for animal in animals if crop_key(animal) in self._ready], size)
        if len(chosen) < min(len(animals), size) / (2 if self._given and size < len(animals) else 1):
            chosen += _spread([animal for animal in animals if crop_key(animal) not in self._ready], size - len(chosen))
        self.fetch(chosen)
        return [(animal, jpeg) for animal in sorted(chosen, key=lambda a: -a.score) if (jpeg := self.of(animal))]

    def fetch(self, animals: Sequence[Candidate]) -> None:
        """Make these ready to be shown: small, if they are many."""
        self._ready |= _read_crops(self._results, [animal for animal in animals if crop_key(animal) not in self._ready])
        for animal in animals:
            if (key := crop_key(animal)) in self._ready and key not in self._shown:
                shrink = len(animals) > _MOST_AT_FULL_SIZE
                self._shown[key] = _small(self._ready[key]) if shrink else self._ready[key]

    def of(self, animal: Candidate) -> bytes | None:
        """None if its input could not be read."""
        return self._shown.get(crop_key(animal))

    def save(self) -> None:
        rows = [[*key, base64.b64encode(jpeg).decode()] for key, jpeg in self._shown.items()]
        write_json(self._store, {"format_version": 1, "crops": rows})


def _small(jpeg: bytes) -> bytes:
    rgb = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    return jpeg if rgb is None or len(rgb) <= _SMALL_CROP_PX else _jpeg(rgb, _SMALL_CROP_PX)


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
    """A square of at most CROP_PX. `rgb` shows the part of it that can be `seen`, and the rest is grey."""
    crop = np.full((square.height, square.width, 3), 128, np.uint8)
    crop[seen.within(square)] = rgb
    return _jpeg(crop, min(square.width, CROP_PX))


def _jpeg(rgb: np.ndarray, side_px: int) -> bytes:
    return encode_picture(cv2.resize(rgb, (side_px, side_px), interpolation=cv2.INTER_AREA), quality=85)
