"""report.html: a survey's result as one page that needs no network, runs no script and prints well."""

import base64
import logging
import math
from collections.abc import Iterator
from dataclasses import astuple, fields
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from lizardseg import __version__
from lizardseg.files import PathLike, atomic, write_table
from lizardseg.labels.decisions import is_reviewed
from lizardseg.survey.grouping import grouped
from lizardseg.survey.overlap.frames import gsd_by_height_m
from lizardseg.survey.report import charts, maps
from lizardseg.survey.report.gallery import Crops, choose_gallery, crop_side_px
from lizardseg.survey.report.habitat_use import OUTSIDE, HabitatTable, HabitatUse, habitat_table
from lizardseg.survey.report.habitats import Habitats, chosen_habitats, load_habitats, save_habitats
from lizardseg.survey.report.overlays import write_overlays
from lizardseg.survey.results import COLUMNS, Candidate, Results, load_results, summarise, table_row

log = logging.getLogger(__name__)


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
    kept = results.folder / "report-data"
    if habitats is not None:
        save_habitats(kept / "habitats.json", habitats)
    elif (kept / "habitats.json").is_file():
        habitats = load_habitats(kept / "habitats.json")
    animals, clicked, estimates = _review(results)
    measured = grouped((animal for animal in animals if animal not in clicked) if clicked else animals, "label")
    summary = summarise(results)
    searched = [  # A frame that was searched may have given all its ground to its neighbours.
        row
        for row, item in zip(summary["inputs"], results.inputs, strict=True)
        if not item.searched.is_empty or (item.placement == "frame" and not item.error)
    ]
    page = _template().render(
        version=__version__,
        title=results.folder.resolve().name,
        results=results,
        summary=summary,
        searched=searched,
        gsd_by_height_m=gsd_by_height_m(results.inputs),
        total=estimates.get(None),
        estimates=estimates,
        animals=len(animals),
        clicked=clicked,
        maps=maps.draw_maps(results, animals, habitats),
        colours=maps.class_colours(results.classes),
        habitats=habitats,
        use=habitats and _write_habitat_table(results, habitats, animals),
        gallery=choose_gallery(results, animals, crops, kept / "gallery.json"),
        lengths=[charts.length_histogram(label, measured[label]) for label in results.classes],
    )
    path = results.folder / "report.html"
    with atomic(path) as draft:
        # A file name that is not valid Unicode must not cost the report.
        draft.write_text(page, encoding="utf-8", errors="replace")
    if overlays:
        write_overlays(results)
    return path


def _review(results: Results) -> tuple[list[Candidate], set[Candidate], dict[str | None, Any]]:
    """The animals as reviewed so far, those of them that a person added, and the estimates by class (None for all).

    Also writes the animals to reviewed-animals.csv.
    """
    if not is_reviewed(results.folder):
        return list(results.detections), set(), {}
    # The statistics take longer to load than a report.
    from lizardseg.survey.review.estimation import animals_from, estimate_from
    from lizardseg.survey.review.ledger import Ledger

    ledger = Ledger(results)
    animals = animals_from(ledger)
    rows = [[*table_row(animal), said] for animal, said in animals]
    write_table(results.folder / "reviewed-animals.csv", [*COLUMNS, "review"], rows)
    labels = (None, *results.classes) if len(results.classes) > 1 else (None,)
    estimates = {label: estimate_from(ledger, label) for label in labels}
    return [animal for animal, _ in animals], {animal for animal, said in animals if said == "added"}, estimates


def _write_habitat_table(results: Results, habitats: Habitats, animals: list[Candidate]) -> HabitatTable:
    table = habitat_table(results, habitats, animals)
    columns = ["class" if field.name == "label" else field.name for field in fields(HabitatUse)]
    write_table(results.folder / "habitats.csv", columns, [list(astuple(row)) for row in table.rows])
    if not any(row.area_ha for row in table.rows if row.habitat != OUTSIDE):
        log.warning(
            "%s: no habitat covers any searched ground; check its CRS and the inputs' positions", habitats.source
        )
    return table


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
    )
    environment.filters |= {"number": _number, "percent": _percent, "many": _many, "uri": _uri, "flat": _flat}
    environment.globals |= {"ticks": charts.ticks, "crop_side_px": crop_side_px}
    return environment.get_template("report.html")


def _number(value: Any, digits: int = 3, trim: bool = False) -> str:
    """To `digits` significant figures, but never rounded to tens nor written with an exponent; a dash if unknown."""
    if not isinstance(value, int | float):
        return "–"
    if isinstance(value, int) or not value:
        return f"{value:,.0f}"
    text = f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(float(f'{value:.{digits}g}')))), 0)}f}"
    return text.rstrip("0").rstrip(".") if trim and "." in text else text


def _percent(share: Any) -> str:
    return f"{share:.1%}" if isinstance(share, int | float) else "–"


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _uri(data: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Dotted names and their values as text, without those that are unset."""
    for name, value in settings.items():
        if isinstance(value, list | tuple) and any(isinstance(entry, dict) for entry in value):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", _setting(value)


def _setting(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_setting, value[:12])) + (", …" if len(value) > 12 else "")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.5g}"
    # A report is passed around, and need not tell how its author's disk is laid out.
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else str(value)
