"""Marking animals wherever the person looks: what the page shows of an image, and what it may change there."""

import math
from collections import Counter
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, Field, PositiveFloat, StringConstraints

from lizardseg.app.lengths import typical_length_px
from lizardseg.app.project import MODELS
from lizardseg.app.session import Session
from lizardseg.errors import ConfigError
from lizardseg.imagery import Window
from lizardseg.labels.decisions import AreaSearch, Box, Change, Decision, Spot, Verdict
from lizardseg.labels.parsing.entries import UNNAMED

LOOKED_CELL_PX = 256
SHORTEST_LINE_PX, LONGEST_LINE_PX = 4, 1500
_MOVABLE = ("mark", "suggestion")
ClassName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]


class Answer(BaseModel, allow_inf_nan=False):
    """What the person said of a suggested place."""

    image: int
    x: float
    y: float
    label: str
    verdict: Verdict


def animals(session: Session) -> list[tuple[int, Decision]]:
    """Every animal that the person has marked or confirmed, with its image's number."""
    return [(number, mark) for number, mark in session.records(Decision) if mark.verdict == "confirmed"]


def image_view(session: Session, number: int) -> dict[str, Any]:
    """What the viewer needs to show an image."""
    item = session.images.item(number)
    return {"id": number, "name": item.image, "width": item.width_px, "height": item.height_px, "gsd": item.gsd_m}


def image_list(session: Session) -> list[dict[str, Any]]:
    marked, looked = Counter(number for number, _ in animals(session)), session.store.looked_images()
    return [
        {"name": name, "animals": marked[n], "looked": name in looked} for n, name in enumerate(session.images.names)
    ]


def marks_view(session: Session, number: int) -> dict[str, Any]:
    """`span` is a typical animal's length here, if that is known."""
    marks = [
        {
            "id": mark.id,
            "x": mark.spot.x,
            "y": mark.spot.y,
            "label": mark.spot.label,
            "ends": mark.ends,
            "movable": mark.origin in _MOVABLE,
        }
        for own, mark in animals(session)
        if own == number
    ]
    return {
        "image": image_view(session, number),
        "span": typical_length_px(session, number),
        "marks": marks,
        "areas": [{"id": area.id, "window": area.window} for own, area in session.records(AreaSearch) if own == number],
    }


def looked_view(session: Session, number: int) -> dict[str, Any]:
    return {"cell": LOOKED_CELL_PX, "cells": session.store.looked(session.images.item(number).image)}


def add_looked(session: Session, image: int, cells: Annotated[list[tuple[int, int]], Field(max_length=5000)]) -> None:
    session.require_project()
    item = session.images.item(image)
    columns, rows = (math.ceil(side / LOOKED_CELL_PX) for side in (item.width_px, item.height_px))
    session.store.add_looked(item.image, [(c, r) for c, r in cells if 0 <= c < columns and 0 <= r < rows])


def _spot(session: Session, number: int, x: float, y: float, label: str, length_px: float | None) -> Spot:
    """With a box of the animal's length, which has no size until one has been measured."""
    if not session.tiles.pixels.has_imagery_at(number, x, y):
        raise ConfigError("There is no imagery at that place.")
    x, y, half = round(x, 2), round(y, 2), round((length_px or 0) / 2, 2)
    return Spot(x, y, x - half, y - half, x + half, y + half, 0.0, label)


def add_mark(session: Session, image: int, x: float, y: float, label: str) -> None:
    session.require_project()
    session.require_class(label)
    spot = _spot(session, image, x, y, label, typical_length_px(session, image))
    session.commit([Change(None, _mark(session, image, spot))])


def _mark(session: Session, number: int, spot: Spot, ends: Box | None = None) -> Decision:
    source = session.images.source(number)
    return Decision(source=source, count="", spot=spot, verdict="confirmed", origin="mark", ends=ends)


