"""What the commands that open the page share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from lizardseg.survey.review.estimation import Estimate

Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port to use.", show_default="any free one")]
Browser = Annotated[bool, typer.Option(help="Open the page in the default browser.")]


def show_estimate(estimate: "Estimate | None") -> None:
    if estimate is None:
        typer.echo("Nothing has been reviewed yet.")
        return
    low, high = estimate.low, estimate.high
    interval = f"at least {low:,}" if high is None else f"95% interval {low:,} to {high:,}"
    typer.echo(f"Visible animals: about {estimate.animals:,} ({interval}).\n{estimate.basis}")
