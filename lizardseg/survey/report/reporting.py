"""report.html: a survey's result as one page that needs no network, runs no script and prints well."""

import json
from collections import Counter
from dataclasses import asdict, astuple, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from lizardseg import __version__
from lizardseg.files import PathLike, atomic, write_table
from lizardseg.labels.decisions import is_reviewed
from lizardseg.names import some_of
from lizardseg.survey.grouping import grouped
from lizardseg.survey.report import atlas, charts, maps
from lizardseg.survey.report.gallery import GALLERY_SIZE, MOST_PICTURED, Crops, Pictures
from lizardseg.survey.report.gis_layer import write_reviewed_layer
from lizardseg.survey.report.habitat_use import HabitatTable, habitat_table
from lizardseg.survey.report.habitats import OUTSIDE, Habitats, chosen_habitats, load_habitats, save_habitats
from lizardseg.survey.report.overlays import write_overlays
from lizardseg.survey.report.rendering import template
from lizardseg.survey.report.selection import NOT_MEASURED, HabitatUse
from lizardseg.survey.report.validation_scores import quoted_scores
from lizardseg.survey.results import (
    COLUMNS,
    Candidate,
    Results,
    load_results,
    save_survey,
    summarise,
    table_row,
    with_estimates,
)
from lizardseg.survey.warnings import ReportCode, SurveyWarning, log_warnings

if TYPE_CHECKING:
    from lizardseg.survey.review.effort import Effort
    from lizardseg.survey.review.estimation import Estimate
    from lizardseg.survey.review.ledger import Ledger

FILE_NAME = "report.html"
_NAMES_THAT_SAY_NOTHING = {"results", "result", "out", "output", "count", "counts"}


@dataclass(frozen=True)
class _Review:
    """The `animals` as reviewed so far, each with what was said of it, and the estimates by class (None for all)."""

    animals: list[tuple[Candidate, str]]
    ledger: "Ledger | None" = None
    estimates: dict[str | None, "Estimate | None"] = field(default_factory=dict)
    warnings: list[SurveyWarning] = field(default_factory=list)
    effort: "Effort | None" = None


def report(
    results: Results | PathLike,
    *,
    habitats: Habitats | PathLike | None = None,
    habitat_field: str | None = None,
    overlays: bool = False,
    crops: Crops | None = None,
) -> Path:
    """Write report.html into a results folder, with any review so far, and return its path.

    `habitats`: a GIS file, or what `read_habitats` made of one. It adds habitats.csv, and is kept for later reports.
    `overlays`: also fill overlays/ with pictures of the detections. `crops`: JPEG squares, `crop_side_px` wide, by the
    (image, x_px, y_px) at their centre, for the gallery to choose from without reading the inputs again.
    """
    habitats = chosen_habitats(habitats, habitat_field)
    results = results if isinstance(results, Results) else load_results(results)
    log_warnings(write_report(results, habitats, overlays, crops).warnings)
    return results.folder / FILE_NAME


def write_report(results: Results, habitats: Habitats | None, overlays: bool, crops: Crops | None) -> Results:
    """`report`, saying nothing. Returns the results with the report's own warnings, which it also stores."""
    review = _review(results)
    results = with_estimates(results, review.estimates)
    kept = results.folder / "report-data"
    if habitats is not None:
        save_habitats(kept / "habitats.json", habitats)
    elif (kept / "habitats.json").is_file():
        habitats = load_habitats(kept / "habitats.json")
    animals = [animal for animal, _ in review.animals]
    use = _write_habitat_table(results, habitats, animals, review.ledger) if habitats else None
    results = _with_warnings(results, [*review.warnings, *_habitat_warnings(habitats, use)])

    measured = grouped((animal for animal in animals if animal.length_px), "label")
    summary = summarise(results)
    searched = [  # A frame that was searched may have given all its ground to its neighbours.
        row
        for row, item in zip(summary["inputs"], results.inputs, strict=True)
        if not item.searched.is_empty or (item.placement in ("frame", "matched") and not item.error)
    ]
    page = template().render(
        version=__version__,
        title=_title(results),
        results=results,
        summary=summary,
        searched=searched,
        validation=quoted_scores(results),
        total=review.estimates.get(None),
        estimates=review.estimates,
        effort=review.effort,
        animals=len(animals),
        said=Counter(said for _, said in review.animals),
        clicked={animal for animal, said in review.animals if said == "added"},
        colours=maps.class_colours(results.classes),
        habitats=habitats,
        use=use,
        not_measured=NOT_MEASURED,
        **_illustrations(results, animals, habitats, Pictures(results, crops, kept / "gallery.json")),
        lengths=[charts.length_histogram(label, measured[label]) for label in results.classes],
    )
    with atomic(results.folder / FILE_NAME) as draft:
        # A file name that is not valid Unicode must not cost the report.
        draft.write_text(page, encoding="utf-8", errors="replace")
    if overlays:
        write_overlays(results)
    return results


