"""`lizardseg review`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg
from lizardseg.cli._page import Browser, Port, show_estimate


def command(
    results: Annotated[Path, typer.Argument(help="The results folder to review.")],
    port: Port = 0,
    browser: Browser = True,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the images are now, if they have moved since the count.")
    ] = None,
) -> None:
    """Check candidates and search sample plots in a browser, to turn a count into an estimate."""
    show_estimate(lizardseg.review(results, port=port, open_browser=browser, images=images))
