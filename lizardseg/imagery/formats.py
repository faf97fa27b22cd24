"""Which kinds of file are read, how large they may be, and which files they may refer to."""

import math
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

from lizardseg.errors import ImageError

MAX_SIDE_PX = 2_000_000
MAX_CHUNK_PX = 160_000_000  # the largest aerial cameras take 150 megapixels
MAX_CHUNK_BYTES = 1 << 30
MAX_WHOLE_PX = 1_000_000_000
MAX_BANDS = 512
MAX_VRT_BYTES = 64 << 20
MAX_SIDECAR_BYTES = 64 << 20
MAX_VRT_DEPTH = 8
RETILE = "convert it to a tiled GeoTIFF: gdal_translate -of COG -co BIGTIFF=YES IN OUT.tif"
RAW_PHOTO = "raw photos cannot be read; develop them to JPEG or TIFF with their tags, as darktable does"
VIDEO_SUFFIXES = {".mp4", ".mov", ".avi", ".mkv", ".m4v", ".webm", ".mts", ".mpg", ".mpeg", ".wmv"}
_RAW_SUFFIXES = ".dng .cr2 .cr3 .crw .nef .nrw .arw .sr2 .raf .orf .rw2 .rwl .pef .srw .iiq .3fr .gpr .raw"
_VIDEO = (
    "video cannot be counted; count stills from it (ffmpeg -i VIDEO -vf fps=1 -q:v 2 stills/%05d.jpg), "
    "or run `lizardseg detector detect` on it"
)
# Imagery that is not read, by suffix, with the way out. Most raw photos are TIFFs that start with a small preview.
UNREADABLE = {
    **dict.fromkeys(_RAW_SUFFIXES.split(), RAW_PHOTO),
    **dict.fromkeys(VIDEO_SUFFIXES, _VIDEO),
    **dict.fromkeys((".heic", ".heif"), "HEIC photos cannot be read; convert them to JPEG with their tags"),
    **dict.fromkeys((".ecw", ".sid"), f"ECW and MrSID mosaics cannot be read; {RETILE}"),
}

_RECTANGLE = ("xOff", "yOff", "xSize", "ySize")
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "GTiff": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM....\0\0\0\0",
    "WEBP": rb"RIFF....WEBP",
    "JP2OpenJPEG": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "VRT": rb"[^\0]*<VRTDataset",
}


def identify(path: Path) -> str:
    """The name of the GDAL driver for a file, by its first bytes. No other driver is ever let near it."""
    try:
        if not path.is_file():
            raise ImageError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
        with path.open("rb") as file:
            head = file.read(1024)
    except OSError as error:
        raise ImageError(f"{path}: cannot be read ({error.strerror})") from None
    refuse_by_name(path)
    for driver, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return driver
    raise ImageError(f"{path}: not a readable image; use TIFF, JPEG, PNG, BMP, WebP, JPEG 2000 or VRT")


def refuse_by_name(path: Path) -> None:
    if why := UNREADABLE.get(path.suffix.lower()):
        raise ImageError(f"{path}: {why}")


def damaged(path: Path, cause: object) -> ImageError:
    return ImageError(f"{path}: damaged or cut short ({' '.join(str(cause).split())}); copy or export it again")


def not_a_cog(path: Path) -> ImageError:
    return ImageError(f"{path}: only a GeoTIFF that holds its CRS is read from a server; download it, or {RETILE}")


