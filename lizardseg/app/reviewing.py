"""The review: what the page shows of a candidate or a plot, in the image's pixels, and what it may answer."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import shapely

from lizardseg.app.marking import image_view
from lizardseg.app.session import Session
from lizardseg.errors import ConfigError
from lizardseg.imagery import Window
from lizardseg.labels.decisions import Change, ChangedSinceError, Decision, Verdict
from lizardseg.survey.review.estimation import estimate_from, next_step
from lizardseg.survey.review.ledger import CONFIRMED, OPEN, REJECTED, VERDICTS, Ledger
from lizardseg.survey.sources import source_of

CANDIDATES_AHEAD = 4
PLOT_MARGIN_LENGTHS = 0.75  # so that an animal on a plot's edge is seen whole
SURROUNDINGS_LENGTHS = 12
SAME_ANIMAL_LENGTHS = 1 / 3  # a click this near a candidate that is not shown confirms it


def review_view(session: Session) -> dict[str, Any]:
    """The estimate so far, and what comes next."""
    ledger = session.ledger
    estimate = estimate_from(ledger)
    return {
        "detections": ledger.results.count,
        "estimate": estimate and asdict(estimate),
        "advice": next_step(ledger),
        "progress": {
            "candidates": [len(ledger.marks), len(ledger.found) + len(ledger.leftovers) + len(ledger.latecomers)],
            "plots": [len(ledger.searches), len(ledger.plots)],
        },
        "candidates": [
            candidate_view(ledger, index) | {"image": _image(session, ledger.candidate(index)[0])}
            for index in ledger.next_candidates(CANDIDATES_AHEAD)
        ],
        "plots": [plot_view(session, plot) for plot in ledger.next_plots(1)],
    }


def _image(session: Session, number: int) -> dict[str, Any]:
    """An input of the count, as the viewer knows it."""
    return image_view(session, session.images.at(source_of(session.ledger.results.inputs[number]).path))


def candidate_view(ledger: Ledger, index: int) -> dict[str, Any]:
    """`rivals` are close by, and count first: confirmed animals, and better-scoring candidates."""
    number, spot = ledger.candidate(index)
    near = ledger.found.within(number, spot.box, 0.5)
    verdicts = ledger.verdicts[near]
    first = (verdicts == CONFIRMED) | ((ledger.found.scores[near] > spot.score) & (verdicts != REJECTED))
    own_click = ledger.click_on(number, spot)
    animals = [mark for mark in ledger.extras if mark.verdict == "confirmed" and mark is not own_click]
    known = [mark.spot.xy for mark in animals if ledger.numbers[mark.source] == number]
    return {
        "id": index,
        "span": max(ledger.found.lengths_px[number], spot.length),
        "surroundings": SURROUNDINGS_LENGTHS,
        "rivals": ledger.found.xy[near[first]].tolist() + [xy for xy in known if math.dist(xy, spot.xy) < spot.length],
        **spot._asdict(),
    }


def plot_view(session: Session, plot: int) -> dict[str, Any]:
    """`outline`: rings around its ground. `others`: (x, y) of animals in view that belong to other ground.

    `rings` are its animals as they stand, and the candidates that were turned down; each has a `candidate` or a `mark`.
    A candidate under the threshold is not shown until it has been answered.
    """
    ledger = session.ledger
    number, window = ledger.plots.place(_checked(ledger, plot))
    span = ledger.found.lengths_px[number]
    view, own = window.grown(math.ceil(span * PLOT_MARGIN_LENGTHS)), set(ledger.in_plot(plot))
    rings: list[dict[str, Any]] = []
    others = [spot.xy for index, spot in ledger.found.elsewhere(number, view) if _is_ringed(ledger, index)]
    for index in ledger.found.within(number, view, 0).tolist():
        x, y = ledger.found.xy[index].tolist()
        if index not in own:
            others += [(x, y)] * _is_ringed(ledger, index)
        elif _is_ringed(ledger, index) or (ledger.verdicts[index] == REJECTED and ledger.frame.now[index].counted):
            label, verdict = ledger.found.classes[ledger.labels[index]], VERDICTS[ledger.verdicts[index]]
            rings.append({"candidate": index, "x": x, "y": y, "label": label, "verdict": verdict})
    for mark in _extras_in(ledger, number, view):
        x, y = mark.spot.xy
        if ledger.plots.at(number, x, y) == plot:
            rings.append({"mark": mark.id, "x": x, "y": y, "label": mark.spot.label, "verdict": mark.verdict})
        else:
            others.append((x, y))
    outline = shapely.get_rings(shapely.get_parts(ledger.plots.ground(plot)))
    return {
        "id": plot,
        "image": _image(session, number),
        "window": window,
        "margin": span * PLOT_MARGIN_LENGTHS,
        "span": span,
        "searched": plot in ledger.searches,
        "outline": [np.round(shapely.get_coordinates(ring), 1).tolist() for ring in outline],
        "rings": rings,
        "others": others,
    }


def _is_ringed(ledger: Ledger, index: int) -> bool:
    verdict = ledger.verdicts[index]
    return bool(ledger.frame.now[index].counted if verdict == OPEN else verdict != REJECTED)


def _extras_in(ledger: Ledger, number: int, window: Window) -> list[Decision]:
    return [
        mark
        for mark in ledger.extras
        if ledger.numbers[mark.source] == number
        and mark.verdict != "rejected"
        and window.x0 <= mark.spot.x < window.x1
        and window.y0 <= mark.spot.y < window.y1
    ]


def _checked(ledger: Ledger, plot: int) -> int:
    """Only the next plot and those already searched may be opened: choosing one would bias the sample."""
    if plot not in ledger.searches and [plot] != ledger.next_plots(1):
        raise ChangedSinceError("That plot is not the next one, and has not been searched.")
    return plot


def _open_in(ledger: Ledger, plot: int) -> list[int]:
    return [index for index in ledger.in_plot(_checked(ledger, plot)) if ledger.verdicts[index] == OPEN]


def decide(session: Session, candidate: int, verdict: Verdict, label: str | None = None) -> None:
    session.require_class(label)
    if [candidate] != session.ledger.next_candidates(1):
        raise ChangedSinceError("That candidate is not the next one.")
    session.note_added([session.ledger.decide(verdict, label)])


def click_plot(session: Session, plot: int, x: float, y: float, label: str) -> None:
    """Ring an animal that has no ring."""
    session.require_class(label)
    ledger = session.ledger
    hidden = [index for index in _open_in(ledger, plot) if not _is_ringed(ledger, index)]
    number = ledger.plots.place(plot)[0]
    x, y = round(x, 2), round(y, 2)
    if not shapely.contains_xy(ledger.plots.ground(plot), x, y):
        raise ConfigError("That is outside the plot. Ring only animals whose middle is inside the line.")
    distances = {index: math.dist(ledger.found.xy[index], (x, y)) for index in hidden}
    nearest = min(distances, key=distances.__getitem__, default=None)
    if nearest is not None and distances[nearest] < SAME_ANIMAL_LENGTHS * ledger.found.lengths_px[number]:
        session.note_added(ledger.settle(plot, {nearest: "confirmed"}, label))
    else:
        session.note_added([ledger.click(x, y, label, plot)])


def settle(session: Session, plot: int, candidate: int, verdict: Verdict, label: str | None = None) -> None:
    """Answer for one of a plot's candidates, or change the answer that it has."""
    session.require_class(label)
    ledger = session.ledger
    if candidate not in ledger.in_plot(_checked(ledger, plot)):
        raise ConfigError("That candidate is not in this plot.")
    if old := ledger.marks.get(candidate):
        origin = "plot" if old.origin in ("mark", "click") and verdict != "confirmed" else old.origin
        spot = old.spot._replace(label=label or old.spot.label)
        session.commit([Change(old, replace(old, verdict=verdict, origin=origin, spot=spot))])
    else:
        session.note_added(ledger.settle(plot, {candidate: verdict}, label))


def clear_plot(session: Session, plot: int) -> None:
    """Turn down all of a plot's rings that only the model stands behind."""
    ledger = session.ledger
    ringed = [index for index in _open_in(ledger, plot) if _is_ringed(ledger, index)]
    session.note_added(ledger.settle(plot, dict.fromkeys(ringed, "rejected")))


def finish_plot(session: Session, plot: int) -> None:
    """Every animal in the plot has one ring: so the ringed candidates are animals, and the others are not."""
    ledger = session.ledger
    verdicts: dict[int, Verdict] = {
        index: "confirmed" if _is_ringed(ledger, index) else "rejected" for index in _open_in(ledger, plot)
    }
    session.note_added(ledger.settle(plot, verdicts) if plot in ledger.searches else ledger.finish_plot(verdicts))
