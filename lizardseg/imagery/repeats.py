"""Files that show again what others of a survey show: a camera's other lenses, and photogrammetry's by-products."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from lizardseg.errors import ImageError
from lizardseg.imagery.camera import Exposure, read_exposure
from lizardseg.imagery.raster import Raster
from lizardseg.names import absolute, printable, some_of

_ODM_MOSAIC = ("odm_orthophoto", "odm_orthophoto.tif")
_ODM_FOLDERS = re.compile(r"odm_\w+|\w+_tiles|opensfm|images|submodels|entwine_pointcloud")
_WEB_TILE = re.compile(r"(?P<pyramid>.*)/(?P<zoom>\d\d?)/\d+/\d+\.\w+")
_WEB_TILE_SIZES = ((256, 256), (512, 512))
# DJI_0027_T, DJI_20230309104757_0001_MS_NIR, IMG_0001_3, IRX_0001. The times in twins' names can differ by a second.
_CAPTURE = re.compile(
    r"(?P<camera>DJI|IMG|MAX|IRX)_(\d{14}_|\d{6}_\d{6}_)?(?P<number>\d{4,})(_(?P<lens>MS_[A-Z]+|[A-Z]+|\d\d?)(_.*)?)?",
    re.IGNORECASE,
)
_OTHER_LIGHT = re.compile(r"[TRFS]|MS_\w+|THRM|THERMAL|IR|NIR|GRE|RED|REG", re.IGNORECASE)
_THERMAL_SIZES = ((640, 512), (336, 256), (320, 256), (1280, 1024))
_SAME_SPOT_DEG, _SAME_MOMENT = 3e-5, timedelta(seconds=5)  # about three metres
_SAME_SHAPE = 0.02


class Sifted(NamedTuple):
    """The images to search, and a phrase on each kind that was left out."""

    paths: list[Path]
    left_out: list[str]

    @property
    def message(self) -> str:
        return f"Left out, as the same ground again: {'; '.join(self.left_out)}. To count those, give them alone."


class _Lens(IntEnum):
    """Of a capture's pictures, the first of these is searched."""

    WIDE = 0
    ZOOM = 1
    OTHER_LIGHT = 2


@dataclass(frozen=True)
class _Header:
    """`ground`: a mosaic's outline in degrees."""

    path: Path
    size: tuple[int, int]
    is_grey: bool
    ground: shapely.Geometry | None
    exposure: Exposure | None

    @property
    def lens(self) -> _Lens:
        named = _CAPTURE.fullmatch(self.path.stem)
        suffix = (named and named["lens"]) or ""
        by_name = _OTHER_LIGHT.fullmatch(suffix) or (named and named["camera"].upper() == "IRX")
        by_tags = self.exposure and (self.exposure.other_light or self.size in _THERMAL_SIZES)
        if self.is_grey or by_name or by_tags:
            return _Lens.OTHER_LIGHT
        return _Lens.ZOOM if suffix.upper() == "Z" else _Lens.WIDE


def without_repeats(paths: Sequence[Path], bands: Sequence[int] | None = None) -> Sifted:
    """A file is left out only for another that is among `paths`. One that cannot be opened stays, to be named later."""
    if len(paths) < 2:
        return Sifted(list(paths), [])
    reasons = dict.fromkeys(_odm_by_products(paths), "OpenDroneMap's photos and by-products")
    headers = [header for path in paths if path not in reasons and (header := _header(path, bands))]
    for find, reason in (
        (_web_tiles, "web tiles"),
        (_previews, "previews of a mosaic"),
        (_grey_mosaics, "single bands under a colour mosaic"),
        (_twins, "thermal, multispectral or zoomed twins of other photos"),
    ):
        reasons |= dict.fromkeys(find([header for header in headers if header.path not in reasons]), reason)
    names = defaultdict(list)
    for path in filter(reasons.__contains__, paths):
        names[reasons[path]].append(printable(path.name))
    left_out = [f"{reason} ({some_of(named)})" for reason, named in names.items()]
    return Sifted([path for path in paths if path not in reasons], left_out)


