"""How a reader gets from a mark on a map to its animal: lettered parts of the map, and numbers within each part."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, product
from typing import NamedTuple

import numpy as np

from lizardseg.survey.report.maps import Map
from lizardseg.survey.results import Candidate

MOST_IN_A_PART = 40
INSET_WIDTH, INSET_HEIGHT = 400, 340
_INSET_MARGIN, _INSET_TEXT = 26, 12
_LEAST_PART_PX = 12  # On the map, so that a part with one animal can be seen.
_NAME_TEXT_PX, _NUMBER_TEXT_PX = 18, 32  # On the map. Numbers leave room for a phone's larger text.
_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ"  # I and O would be read as digits.
_DIGIT_WIDTH = 0.78  # Of the text's height.
_AROUND = np.array([(0, -1), (1, 0), (0, 1), (-1, 0), (1, -1), (1, 1), (-1, 1), (-1, -1)])


class Numbered(NamedTuple):
    """An animal's number, the place of its mark, and where the number is written. `map_xy`: its mark on the map."""

    animal: Candidate
    number: int
    xy: list[float]
    label_xy: list[float]
    map_xy: list[float]


@dataclass(frozen=True)
class Part:
    """The `box` (x, y, width, height) of a map that holds some `animals`, and where its `name` is written.

    Its inset shows the `view`, another such box, and the animals' places are in the inset's pixels.
    """

    name: str
    box: list[float]
    label_xy: list[float]
    view: list[float]
    animals: list[Numbered]


def numbered(drawn: Map, gallery: Sequence[Candidate]) -> list[Numbered]:
    """The gallery's animals on a map, by their place in the gallery."""
    numbers = {id(animal): number for number, animal in enumerate(gallery, 1)}
    places = [place for place in drawn.places if id(place[0]) in numbers]
    xy = np.reshape([place[1:] for place in places], (-1, 2))
    labels = _label_places(xy, _NUMBER_TEXT_PX, (drawn.width, drawn.height))
    return [Numbered(animal, numbers[id(animal)], xy, at, xy) for (animal, *xy), at in zip(places, labels, strict=True)]


def parts(maps: Sequence[Map]) -> list[list[Part]]:
    """For each map, parts that between them hold each of its `places` once. Their names run on from map to map."""
    names = ("".join(letters) for length in count(1) for letters in product(_LETTERS, repeat=length))
    return [_parts(drawn, names) if drawn.places else [] for drawn in maps]


def _parts(drawn: Map, names: Iterator[str]) -> list[Part]:
    xy = np.array([place[1:] for place in drawn.places])
    groups = _halved(xy, np.arange(len(xy)))
    middles = np.array([(xy[own].min(0) + xy[own].max(0)) / 2 for own in groups])
    labels = _label_places(middles, _NAME_TEXT_PX, (drawn.width, drawn.height), centred=True)
    found = []
    for own, middle, label_xy in zip(groups, middles, labels, strict=True):
        own = own[np.lexsort(xy[own].T)]
        extent, inset = np.ptp(xy[own], axis=0), np.array([INSET_WIDTH, INSET_HEIGHT])
        zoom = ((inset - 2 * _INSET_MARGIN) / np.maximum(extent, 1)).min()
        in_inset = (xy[own] - middle) * zoom + inset / 2
        places = zip(own, in_inset.round(1).tolist(), _label_places(in_inset, _INSET_TEXT, inset), strict=True)
        animals = [
            Numbered(drawn.places[i][0], number, at, label, xy[i].tolist())
            for number, (i, at, label) in enumerate(places, 1)
        ]
        box, view = (_box(middle, size) for size in (extent + _LEAST_PART_PX, inset / zoom))
        found.append(Part(next(names), box, label_xy, view, animals))
    return found


def _box(middle: np.ndarray, size: np.ndarray) -> list[float]:
    return np.concatenate([middle - size / 2, size]).round(2).tolist()


def _halved(xy: np.ndarray, own: np.ndarray) -> list[np.ndarray]:
    """The points `own`, cut across their longer side until no group is too large. A cut prefers a wide gap."""
    if len(own) <= MOST_IN_A_PART:
        return [own]
    along = xy[own, np.ptp(xy[own], axis=0).argmax()]
    order = np.argsort(along, kind="stable")
    before = np.arange(1, len(own))
    evenness = before * (len(own) - before)
    cut = np.argmax((np.diff(along[order]) + 1e-6) * evenness) + 1
    return [*_halved(xy, own[order[:cut]]), *_halved(xy, own[order[cut:]])]


def _label_places(
    xy: np.ndarray, text_px: float, size: Sequence[float] | np.ndarray, centred: bool = False
) -> list[list[float]]:
    """For each point, the middle of a label of two characters: as near as it can be without covering another label or
    point, and inside `size`. `centred`: whether a label may cover the points."""
    extent = text_px * np.array([2 * _DIGIT_WIDTH, 1])
    offsets = np.vstack([np.zeros((int(centred), 2)), *(_AROUND * extent * reach for reach in (0.9, 1.9, 2.9, 3.9))])
    taken = np.empty((0, 2)) if centred else xy
    clearance = np.full(len(taken), 0.7)
    for point in xy:
        choices = (point + offsets).clip(extent / 2, size - extent / 2)
        covered = (abs((choices[:, None] - taken) / extent).max(-1) < clearance).sum(-1)
        taken, clearance = np.vstack([taken, choices[covered.argmin()]]), np.append(clearance, 1)
    return taken[len(taken) - len(xy) :].round(1).tolist()
