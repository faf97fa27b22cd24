"""`lizardseg export`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg


def command(
    model: Annotated[Path, typer.Argument(help="A model folder.")],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE.onnx|FILE.weights",
            help="A second look goes to FILE-second.onnx. Darknet weights come with FILE.cfg and FILE.names.",
        ),
    ],
) -> None:
    """Write a model's networks as ONNX, or a detector in Darknet's format, for other tools."""
    for path in lizardseg.export(model, out):
        typer.echo(f"Wrote {path}")
