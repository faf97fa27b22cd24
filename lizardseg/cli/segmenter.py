"""`lizardseg segmenter train`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg
from lizardseg.cli._training import Comet, ConfigFile, Encoder, Minutes, ModelOut, Settings

command = typer.Typer(help="A network that cuts animals out of photos, for `extract`.", rich_markup_mode=None)


@command.command()
def train(
    photos: Annotated[Path, typer.Argument(help="Photos with masks or outlines.")],
    out: ModelOut,
    network: Annotated[
        str, typer.Option(metavar="deeplab|sam", help="`sam` cuts better and slower, and downloads 244 MB once.")
    ] = "deeplab",
    minutes: Minutes = None,
    encoder: Encoder = None,
    config: ConfigFile = None,
    settings: Settings = None,
    comet: Comet = None,
) -> None:
    """Train a segmenter."""
    scores = lizardseg.train_segmenter(
        photos,
        out,
        network=network,
        config=config,
        settings=settings or (),
        minutes=minutes,
        encoder=encoder,
        comet=comet,
    )
    typer.echo(
        f"Saved the segmenter to {out}. Jaccard on {scores['photos']} held-out photos: {scores['jaccard']:.3f} within "
        f"boxes (GrabCut: {scores['grabcut_jaccard']:.3f}), {scores['jaccard_from_clicks']:.3f} from clicks, "
        f"{scores['jaccard_without_boxes']:.3f} from neither."
    )
