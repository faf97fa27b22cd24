"""Options of the commands that train."""

from pathlib import Path
from typing import Annotated

import typer

ModelOut = Annotated[Path, typer.Option(metavar="MODEL", help="A new folder. A killed training resumes in it.")]
Valid = Annotated[Path | None, typer.Option(metavar="LABELS", help="Validation labels. Default: hold out a fifth.")]
Preset = Annotated[str | None, typer.Option(metavar="fast|paper", help="The network and its defaults. Default: fast.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A YAML config.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One config value; repeatable.")]
Minutes = Annotated[float | None, typer.Option(metavar="N", help="Fit the whole command into this time.")]
Folds = Annotated[int | None, typer.Option(metavar="K", help="Cross-validate, then refit on everything.")]
Encoder = Annotated[
    str | None,
    typer.Option(metavar="imagenet|none|DIR", help="Starting weights. Default: imagenet, downloaded once."),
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
