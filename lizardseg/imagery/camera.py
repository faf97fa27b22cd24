"""Where and when a photo was taken, by its EXIF and XMP tags."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from lizardseg.files import PathLike
from lizardseg.imagery.photos import no_warnings
from lizardseg.imagery.xmp import FlightTags, number, read_xmp

MAX_TILT_DEG = 20
_SAME_SIZE = 0.03
_SENSOR_SHAPES = (5 / 4, 4 / 3, 3 / 2, 16 / 9)
_LARGEST_CROP_FACTOR = 8
_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
# How far clockwise a picture is turned to stand upright, by its EXIF orientation. The other values are mirrored.
_TURN_DEG = {0: 0, 1: 0, 3: 180, 6: 90, 8: 270}


@dataclass(frozen=True)
class Pose:
    """A camera in the air. Whatever the photo does not record is None.

    `height_m`: above the take-off point. `focal_px`: in the file's pixels. `yaw_deg`: clockwise from north.
    `pitch_deg`: -90 is straight down. `roll_deg`: clockwise about the line of sight, for the upright picture.
    """

    lon: float
    lat: float
    height_m: float | None = None
    focal_px: float | None = None
    yaw_deg: float | None = None
    pitch_deg: float | None = None
    roll_deg: float = 0.0

    @property
    def gsd_m(self) -> float | None:
        """The size of a pixel on level ground straight below the camera."""
        return self.height_m / self.focal_px if self.height_m and self.focal_px else None


class _Tags(NamedTuple):
    exif: Image.Exif
    gps: dict[int, Any]
    lens: dict[int, Any]
    flight: FlightTags
    size: tuple[int, int]

    @property
    def focal_px(self) -> float | None:
        """None for a piece that was cut from a photo, since the tags describe the whole."""
        focal_px = None if _is_cropped(self) else _focal_px(self.lens, max(self.size), min(self.size))
        zoom = number(self.lens.get(ExifTags.Base.DigitalZoomRatio), 1, 100) or self.flight.zoom or 1
        return focal_px and focal_px * (1 if _equivalent_is_zoomed(self.lens) else zoom)

    @property
    def lonlat(self) -> tuple[float, float] | None:
        for lon, lat in filter(None, (_gps_position(self.gps), self.flight.lonlat)):
            if abs(lon) <= 180 and abs(lat) < 90 and (lon or lat):  # Zeros are what a drone writes without a fix.
                return lon, lat
        return None

    @property
    def taken(self) -> datetime | None:
        try:
            text = str(self.lens.get(ExifTags.Base.DateTimeOriginal))
            return datetime.strptime(text.strip("\0 "), "%Y:%m:%d %H:%M:%S")
        except ValueError:
            return None


class Exposure(NamedTuple):
    """What a camera says of a photo, however little. `other_light`: it is thermal, or one band of several."""

    lonlat: tuple[float, float] | None
    taken: datetime | None
    pitch_deg: float | None
    other_light: bool


def _read_tags(path: PathLike) -> _Tags | None:
    try:
        with no_warnings(), Image.open(path, formats=["JPEG", "TIFF", "WEBP"]) as photo:
            exif = photo.getexif()
            gps, lens = exif.get_ifd(ExifTags.IFD.GPSInfo), exif.get_ifd(ExifTags.IFD.Exif)
            return _Tags(exif, gps, lens, read_xmp(photo.info.get("xmp", b"")), photo.size)
    except Exception:  # Pillow raises almost anything on a damaged header.
        return None


def read_pose(path: PathLike) -> Pose | None:
    """Read a photo's header. None if it has no position, or a damaged one, or cannot be opened."""
    if not (tags := _read_tags(path)) or not (lonlat := tags.lonlat):
        return None
    try:
        with no_warnings():
            turn_deg = _TURN_DEG[tags.exif.get(ExifTags.Base.Orientation, 1)]
    except Exception:  # A damaged tag can hold a value of any type.
        return None
    flight = tags.flight
    return Pose(
        *lonlat,
        height_m=flight.height_m,
        focal_px=tags.focal_px,
        yaw_deg=number(tags.gps.get(ExifTags.GPS.GPSImgDirection)) if flight.yaw_deg is None else flight.yaw_deg,
        pitch_deg=flight.pitch_deg,
        roll_deg=(flight.roll_deg or 0.0) - turn_deg,
    )


def read_exposure(path: PathLike) -> Exposure | None:
    """None for a picture with none of a camera's tags."""
    tags = _read_tags(path)
    lens_tags = (ExifTags.Base.FocalLength, ExifTags.Base.FocalLengthIn35mmFilm, ExifTags.Base.DateTimeOriginal)
    if not tags or not (tags.gps or tags.flight != FlightTags() or any(tag in tags.lens for tag in lens_tags)):
        return None
    return Exposure(tags.lonlat, tags.taken, tags.flight.pitch_deg, tags.flight.other_light)


