"""`lizardseg visits`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg


def command(
    results: Annotated[list[Path], typer.Argument(help="A results folder for each visit, in order.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The table to write.")],
    sites: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Site polygons in any CRS, in place of a grid.")
    ] = None,
    site_field: Annotated[str | None, typer.Option(metavar="NAME", help="The field that names the sites.")] = None,
    cell_m: Annotated[float, typer.Option(metavar="N", help="The side of a grid cell, in metres.")] = 20,
    label: Annotated[str | None, typer.Option("--class", metavar="NAME", help="Count only this class.")] = None,
    min_cover: Annotated[
        float, typer.Option(metavar="SHARE", help="A site is NA for a visit that searched a smaller share.")
    ] = 0.9,
) -> None:
    """Write the site-by-visit table of repeat flights, for R's unmarked."""
    typer.echo(lizardseg.visits(results, out, sites, site_field, cell_m, label, min_cover))
