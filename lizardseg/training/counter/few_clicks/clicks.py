"""Partial labels: the marks, the imagery that they came with, and the scale at which to look at it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from lizardseg.config import Config
from lizardseg.errors import ConfigError, LabelError
from lizardseg.files import PathLike
from lizardseg.imagery import Raster, find_images
from lizardseg.imagery.repeats import without_repeats
from lizardseg.labels import LabelledImage
from lizardseg.labels.bodies import measured_length
from lizardseg.labels.sets import empty_images, labelled_set
from lizardseg.predict.blocks import working_size
from lizardseg.training.corpus import resolve_gsd
from lizardseg.training.counter.options import LabelOptions, PasteOptions
from lizardseg.training.counter.preparation import require_empty_ground, with_lengths, with_one_name

LEAST_ANIMALS = 3
LEAST_LENGTH_PX = 8
LONGEST_SEEN_PX = 48  # longer animals are shrunk to this: the encoder then sees the whole of one from its middle
MOST_SHRINKING = 16
SIZES, SIZE_LEEWAY = (0.7, 1.4, 2.0), 1.15  # the probe serves animals within about a fifth of the size it is shown
USUAL_RANGE_PX = (40.0, 100.0)  # where nothing shows how long the animals are, the first are sought at these lengths
EVERYWHERE = shapely.box(0, 0, 1e9, 1e9)


@dataclass(frozen=True)
class Clicks:
    """`marked` holds the images that have any mark, and `imagery` the files of all, marked or not.

    `searched`: for some files, the ground on which every animal is marked. `length_range_px`: the shortest and longest
    animal at the resolution `gsd_m`. `search_scale`: the share of that size at which the networks see the imagery.
    `stand_in`: the kind of animal to render, while too few real ones are marked.
    """

    marked: tuple[LabelledImage, ...]
    imagery: tuple[Path, ...]
    searched: dict[Path, shapely.Geometry]
    bands: Sequence[int] | None
    given_gsd_mm: float | None
    gsd_m: float | None
    length_range_px: tuple[float, float]
    search_scale: float
    stand_in: str | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        names = {note.label for image in self.marked for note in image.annotations}
        return tuple(sorted(names)) or (str(self.stand_in).lower(),)

    @property
    def length_px(self) -> float:
        """The typical animal."""
        return math.sqrt(math.prod(self.length_range_px))

    @property
    def seen_length_px(self) -> float:
        """The typical animal, as the networks see it."""
        return self.length_px * self.search_scale

    @property
    def seen_range_px(self) -> tuple[float, float]:
        shortest_px, longest_px = self.length_range_px
        return shortest_px * self.search_scale, longest_px * self.search_scale

    @property
    def other_sizes(self) -> list[float]:
        """Multiples of the typical length that, together with it, cover the animals' range."""
        shortest_px, longest_px = self.length_range_px
        return [size for size in SIZES if shortest_px <= size * self.length_px <= SIZE_LEEWAY * longest_px]

    def seen_size(self, raster: Raster) -> tuple[int, int]:
        """An image's width and height as the networks see it."""
        pixel_size_m = (self.given_gsd_mm / 1000,) * 2 if self.given_gsd_mm else raster.pixel_size_m
        return working_size(raster, pixel_size_m, self.gsd_m, self.search_scale)


def read_clicks(given: LabelOptions, extra: PasteOptions, config: Config) -> Clicks:
    """Raises a LizardsegError unless there are enough marks, and the animals' length is measured or given."""
    labelled = [image for source in given.sources for image in labelled_set(source, given.images, given.bands).images]
    searched = _searched_areas(given.searched, given.images, given.bands) if given.searched else []
    unmarked = without_repeats(find_images([given.images]), given.bands).paths if given.images else []
    empty = find_images([extra.ground]) if extra.ground else []
    require_empty_ground(empty, labelled)
    if extra.animal and not labelled:
        if not unmarked:
            raise ConfigError("give `images`, the survey in which to look for the first animals")
        labelled = empty_images(unmarked[0], given.bands)  # it gives the resolution
    clicks = gather_clicks(labelled, given.bands, extra, config)
    areas = dict(clicks.searched)
    for path, area in (*searched, *((path.resolve(), EVERYWHERE) for path in empty)):
        areas[path] = area | areas.get(path, shapely.Polygon())
    imagery = dict.fromkeys([*clicks.imagery, *(path.resolve() for path in unmarked), *areas])
    return replace(clicks, imagery=tuple(imagery), searched=areas)


