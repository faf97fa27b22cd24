"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from lizardseg.errors import ConfigError

Bands = Annotated[str | None, typer.Option(metavar="R,G,B", help="The numbers of the colour bands.")]
Images = Annotated[Path | None, typer.Option(metavar="DIR", help="The images or mosaic, if not beside the labels.")]
Gsd = Annotated[float | None, typer.Option(metavar="N", help="Millimetres of ground a pixel. Default: the file's own.")]
AnyScale = Annotated[bool, typer.Option("--any-scale", help="Search imagery that is too coarse for the model.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="Work on at most N cores. Default: all.")]


def parse_bands(text: str | None) -> list[int] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\s*\d+([,\s]+\d+){2}\s*", text):
        raise ConfigError(f"--bands must be three band numbers such as 3,2,1, not {text!r}")
    return [int(number) for number in re.findall(r"\d+", text)]
