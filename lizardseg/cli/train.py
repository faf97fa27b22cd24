"""`lizardseg train`."""

from typing import Any

import typer

import lizardseg
from lizardseg.cli._scores import describe_scores
from lizardseg.cli._training import Labels, ModelOut, with_train_options


@with_train_options
def command(out: ModelOut, labels: Labels = None, **options: Any) -> None:
    """Train a model from labelled images, or from photos and empty ground."""
    model = lizardseg.train(labels or (), out, **options)
    composited = ", with composited animals" if model.validation["composited"] else ""
    typer.echo(f"Saved the model to {out}. On held-out data{composited}:\n{describe_scores(model.validation)}")
