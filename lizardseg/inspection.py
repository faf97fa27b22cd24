"""What is in a set of labels or images, what is wrong with it, and whether a model suits it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyproj

from lizardseg.errors import ImageError, LabelError, check_options
from lizardseg.files import PathLike, require_unused
from lizardseg.imagery import Raster, find_images
from lizardseg.imagery.discovery import is_image, skipped_imagery
from lizardseg.imagery.formats import UNREADABLE, identify
from lizardseg.imagery.repeats import without_repeats
from lizardseg.labels import LabelledImage, Labels, NoLabelsError, UnknownFormatError, read_labels
from lizardseg.labels.bodies import check_size, extents
from lizardseg.labels.parsing.entries import NotLabelsError
from lizardseg.labels.samples import spread, write_samples
from lizardseg.models.folder import Detector, Model, load_model
from lizardseg.names import some_of
from lizardseg.predict.blocks import working_size
from lizardseg.predict.familiarity import Familiarity, judge_files
from lizardseg.predict.suitability import SMALLEST_ANIMAL_PX, TOLERATED_RATIO, judge_length, judge_resolution, side_m

_DECODED_IMAGES, _DECODED_PX = 16, 50_000_000
_LISTED_PROBLEMS = 20
_FEWEST_LEVELS = 16


@dataclass(frozen=True)
class Picture:
    """One image. `gsd_mm` is what counting would use; `camera_gsd_mm` is estimated from a drone photo's height."""

    path: str
    width_px: int
    height_px: int
    crs: str | None
    gsd_mm: float | None
    camera_gsd_mm: float | None


@dataclass(frozen=True)
class Inspection:
    """For imagery alone, `format` is None and the counts of labels are zero.

    `length_px`: for each class, the least, median and greatest long side of its boxes. `model_suits` is None without
    a model or where it cannot be told; `model_reason` says why. `model_ground`: `familiar`, `unfamiliar` or `unknown`,
    unless the scale already rules the model out.
    """

    path: str
    kind: Literal["labels", "imagery"]
    images: int
    megapixels: float
    gsd_mm: float | None
    problems: list[str]
    files: list[Picture]
    pictures: list[str]
    model_suits: bool | None
    model_reason: str | None
    model_ground: str | None
    format: str | None = None
    objects: int = 0
    classes: dict[str, int] = field(default_factory=dict)
    shapes: dict[str, int] = field(default_factory=dict)
    length_px: dict[str, dict[str, float]] = field(default_factory=dict)
    empty_images: int = 0
    ignored: int = 0
    groups: int = 0


def inspect(
    path: PathLike,
    images: PathLike | None = None,
    model: PathLike | Model | None = None,
    out: PathLike | None = None,
    bands: Sequence[int] | None = None,
    gsd_mm: float | None = None,
) -> Inspection:
    """Describe labels, an image or a folder of images. With `out`, write sample pictures there, labels drawn on.

    Every image's header is read, and the pixels of a few. Raises LizardsegError if nothing at `path` can be used.
    """
    check_options(gsd_mm=gsd_mm)
    if out is not None:
        require_unused(Path(out))
    counter = None if model is None else load_model(model)
    problems: list[str] = []
    labels = _labels(Path(path), images, bands, problems)
    labelled = {image.path: image for image in labels.images} if labels else {}
    files = _pictures(list(labelled) or _survey_images(path, bands, problems), labelled, bands, gsd_mm, problems)
    counts = _counts(labels) if labels else {}
    problems += _doubts(counts) if labels else []
    known = [file.gsd_mm for file in files if file.gsd_mm]
    if known and max(known) > TOLERATED_RATIO * min(known):
        problems.append(f"resolutions range from {min(known):,.1f} to {max(known):,.1f} mm a pixel")
    if 0 < len(known) < len(files):
        problems.append(f"{len(files) - len(known)} images have no known resolution, and the others do")
    suits, reason = _suitability(counter, files, labelled) if counter else (None, None)
    usable = [labelled.get(Path(f.path)) or LabelledImage(Path(f.path), f.width_px, f.height_px) for f in files]
    ground = _ground(counter, files, usable, bands) if counter and suits is not False else None
    if ground and ground.verdict == "unfamiliar":
        suits, reason = False, ground.reason
    return Inspection(
        path=str(path),
        kind="labels" if labels else "imagery",
        images=len(labelled) or len(files),
        megapixels=round(sum(file.width_px * file.height_px for file in files) / 1e6, 3),
        gsd_mm=float(np.median(known)) if known else None,
        problems=problems,
        files=files,
        pictures=[] if out is None else [str(sample) for sample in write_samples(usable, Path(out), bands)],
        model_suits=suits,
        model_reason=reason,
        model_ground=ground.verdict if ground else None,
        **counts,
    )


