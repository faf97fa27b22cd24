"""`lizardseg train`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg
from lizardseg.cli import _training as options
from lizardseg.cli._options import Bands, Gsd, Images, parse_bands
from lizardseg.cli._scores import describe_scores


def command(
    out: options.ModelOut,
    labels: Annotated[list[Path] | None, typer.Argument(help="Label files or folders, or reviewed results.")] = None,
    valid: options.Valid = None,
    images: Images = None,
    photos: options.Photos = None,
    animal: options.Animal = None,
    ground: options.Ground = None,
    length_px: options.LengthPx = None,
    length_cm: options.LengthCm = None,
    expected_per_ha: options.ExpectedPerHa = None,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    settings: options.Settings = None,
    minutes: options.Minutes = None,
    folds: options.Folds = None,
    gsd_mm: Gsd = None,
    encoder: options.Encoder = None,
    init: options.Init = None,
    bands: Bands = None,
    comet: options.Comet = None,
) -> None:
    """Train a model from labelled images, or from photos and empty ground."""
    model = lizardseg.train(
        labels or (),
        out,
        valid=valid,
        images=images,
        photos=photos,
        animal=animal,
        ground=ground,
        length_px=length_px,
        length_cm=length_cm,
        expected_per_ha=expected_per_ha,
        preset=preset,
        config=config,
        settings=settings or (),
        minutes=minutes,
        folds=folds,
        gsd_mm=gsd_mm,
        encoder=encoder,
        init=init,
        bands=parse_bands(bands),
        comet=comet,
    )
    composited = ", with composited animals" if model.validation["composited"] else ""
    typer.echo(f"Saved the model to {out}. On held-out data{composited}:\n{describe_scores(model.validation)}")