def require_small_chunk(path: Path, chunk: tuple[int, int], bytes_per_px: int = 4) -> None:
    if math.prod(chunk) > min(MAX_CHUNK_PX, MAX_CHUNK_BYTES // bytes_per_px):
        raise ImageError(
            f"{path}: decodes {chunk[0]} × {chunk[1]} px in one piece, "
            f"over the limit of {MAX_CHUNK_PX // 10**6} megapixels or {MAX_CHUNK_BYTES >> 30} GB; {RETILE}"
        )


def require_fits(path: Path, width: int, height: int) -> None:
    if width * height > MAX_WHOLE_PX:
        limit = MAX_WHOLE_PX // 10**6
        raise ImageError(f"{path}: {width} × {height} px is over the {limit} megapixels held at once; split it")


def read_sidecar(path: Path) -> bytes:
    if path.stat().st_size > MAX_SIDECAR_BYTES:
        raise ImageError(f"{path}: is over the limit of {MAX_SIDECAR_BYTES >> 20} MB for a sidecar; remove it")
    return path.read_bytes()


def sidecar(path: Path, *suffixes: str) -> Path | None:
    """The first file that exists with `path`'s suffix replaced by one of these, in either letter case."""
    cased = (form for suffix in suffixes for form in (suffix, suffix.lower(), suffix.upper()))
    return next((found for suffix in dict.fromkeys(cased) if (found := path.with_suffix(suffix)).is_file()), None)


class VrtPart(NamedTuple):
    """A source, the (x, y, width, height) taken from it and the same where it is put; None if that is not stated."""

    path: Path
    taken: tuple[float, ...] | None
    put: tuple[float, ...] | None


class VrtContents(NamedTuple):
    """Every image under a VRT at any depth, and what it is pieced together from: nothing, if it is a warp."""

    sources: list[Path]
    parts: list[VrtPart]


def vrt_contents(path: Path) -> VrtContents:
    """Raises ImageError unless everything that the VRT names, at any depth, is an image on this machine."""
    sources: dict[Path, None] = {}
    root = _follow_vrt(path, sources, 1)

    def rectangle(element: Element | None) -> tuple[float, ...] | None:
        try:
            numbers = None if element is None else tuple(float(element.attrib[key]) for key in _RECTANGLE)
        except (KeyError, ValueError) as error:
            raise damaged(path, f"a rectangle's {error}") from None
        if numbers and not (min(numbers[2:]) > 0 and all(map(math.isfinite, numbers))):
            raise damaged(path, f"the rectangle {numbers}")
        return numbers

    parts = (
        VrtPart(_source(path, name, name.text or ""), rectangle(part.find("SrcRect")), rectangle(part.find("DstRect")))
        for part in root.iterfind("VRTRasterBand/*")
        if part.tag.endswith("Source") and (name := part.find("SourceFilename")) is not None
    )
    return VrtContents(list(sources), list(dict.fromkeys(parts)))


def _source(vrt: Path, element: Element, name: str) -> Path:
    relative = any(key.lower() == "relativetovrt" and value == "1" for key, value in element.items())
    return vrt.resolve().parent / name if relative else Path(name)


def check_sidecars(path: Path) -> None:
    """GDAL opens a mask or overview file with whichever driver takes it, and some drivers fetch."""
    for suffix in (".msk", ".ovr"):
        if (found := sidecar(path, path.suffix + suffix, path.suffix + suffix.upper())) and identify(found) != "GTiff":
            raise ImageError(f"{found}: is not a TIFF; remove it")


def _follow_vrt(path: Path, sources: dict[Path, None], depth: int) -> Element:
    from defusedxml import ElementTree

    if depth > MAX_VRT_DEPTH or path.stat().st_size > MAX_VRT_BYTES:
        raise ImageError(f"{path}: VRTs may nest {MAX_VRT_DEPTH} deep and hold {MAX_VRT_BYTES >> 20} MB; {RETILE}")
    try:
        root: Element = ElementTree.parse(path).getroot()
    except (ParseError, ValueError, LookupError) as error:
        raise damaged(path, error) from None
    notes = {item for owner in (root, *root) for item in owner.iterfind("Metadata/MDI")}
    names = set()
    for element in (element for element in root.iter() if element not in notes):
        # GDAL takes an attribute for an element, in any letter case and whatever the namespace.
        attributes = {key.lower(): value for key, value in element.items()}
        for key, value in {**attributes, element.tag.lower().rpartition("}")[2]: element.text or ""}.items():
            if "://" in value or value.strip().startswith("/vsi"):
                raise ImageError(f"{path}: refers to {value.strip()!r}; only files on this machine are read")
            if key in ("sourcefilename", "sourcedataset"):
                names.add(_source(path, element, value))
    for source in sorted(names):
        try:
            driver = identify(source)
        except ImageError as error:
            raise ImageError(f"{path}: has the source {error}") from None
        if source.resolve() not in sources:
            check_sidecars(source)
            if driver == "VRT":
                _follow_vrt(source, sources, depth + 1)
            sources[source.resolve()] = None
    return root