def _illustrations(
    results: Results, animals: list[Candidate], habitats: Habitats | None, pictures: Pictures
) -> dict[str, Any]:
    """The maps and the gallery; and the atlas, if it takes one to picture every animal on the maps."""
    gallery = pictures.gallery(animals, len(animals) if len(animals) <= atlas.MOST_IN_A_PART else GALLERY_SIZE)
    in_gallery = [animal for animal, _ in gallery]
    drawn = maps.draw_maps(results, animals, habitats, in_gallery)
    numbers = [atlas.numbered(one, in_gallery) for one in drawn]
    needs_atlas = sum(map(len, numbers)) < sum(one.count for one in drawn) <= MOST_PICTURED
    parts = atlas.parts(drawn) if needs_atlas else []
    names = {one.animal: f"{part.name}{one.number}" for own in parts for part in own for one in part.animals}
    pictures.fetch(list(names))
    pictures.save()
    return {
        "maps": drawn,
        "gallery": gallery,
        "numbers": numbers,
        "atlas": parts,
        "atlas_names": names,
        "picture": pictures.of,
    }


def _title(results: Results) -> str:
    name = results.folder.resolve().name
    if name.casefold() in _NAMES_THAT_SAY_NOTHING and results.inputs:
        return some_of([item.image for item in results.inputs])
    return name


def _review(results: Results) -> _Review:
    """Also writes the reviewed animals to reviewed-animals.csv and detections.gpkg."""
    if not is_reviewed(results.folder):
        return _Review([(animal, "unchecked") for animal in results.detections])
    # The statistics take longer to load than a report.
    from lizardseg.survey.review.effort import effort_of
    from lizardseg.survey.review.estimation import animals_from, estimate_from
    from lizardseg.survey.review.ledger import Ledger

    ledger = Ledger(results)
    animals = animals_from(ledger)
    rows = [[*table_row(animal), said] for animal, said in animals]
    write_table(results.folder / "reviewed-animals.csv", [*COLUMNS, "review"], rows)
    labels = (None, *results.classes) if len(results.classes) > 1 else (None,)
    estimates = {label: estimate_from(ledger, label) for label in labels}
    return _Review(
        animals, ledger, estimates, [*ledger.warnings, *write_reviewed_layer(results, animals)], effort_of(ledger)
    )


def _write_habitat_table(
    results: Results, habitats: Habitats, animals: list[Candidate], ledger: "Ledger | None"
) -> HabitatTable:
    review = None
    if ledger and ledger.searches:
        from lizardseg.survey.report.habitat_review import HabitatReview

        review = HabitatReview(ledger, habitats, animals)
    table = habitat_table(results, habitats, animals, review)
    columns = ["class" if field.name == "label" else field.name for field in fields(HabitatUse)]
    write_table(results.folder / "habitats.csv", columns, [list(astuple(row)) for row in table.rows])
    return table


def _habitat_warnings(habitats: Habitats | None, table: HabitatTable | None) -> list[SurveyWarning]:
    if not habitats or not table or any(row.area_ha for row in table.rows if row.habitat != OUTSIDE):
        return []
    message = f"No habitat of {habitats.source} covers any searched ground. Check its CRS and the inputs' positions."
    return [SurveyWarning("habitats-miss-survey", message)]


def _with_warnings(results: Results, own: list[SurveyWarning]) -> Results:
    """Put this report's warnings in the place of the last one's, in the folder's JSON files too."""
    codes = get_args(ReportCode)
    results = replace(results, warnings=(*(warning for warning in results.warnings if warning.code not in codes), *own))
    try:
        stored = json.loads((results.folder / "summary.json").read_bytes())["warnings"]
    except (FileNotFoundError, ValueError, KeyError):
        stored = []
    if [warning for warning in stored if warning["code"] in codes] != list(map(asdict, own)):
        save_survey(results)
    return results