def gather_clicks(
    labelled: Sequence[LabelledImage], bands: Sequence[int] | None, extra: PasteOptions, config: Config
) -> Clicks:
    """From labelled images, of which several may be one file's."""
    by_file = defaultdict(list)
    named, _, _ = with_one_name(labelled, (), ())
    for image in named:
        by_file[image.path.resolve()].append(image)
    images = [_merged(path, versions) for path, versions in by_file.items()]
    animals = sum(len(image.annotations) for image in images)
    stand_in = extra.animal if animals < LEAST_ANIMALS else None
    if animals < LEAST_ANIMALS and not stand_in:
        raise LabelError(
            f"the labels mark {animals} animals; mark at least {LEAST_ANIMALS}, and five or more if you can"
        )
    marked = [image for image in images if image.annotations or image.rejected or image.ignored] or images
    gsd_m, sizes = resolve_gsd(marked, config, None, bands)
    scales = [width / image.width for image, (width, _) in zip(marked, sizes, strict=True)]
    config = with_lengths(config, extra, gsd_m, scale=float(np.median(scales)))
    shortest_px, longest_px = _length_range(marked, scales, config, USUAL_RANGE_PX if extra.animal else None)
    length_px = math.sqrt(shortest_px * longest_px)
    if not LEAST_LENGTH_PX <= length_px <= MOST_SHRINKING * LONGEST_SEEN_PX:
        raise ConfigError(
            f"the animals are {length_px:.0f} px long, and {LEAST_LENGTH_PX} to {MOST_SHRINKING * LONGEST_SEEN_PX} px "
            "can be learnt from a few marks; check the lengths"
        )
    return Clicks(
        marked=tuple(marked),
        imagery=tuple(by_file),
        searched={
            image.path: shapely.union_all([shapely.box(*window) for window in image.searched])
            for image in images
            if image.searched
        },
        bands=bands,
        given_gsd_mm=config.gsd_mm,
        gsd_m=gsd_m,
        length_range_px=(shortest_px, longest_px),
        search_scale=round(min(LONGEST_SEEN_PX / length_px, 1), 4),
        stand_in=stand_in,
    )


def _merged(path: Path, versions: Sequence[LabelledImage]) -> LabelledImage:
    """What several label files say about one image, such as its clicks and its answers."""
    return replace(
        versions[0],
        path=path,
        annotations=tuple(dict.fromkeys(note for image in versions for note in image.annotations)),
        searched=tuple(window for image in versions for window in image.searched or ()) or None,
        ignored=tuple(shape for image in versions for shape in image.ignored),
        rejected=tuple(dict.fromkeys(place for image in versions for place in image.rejected)),
    )


def _searched_areas(
    file: PathLike, images: PathLike | None, bands: Sequence[int] | None
) -> list[tuple[Path, shapely.Geometry]]:
    """Any label file's polygons and boxes, by image."""
    areas = []
    for image in labelled_set(file, images, bands).images:
        if any(note.kind == "point" for note in image.annotations):
            raise LabelError(f"{file}: holds points or lines; --searched takes polygons around the searched ground")
        if image.annotations:
            areas.append((image.path.resolve(), shapely.union_all([note.shape for note in image.annotations])))
    if not areas:
        raise LabelError(f"{file}: holds no polygon on the imagery; draw one around the searched ground")
    return areas


def _length_range(
    marked: Sequence[LabelledImage], scales: Sequence[float], config: Config, guess: tuple[float, float] | None
) -> tuple[float, float]:
    """As given, or else nearly the shortest and the longest that were drawn, or else any `guess`."""
    if config.compose.length_px:
        return config.compose.length_px
    drawn = [
        length * scale
        for image, scale in zip(marked, scales, strict=True)
        for length in map(measured_length, image.annotations)
        if length
    ]
    if not drawn and guess:
        return guess
    if not drawn:
        raise ConfigError(
            "--partial needs the animals' length, which points do not show; give --length-px MIN MAX "
            "or --length-cm MIN MAX, or draw a line from snout to tail on some"
        )
    shortest_px, longest_px = np.percentile(drawn, [10, 90]).tolist()
    return shortest_px, longest_px
