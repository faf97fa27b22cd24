"""How many animals are visible, from a count and as much of its review as has been done."""

from dataclasses import dataclass, replace

import numpy as np

from lizardseg.errors import ConfigError
from lizardseg.files import PathLike
from lizardseg.labels.decisions import Decision, is_reviewed
from lizardseg.survey.results import Candidate, Results, load_results
from lizardseg.survey.review import sampling
from lizardseg.survey.review.ledger import CONFIRMED, OPEN, REJECTED, UNSURE, VERDICTS, Ledger


@dataclass(frozen=True)
class Estimate:
    """Visible animals, with a 95% interval from `low` to `high`. Animals under cover are not included.

    `high` is None until a plot has been searched, because nothing then bounds the misses.
    `confirmed`, `rejected`, `unsure` and `unreviewed` count candidates; `missed` counts clicked animals.
    `basis` says all this in words. `narrow_by` is the part of the review where more work helps most, if any does.
    """

    animals: int
    low: int
    high: int | None
    confirmed: int
    rejected: int
    unsure: int
    unreviewed: int
    missed: int
    plots_searched: int
    plots_total: int
    basis: str
    narrow_by: str | None = None


def estimate(results: Results | PathLike, label: str | None = None) -> Estimate | None:
    """The estimate for one class or for all, or None before any review. `results` may be a results folder."""
    results = results if isinstance(results, Results) else load_results(results)
    return estimate_from(Ledger(results), label) if is_reviewed(results.folder) else None


def estimate_from(ledger: Ledger, label: str | None = None) -> Estimate | None:
    if label is not None and label not in ledger.found.classes:
        raise ConfigError(
            f"{ledger.results.folder}: has no class {label!r}; choose from {', '.join(ledger.found.classes)}"
        )
    if not ledger.entries:
        return None
    wanted = np.ones(len(ledger.labels), bool) if label is None else ledger.labels == ledger.found.classes.index(label)
    sure, unsure, rejected, unreviewed = (wanted & (ledger.verdicts == v) for v in (CONFIRMED, UNSURE, REJECTED, OPEN))
    left, drawn, *rest = (
        np.bincount(ledger.found.strata[chosen], minlength=len(ledger.found.classes) * sampling.SCORE_BANDS)
        for chosen in (
            ledger.verdicts == OPEN,
            ledger.drawn,
            ledger.drawn & sure,
            ledger.drawn & (sure | unsure),
            unreviewed & ledger.found.counted,
        )
    )
    candidates = sampling.unseen_candidates(left, drawn, *rest)

    extras = [mark for mark in ledger.extras if label in (None, mark.spot.label)]
    leftovers = [(number, spot) for number, spot in ledger.leftovers if label in (None, spot.label)]
    beyond = [
        (ledger.numbers[m.source], m.spot, m.verdict == "confirmed")
        for m in extras
        if m.origin != "candidate" and m.verdict != "rejected"
    ]
    sample = {plot: at for at, plot in enumerate(ledger.drawn_plots())}
    in_plots = np.zeros((2, len(sample)))
    for number, spot, confirmed in [*beyond, *((*leftover, False) for leftover in leftovers)]:
        if (plot := ledger.plots.at(number, spot.x, spot.y)) in sample:
            in_plots[:, sample[plot]] += confirmed, 1
    frame = np.ones(len(ledger.plots), bool)
    frame[[plot for plot in ledger.searches if plot not in sample]] = False
    found = (sure.sum() + candidates.guess) / max(len(ledger.plots), 1)
    misses = sampling.unseen_misses(
        ledger.rates[frame], frame.cumsum()[list(sample)] - 1, in_plots[0], in_plots[1], found
    )

    seen = int(sure.sum()) + sum(mark.verdict == "confirmed" for mark in extras)
    doubts = int(unsure.sum()) + sum(mark.verdict == "unsure" for mark in extras)
    parts = [candidates] if misses is None else [candidates, misses]
    low, high = sampling.limits(*parts)
    missed = sum(mark.origin == "click" for mark in extras)
    result = Estimate(
        animals=seen + round((doubts + len(leftovers)) / 2 + sum(part.guess for part in parts)),
        low=seen + low,
        high=None if misses is None else seen + doubts + len(leftovers) + high,
        confirmed=seen - missed,
        rejected=int(rejected.sum()) + sum(mark.verdict == "rejected" for mark in extras),
        unsure=doubts,
        unreviewed=int(unreviewed.sum()) + len(leftovers),
        missed=missed,
        plots_searched=len(ledger.searches),
        plots_total=len(ledger.plots),
        basis="",
        narrow_by=sampling.best_next(candidates, int(drawn.sum()), misses, len(sample)),
    )
    return replace(result, basis=_basis(result))


def _basis(e: Estimate) -> str:
    checked = e.confirmed + e.rejected + e.unsure
    text = (
        f"Based on a review of {checked:,} of {checked + e.unreviewed:,} candidates ({e.confirmed:,} confirmed, "
        f"{e.rejected:,} rejected, {e.unsure:,} unsure) and a search of {e.plots_searched:,} of {e.plots_total:,} "
        f"plots ({e.missed:,} missed {'animal' if e.missed == 1 else 'animals'} found), in random order."
    )
    if e.high is None and e.plots_searched:
        text += " The model or the ground has changed since, so there is no upper limit until more are searched."
    elif e.high is None:
        text += " Until plots are searched, missed animals are left out and there is no upper limit."
    return f"{text} Animals under cover are not included."


def reviewed_animals(results: Results) -> list[Candidate]:
    """The detections, less the rejected, plus confirmed candidates and clicked animals, in their corrected classes.

    A clicked animal has the score 1 and the model's typical length. Before any review, these are the detections.
    """
    if not is_reviewed(results.folder):
        return list(results.detections)
    return [animal for animal, _ in animals_from(Ledger(results))]


def animals_from(ledger: Ledger) -> list[tuple[Candidate, str]]:
    """`reviewed_animals`, each with what the review said: confirmed, unsure, unchecked, or added by a click."""
    kept, animals = (ledger.verdicts == CONFIRMED) | (ledger.found.counted & (ledger.verdicts != REJECTED)), []
    for i in np.flatnonzero(kept).tolist():
        found = ledger.results.candidates[i]
        found = (
            replace(found, label=ledger.found.classes[ledger.labels[i]], counted=True) if i in ledger.marks else found
        )
        animals.append((found, VERDICTS[ledger.verdicts[i]] or "unchecked"))
    return animals + [
        (_as_candidate(ledger, mark), "added" if mark.origin == "click" else "confirmed")
        for mark in ledger.extras
        if mark.verdict == "confirmed"
    ]


def _as_candidate(ledger: Ledger, mark: Decision) -> Candidate:
    item, spot = ledger.results.inputs[ledger.numbers[mark.source]], mark.spot
    lon, lat = item.georef.to_ground(np.array([spot[:2]]))[0].tolist() if item.georef else (None, None)
    # No length in metres: it was not measured, and would distort the report's body lengths.
    return Candidate(
        item.image, spot.x, spot.y, spot.score or 1.0, spot.label, *spot.box, spot.length, lon, lat, None, True
    )
