"""What became of each labelled animal and each detection, and where two models differ."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import shapely
from scipy.stats import binomtest

from lizardseg.labels.bodies import extents
from lizardseg.metrics.matching import match
from lizardseg.models.folder import Model
from lizardseg.predict.evaluation import Case

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Placed:
    """Something on the image of the case with this number. `id` counts from 1 over all the images."""

    id: int
    case: int
    label: str
    x: float
    y: float
    box: Box


@dataclass(frozen=True)
class AnimalOutcome(Placed):
    """`score` is that of its detection, or of the near miss on it, if there is one."""

    outcome: Literal["found", "missed", "unscored"]
    score: float | None
    detection: int | None


@dataclass(frozen=True)
class DetectionOutcome(Placed):
    """`duplicate`: it is false only because the animal under it already has a detection."""

    outcome: Literal["true", "false", "unscored"]
    score: float
    animal: int | None
    duplicate: bool


@dataclass(frozen=True)
class Outcomes:
    """A model's search of some cases, with its detections from the threshold up."""

    model: Model
    cases: Sequence[Case]
    scores: dict[str, Any]
    animals: list[AnimalOutcome]
    detections: list[DetectionOutcome]

    @property
    def missed(self) -> list[AnimalOutcome]:
        return [animal for animal in self.animals if animal.outcome == "missed"]

    @property
    def false(self) -> list[DetectionOutcome]:
        return [found for found in self.detections if found.outcome == "false"]


def outcomes_of(model: Model, cases: Sequence[Case], scores: dict[str, Any], border: float) -> Outcomes:
    """They add up to the `scores`, whose threshold applies."""
    animals, detections = list[AnimalOutcome](), list[DetectionOutcome]()
    for number, case in enumerate(cases):
        notes, ground, first_animal = case.truth.annotations, case.scored(border), len(animals) + 1
        boxes = extents(notes, case.length_px)
        middles = (boxes[:, :2] + boxes[:, 2:]) / 2
        is_scored = shapely.intersects_xy(ground, *middles.T)
        matched: dict[int, tuple[float, int | None]] = {}
        for found, animal in zip(case.found, case.matches().tolist(), strict=True):
            counted = found.score >= scores["threshold"]
            matched[animal] = found.score, len(detections) + 1 if counted else None
            if not counted:
                continue
            xy = (found.x, found.y)
            scored = is_scored[animal] if animal >= 0 else shapely.intersects_xy(ground, *xy)
            detections.append(
                DetectionOutcome(
                    *(len(detections) + 1, number, model.classes[found.label], *xy, found.box),
                    outcome="unscored" if not scored else "true" if animal >= 0 else "false",
                    score=found.score,
                    animal=first_animal + animal if animal >= 0 else None,
                    duplicate=animal < 0 and bool(((boxes[:, :2] <= xy) & (xy <= boxes[:, 2:])).all(1).any()),
                )
            )
        for animal, (note, (x, y), box) in enumerate(zip(notes, middles.tolist(), boxes.tolist(), strict=True)):
            score, detection = matched.get(animal, (None, None))
            outcome: Any = "unscored" if not is_scored[animal] else "found" if detection else "missed"
            animals.append(
                AnimalOutcome(first_animal + animal, number, note.label, x, y, box, outcome, score, detection)
            )
    return Outcomes(model, cases, scores, animals, detections)


def found_only_by(one: Outcomes, other: Outcomes) -> list[AnimalOutcome]:
    """The animals, as `one` has them, that it finds and `other` misses."""
    pairs = zip(one.animals, other.animals, strict=True)
    return [own for own, theirs in pairs if (own.outcome, theirs.outcome) == ("found", "missed")]


def false_only_in(one: Outcomes, other: Outcomes) -> list[DetectionOutcome]:
    """The false detections of `one` that hold none of the other's."""
    own, theirs = by_case(one.false), by_case(other.false)
    alone = []
    for case, false in own.items():
        xy = np.reshape([(found.x, found.y) for found in theirs.get(case, ())], (-1, 2))
        shared = set(match(shapely.box(*np.transpose([found.box for found in false])), xy, np.ones(len(xy))).tolist())
        alone += [found for number, found in enumerate(false) if number not in shared]
    return alone


def by_case(things: Sequence[Any]) -> dict[int, list[Any]]:
    groups: dict[int, list[Any]] = {}
    for thing in things:
        groups.setdefault(thing.case, []).append(thing)
    return groups


def comparison(model: Outcomes, against: Outcomes) -> dict[str, Any]:
    """Counts of animals and of false detections by which model has them.

    `p_value` is from McNemar's exact test that the two are equally likely to find an animal.
    """
    pairs = Counter((one.outcome, other.outcome) for one, other in zip(model.animals, against.animals, strict=True))
    only_model, only_against = pairs["found", "missed"], pairs["missed", "found"]
    differing = only_model + only_against
    return {
        "found_by_both": pairs["found", "found"],
        "found_only_by_model": only_model,
        "found_only_by_against": only_against,
        "found_by_neither": pairs["missed", "missed"],
        "false_only_in_model": len(false_only_in(model, against)),
        "false_only_in_against": len(false_only_in(against, model)),
        "p_value": float(f"{binomtest(only_model, differing).pvalue:.3g}") if differing else 1.0,
    }
