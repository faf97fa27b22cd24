"""`lizardseg append`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg
from lizardseg.cli._training import ConfigFile, LengthPx, Settings


def command(
    cutouts: Annotated[Path, typer.Argument(help="RGBA cut-outs, or labelled photos.")],
    backgrounds: Annotated[Path, typer.Argument(help="Pictures with no animals in them.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    count: Annotated[int | None, typer.Option(metavar="N", help="Pictures. Default: one a background.")] = None,
    animals: Annotated[tuple[int, int], typer.Option(metavar="MIN MAX", help="Animals in a picture.")] = (1, 3),
    length_px: LengthPx = None,
    mode: Annotated[str | None, typer.Option(metavar="realistic|paper", help="`paper` is the plain paste.")] = None,
    upright: Annotated[bool, typer.Option("--upright", help="Do not turn the animals: for side views.")] = False,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Another seed gives other pictures.")] = None,
    config: ConfigFile = None,
    settings: Settings = None,
) -> None:
    """Paste cut-outs on backgrounds, with masks, COCO and YOLO labels."""
    labels = lizardseg.append(
        cutouts,
        backgrounds,
        out,
        count=count,
        animals=animals,
        length_px=length_px,
        mode=mode,
        upright=upright,
        seed=seed,
        config=config,
        settings=settings or (),
    )
    typer.echo(
        f"Wrote the pictures to {out / 'images'} and their labels to {labels}, with masks and YOLO files beside it."
    )