def _labels(path: Path, images: PathLike | None, bands: Sequence[int] | None, problems: list[str]) -> Labels | None:
    """None where `path` is imagery."""
    if (is_image(path.name) or path.suffix.lower() in UNREADABLE) and not path.is_dir():
        return None
    try:
        labels = read_labels(path, images, bands)
    except (NoLabelsError, UnknownFormatError, NotLabelsError) as error:
        try:
            find_images([path]) if path.is_dir() else identify(path)
        except ImageError:
            if skipped_imagery([path]):
                raise
            raise error from None
        if path.is_dir() and not isinstance(error, NoLabelsError):
            problems.append(str(error))
        return None
    problems += labels.notes
    return labels


def _survey_images(path: PathLike, bands: Sequence[int] | None, problems: list[str]) -> list[Path]:
    """What `count` would search."""
    sifted = without_repeats(find_images([path]), bands)
    problems += [sifted.message] if sifted.left_out else []
    if skipped := skipped_imagery([path]):
        problems.append(f"{some_of([file.name for file in skipped])}: {UNREADABLE[skipped[0].suffix.lower()]}")
    return sifted.paths


def _pictures(
    paths: list[Path],
    labelled: dict[Path, LabelledImage],
    bands: Sequence[int] | None,
    gsd_mm: float | None,
    problems: list[str],
) -> list[Picture]:
    """The images that can be used. The others become problems, unless there is nothing else."""
    files, faults = [], []
    decoded, budget_px = set(spread(paths, _DECODED_IMAGES)), _DECODED_PX
    for path in paths:
        try:
            with Raster(path, bands) as raster:
                if path in labelled:
                    check_size(labelled[path], raster)
                if path in decoded and raster.width * raster.height <= budget_px:
                    budget_px -= raster.width * raster.height
                    problems += _pixel_problems(raster)
                if path in decoded and raster.collar:
                    problems.append(f"{path}: its plain white or black collar is left out, unless you --keep-collar")
                files.append(_picture(raster, gsd_mm))
        except (ImageError, LabelError) as error:
            faults.append(error)
    if faults and not files:
        raise faults[0]
    problems += map(str, faults[:_LISTED_PROBLEMS])
    if faults[_LISTED_PROBLEMS:]:
        problems.append(f"{len(faults) - _LISTED_PROBLEMS} more images cannot be used")
    return files


def _pixel_problems(raster: Raster) -> list[str]:
    rgb, valid = raster.read()
    if valid is not None and not valid.any():
        return [f"{raster.path}: every pixel is nodata"]
    ground = rgb if valid is None else rgb[valid]
    darkest, brightest = int(ground.min()), int(ground.max())
    if 0 < brightest - darkest < _FEWEST_LEVELS:
        remedy = "stretch them with gdal_translate -ot Byte -scale"
        return [f"{raster.path}: its values span only levels {darkest} to {brightest} of 255; {remedy}"]
    return []


def _picture(raster: Raster, gsd_mm: float | None) -> Picture:
    own_gsd_mm = round(1000 * side_m(raster.pixel_size_m), 3) if raster.pixel_size_m else None
    crs = pyproj.CRS(raster.georef.crs).name if raster.georef else None
    return Picture(
        str(raster.path), raster.width, raster.height, crs, gsd_mm or own_gsd_mm, None if crs else own_gsd_mm
    )


