"""`lizardseg detector train`, `detect` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

import lizardseg
from lizardseg.cli import _training as options
from lizardseg.cli._options import Gsd, Images
from lizardseg.cli._scores import describe_scores
from lizardseg.errors import IncompleteError, TrainingError

command = typer.Typer(help="YOLOv4-tiny: boxes around animals in photos and video.", rich_markup_mode=None)


@command.command()
def train(
    labels: Annotated[Path, typer.Argument(help="Pictures with boxes or outlines.")],
    out: options.ModelOut,
    valid: options.Valid = None,
    images: Images = None,
    backgrounds: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Animal-free scenes, to which the animals are appended.")
    ] = None,
    masked: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Photos with masks, to train the segmenter that cuts them out.")
    ] = None,
    segmenter: Annotated[
        str | None, typer.Option(metavar="sam|MODEL", help="Cuts them out with no training. Default: GrabCut.")
    ] = None,
    cutouts: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Animals that are cut out already, as by `lizardseg extract`.")
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(metavar="resnet18|darknet", help="Default: resnet18, from ImageNet weights.")
    ] = None,
    config: options.ConfigFile = None,
    settings: options.Settings = None,
    minutes: options.Minutes = None,
    gsd_mm: Gsd = None,
    encoder: options.Encoder = None,
    init: Annotated[
        Path | None, typer.Option(metavar="MODEL|FILE.weights", help="Fine-tune a detector, or Darknet weights.")
    ] = None,
    comet: options.Comet = None,
) -> None:
    """Train a detector."""
    model = lizardseg.train_detector(
        labels,
        out,
        valid=valid,
        images=images,
        masked=masked,
        segmenter=segmenter,
        cutouts=cutouts,
        backgrounds=backgrounds,
        backbone=backbone,
        config=config,
        settings=settings or (),
        minutes=minutes,
        gsd_mm=gsd_mm,
        encoder=encoder,
        init=init,
        comet=comet,
    )
    from lizardseg.predict.suitability import require_learned

    require_learned(model, TrainingError)
    typer.echo(f"Saved the detector to {out}. On held-out data:\n{describe_scores(model.validation)}")


@command.command()
def detect(
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Pictures, videos or folders of them.")],
    model: Annotated[Path, typer.Option("--model", metavar="MODEL", help="A detector's folder.")],
    out: Annotated[Path, typer.Option(metavar="RESULTS", help="A new folder.")],
    threshold: Annotated[float | None, typer.Option(metavar="T", help="Default: the model's.")] = None,
    draw: Annotated[bool, typer.Option(help="Write copies with the boxes drawn.")] = True,
) -> None:
    """Find animals, and write a table and copies with the boxes drawn."""
    seen = lizardseg.detect(inputs, model, out, threshold=threshold, draw=draw)
    frames = sum(item["frames"] for item in seen.inputs)
    typer.echo(
        f"{len(seen.detections):,} detections in {frames:,} pictures and frames, {frames / seen.seconds:,.1f} a second."
        f" Results: {out} (detections.csv, summary.json{', drawn/' * draw})"
    )
    if failed := sum(bool(item["error"]) for item in seen.inputs):
        raise IncompleteError(f"incomplete: {failed} of {len(seen.inputs)} inputs failed")


@command.command("import")
def import_(
    weights: Annotated[Path, typer.Argument(help="YOLOv4-tiny's .weights file.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="A new folder.")],
    cfg: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the .cfg beside the weights.")] = None,
    names: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the .names beside the weights.")] = None,
) -> None:
    """Make a model folder from a detector that was trained in Darknet."""
    model = lizardseg.import_darknet(weights, out, cfg=cfg, names=names)
    typer.echo(f"Saved the detector, with {len(model.classes)} classes, to {out}.")
