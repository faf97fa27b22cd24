"""Whether the model got better: this count and the one before it, in searched plots that neither model learnt from."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from lizardseg.app.learning.rounds import models, plots_trained_on
from lizardseg.app.marking import animals
from lizardseg.app.project import WORK
from lizardseg.app.session import Session
from lizardseg.files import write_json
from lizardseg.labels.decisions import Decision, PlotSearch
from lizardseg.survey.results import Results
from lizardseg.survey.review.candidate_table import pair_spots

SIGNIFICANCE = 0.1


def _path(session: Session) -> Path:
    return session.folder / WORK / "earlier-count.json"


def _summary(session: Session, results: Results) -> dict[str, Any]:
    name, places = results.model["name"], {item.image: list[list[float]]() for item in results.inputs}
    for found in results.detections:
        places[found.image].append([found.x_px, found.y_px])
    trained_on = [id for model in models(session) if model.name == name for id in plots_trained_on(model)]
    return {"model": name, "detections": results.count, "trained_on": trained_on, "places": places}


def remember_count(session: Session) -> None:
    """Keep what the comparison needs of the present count, before another replaces it."""
    if session.results:
        write_json(_path(session), _summary(session, session.results))


def compare_counts(session: Session) -> dict[str, Any] | None:
    """None unless another model made the count before this one.

    `verdict` is better, worse or unclear, by a sign test on the mistakes that only one of the two makes.
    """
    if not session.results or not _path(session).is_file():
        return None
    counts = [json.loads(_path(session).read_bytes()), _summary(session, session.results)]
    if counts[0]["model"] == counts[1]["model"]:
        return None
    learnt = {id for count in counts for id in count["trained_on"]}
    searches = [(number, search) for number, search in session.records(PlotSearch) if search.id not in learnt]
    known, tallies, only_wrong = animals(session), [Counter[str](), Counter[str]()], np.zeros(2, int)
    for number, search in searches:
        ground = shapely.from_wkb(search.ground)
        truth = [mark for own, mark in known if own == number and shapely.intersects_xy(ground, *mark.spot.xy)]
        length_px = session.ledger.found.lengths_px[session.ledger.numbers[search.source]]
        (missed_before, false_before), (missed_now, false_now) = mistakes = [
            _mistakes(truth, np.reshape(count["places"].get(search.source.name, []), (-1, 2)), ground, length_px)
            for count in counts
        ]
        for tally, (missed, false) in zip(tallies, mistakes, strict=True):
            tally.update(found=sum(map(_is_fair, truth)) - len(missed), missed=len(missed), false=false)
        only_wrong[0] += len(missed_before - missed_now) + max(false_before - false_now, 0)
        only_wrong[1] += len(missed_now - missed_before) + max(false_now - false_before, 0)
    rows = [
        {name: count[name] for name in ("model", "detections")} | {n: tally[n] for n in ("found", "missed", "false")}
        for count, tally in zip(counts, tallies, strict=True)
    ]
    return {"plots": len(searches), "counts": rows, "verdict": _verdict(*only_wrong.tolist())}


def _is_fair(animal: Decision) -> bool:
    """Marks and suggestions may have trained either model."""
    return animal.origin not in ("mark", "suggestion")


def _mistakes(
    truth: Sequence[Decision], detections: np.ndarray, ground: shapely.Geometry, length_px: float
) -> tuple[set[int], int]:
    """The ids of the animals on some ground that were missed, and the number of false detections there."""
    inside = shapely.intersects_xy(ground, *detections.T)
    near = inside | shapely.intersects_xy(ground.buffer(length_px / 2), *detections.T)
    pairs = pair_spots([animal.spot for animal in truth], detections[near], length_px)
    missed = {animal.id for at, animal in enumerate(truth) if at not in pairs and _is_fair(animal)}
    return missed, int(inside.sum() - inside[near][list(pairs.values())].sum())


def _verdict(only_before: int, only_now: int) -> str:
    from scipy.stats import binomtest

    if only_before == only_now or binomtest(only_now, only_before + only_now).pvalue > SIGNIFICANCE:
        return "unclear"
    return "better" if only_now < only_before else "worse"