def tilt_deg(pitch_deg: float | None) -> float:
    """The angle from straight down, which is assumed where no pitch is recorded."""
    return 0.0 if pitch_deg is None else pitch_deg + 90


def is_oblique(pitch_deg: float | None) -> bool:
    return abs(tilt_deg(pitch_deg)) > MAX_TILT_DEG


def photo_gsd_m(path: PathLike) -> float | None:
    """The ground size of a pixel by the drone's height, with or without a position. None if it is oblique."""
    tags = _read_tags(path)
    if not (tags and tags.flight.height_m and tags.focal_px) or is_oblique(tags.flight.pitch_deg):
        return None
    return tags.flight.height_m / tags.focal_px


def time_taken(path: PathLike) -> datetime | None:
    """When a photo was taken, by its camera's clock."""
    return tags.taken if (tags := _read_tags(path)) else None


def has_sensor_shape(width: int, height: int) -> bool:
    return any(_same_size(max(width, height), shape * min(width, height)) for shape in _SENSOR_SHAPES)


def _same_size(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_SAME_SIZE)


def _is_cropped(tags: _Tags) -> bool:
    """Whether the picture has neither the width nor the shape that its tags record, as a shrunk copy would."""
    width, height = (
        number(tags.lens.get(tag), 1, 1e6) for tag in (ExifTags.Base.ExifImageWidth, ExifTags.Base.ExifImageHeight)
    )
    stated = (width, height) if width and height else None
    short_px, long_px = sorted(tags.size)
    for short_then, long_then in map(sorted, filter(None, (stated, tags.flight.sensor_px))):
        if not (_same_size(long_px, long_then) or _same_size(short_px * long_then, long_px * short_then)):
            return True
    # Most editors put the new size in the tags, which leaves only a shape that no camera has.
    return tags.flight.cropped or bool(stated and not tags.flight.sensor_px and not has_sensor_shape(*tags.size))


def _gps_position(gps: dict[int, Any]) -> tuple[float, float] | None:
    try:
        lon = _degrees(gps[ExifTags.GPS.GPSLongitude], gps[ExifTags.GPS.GPSLongitudeRef], "EW")
        return lon, _degrees(gps[ExifTags.GPS.GPSLatitude], gps[ExifTags.GPS.GPSLatitudeRef], "NS")
    except Exception:  # A damaged tag can hold a value of any type.
        return None


def _degrees(parts: tuple[Any, ...], hemisphere: str, letters: str) -> float:
    degrees, minutes, seconds = map(float, parts)
    return (degrees + minutes / 60 + seconds / 3600) * (1, -1)[letters.index(hemisphere[0].upper())]


def _equivalent_is_zoomed(lens: dict[int, Any]) -> bool:
    """Some cameras put a digital zoom into the 35 mm equivalent, which then implies too small a sensor."""
    equivalent_mm = number(lens.get(ExifTags.Base.FocalLengthIn35mmFilm), 1, 5000)
    focal_mm = number(lens.get(ExifTags.Base.FocalLength), 0.1, 5000)
    return bool(equivalent_mm and focal_mm and equivalent_mm / focal_mm > _LARGEST_CROP_FACTOR)


def _focal_px(lens: dict[int, Any], long_px: int, short_px: int) -> float | None:
    if equivalent_mm := number(lens.get(ExifTags.Base.FocalLengthIn35mmFilm), 1, 5000):
        # The equivalent refers to the whole sensor's diagonal, and a 16:9 picture is most often cut from a 4:3 sensor.
        sensor_short_px = long_px * 3 / 4 if long_px > 1.6 * short_px else short_px
        return equivalent_mm * math.hypot(long_px, sensor_short_px) / _FULL_FRAME_DIAGONAL_MM
    focal_mm = number(lens.get(ExifTags.Base.FocalLength), 0.1, 5000)
    px_per_unit = number(lens.get(ExifTags.Base.FocalPlaneXResolution), 1, 1e6)
    unit_mm = _MM_PER_UNIT.get(lens.get(ExifTags.Base.FocalPlaneResolutionUnit, 2))
    if not (focal_mm and px_per_unit and unit_mm):
        return None
    as_taken = (number(lens.get(tag), 1, 1e6) for tag in (ExifTags.Base.ExifImageWidth, ExifTags.Base.ExifImageHeight))
    return focal_mm * px_per_unit / unit_mm * long_px / max(filter(None, as_taken), default=long_px)
