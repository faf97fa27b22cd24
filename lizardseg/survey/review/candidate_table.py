"""A count's candidates as arrays: where each is, and which random draw it belongs to."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from lizardseg.labels.decisions import Box, Spot
from lizardseg.survey.results import Candidate, Results
from lizardseg.survey.review import sampling
from lizardseg.survey.review.plots import body_length_px

_MODEL_FIELDS = (
    *("kind", "classes", "gate", "gsd_m", "length_px", "window_px", "outlines", "precision", "config", "validation"),
    *("zoom", "picture_px"),
)


def digest(*parts: object) -> str:
    """Reviews store these, so the same count must give the same digests in every release."""
    raw = (
        part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part, sort_keys=True).encode() for part in parts
    )
    return hashlib.sha256(b"".join(raw)).hexdigest()[:16]


def _identity(model: dict[str, Any]) -> dict[str, Any]:
    """What tells one trained model from another, the same whichever release describes it."""
    return {name: model[name] for name in _MODEL_FIELDS if name in model} | (
        {"format_version": 1} if "format_version" in model else {}
    )


def spot_of(found: Candidate) -> Spot:
    box = (found.xmin_px, found.ymin_px, found.xmax_px, found.ymax_px)
    return Spot._make((*map(float, (found.x_px, found.y_px, *box, found.score)), found.label))


class CandidateTable:
    """Inputs and candidates are referred to by number. `other_classes`: those of an earlier model.

    Per candidate: `candidates`, `inputs`, `xy`, `scores`, `predicted` (into `classes`), `strata`.
    Per input: `members`, `lengths_px`. Per stratum: `in_stratum`, and its digest in `draws`. `count` digests them all.
    """

    def __init__(self, results: Results, other_classes: Sequence[str] = ()) -> None:
        self._results, found = results, results.candidates
        self.candidates = found
        self.numbers = named = {item.image: number for number, item in enumerate(results.inputs)}
        self.classes = list(dict.fromkeys([*results.classes, *(c.label for c in found), *other_classes]))
        self.lengths_px = [body_length_px(results, item) for item in results.inputs]
        self.inputs = np.array([named[c.image] for c in found], int)
        table = np.array([(c.x_px, c.y_px, c.score, c.lon, c.lat) for c in found], float).reshape(-1, 5)
        self.xy, self.scores, self._lonlat = table[:, :2], table[:, 2], table[:, 3:]
        self.predicted = np.array([self.classes.index(c.label) for c in found], int)
        self.strata = sampling.strata(self.scores, self.predicted)
        # Workers may list the same candidates in another order.
        names = np.unique([item.image for item in results.inputs], return_inverse=True)[1][self.inputs]
        order = np.lexsort((*self.xy.T, names))
        self.members = _groups(self.inputs, order, len(results.inputs))
        self.in_stratum = _groups(self.strata, order, len(self.classes) * sampling.SCORE_BANDS)
        self.model = _identity(results.model)
        self.draws = [digest(self.model, names[own], self.xy[own].round()) for own in self.in_stratum]
        self.count = digest(self.draws)

    def __len__(self) -> int:
        return len(self.xy)

    def by_stratum(self, chosen: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """How many of the `chosen` candidates each stratum has, or the sum of their `weights`."""
        return np.bincount(self.strata[chosen], None if weights is None else weights[chosen], len(self.draws))

    def spot(self, index: int) -> Spot:
        return spot_of(self.candidates[index])

    def spot_at(self, number: int, x: float, y: float, label: str) -> Spot:
        """An animal of typical length at a point of an input."""
        half = self.lengths_px[number] / 2
        return Spot(x, y, x - half, y - half, x + half, y + half, 0.0, label)

    def within(self, number: int, box: Box, margin_lengths: float) -> np.ndarray:
        """An input's candidates whose centres are in or near a box."""
        own, margin = self.members[number], margin_lengths * self.lengths_px[number]
        xy = self.xy[own]
        return own[((xy >= np.subtract(box[:2], margin)) & (xy <= np.add(box[2:], margin))).all(axis=1)]

    def elsewhere(self, number: int, box: Box) -> list[tuple[int, Spot]]:
        """Candidates of overlapping inputs that can be seen in a box of this one, and where."""
        georef = self._results.inputs[number].georef
        if georef is None:
            return []
        corners = georef.to_ground(shapely.get_coordinates(shapely.box(*box)))
        inside = ((self._lonlat >= corners.min(axis=0)) & (self._lonlat <= corners.max(axis=0))).all(axis=1)
        near = np.flatnonzero(inside & (self.inputs != number))
        places = zip(near.tolist(), georef.to_pixels(self._lonlat[near]).tolist(), strict=True)
        return [(i, self.spot_at(number, x, y, self.classes[self.predicted[i]])) for i, (x, y) in places]

    def pair(self, number: int, spots: list[Spot], own: np.ndarray) -> dict[int, int]:
        """Spots, by their place in the list, to the candidates `own` of an input."""
        return {at: int(own[other]) for at, other in pair_spots(spots, self.xy[own], self.lengths_px[number]).items()}


def pair_spots(spots: Sequence[Spot], others: np.ndarray, length_px: float) -> dict[int, int]:
    """Spots to the points `others`, by their indices: one to one, closest first, within half a body length."""
    reach = np.array([max(length_px, spot.length) / 2 for spot in spots])
    places, others = np.reshape([spot.xy for spot in spots], (-1, 2)), others.reshape(-1, 2)
    left, right = shapely.STRtree(shapely.points(others)).query(shapely.points(places), "dwithin", reach)
    pairs: dict[int, int] = {}
    taken = set()
    for at in np.argsort(np.hypot(*(places[left] - others[right]).T), kind="stable"):
        if left[at] not in pairs and right[at] not in taken:
            pairs[int(left[at])] = int(right[at])
            taken.add(right[at])
    return pairs


def _groups(keys: np.ndarray, order: np.ndarray, size: int) -> list[np.ndarray]:
    """For each key from 0 up to `size`, the indices that have it, in the given order."""
    ends = np.bincount(keys, minlength=size).cumsum()
    return np.split(order[np.argsort(keys[order], kind="stable")], ends)[:size]
