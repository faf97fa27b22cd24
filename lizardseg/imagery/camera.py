"""Where a photo was taken from, by its EXIF and DJI XMP tags."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

from defusedxml import ElementTree
from PIL import ExifTags, Image

from lizardseg.files import PathLike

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


def read_pose(path: PathLike) -> Pose | None:
    """Read a photo's header. None if it has no position, or a damaged one, or cannot be opened."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=["JPEG", "TIFF", "WEBP"]) as photo:
            exif = photo.getexif()
            gps, lens = exif.get_ifd(ExifTags.IFD.GPSInfo), exif.get_ifd(ExifTags.IFD.Exif)
            turn_deg = _TURN_DEG[exif.get(ExifTags.Base.Orientation, 1)]
            dji, size = _dji_tags(photo.info.get("xmp", b"")), photo.size
        lon = _degrees(gps[ExifTags.GPS.GPSLongitude], gps[ExifTags.GPS.GPSLongitudeRef], "EW")
        lat = _degrees(gps[ExifTags.GPS.GPSLatitude], gps[ExifTags.GPS.GPSLatitudeRef], "NS")
    except Exception:  # Pillow raises almost anything on a damaged header.
        return None
    if not (abs(lon) <= 180 and abs(lat) < 90) or lon == lat == 0:  # Zeros are what a drone writes without a fix.
        return None
    headings = (dji.get("GimbalYawDegree"), dji.get("FlightYawDegree"), gps.get(ExifTags.GPS.GPSImgDirection))
    return Pose(
        lon,
        lat,
        height_m=_number(dji.get("RelativeAltitude"), 0.5, 10_000),
        focal_px=_focal_px(lens, max(size), min(size)),
        yaw_deg=next((yaw for yaw in map(_number, headings) if yaw is not None), None),
        pitch_deg=_number(dji.get("GimbalPitchDegree")),
        roll_deg=(_number(dji.get("GimbalRollDegree")) or 0.0) - turn_deg,
    )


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
