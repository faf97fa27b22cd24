"""sites.csv and sites.html: the surveys of one `count --each`, side by side."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lizardseg import __version__
from lizardseg.files import atomic, write_table
from lizardseg.names import absolute, printable
from lizardseg.survey.report.rendering import template
from lizardseg.survey.results import Results

_COLUMNS = [
    *("site", "path", "complete", "count", "area_ha", "density_per_ha"),
    *("estimate", "estimate_low", "estimate_high", "seconds", "warnings", "error"),
]


@dataclass(frozen=True)
class Site:
    """One survey of several. `name` is its results folder's. It has `results`, or else the `error` that refused it."""

    name: str
    path: Path
    results: Results | None
    error: str | None = None

    @property
    def complete(self) -> bool:
        return self.results is not None and self.results.complete


def write_overview(out: Path, sites: Sequence[Site]) -> None:
    """At least one site must have results."""
    first = next(site.results for site in sites if site.results)
    classes = first.classes if first.classes[1:] else ()
    rows = [_row(site, classes) for site in sites]
    overview = template().environment.get_template("sites.html")
    page = overview.render(
        title=out.resolve().name,
        sites=list(zip(sites, rows, strict=True)),
        classes=classes,
        first=first,
        version=__version__,
    )
    with atomic(out / "sites.html") as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    # Last, since it is the one that a spreadsheet may be holding.
    write_table(out / "sites.csv", list(rows[0]), [list(row.values()) for row in rows])


def _row(site: Site, classes: Sequence[str]) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys([*_COLUMNS, *(f"count_{name}" for name in classes)])
    row |= {"site": site.name, "path": printable(str(absolute(site.path))), "complete": site.complete}
    if not (results := site.results):
        return row | {"error": site.error}
    estimate, by_class = results.estimate or {}, Counter(found.label for found in results.detections)
    return row | {
        "count": results.count,
        "area_ha": results.area_ha,
        "density_per_ha": results.density_per_ha,
        "estimate": estimate.get("animals"),
        "estimate_low": estimate.get("low"),
        "estimate_high": estimate.get("high"),
        "seconds": results.seconds,
        "warnings": " ".join(warning.code for warning in results.warnings),
        "error": next((printable(item.error) for item in results.inputs if item.error), None),
        **{f"count_{name}": by_class[name] for name in classes},
    }
