"""Everything that the person has answered, to be found again and changed one by one."""

from dataclasses import replace
from typing import Any, Literal, get_args

from lizardseg.app.lengths import animal_lengths
from lizardseg.app.marking import image_view
from lizardseg.app.reviewing import plot_view
from lizardseg.app.session import Session
from lizardseg.labels.decisions import Change, Decision, Verdict

PAGE = 21
UNMEASURED_PX = 40
Kind = Literal["confirmed", "rejected", "unsure", "plots"]


def answers_view(session: Session, kind: Kind | None, page: int, kept: list[int]) -> dict[str, Any]:
    """A page of the answers of one `kind`, or of all but plots, newest first; and how many there are of each kind.

    `kept`: the ids to show instead, so that a page stays as it is while its answers are changed.
    """
    marks = [pair for pair in session.records(Decision)[::-1] if pair[1].id in kept or _was_shown(session, pair[1])]
    searches = session.ledger.searches if session.results else {}
    counts = {verdict: sum(mark.verdict == verdict for _, mark in marks) for verdict in get_args(Verdict)}
    shown = slice(page * PAGE, (page + 1) * PAGE)
    if kind == "plots":
        plots = sorted(searches, key=lambda plot: -searches[plot].id)
        items, total = [_plot(session, plot) for plot in plots[shown]], len(plots)
    else:
        chosen = [(number, mark) for number, mark in marks if kind in (None, mark.verdict)]
        lengths, total = animal_lengths(session), len(chosen)
        items = []
        for number, mark in [pair for pair in marks if pair[1].id in kept] or chosen[shown]:
            typical_px = lengths and lengths.typical_at(session.images.item(number).gsd_m)
            said = {"id": mark.id, "verdict": mark.verdict, "origin": mark.origin, **mark.spot._asdict()}
            span = max(mark.spot.length, typical_px or 0) or UNMEASURED_PX
            items.append(said | {"image": image_view(session, number), "span": span})
    return {"items": items, "pages": -(-total // PAGE), "counts": counts | {"plots": len(searches)}}


def _was_shown(session: Session, mark: Decision) -> bool:
    """A finished plot also turns down its faint candidates, which had no ring."""
    threshold = session.results.threshold if session.results else 1
    return mark.origin != "plot" or mark.verdict != "rejected" or mark.spot.score >= threshold


def _plot(session: Session, plot: int) -> dict[str, Any]:
    view = plot_view(session, plot)
    animals = [[ring["x"], ring["y"]] for ring in view["rings"] if ring["verdict"] != "rejected"]
    return {name: view[name] for name in ("id", "image", "window")} | {"animals": animals}


def change_answer(session: Session, id: int, verdict: Verdict, label: str | None = None) -> None:
    """Change one answer and no other. An animal that the person pointed out is removed by any answer but yes."""
    session.require_class(label)
    old = session.record(id, Decision)
    new = replace(old, verdict=verdict, spot=old.spot._replace(label=label or old.spot.label))
    session.commit([Change(old, None if old.origin in ("mark", "click") and verdict != "confirmed" else new)])