def add_line(session: Session, image: int, ends: Box, label: str) -> None:
    """Mark and measure an animal from snout to tail. If it is marked already, that mark takes the measurement."""
    session.require_project()
    session.require_class(label)
    x0, y0, x1, y1 = ends = (round(ends[0], 2), round(ends[1], 2), round(ends[2], 2), round(ends[3], 2))
    length_px = _checked_length(math.dist(ends[:2], ends[2:]))
    spot = _spot(session, image, (x0 + x1) / 2, (y0 + y1) / 2, label, length_px)
    near = [mark for own, mark in animals(session) if own == image and math.dist(mark.spot.xy, spot.xy) < length_px / 3]
    old = min(near, key=lambda mark: math.dist(mark.spot.xy, spot.xy), default=None)
    if old is None:
        new = _mark(session, image, spot, ends)
    else:
        new = replace(old, ends=ends, spot=spot._replace(label=old.spot.label) if old.origin in _MOVABLE else old.spot)
    session.commit([Change(old, new)])


def _checked_length(length_px: float) -> float:
    if not SHORTEST_LINE_PX <= length_px <= LONGEST_LINE_PX:
        raise ConfigError(
            f"That is {length_px:,.0f} pixels of the image; an animal can be {SHORTEST_LINE_PX} to {LONGEST_LINE_PX:,}."
        )
    return length_px


def give_length(session: Session, length_cm: PositiveFloat) -> None:
    """Say how long a typical animal is, where none can be found to measure."""
    if not (gsd_m := session.images.usual_gsd_m):
        raise ConfigError("The imagery's resolution is not known; start again with --gsd-mm.")
    session.change_project(given_length=(_checked_length(length_cm / 100 / gsd_m), gsd_m))


def move_mark(session: Session, id: int, x: float, y: float) -> None:
    old = session.record(id, Decision)
    number = session.images.number_of(old.source)
    if old.origin not in _MOVABLE or number is None:
        raise ConfigError("An animal from the review stays where it is.")
    dx, dy = x - old.spot.x, y - old.spot.y
    ends = old.ends and (old.ends[0] + dx, old.ends[1] + dy, old.ends[2] + dx, old.ends[3] + dy)
    spot = _spot(session, number, x, y, old.spot.label, old.spot.length)
    session.commit([Change(old, replace(old, spot=spot, ends=ends))])


def add_area(session: Session, image: int, window: tuple[int, int, int, int]) -> None:
    """Declare that every animal in a window is marked."""
    session.require_project()
    item = session.images.item(image)
    inside = Window(*window).clipped(item.width_px, item.height_px)
    if min(inside.width, inside.height) < SHORTEST_LINE_PX:
        raise ConfigError("Drag a box over the ground that you have searched.")
    session.commit([Change(None, AreaSearch(source=session.images.source(image), count="", window=inside))])


def remove_area(session: Session, id: int) -> None:
    session.commit([Change(session.record(id, AreaSearch), None)])


def answer_suggestions(session: Session, answers: Annotated[list[Answer], Field(max_length=200)]) -> None:
    session.require_project()
    lengths_px = {number: typical_length_px(session, number) for number in {answer.image for answer in answers}}
    changes = []
    for answer in answers:
        session.require_class(answer.label)
        spot = _spot(session, answer.image, answer.x, answer.y, answer.label, lengths_px[answer.image])
        record = replace(_mark(session, answer.image, spot), origin="suggestion", verdict=answer.verdict)
        changes.append(Change(None, record))
    session.commit(changes)


def name_class(session: Session, name: ClassName, instead_of: str | None = None) -> None:
    """Add a class, or rename one along with its marks."""
    classes, name = list(session.require_project().classes), " ".join(name.split())
    session.require_class(instead_of)
    if not name.isprintable() or name.casefold() in [own.casefold() for own in session.classes if own != instead_of]:
        raise ConfigError("Choose a name that no class has yet.")
    if instead_of is None and UNNAMED in classes:  # Training would take it for the other class.
        raise ConfigError(f"First rename “{UNNAMED}”, to say how the two differ.")
    if instead_of is None:
        session.change_project(classes=(*classes, name))
        return
    if instead_of != UNNAMED and any((session.folder / name).exists() for name in ("survey.json", MODELS)):
        raise ConfigError("A model has learnt this name, so it stays.")
    marks = [mark for _, mark in session.records(Decision) if mark.spot.label == instead_of]
    session.commit(Change(mark, replace(mark, spot=mark.spot._replace(label=name))) for mark in marks)
    session.forget_history()  # Undoing would bring the old name back.
    session.change_project(classes=tuple(name if own == instead_of else own for own in classes))