def _lengths(image: LabelledImage) -> np.ndarray:
    """The long side of each animal's box; 0 for a point."""
    boxes = extents(image.annotations, 0)
    return (boxes[:, 2:] - boxes[:, :2]).max(1)


def _counts(labels: Labels) -> dict[str, Any]:
    notes = [note for image in labels.images for note in image.annotations]
    lengths: dict[str, list[float]] = {}
    for image in labels.images:
        for note, length in zip(image.annotations, _lengths(image).tolist(), strict=True):
            if length:
                lengths.setdefault(note.label, []).append(length)
    return {
        "format": labels.format,
        "objects": len(notes),
        "classes": dict(sorted(Counter(note.label for note in notes).items())),
        "shapes": dict(Counter(note.kind for note in notes)),
        "length_px": {
            name: dict(zip(("min", "median", "max"), np.percentile(found, [0, 50, 100]).round(1).tolist(), strict=True))
            for name, found in sorted(lengths.items())
        },
        "empty_images": sum(not image.annotations for image in labels.images),
        "ignored": sum(len(image.ignored) for image in labels.images),
        "groups": len({image.group or image.path for image in labels.images}),
    }


def _doubts(counts: dict[str, Any]) -> list[str]:
    doubts = [] if counts["objects"] else ["there are no animals in these labels"]
    for name, length in counts["length_px"].items():
        if length["median"] < SMALLEST_ANIMAL_PX:
            doubts.append(f"{name!r} is only about {length['median']:g} px long; fly lower if it is often missed")
    rare = [name for name, count in counts["classes"].items() if count < min(5, counts["objects"] / 100)]
    if rare:
        doubts.append(f"{', '.join(map(repr, rare[:10]))}: fewer than 5 labels; check the spelling")
    return doubts


def _ground(
    model: Model, files: list[Picture], images: list[LabelledImage], bands: Sequence[int] | None
) -> Familiarity:
    sizes = {
        image.path: working_size(
            image, (file.gsd_mm / 1000,) * 2 if file.gsd_mm else None, model.gsd_m, model.search_scale
        )
        for file, image in zip(files, images, strict=True)
    }
    return judge_files(model, sizes, bands)


def _suitability(model: Model, files: list[Picture], labelled: dict[Path, LabelledImage]) -> tuple[bool | None, str]:
    """By resolution and the animals' size."""
    if isinstance(model, Detector) and model.settings.detector.view == "whole":
        return None, "this detector fits each photo into its input, so their resolution does not matter to `detect`"
    known_m = {file.path: file.gsd_mm / 1000 for file in files if file.gsd_mm}
    by_resolution = []
    if model.gsd_m:
        coarsest_first = sorted(known_m.values(), reverse=True)
        by_resolution = [judge_resolution(gsd_m, model.gsd_m, model.length_px) for gsd_m in coarsest_first]
    if unsuited := [fit for fit in by_resolution if fit.verdict == "unsuited"]:
        return False, f"in {len(unsuited)} of {len(files)} images, {unsuited[0].reason}"
    lengths = [
        length * (known_m[str(path)] / model.gsd_m if model.gsd_m and str(path) in known_m else 1)
        for path, image in labelled.items()
        for length in _lengths(image)
        if length
    ]
    if lengths:
        by_length = judge_length(float(np.median(lengths)), model.length_px)
        if by_length.verdict == "unsuited" or len(by_resolution) < len(files):
            return by_length.verdict == "suits", by_length.reason
    if len(by_resolution) == len(files):
        return True, by_resolution[0].reason
    if not model.gsd_m:
        return None, f"the model's resolution is not known; check that animals are about {model.length_px:.0f} px long"
    return None, f"the images' resolution is not known; give --gsd-mm (the model's is {1000 * model.gsd_m:.3g} mm)"
