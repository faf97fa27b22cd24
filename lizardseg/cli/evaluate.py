"""`lizardseg evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import lizardseg
from lizardseg.cli._options import AnyScale, Bands, Gsd, Images, parse_bands
from lizardseg.cli._scores import describe_scores


def command(
    labels: Annotated[Path, typer.Argument(help="A label file or folder.")],
    model: Annotated[Path, typer.Option(metavar="FOLDER", help="The model to score.")],
    images: Images = None,
    threshold: Annotated[float | None, typer.Option(metavar="T", help="Default: the model's.")] = None,
    border: Annotated[float, typer.Option(metavar="PX", help="Leave this margin of each image unscored.")] = 0,
    gsd_mm: Gsd = None,
    any_scale: AnyScale = False,
    bands: Bands = None,
    exhaustive: Annotated[bool, typer.Option("--exhaustive", help="Search as `count --exhaustive` does.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")] = False,
) -> None:
    """Score a model against labelled images."""
    scores = lizardseg.evaluate(
        labels,
        model,
        images=images,
        threshold=threshold,
        border=border,
        gsd_mm=gsd_mm,
        bands=parse_bands(bands),
        exhaustive=exhaustive,
        any_scale=any_scale,
    )
    typer.echo(json.dumps(scores) if as_json else describe_scores(scores))
