"""`lizardseg export`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg


def command(
    model: Annotated[Path, typer.Argument(help="A model folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="A second look goes to FILE-second.onnx.")],
) -> None:
    """Write a model's networks as ONNX, for other tools."""
    for path in lizardseg.export(model, out):
        typer.echo(f"Wrote {path}")
