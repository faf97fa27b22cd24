"""`lizardseg review`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg


def command(
    results: Annotated[Path, typer.Argument(help="The results folder to review.")],
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port to use.", show_default="any free one")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in the default browser.")] = True,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the images are now, if they have moved since the count.")
    ] = None,
) -> None:
    """Check candidates and search sample plots in a browser, to turn a count into an estimate."""
    estimate = lizardseg.review(results, port=port, open_browser=browser, images=images)
    if estimate is None:
        typer.echo("Nothing has been reviewed yet.")
    else:
        interval = (
            f"at least {estimate.low:,}"
            if estimate.high is None
            else f"95% interval {estimate.low:,} to {estimate.high:,}"
        )
        typer.echo(f"Visible animals: about {estimate.animals:,} ({interval}).\n{estimate.basis}")
