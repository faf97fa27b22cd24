"""The page of `evaluate --out`: scores, the precision-recall curve, and the worst mistakes in pictures."""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from lizardseg.evaluation.outcomes import (
    AnimalOutcome,
    DetectionOutcome,
    Outcomes,
    Placed,
    by_case,
    false_only_in,
    found_only_by,
)
from lizardseg.imagery import Raster, Window, encode_picture
from lizardseg.metrics.scores import pool
from lizardseg.names import distinct_names
from lizardseg.training.tracking.figures import precision_recall

GALLERY_SIZE = 24
CROP_PX = 192
CROP_LENGTHS, LEAST_CROP_PX = 2.5, 48  # a crop's side: in lengths of its subject, and in the image's pixels


@dataclass
class Crop:
    """The `square` about a `subject`. `jpeg` shows the part of it that is `seen`; the rest is beyond the image."""

    subject: Placed
    caption: str
    outcomes: Outcomes
    square: Window
    seen: Window = field(init=False)
    jpeg: str = ""
    animals: list[Placed] = field(default_factory=list)
    detections: list[Placed] = field(default_factory=list)


@dataclass(frozen=True)
class Gallery:
    """Some of `total` things, and the `rule` by which they were chosen."""

    title: str
    rule: str
    total: int
    crops: list[Crop]


def write_page(
    path: Path,
    names: Sequence[str],
    model: Outcomes,
    against: Outcomes | None,
    border: float,
    bands: Sequence[int] | None,
) -> None:
    """One file that needs no other. `names` are those of the cases' images."""
    compared = [model, against] if against else [model]
    folders = list(dict.fromkeys(outcomes.model.folder.resolve() for outcomes in compared))
    labels = distinct_names(folders)
    if len(folders) < len(compared):  # one model at two thresholds
        labels = [f"{labels[0]} at {outcomes.scores['threshold']:g}" for outcomes in compared]
    galleries = list(_galleries(model, against, labels))
    _fill([crop for gallery in galleries for crop in gallery.crops], model, bands)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("evaluation.html").render(
        names=names,
        border=border,
        models=[
            {"label": label, "scores": outcomes.scores, "curve": _curve(outcomes, border)}
            for label, outcomes in zip(labels, compared, strict=True)
        ],
        galleries=galleries,
    )
    path.write_text(page, encoding="utf-8")


def _curve(outcomes: Outcomes, border: float) -> list[tuple[float, float]]:
    """Points of (recall, precision)."""
    precision, recall = precision_recall(pool([case.tally(border) for case in outcomes.cases]))
    return list(zip(recall.tolist(), precision.tolist(), strict=True))


def _galleries(model: Outcomes, against: Outcomes | None, labels: Sequence[str]) -> Iterator[Gallery]:
    if against:
        for one, other, label in ((model, against, labels[0]), (against, model, labels[1])):
            animals = _surest_first(found_only_by(one, other))
            yield _gallery(f"Found only by {label}", "the surest", animals, one)
        for one, other, label in ((model, against, labels[0]), (against, model, labels[1])):
            yield _gallery(f"False only in {label}", "the surest", _surest_first(false_only_in(one, other)), one)
    whose = f" of {labels[0]}" if against else ""
    yield _gallery(f"Worst misses{whose}", "the lowest scores", _worst_misses(model.missed), model)
    yield _gallery(f"Worst false detections{whose}", "the surest", _surest_first(model.false), model)


def _surest_first(things: Sequence[Any]) -> list[Any]:
    return sorted(things, key=lambda thing: -thing.score)


def _worst_misses(missed: Sequence[AnimalOutcome]) -> list[AnimalOutcome]:
    """Lowest score first. Among those with none the images take turns, so that one crowd does not fill the page."""
    turns, turn_of = Counter[int](), {}
    for animal in missed:
        turns[animal.case] += animal.score is None
        turn_of[animal.id] = turns[animal.case]
    return sorted(missed, key=lambda animal: (animal.score or 0, turn_of[animal.id]))


def _gallery(title: str, rule: str, things: Sequence[AnimalOutcome | DetectionOutcome], outcomes: Outcomes) -> Gallery:
    crops = [Crop(thing, _caption(thing), outcomes, _square_about(thing)) for thing in things[:GALLERY_SIZE]]
    return Gallery(title, rule, len(things), crops)


def _caption(thing: AnimalOutcome | DetectionOutcome) -> str:
    if isinstance(thing, DetectionOutcome):
        return f"{thing.score:.2f}" + (", a second on one animal" if thing.duplicate else "")
    return "not seen" if thing.score is None else f"{thing.score:.2f}"


def _square_about(thing: Placed) -> Window:
    x0, y0, x1, y1 = thing.box
    x, y = round(thing.x), round(thing.y)
    return Window(x, y, x, y).grown(round(max(CROP_LENGTHS * max(x1 - x0, y1 - y0), LEAST_CROP_PX) / 2))


def _fill(crops: Sequence[Crop], model: Outcomes, bands: Sequence[int] | None) -> None:
    """Give each crop its picture and what lies in it, opening each image once."""
    animals = by_case(model.animals)
    for case in sorted({crop.subject.case for crop in crops}):
        with Raster(model.cases[case].truth.path, bands) as raster:
            for crop in (crop for crop in crops if crop.subject.case == case):
                crop.seen = crop.square.clipped(raster.width, raster.height)
                if min(crop.seen.width, crop.seen.height) > 0:
                    size = np.ceil(np.multiply((crop.seen.width, crop.seen.height), CROP_PX / crop.square.width))
                    rgb = raster.read(crop.seen, tuple(size)).rgb
                    crop.jpeg = base64.b64encode(encode_picture(rgb, quality=85)).decode()
                crop.animals = _within(crop.square, animals.get(case, ()))
                crop.detections = _within(crop.square, [d for d in crop.outcomes.detections if d.case == case])


def _within(square: Window, things: Sequence[Placed]) -> list[Placed]:
    return [thing for thing in things if square.x0 <= thing.x <= square.x1 and square.y0 <= thing.y <= square.y1]
