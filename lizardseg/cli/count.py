"""`lizardseg count`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

import lizardseg
from lizardseg.cli._failures import Failure
from lizardseg.cli._options import AnyScale, Bands, Gsd, parse_bands
from lizardseg.cli.report import HabitatField, HabitatFile, Overlays

if TYPE_CHECKING:
    from lizardseg.survey.report.overview import Site
    from lizardseg.survey.results import Results


def command(
    inputs: Annotated[
        list[str], typer.Argument(help="Mosaics, photos, VRTs, folders, globs, or COGs at https:// or s3://.")
    ],
    model: Annotated[Path, typer.Option(metavar="FOLDER", help="A model made by `lizardseg train`.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The results folder. A stopped job resumes in it.")],
    each: Annotated[
        bool, typer.Option("--each", help="Count each input, or each file and subfolder of one folder, by itself.")
    ] = False,
    threshold: Annotated[
        float | None, typer.Option(metavar="T", help="The least score that counts. Default: the model's.")
    ] = None,
    gsd_mm: Gsd = None,
    any_scale: AnyScale = False,
    exhaustive: Annotated[bool, typer.Option("--exhaustive", help="Make 32 passes over every pixel.")] = False,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Start a local Dask cluster.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Join a Dask cluster.")] = None,
    bands: Bands = None,
    keep_collar: Annotated[bool, typer.Option("--keep-collar", help="Take plain white or black for ground.")] = False,
    area: Annotated[Path | None, typer.Option(metavar="FILE", help="Count only inside these polygons.")] = None,
    habitats: HabitatFile = None,
    habitat_field: HabitatField = None,
    overlays: Overlays = False,
    probability: Annotated[
        bool, typer.Option("--probability", help="Also write a probability GeoTIFF for each input.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Let --out hold a survey of other inputs.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print only summary.json, or an error as JSON.")] = False,
) -> None:
    """Find and count the animals in mosaics and photos."""
    options: dict[str, Any] = {
        "threshold": threshold,
        "gsd_mm": gsd_mm,
        "any_scale": any_scale,
        "exhaustive": exhaustive,
        "workers": workers,
        "scheduler": scheduler,
        "bands": parse_bands(bands),
        "keep_collar": keep_collar,
        "area": area,
        "habitats": habitats,
        "habitat_field": habitat_field,
        "overlays": overlays,
        "probability": probability,
        "replace": replace,
    }
    if each:
        _show_sites(lizardseg.count_each(inputs, model, out, **options), out, as_json)
    else:
        _show_survey(lizardseg.count(inputs, model, out, **options), as_json)


def _show_sites(sites: list["Site"], out: Path, as_json: bool) -> None:
    from lizardseg.survey.results import summarise

    if as_json:
        rows = [{"site": s.name, "error": s.error, "summary": s.results and summarise(s.results)} for s in sites]
        typer.echo(json.dumps(rows, indent=2))
    else:
        for site in sites:
            typer.echo(f"{site.name}: {_in_brief(site.results) if site.results else f'failed: {site.error}'}")
        typer.echo(f"Results: {out} (sites.html, sites.csv, and a folder for each site)")
    if failed := sum(not site.complete for site in sites):
        _end_in_part(f"{failed} of {len(sites)} sites failed in whole or part; see sites.csv")


def _end_in_part(message: str) -> NoReturn:
    """Any JSON has been printed, with the errors in it, and must stay one document."""
    failure = Failure("incomplete", f"incomplete: {message}")
    failure.show(as_json=False)
    raise typer.Exit(failure.exit_status)


def _in_brief(results: "Results") -> str:
    density = "" if results.density_per_ha is None else f", {results.density_per_ha:,.1f} per ha"
    codes = ", ".join(warning.code for warning in results.warnings)
    return f"{results.count:,} detections{density}" + (f" (warnings: {codes})" if codes else "")


def _show_survey(results: "Results", as_json: bool) -> None:
    from lizardseg.survey.results import summarise

    typer.echo(json.dumps(summarise(results), indent=2) if as_json else _outcome(results))
    if failed := sum(bool(item.error) for item in results.inputs):
        _end_in_part(f"{failed} of {len(results.inputs)} inputs failed; the same command retries them")


def _outcome(results: "Results") -> str:
    from lizardseg.labels.decisions import is_reviewed

    labels = [found.label for found in results.detections]
    by_class = ", ".join(f"{name} {labels.count(name):,}" for name in results.classes)
    rows = {"Detections": f"{len(labels):,}" + (f" ({by_class})" if results.classes[1:] else "")}
    area_ha, density = results.area_ha, results.density_per_ha
    rows["Area"] = "unknown: not every input has a position"
    if area_ha is not None:
        rows["Area"] = f"{area_ha:,.4g} ha" if area_ha < 1000 else f"{area_ha:,.0f} ha"
    if density is not None:
        rows["Density"] = f"{density:,.1f} per ha"
    if (effort := results.effort) and effort.megapixels:
        rate = effort.megapixels / effort.seconds
        rows["Speed"] = f"{effort.megapixels:,.1f} megapixels in {effort.seconds:,.1f} s, {rate:,.1f} a second"
    if is_reviewed(results.folder):
        rows["Review"] = "its decisions are kept; the report uses those made on these images"
    rows["Results"] = f"{results.folder} (report.html, detections.csv, detections.gpkg, summary.json)"
    return "\n".join(f"{name + ':':12}{text}" for name, text in rows.items())
