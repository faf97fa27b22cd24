"""What drones record in a photo's XMP, in each maker's own tags: DJI, Autel, Parrot, senseFly and Skydio."""

from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_STRUCTURES = ("CameraOrientationNED", "CameraPositionNED")  # Skydio's, whose fields have the same names as others
_HEIGHTS = ("AboveGroundAltitude", "RelativeAltitude", "sensefly:Height")
# Yaw, pitch and roll, for cameras whose pitch is 0 at the horizon and -90 straight down.
_GIMBALS = (
    ("GimbalYawDegree", "GimbalPitchDegree", "GimbalRollDegree"),  # DJI, and later Autel
    ("CameraYawDegree", "CameraPitchDegree", "CameraRollDegree"),  # Parrot
    ("CameraOrientationNED/Yaw", "CameraOrientationNED/Pitch", "CameraOrientationNED/Roll"),
)
_COLOUR_BANDS = ("", "rgb", "red", "redgreenblue")  # a list of three bands is read as its first


@dataclass(frozen=True)
class FlightTags:
    """None stands for what is not recorded. Angles are as in `camera.Pose`.

    `sensor_px`: the size of the whole picture, by the lens's calibration. `cropped`: an editor says that it cut it.
    `other_light`: it was taken by a thermal camera, or in one band of a multispectral one.
    """

    lonlat: tuple[float, float] | None = None
    height_m: float | None = None
    yaw_deg: float | None = None
    pitch_deg: float | None = None
    roll_deg: float | None = None
    zoom: float | None = None
    sensor_px: tuple[float, float] | None = None
    cropped: bool = False
    other_light: bool = False


def number(value: Any, low: float = -360, high: float = 360) -> float | None:
    """A tag's value, which may be written as a fraction; None unless it is a number in the range."""
    try:
        above, _, below = value.partition("/") if isinstance(value, str) else (value, "", "")
        result = float(above) / float(below or 1)
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    return result if low <= result <= high else None


def read_xmp(packet: bytes) -> FlightTags:
    """A damaged packet records nothing."""
    try:
        tags = _flattened(ElementTree.fromstring(packet.strip(b"\0 \r\n")))
    except (ElementTree.ParseError, ValueError, LookupError):
        return FlightTags()

    def first(*names: str, low: float = -360, high: float = 360) -> float | None:
        return next((value for name in names if (value := number(tags.get(name), low, high)) is not None), None)

    yaw_deg, pitch_deg, roll_deg = _angles(tags)
    lon, lat = first("GpsLongitude", "GpsLongtitude", "Longitude"), first("GpsLatitude", "Latitude")
    depth_m = first("CameraPositionNED/Z", low=-10_000, high=-0.5)
    centre_x, centre_y = (first(f"CalibratedOpticalCenter{axis}", low=1, high=1e6) for axis in "XY")
    source, band = (tags.get(name, "").lower() for name in ("ImageSource", "BandName"))
    return FlightTags(
        lonlat=None if lon is None or lat is None else (lon, lat),
        height_m=first(*_HEIGHTS, low=0.5, high=10_000) or (depth_m and -depth_m),
        yaw_deg=first("FlightYawDegree", "DroneYawDegree") if yaw_deg is None else yaw_deg,
        pitch_deg=pitch_deg,
        roll_deg=roll_deg,
        zoom=first("DigitalZoomRatio", low=1, high=100),
        sensor_px=(2 * centre_x, 2 * centre_y) if centre_x and centre_y else None,
        cropped=tags.get("HasCrop", "").lower() == "true",
        other_light=source.startswith(("infrared", "ms_")) or band not in _COLOUR_BANDS,
    )


def _angles(tags: dict[str, str]) -> tuple[float | None, float | None, float | None]:
    for names in _GIMBALS:
        yaw_deg, pitch_deg, roll_deg = (number(tags.get(name)) for name in names)
        if yaw_deg or pitch_deg:  # A DJI Mini writes zero for every angle, wherever it looks.
            return yaw_deg, pitch_deg, roll_deg
    # Pix4D's tags, which senseFly and earlier Autels write: a pitch of 0 is straight down, and roll is a lean sideways.
    pitch_deg = number(tags.get("camera:Pitch"))
    if pitch_deg is not None and pitch_deg > -45:  # Any less is a gimbal's pitch under Pix4D's name.
        pitch_deg -= 90
    return number(tags.get("camera:Yaw")), pitch_deg, None


def _flattened(root: Element) -> dict[str, str]:
    """Each value by its bare name. Cameras write attributes, which photo editors rewrite as elements.

    A name that several schemas use is also given as `schema:name`, and a structure's field as `structure/name`.
    """
    tags: dict[str, str] = {}
    for node in root.iter():
        text = (node.text or "").strip() or node.findtext(f"*/{_RDF}li", "")
        for qualified, value in [(node.tag, text), *node.attrib.items()]:
            namespace, _, name = qualified.rpartition("}")
            schema = "camera" if "/camera/" in namespace.lower() else "sensefly" * ("sensefly" in namespace.lower())
            tags.setdefault(name, value)
            tags.setdefault(f"{schema}:{name}", value)
        if (structure := _bare(node.tag)) in _STRUCTURES:
            fields = (field for part in node.iter() for field in [(part.tag, part.text or ""), *part.attrib.items()])
            tags |= {f"{structure}/{_bare(name)}": value for name, value in fields}
    return tags


def _bare(name: str) -> str:
    return name.rpartition("}")[2]