def _header(path: Path, bands: Sequence[int] | None) -> _Header | None:
    try:
        with Raster(path, bands) as raster:
            size, georef = (raster.width, raster.height), raster.georef
            corners = shapely.get_coordinates(shapely.box(0, 0, *size))
            ground = shapely.make_valid(shapely.Polygon(georef.to_ground(corners))) if georef else None
            return _Header(path, size, raster.is_grey, ground, None if georef else read_exposure(path))
    except (ImageError, OSError, shapely.errors.ShapelyError):
        return None


def _odm_by_products(paths: Sequence[Path]) -> Iterator[Path]:
    projects = {path.parent.parent for path in map(absolute, paths) if path.parts[-2:] == _ODM_MOSAIC}
    for path in paths if projects else ():
        folders = list(takewhile(lambda folder: folder not in projects, absolute(path).parents))
        in_project = 0 < len(folders) < len(absolute(path).parents)
        is_mosaic = len(folders) == 1 and absolute(path).parts[-2:] == _ODM_MOSAIC
        if in_project and not is_mosaic and _ODM_FOLDERS.fullmatch(folders[-1].name):
            yield path


def _web_tiles(headers: list[_Header]) -> list[Path]:
    """All of them if there is a mosaic, and otherwise all but each pyramid's finest level."""
    tiles, finest = {}, defaultdict[str, int](int)
    for header in headers:
        if header.size in _WEB_TILE_SIZES and (tile := _WEB_TILE.fullmatch(absolute(header.path).as_posix())):
            tiles[header.path] = pyramid, zoom = tile["pyramid"], int(tile["zoom"])
            finest[pyramid] = max(finest[pyramid], zoom)
    has_mosaic = any(header.ground and header.path not in tiles for header in headers)
    return [path for path, (pyramid, zoom) in tiles.items() if has_mosaic or zoom < finest[pyramid]]


def _previews(headers: list[_Header]) -> Iterator[Path]:
    """Plain pictures with a mosaic's shape, and its name or that with `_preview` or the like."""
    shapes = {header.path.stem: header.size[0] / header.size[1] for header in headers if header.ground}
    for header in headers:
        shape = shapes.get(re.sub(r"(?i)[-_. ](preview|thumb(nail)?|overview|small)$", "", header.path.stem))
        if shape and not header.ground and abs(header.size[0] / header.size[1] / shape - 1) < _SAME_SHAPE:
            yield header.path


def _grey_mosaics(headers: list[_Header]) -> list[Path]:
    """Temperatures, heights and indices that mostly lie under colour."""
    grey = {header.path: header.ground for header in headers if header.ground and header.is_grey}
    colour = shapely.union_all([header.ground for header in headers if grey and not header.is_grey])
    return [path for path, ground in grey.items() if (ground & colour).area > ground.area / 2]


def _twins(headers: list[_Header]) -> set[Path]:
    photos = [header for header in headers if not header.ground]
    return {*_twins_by_name(photos), *_twins_by_place(photos)}


def _twins_by_name(photos: list[_Header]) -> Iterator[Path]:
    captures = defaultdict(list)
    for photo in photos:
        if named := _CAPTURE.fullmatch(photo.path.stem):
            captures[photo.path.parent, named["number"]].append((photo, named["lens"]))
    for capture in captures.values():
        best, best_suffix = min(capture, key=lambda member: member[0].lens)
        for photo, suffix in capture:
            # A multispectral camera with no colour lens is searched in its first band.
            is_another_band = photo.is_grey and suffix and best_suffix and suffix != best_suffix
            if photo.lens > best.lens or (photo.lens == best.lens and is_another_band):
                yield photo.path


def _twins_by_place(photos: list[_Header]) -> Iterator[Path]:
    """Some cameras number each lens's pictures apart, and some people sort them into folders."""
    placed = [(photo, photo.lens, photo.exposure) for photo in photos if photo.exposure and photo.exposure.lonlat]
    if len({lens for _, lens, _ in placed}) < 2:
        return
    spots = shapely.points(np.array([exposure.lonlat for _, _, exposure in placed]))
    for first, second in shapely.STRtree(spots).query(spots, "dwithin", _SAME_SPOT_DEG).T.tolist():
        (photo, lens, own), (_, other_lens, other) = placed[first], placed[second]
        if lens > other_lens and not (own.taken and other.taken and abs(own.taken - other.taken) > _SAME_MOMENT):
            yield photo.path
