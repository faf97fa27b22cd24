"""`lizardseg demo`."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

import lizardseg


def command(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder. Default: lizardseg-demo.")] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="N", help="Time to train for. Default: fixed steps, 2 minutes on two cores.")
    ] = None,
) -> None:
    """Render a small survey, train on it and count it, offline."""
    unused = (path for n in count(1) if not (path := Path("lizardseg-demo" + f"-{n}" * (n > 1))).exists())
    done = lizardseg.demo(out or next(unused), minutes)
    typer.echo(
        f"Counted {done.results.count} lizards; the truth is {done.truth} (rendered; F1 {done.scores['f1']:.2f})."
    )
    typer.echo(f"Open {done.results.folder / 'report.html'}, or run: lizardseg review {done.results.folder}")
