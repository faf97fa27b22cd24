"""`evaluate`: one model or two against labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lizardseg.errors import ConfigError, check_options
from lizardseg.files import PathLike, atomic, require_unused, write_json
from lizardseg.labels.sets import labelled_set
from lizardseg.models.folder import Model, load_model
from lizardseg.names import distinct_names
from lizardseg.predict.evaluation import LabelledSearch


def evaluate(
    labels: PathLike,
    model: PathLike | Model,
    out: PathLike | None = None,
    *,
    against: PathLike | Model | None = None,
    images: PathLike | None = None,
    threshold: float | None = None,
    border: float = 0,
    gsd_mm: float | None = None,
    bands: Sequence[int] | None = None,
    exhaustive: bool = False,
    any_scale: bool = False,
) -> dict[str, Any]:
    """Count labelled images and score that: `precision`, `recall`, `f1`, `count_error`, `jaccard`, `accuracy`.

    The last two are None unless the labels are outlines and the model learned some.
    A detector sees each image as in `detect`, and also gets `map30`, `map50`, `map70` and, by class, `ap`.
    `border` leaves a margin of that many pixels unscored. A second model, at its own threshold, adds its scores as
    `against`, and a `comparison`. The new folder `out` gets the scores, a row for each animal and detection, and a page
    of the mistakes. The other options are those of `count`.
    """
    check_options(threshold, gsd_mm)
    if not border >= 0:
        raise ConfigError(f"--border must be 0 or more, not {border}")
    if out is not None:
        require_unused(Path(out))
    model, other = load_model(model), None if against is None else load_model(against)
    labelled = labelled_set(labels, images, bands).images
    search = LabelledSearch(model, labelled, threshold, gsd_mm, bands, exhaustive, any_scale)
    other_search = other and LabelledSearch(other, labelled, None, gsd_mm, bands, exhaustive, any_scale)
    cases = search.run()
    scores = search.scores(cases, border)
    if out is None and other_search is None:
        return scores

    from lizardseg.evaluation.outcomes import comparison, outcomes_of
    from lizardseg.evaluation.page import write_page
    from lizardseg.evaluation.tables import write_tables

    outcomes, other_outcomes = outcomes_of(model, cases, scores, border), None
    if other_search:
        # A labelled point stands for a disc, which must be the same for both.
        theirs = [replace(case, found=own.found) for case, own in zip(cases, other_search.run(), strict=True)]
        scores["against"] = other_search.scores(theirs, border)
        other_outcomes = outcomes_of(other_search.model, theirs, scores["against"], border)
        scores["comparison"] = comparison(outcomes, other_outcomes)
    if out is not None:
        names = distinct_names([image.path for image in labelled])
        with atomic(Path(out).resolve()) as draft:
            write_json(draft / "scores.json", scores)
            write_tables(draft, names, outcomes, other_outcomes)
            write_page(draft / "evaluation.html", names, outcomes, other_outcomes, border, bands)
    return scores
