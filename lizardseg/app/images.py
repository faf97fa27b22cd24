"""The images that the page may show, by number. Nothing else on the disk is ever served."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import shapely

from lizardseg.errors import ConfigError, ImageError
from lizardseg.files import PathLike
from lizardseg.imagery import Raster
from lizardseg.imagery.camera import read_pose
from lizardseg.imagery.identity import file_sample
from lizardseg.labels.decisions import Source
from lizardseg.names import absolute, distinct_names
from lizardseg.predict.suitability import side_m
from lizardseg.survey.overlap.frames import first_placement
from lizardseg.survey.results import Input, Results
from lizardseg.survey.sources import open_input, source_of


class Images:
    """`settings` are a count's: `bands`, `keep_collar` and `gsd_mm`. A header is read when it is first needed."""

    def __init__(self, paths: Sequence[Path], settings: dict[str, Any]) -> None:
        self.paths = [str(absolute(path)) for path in paths]
        self.names = distinct_names(paths) if paths else []
        self._numbers = {path: number for number, path in enumerate(self.paths)}
        self._survey = Results(Path(), (), (), (), 0, {}, settings)
        self.bands = settings.get("bands")
        self._items: dict[int, Input] = {}
        self._counted: set[int] = set()

    def __len__(self) -> int:
        return len(self.paths)

    def include(self, counted: Sequence[Input]) -> None:
        """Take a count's inputs, with their fitted places. A file that has changed since stays as it is now."""
        for item in counted:
            path = source_of(item).path
            if path not in self._numbers:
                self._numbers[path] = len(self)
                self.paths.append(path)
                self.names.append(item.image)
            elif not source_of(item).is_at(path):
                continue
            self._items[self._numbers[path]] = item
            self._counted.add(self._numbers[path])

    def item(self, number: int) -> Input:
        """Raises ImageError if the file cannot be opened, and ConfigError if there is no such image."""
        if not 0 <= number < len(self):
            raise ConfigError("This survey has no such image.")
        if number not in self._items:
            self._items[number] = self._describe(self.names[number], Path(self.paths[number]))
        return self._items[number]

    def _describe(self, name: str, path: Path) -> Input:
        gsd_mm = self._survey.settings.get("gsd_mm")
        given_m = gsd_mm / 1000 if gsd_mm else None
        with Raster(path, self.bands) as raster:
            size, pixel_size_m = (raster.width, raster.height), raster.pixel_size_m
            georef = raster.georef or first_placement(read_pose(path), *size, given_m)
            return Input(
                name,
                str(path),
                *size,
                searched=shapely.box(0, 0, *size),
                area_ha=None,
                gsd_m=given_m or (side_m(pixel_size_m) if pixel_size_m else None),
                resampled=False,
                placement="georeferenced" if raster.georef else "frame" if georef else "none",
                georef=georef,
                file_bytes=path.stat().st_size,
                file_sample=file_sample(path),
            )

    def readable(self) -> Iterator[tuple[int, Input]]:
        for number in range(len(self)):
            with suppress(ImageError):
                if (item := self.item(number)).width_px:
                    yield number, item

    @property
    def usual_gsd_m(self) -> float | None:
        """The ground resolution of the first image that can be read."""
        return next((item.gsd_m for _, item in self.readable()), None)

    def as_results(self, numbers: Sequence[int]) -> Results:
        """Some of the images as a count without candidates, for the writers that take one."""
        return replace(self._survey, inputs=tuple(map(self.item, numbers)))

    def open(self, number: int) -> Raster:
        """Raises ImageError if the file has gone or changed."""
        return open_input(self._survey, self.item(number))

    def is_sound(self, number: int) -> bool:
        """Whether a count has read all of an image."""
        return number in self._counted and not self.item(number).error

    def source(self, number: int) -> Source:
        return source_of(self.item(number))

    def at(self, path: PathLike) -> int:
        """The number of the image that a path, or any link to it, names."""
        if str(path) not in self._numbers:
            self._numbers |= {str(Path(own).resolve()): n for n, own in enumerate(self.paths)} | self._numbers
        return self._numbers[str(path)]

    def number_of(self, source: Source) -> int | None:
        """None for a file that is not in the survey, or has changed."""
        number = self._numbers.get(source.path)
        with suppress(ImageError):
            if number is not None and _is_same_file(source, self.source(number)):
                return number
        return None

    def moved(self, sources: Sequence[Source]) -> dict[Source, Source]:
        """Each of some stored images that is among these under another path or name, and what it is now."""
        by_file_name: dict[str, list[int]] = {}
        for number, path in enumerate(self.paths):
            by_file_name.setdefault(Path(path).name, []).append(number)
        links = {}
        for old in sources:
            with suppress(ImageError):
                numbers = by_file_name.get(PureWindowsPath(old.path).name, [])
                alike = [new for new in map(self.source, numbers) if _is_same_file(old, new)]
                if alike and old not in alike:
                    links[old] = next((new for new in alike if new.path == old.path), alike[0])
        return links


def _is_same_file(old: Source, new: Source) -> bool:
    same_size = (old.width, old.height, old.size) == (new.width, new.height, new.size)
    return same_size and old.sample in ("", new.sample)
