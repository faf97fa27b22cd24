"""Options of the commands that train."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from lizardseg.cli._options import Bands, Gsd, Images, parse_bands

Labels = Annotated[list[Path] | None, typer.Argument(help="Label files or folders, or reviewed results.")]
ModelOut = Annotated[Path, typer.Option(metavar="MODEL", help="A new folder. A killed training resumes in it.")]
Valid = Annotated[Path | None, typer.Option(metavar="LABELS", help="Validation labels. Default: hold out a fifth.")]
Preset = Annotated[str | None, typer.Option(metavar="fast|paper", help="The network and its defaults. Default: fast.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A YAML config.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One config value; repeatable.")]
Minutes = Annotated[float | None, typer.Option(metavar="N", help="Fit the whole command into this time.")]
Folds = Annotated[int | None, typer.Option(metavar="K", help="Cross-validate, then refit on everything.")]
Encoder = Annotated[
    str | None,
    typer.Option(metavar="NAME|none|DIR", help="Starting weights. Default: imagenet (ResNet-18), downloaded once."),
]
Comet = Annotated[str | None, typer.Option(metavar="online|offline", help="Also log to Comet. Default: off.")]
Init = Annotated[Path | None, typer.Option(metavar="MODEL", help="Fine-tune this model.")]
Photos = Annotated[Path | None, typer.Option(metavar="DIR", help="Labelled photos or RGBA cut-outs of the animal.")]
Animal = Annotated[str | None, typer.Option(metavar="lizard", help="Render the animals; no photos are needed.")]
Ground = Annotated[Path | None, typer.Option(metavar="DIR", help="Animal-free pictures of the survey's ground.")]
LengthPx = Annotated[tuple[float, float] | None, typer.Option(metavar="MIN MAX", help="Animal lengths in pixels.")]
LengthCm = Annotated[tuple[float, float] | None, typer.Option(metavar="MIN MAX", help="The same in centimetres.")]
ExpectedPerHa = Annotated[
    float | None, typer.Option(metavar="N", help="Animals that you expect in a hectare, for choosing the threshold.")
]
_TRAIN_OPTIONS = {
    "valid": Valid,
    "images": Images,
    "photos": Photos,
    "animal": Animal,
    "ground": Ground,
    "length_px": LengthPx,
    "length_cm": LengthCm,
    "expected_per_ha": ExpectedPerHa,
    "preset": Preset,
    "config": ConfigFile,
    "settings": Settings,
    "minutes": Minutes,
    "folds": Folds,
    "gsd_mm": Gsd,
    "encoder": Encoder,
    "init": Init,
    "bands": Bands,
    "comet": Comet,
}


def with_train_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `train`. They reach its `**options` as keywords for `lizardseg.train`."""

    @wraps(command)
    def run(bands: str | None, settings: list[str] | None, **given: Any) -> None:
        command(bands=parse_bands(bands), settings=settings or (), **given)

    *own, _ = inspect.signature(command).parameters.values()
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _TRAIN_OPTIONS.items()
    ]
    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
    return run
