"""Where and when a photo was taken, by its EXIF and DJI XMP tags."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from defusedxml import ElementTree
from PIL import ExifTags, Image

from lizardseg.files import PathLike
from lizardseg.imagery.photos import no_warnings

MAX_TILT_DEG = 20
_SAME_SIZE = 0.03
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
    dji: dict[str, str | None]
    size: tuple[int, int]

    @property
    def height_m(self) -> float | None:
        return _number(self.dji.get("RelativeAltitude"), 0.5, 10_000)

    @property
    def pitch_deg(self) -> float | None:
        return _number(self.dji.get("GimbalPitchDegree"))

    @property
    def focal_px(self) -> float | None:
        """None for a piece that was cut from a photo, since the tags describe the whole."""
        focal_px = None if _is_cropped(self) else _focal_px(self.lens, max(self.size), min(self.size))
        return focal_px and focal_px * (_number(self.lens.get(ExifTags.Base.DigitalZoomRatio), 1, 100) or 1)


def _read_tags(path: PathLike) -> _Tags | None:
    try:
        with no_warnings(), Image.open(path, formats=["JPEG", "TIFF", "WEBP"]) as photo:
            exif = photo.getexif()
            gps, lens = exif.get_ifd(ExifTags.IFD.GPSInfo), exif.get_ifd(ExifTags.IFD.Exif)
            return _Tags(exif, gps, lens, _dji_tags(photo.info.get("xmp", b"")), photo.size)
    except Exception:  # Pillow raises almost anything on a damaged header.
        return None


def read_pose(path: PathLike) -> Pose | None:
    """Read a photo's header. None if it has no position, or a damaged one, or cannot be opened."""
    if not (tags := _read_tags(path)):
        return None
    gps, dji = tags.gps, tags.dji
    try:
        with no_warnings():
            turn_deg = _TURN_DEG[tags.exif.get(ExifTags.Base.Orientation, 1)]
        lon = _degrees(gps[ExifTags.GPS.GPSLongitude], gps[ExifTags.GPS.GPSLongitudeRef], "EW")
        lat = _degrees(gps[ExifTags.GPS.GPSLatitude], gps[ExifTags.GPS.GPSLatitudeRef], "NS")
    except Exception:  # A damaged tag can hold a value of any type.
        return None
    if not (abs(lon) <= 180 and abs(lat) < 90) or lon == lat == 0:  # Zeros are what a drone writes without a fix.
        return None
    headings = (dji.get("GimbalYawDegree"), dji.get("FlightYawDegree"), gps.get(ExifTags.GPS.GPSImgDirection))
    return Pose(
        lon,
        lat,
        height_m=tags.height_m,
        focal_px=tags.focal_px,
        yaw_deg=next((yaw for yaw in map(_number, headings) if yaw is not None), None),
        pitch_deg=tags.pitch_deg,
        roll_deg=(_number(dji.get("GimbalRollDegree")) or 0.0) - turn_deg,
    )


def tilt_deg(pitch_deg: float | None) -> float:
    """The angle from straight down, which is assumed where no pitch is recorded."""
    return 0.0 if pitch_deg is None else pitch_deg + 90


def photo_gsd_m(path: PathLike) -> float | None:
    """The ground size of a pixel by the drone's height, with or without a position. None if it is oblique."""
    tags = _read_tags(path)
    if not (tags and tags.height_m and tags.focal_px) or abs(tilt_deg(tags.pitch_deg)) > MAX_TILT_DEG:
        return None
    return tags.height_m / tags.focal_px


def time_taken(path: PathLike) -> datetime | None:
    """When a photo was taken, by its camera's clock."""
    tags = _read_tags(path)
    try:
        text = str(tags.lens.get(ExifTags.Base.DateTimeOriginal)) if tags else ""
        return datetime.strptime(text.strip("\0 "), "%Y:%m:%d %H:%M:%S")
    except ValueError:
        return None


def _is_cropped(tags: _Tags) -> bool:
    """Whether the picture has neither the width nor the shape that its tags record, as a shrunk copy would."""
    taken = [
        _number(tags.lens.get(tag), 1, 1e6) for tag in (ExifTags.Base.ExifImageWidth, ExifTags.Base.ExifImageHeight)
    ]
    sensor = [2 * (_number(tags.dji.get(f"CalibratedOpticalCenter{axis}"), 1, 1e6) or 0) for axis in "XY"]
    short_px, long_px = sorted(tags.size)
    for sides in (taken, sensor):
        if all(sides):
            short_then, long_then = sorted(side for side in sides if side)
            same_width = math.isclose(long_px, long_then, rel_tol=_SAME_SIZE)
            if not (same_width or math.isclose(short_px * long_then, long_px * short_then, rel_tol=_SAME_SIZE)):
                return True
    return False


def _number(value: Any, low: float = -360, high: float = 360) -> float | None:
    try:
        return float(value) if low <= float(value) <= high else None
    except (TypeError, ValueError, ZeroDivisionError):
        return None


def _degrees(parts: tuple[Any, ...], hemisphere: str, letters: str) -> float:
    degrees, minutes, seconds = map(float, parts)
    return (degrees + minutes / 60 + seconds / 3600) * (1, -1)[letters.index(hemisphere[0].upper())]


def _dji_tags(xmp: bytes) -> dict[str, str | None]:
    """DJI writes its tags as attributes; photo editors rewrite them as elements."""
    try:
        nodes = list(ElementTree.fromstring(xmp.strip(b"\0 \r\n")).iter())
    except (ElementTree.ParseError, ValueError, LookupError):
        return {}
    tags = (tag for node in nodes for tag in [(node.tag, node.text), *node.attrib.items()])
    return {name.rpartition("}")[2]: value for name, value in tags if "drone-dji" in name}


def _focal_px(lens: dict[int, Any], long_px: int, short_px: int) -> float | None:
    if equivalent_mm := _number(lens.get(ExifTags.Base.FocalLengthIn35mmFilm), 1, 5000):
        # The equivalent refers to the whole sensor's diagonal, and a 16:9 picture is most often cut from a 4:3 sensor.
        sensor_short_px = long_px * 3 / 4 if long_px > 1.6 * short_px else short_px
        return equivalent_mm * math.hypot(long_px, sensor_short_px) / _FULL_FRAME_DIAGONAL_MM
    focal_mm = _number(lens.get(ExifTags.Base.FocalLength), 0.1, 5000)
    px_per_unit = _number(lens.get(ExifTags.Base.FocalPlaneXResolution), 1, 1e6)
    unit_mm = _MM_PER_UNIT.get(lens.get(ExifTags.Base.FocalPlaneResolutionUnit, 2))
    if not (focal_mm and px_per_unit and unit_mm):
        return None
    as_taken = (_number(lens.get(tag), 1, 1e6) for tag in (ExifTags.Base.ExifImageWidth, ExifTags.Base.ExifImageHeight))
    return focal_mm * px_per_unit / unit_mm * long_px / max(filter(None, as_taken), default=long_px)
