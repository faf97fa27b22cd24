"""`lizardseg label`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg
from lizardseg.cli._options import Bands, Gsd, parse_bands
from lizardseg.cli._page import Browser, Port, show_estimate
from lizardseg.cli._training import Settings


def command(
    inputs: Annotated[list[Path], typer.Argument(help="Mosaics, photos, VRTs, folders or globs.")],
    out: Annotated[Path, typer.Option(metavar="PROJECT", help="A new folder, or a project to carry on with.")],
    model: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A model that finds the first candidates.")
    ] = None,
    animal: Annotated[
        str | None, typer.Option(metavar="lizard", help="Find the first candidates by rendered animals.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="N", help="The training time that the page offers. Default: 5.")
    ] = None,
    gsd_mm: Gsd = None,
    bands: Bands = None,
    area: Annotated[Path | None, typer.Option(metavar="FILE", help="Count only inside these polygons.")] = None,
    encoder: Annotated[
        str | None, typer.Option(metavar="imagenet|DIR", help="Pretrained weights. Default: imagenet, downloaded once.")
    ] = None,
    settings: Settings = None,
    port: Port = 0,
    browser: Browser = True,
) -> None:
    """Mark a few animals in a browser, then train, count and review there, up to an estimate and its report."""
    estimate = lizardseg.label(
        inputs,
        out,
        model=model,
        animal=animal,
        minutes=minutes,
        gsd_mm=gsd_mm,
        bands=parse_bands(bands),
        area=area,
        encoder=encoder,
        settings=settings or (),
        port=port,
        open_browser=browser,
    )
    show_estimate(estimate)
