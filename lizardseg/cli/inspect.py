"""`lizardseg inspect`."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import lizardseg
from lizardseg.cli._options import Bands, Gsd, Images, parse_bands

if TYPE_CHECKING:
    from lizardseg.inspection import Inspection


def command(
    path: Annotated[Path, typer.Argument(help="Labels in any format, an image, or a folder of either.")],
    images: Images = None,
    model: Annotated[
        Path | None, typer.Option("--model", metavar="MODEL", help="Say whether this model suits.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write sample pictures with their labels.")] = None,
    gsd_mm: Gsd = None,
    bands: Bands = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")] = False,
) -> None:
    """Say what is in labels or imagery, and what is wrong with it."""
    found = lizardseg.inspect(path, images=images, model=model, out=out, bands=parse_bands(bands), gsd_mm=gsd_mm)
    typer.echo(json.dumps(asdict(found), indent=2) if as_json else "\n".join(_lines(found)))


def _listed(counts: Counter[str]) -> str:
    """The commonest few; one alone needs no count."""
    if len(counts) == 1:
        return next(iter(counts))
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(3)) + ", ..." * (len(counts) > 3)


def _lines(found: "Inspection") -> Iterator[str]:
    yield f"{found.path}: {f'labels ({found.format})' if found.format else 'imagery without labels'}"
    sizes = Counter(f"{file.width_px}×{file.height_px}" for file in found.files)
    yield f"Images: {found.images:,}; {_listed(sizes)} px; {found.megapixels:,.1f} megapixels in all"
    if systems := Counter(file.crs for file in found.files if file.crs):
        yield f"CRS: {_listed(systems)}"
    if found.gsd_mm:
        by_height = all(file.gsd_mm == file.camera_gsd_mm for file in found.files)
        yield f"Resolution: {found.gsd_mm:,.1f} mm a pixel" + ", by the drone's height above take-off" * by_height
    else:
        yield "Resolution: not known"
    if found.format:
        yield f"Groups: {found.groups:,}. Empty images: {found.empty_images:,}. Ignored shapes: {found.ignored:,}"
        yield f"Animals: {found.objects:,}" + (
            f", each marked by {_listed(Counter(found.shapes))}" * bool(found.shapes)
        )
    for name, count in found.classes.items():
        length = found.length_px.get(name)
        yield f"  {name}: {count:,}" + (", {median:g} px long ({min:g} to {max:g})".format(**length) if length else "")
    if found.model_reason:
        verdict = {True: "suits in scale", False: "does not suit", None: "cannot tell"}[found.model_suits]
        yield f"Model: {verdict}: {found.model_reason}"
    if found.model_ground:
        yield f"Ground: {found.model_ground} to the model"
    yield f"Problems: {len(found.problems) or 'none'}"
    yield from (f"  {problem}" for problem in found.problems)
    if found.pictures:
        yield f"Sample pictures: {len(found.pictures)} in {Path(found.pictures[0]).parent}"
