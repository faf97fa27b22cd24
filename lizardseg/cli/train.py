"""`lizardseg train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import lizardseg
from lizardseg.cli._scores import describe_scores
from lizardseg.cli._training import Labels, ModelOut, with_train_options

Partial = Annotated[
    bool | None,
    typer.Option("--partial/--complete", help="Only some of the animals are marked, or all. Default: find out."),
]
Searched = Annotated[Path | None, typer.Option(metavar="FILE", help="Polygons inside which every animal is marked.")]


@with_train_options
def command(
    out: ModelOut, labels: Labels = None, partial: Partial = None, searched: Searched = None, **options: Any
) -> None:
    """Train a model from a few clicks, from labelled images, or from photos and empty ground."""
    model = lizardseg.train(labels or (), out, partial=partial, searched=searched, **options)
    if "few_clicks" in model.validation:
        from lizardseg.survey.warnings import few_clicks_caveat

        typer.echo(f"Saved the model to {out}. {few_clicks_caveat(model.validation['few_clicks'])}")
        return
    composited = ", with composited animals" if model.validation["composited"] else ""
    typer.echo(f"Saved the model to {out}. On held-out data{composited}:\n{describe_scores(model.validation)}")
    if expected := model.validation["expected_per_100_megapixels"]:
        amount, area = (
            (expected / (model.gsd_m**2 * 1e4), "a hectare") if model.gsd_m else (expected, "in 100 megapixels")
        )
        typer.echo(f"The threshold suits about {amount:,.1f} animals {area}; --expected-per-ha changes that.")
