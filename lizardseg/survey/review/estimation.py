"""How many animals are visible, from a count and as much of its review as has been done."""

from dataclasses import dataclass, replace

import numpy as np

from lizardseg.errors import ConfigError
from lizardseg.files import PathLike
from lizardseg.labels.decisions import Decision, is_reviewed
from lizardseg.survey.results import Candidate, Results, load_results
from lizardseg.survey.review.allocation import candidates_next
from lizardseg.survey.review.ledger import CONFIRMED, REJECTED, VERDICTS, Ledger
from lizardseg.survey.review.totals import ADDED, ReviewTotals, add_up


@dataclass(frozen=True)
class Estimate:
    """Visible animals, with a 95% interval from `low` to `high`. Animals under cover are not included.

    `high` is None until a plot has been searched, because nothing then bounds the misses.
    `confirmed`, `rejected`, `unsure` and `unreviewed` count candidates; `missed` counts animals marked on none.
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
    sums = add_up(ledger, label)
    low, high = sums.limits()
    result = Estimate(
        animals=sums.animals,
        low=low,
        high=high,
        confirmed=sums.confirmed,
        rejected=sums.rejected,
        unsure=sums.unsure,
        unreviewed=sums.unreviewed + sums.leftovers,
        missed=sums.clicked,
        plots_searched=len(ledger.searches),
        plots_total=len(ledger.plots),
        basis="",
        narrow_by=_next_step(ledger, sums),
    )
    return replace(result, basis=_basis(result))


def next_step(ledger: Ledger) -> str | None:
    """Where time narrows the interval most: "candidates" or "plots". None when nothing is left of either."""
    return _next_step(ledger, add_up(ledger))


def _next_step(ledger: Ledger, sums: ReviewTotals) -> str | None:
    plots_left = len(ledger.searches) < len(ledger.plots)
    if not (sums.unreviewed or ledger.leftovers):
        return "plots" if plots_left else None
    last = ledger.entries[-1] if ledger.entries else None
    on_candidates = isinstance(last, Decision) and last.origin == "candidate"
    in_a_plot = isinstance(last, Decision) and last.origin in ("click", "plot") and last.count == ledger.found.count
    if plots_left and in_a_plot:
        return "plots"
    return (
        "candidates" if ledger.leftovers or not plots_left or candidates_next(sums.unseen, on_candidates) else "plots"
    )


def _basis(e: Estimate) -> str:
    checked = e.confirmed + e.rejected + e.unsure
    text = (
        f"Based on a review of {checked:,} of {checked + e.unreviewed:,} candidates ({e.confirmed:,} confirmed, "
        f"{e.rejected:,} rejected, {e.unsure:,} unsure) and a search of {e.plots_searched:,} of {e.plots_total:,} "
        f"plots, with {e.missed:,} {'animal' if e.missed == 1 else 'animals'} marked that the model missed."
    )
    if e.high is None and e.plots_searched:
        text += " The model or the ground has changed since, so there is no upper limit until more are searched."
    elif e.high is None:
        text += " Until plots are searched, missed animals are left out and there is no upper limit."
    return f"{text} Animals under cover are not included."


def animals_from(ledger: Ledger) -> list[tuple[Candidate, str]]:
    """The detections, less the rejected, plus confirmed candidates and clicked animals, in their corrected classes.

    With each, what the review said: confirmed, unsure, unchecked, or added by a click. An added one has the score 1.
    """
    animals = []
    for index, (found, verdict) in enumerate(zip(ledger.frame.now, ledger.verdicts.tolist(), strict=True)):
        if verdict == CONFIRMED or (found.counted and verdict != REJECTED):
            if index in ledger.marks:
                found = replace(found, label=ledger.found.classes[ledger.labels[index]], counted=True)
            animals.append((found, VERDICTS[verdict] or "unchecked"))
    # In a searched plot, a latecomer that is an animal has been clicked.
    unchecked = {
        (ledger.results.inputs[number].image, *spot.xy)
        for number, spot in ledger.latecomers
        if spot.score >= ledger.results.threshold and ledger.plots.at(number, *spot.xy) not in ledger.searches
    }
    animals += [(c, "unchecked") for c in ledger.frame.latecomers if (c.image, c.x_px, c.y_px) in unchecked]
    return animals + [
        (_as_candidate(ledger, mark), "added" if mark.origin in ADDED else "confirmed")
        for mark in ledger.extras
        if mark.verdict == "confirmed"
    ]


def _as_candidate(ledger: Ledger, mark: Decision) -> Candidate:
    item, spot = ledger.results.inputs[ledger.numbers[mark.source]], mark.spot
    lon, lat = item.georef.to_ground(np.array([spot.xy]))[0].tolist() if item.georef else (None, None)
    unmeasured = None
    return Candidate(
        item.image, *spot.xy, spot.score or 1.0, spot.label, *spot.box, unmeasured, lon, lat, unmeasured, True
    )
