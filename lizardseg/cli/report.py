"""`lizardseg report`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg

HabitatFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Habitat polygons in any CRS. Later reports keep them.")
]
HabitatField = Annotated[
    str | None, typer.Option(metavar="NAME", help="The field that names the habitats, if it is not obvious.")
]
Overlays = Annotated[
    bool, typer.Option("--overlays", help="Also write pictures with boxes, blue to red by probability.")
]


def command(
    results: Annotated[Path, typer.Argument(help="A results folder written by `lizardseg count`.")],
    habitats: HabitatFile = None,
    habitat_field: HabitatField = None,
    overlays: Overlays = False,
) -> None:
    """Rebuild a survey's report.html, with any review so far."""
    typer.echo(lizardseg.report(results, habitats=habitats, habitat_field=habitat_field, overlays=overlays))
