"""`lizardseg evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import lizardseg
from lizardseg.cli._options import AnyScale, Bands, Gsd, Images, parse_bands
from lizardseg.cli._scores import describe_scores

_COMPARISON = """
Both find {found_by_both:,} of the animals, and neither finds {found_by_neither:,}.
Only {model} finds {found_only_by_model:,}, and only it has {false_only_in_model:,} of the false detections.
Only {against} finds {found_only_by_against:,}, and only it has {false_only_in_against:,} of the false detections."""


def command(
    labels: Annotated[Path, typer.Argument(help="A label file or folder.")],
    model: Annotated[Path, typer.Option(metavar="FOLDER", help="The model to score.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder for a page and tables of what it got wrong.")
    ] = None,
    against: Annotated[Path | None, typer.Option(metavar="MODEL", help="A second model to compare with.")] = None,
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
        out,
        against=against,
        images=images,
        threshold=threshold,
        border=border,
        gsd_mm=gsd_mm,
        bands=parse_bands(bands),
        exhaustive=exhaustive,
        any_scale=any_scale,
    )
    if as_json:
        typer.echo(json.dumps(scores))
        return
    typer.echo(describe_scores(scores))
    if against:
        typer.echo(f"\nAgainst {against}:\n{describe_scores(scores['against'])}")
        typer.echo(_COMPARISON.format(model=model, against=against, **scores["comparison"]))
    if out:
        typer.echo(f"\nThe mistakes are in {out / 'evaluation.html'}")
