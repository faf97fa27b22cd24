"""`lizardseg extract`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg
from lizardseg.cli._options import Images


def command(
    photos: Annotated[Path, typer.Argument(help="Photos with masks, outlines, boxes or points, or with no labels.")],
    out: Annotated[Path, typer.Option(metavar="CUTOUTS", help="A new folder.")],
    segmenter: Annotated[
        str | None,
        typer.Option(
            metavar="sam|MODEL",
            help="Segment Anything (156 MB, downloaded once), or from `lizardseg segmenter train`. Default: GrabCut.",
        ),
    ] = None,
    images: Images = None,
) -> None:
    """Cut animals out of photos into RGBA files."""
    files = lizardseg.extract(photos, out, segmenter=segmenter, images=images)
    typer.echo(
        f"Wrote {len(files):,} cut-outs. Look at {out / 'contact-sheet.jpg'} and delete the files of any bad ones."
    )
