"""`lizardseg report`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg


def command(
    results: Annotated[Path, typer.Argument(help="A results folder written by `lizardseg count`.")],
    habitats: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Habitat polygons in any CRS. Later reports keep them.")
    ] = None,
    habitat_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The field that names the habitats, if it is not obvious.")
    ] = None,
    overlays: Annotated[
        bool, typer.Option("--overlays", help="Also write pictures with boxes, blue to red by probability.")
    ] = False,
) -> None:
    """Rebuild a survey's report.html, with any review so far."""
    typer.echo(lizardseg.report(results, habitats=habitats, habitat_field=habitat_field, overlays=overlays))
