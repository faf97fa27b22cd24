"""Images with a mask each: two-tone with hard or soft edges, class numbers, a palette or colours."""

import re
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from PIL import PngImagePlugin

from lizardseg.errors import LabelError
from lizardseg.imagery import read_mask
from lizardseg.imagery.discovery import is_picture
from lizardseg.imagery.formats import identify, require_fits
from lizardseg.imagery.raster import open_source
from lizardseg.labels.finder import MASK_FOLDER, ImageFinder, MissingImageError, mask_folder
from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.classes import names_files, read_names
from lizardseg.labels.parsing.documents import blamed_on
from lizardseg.labels.parsing.entries import Entry, Mark

_MASK_SUFFIX = re.compile(r"[-_. ](mask|seg|gt|label)$", re.IGNORECASE)
_ARCGIS_CHIP = re.compile(r"\d{9,}\.tif")
_LOSSY = (".jpg", ".jpeg")
_FULL = 255
_COLOUR = 1 << 32  # added to packed RGB, so that no colour is taken for a class number
_MOST_LEVELS = 32


class _Region(NamedTuple):
    value: int
    shape: shapely.Geometry


def find_masks(top: Path, files: list[Path], finder: ImageFinder) -> dict[Path, str]:
    """The masks among `files`, each with the name of its image."""
    pictures = list(filter(is_picture, files))
    homes = {folder: mask_folder(folder, top) for folder in {path.parent for path in pictures}}
    if not any(homes.values()) and (MASK_FOLDER.fullmatch(top.resolve().name) or _mirrors(top, pictures, finder)):
        homes = dict.fromkeys(homes, top)
    if any(home and home.name.lower().startswith("segmentationclass") for home in homes.values()):
        homes = {key: home for key, home in homes.items() if home and home.name.lower().startswith("segmentationclass")}
    found = {path: str(path.relative_to(home).with_suffix("")) for path in pictures if (home := homes.get(path.parent))}
    if found:
        return found
    beside = {path: path.stem for path in pictures if _MASK_SUFFIX.search(path.stem)}
    return beside if len(beside) > len(pictures) / 4 else {}  # one such name among many is a coincidence


def _mirrors(top: Path, pictures: list[Path], finder: ImageFinder) -> bool:
    """Whether a folder of any name has pictures named after those in --images."""
    if not finder.images or finder.images.resolve().is_relative_to(top.resolve()):
        return False
    images = {path.stem: path for path in finder.all}
    pairs = [(path, images.get(_MASK_SUFFIX.sub("", path.stem))) for path in pictures]
    return all(image and not image.samefile(path) and path.suffix.lower() not in _LOSSY for path, image in pairs)


def read_masks(masks: dict[Path, str], finder: ImageFinder, notes: list[str]) -> list[Entry]:
    """An outline for each connected region of one value."""
    finder.exclude(masks)
    images = {path: _image_of(path, name, finder) for path, name in masks.items()}
    if _in_class_folders(masks, images):
        return [_class_mask(path, image, finder) for path, image in images.items()]
    entries: dict[Path, Entry] = {}
    owners: dict[Path, Path] = {}
    regions, covered = [], []
    for path, image in images.items():
        with blamed_on(path):
            if owners.setdefault(image, path) != path:
                raise ValueError(f"{owners[image]} is a mask of {image.name} too; keep one of them")
            entries[image] = Entry(image, size=(size := finder.size(image)))
            _require_size(values := _values(path), image, size)
            covered.append(np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]).astype(bool).mean())
            regions.append(_regions(values))
    first = next(iter(masks))
    if np.mean(covered) > 0.8:
        raise LabelError(f"{first.parent}: the masks' ground is not 0; save them with black ground and bright animals")
    listed = names_files(first.parent, finder.data_set)
    names = _names(regions, read_names(listed[0]) if listed else {}, notes)
    if first.parent.name.lower() == "segmentationobject":
        names = {value: name and "" for value, name in names.items()}
    for entry, found in zip(entries.values(), regions, strict=True):
        entry.marks = [Mark(names[value] or "", "outline", shape, names[value] is None) for value, shape in found]
    return list(entries.values())


def _image_of(mask: Path, name: str, finder: ImageFinder) -> Path:
    with blamed_on(mask):
        try:
            return finder.find(name, mask)
        except MissingImageError:
            return finder.find(_MASK_SUFFIX.sub("", name), mask)


def _require_size(values: np.ndarray, image: Path, size: tuple[int, int]) -> None:
    if values.shape[::-1] != size:
        sizes = "the mask is {}×{} px, but {} is {}×{}".format(*values.shape[::-1], image.name, *size)
        raise ValueError(f"{sizes}; save the mask at the image's size")


def _in_class_folders(masks: dict[Path, str], images: dict[Path, Path]) -> bool:
    """Whether the masks are in a folder for each class, as opposed to folders that mirror the images'."""
    if any(len(Path(name).parts) != 2 or path.parent.name == images[path].parent.name for path, name in masks.items()):
        return False
    in_folders = {(path.parent, image) for path, image in images.items()}
    return len(set(images.values())) < len(in_folders) or all(_ARCGIS_CHIP.fullmatch(path.name) for path in masks)


def _class_mask(path: Path, image: Path, finder: ImageFinder) -> Entry:
    """ArcGIS numbers a class's animals, and gives those that overlap bands of their own."""
    entry = Entry(image, size=(size := finder.size(image)))
    with blamed_on(path):
        if identify(path) == "GTiff":
            with closing(open_source(path, "GTiff")) as source:
                require_fits(path, source.width, source.height)
                bands = list(np.moveaxis(np.nan_to_num(source.values()).astype(int), 2, 0))
        else:
            bands = [_values(path)]
        for band in bands:
            _require_size(band, image, size)
            regions = _regions(band)
            numbered = len({region.value for region in regions}) > 1
            marks = [(value if numbered else None, Mark(path.parent.name, "outline", one)) for value, one in regions]
            entry.marks += shapes.joined(marks)
    return entry


def _values(path: Path) -> np.ndarray:
    """(H, W): 0 on ground; elsewhere a class number or a colour, or 255 for a two-tone mask."""
    mask = _through_palette(path, read_mask(path))
    if mask.dtype.kind == "f":
        mask = np.nan_to_num(mask).clip(0)
        mask = mask * _FULL if mask.max() <= 1 else mask
    if mask.dtype != np.uint8:
        mask = np.clip(mask // 257 if mask.max() == 65535 else mask, 0, 65535).astype(np.uint16)
    lossy = path.suffix.lower() in _LOSSY
    if mask.dtype == np.uint8 and _is_photograph(mask):
        raise ValueError("a photograph, not a mask; keep images and masks in separate folders")
    if mask.ndim == 3 and np.ptp(mask, axis=2).max() > (24 if lossy else 0):
        return _colours(mask, lossy)
    grey = np.ascontiguousarray(mask[..., 1] if mask.ndim == 3 else mask)
    levels = np.flatnonzero(cv2.calcHist([grey], [0], None, [top := int(grey.max()) + 1], [0, top]))
    if lossy and 0 < levels[-1] < 16 and len(levels) > 1:
        raise ValueError("JPEG does not keep class numbers; save the masks as PNG")
    numbered = levels[-1] < 128 or (levels[-1] != _FULL and len(levels) > levels[-1]) or levels[-1] > _FULL
    if not lossy and (numbered or _are_solid(grey, levels[(levels > 0) & (levels < _FULL)])):
        return grey
    return (grey > max(levels[-1], 64) / 2).view(np.uint8) * np.uint8(_FULL)


def _through_palette(path: Path, mask: np.ndarray) -> np.ndarray:
    """Indices are class numbers, unless the palette is only a way to make the file smaller."""
    with path.open("rb") as file:
        if mask.ndim == 3 or file.read(4) != b"\x89PNG":
            return mask
    with PngImagePlugin.PngImageFile(path) as picture:
        stored = picture.palette.getdata()[1] if picture.palette and "transparency" not in picture.info else b""
    palette = np.frombuffer(stored, np.uint8)[: len(stored) // 3 * 3].reshape(-1, 3)
    if len(palette) <= mask.max():
        return mask
    used = palette[np.unique(mask)]
    shuffled = palette[0].any() and not used.any(1).all()
    return palette[mask] if shuffled or (used.any() and not np.ptp(used, axis=1).any()) else mask


def _is_photograph(mask: np.ndarray) -> bool:
    step = max(mask.shape[0] // 100, 1)
    brightness = np.atleast_3d(mask[::step, ::step]).max(2)
    midtones = brightness[(brightness > 0.15 * brightness.max()) & (brightness < 0.85 * brightness.max())]
    return midtones.size > 0.35 * brightness.size and len(np.unique(midtones)) > _MOST_LEVELS


def _are_solid(values: np.ndarray, levels: np.ndarray) -> bool:
    """Whether these levels fill areas, as classes do, and do not just line edges, as smoothing does."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return len(levels) <= _MOST_LEVELS and (
        not len(levels)
        or np.mean([cv2.erode((values == level).view(np.uint8), cross, borderValue=0).any() for level in levels]) >= 0.5
    )


def _colours(mask: np.ndarray, lossy: bool) -> np.ndarray:
    if not lossy:
        packed = _packed(mask)
        if _are_solid(packed, np.unique(packed[packed > 0])):
            return packed
    # Blurred colours: each region takes the pure colour nearest to its own.
    brightness = mask.max(2)
    lit = brightness > np.percentile(brightness[brightness >= min(48, brightness.max())], 75) / 2
    count, numbered = cv2.connectedComponents(lit.view(np.uint8))
    sums = [np.bincount(numbered[lit], channel, count) for channel in mask[lit].T]
    means = np.column_stack(sums) / np.bincount(numbered[lit], minlength=count).clip(1)[:, None]
    peak = means.max(1, keepdims=True).clip(1)
    return _packed(np.minimum(np.round(means / peak) * np.where(peak > 150, 256, 128), _FULL))[numbered]


def _packed(rgb: np.ndarray) -> np.ndarray:
    packed = rgb[..., 0].astype(np.int64) << 16 | rgb[..., 1].astype(np.int64) << 8 | rgb[..., 2].astype(np.int64)
    return np.where(packed > 0, packed + _COLOUR, 0)


def _regions(values: np.ndarray) -> list[_Region]:
    """The 8-connected regions of each value."""
    from scipy import ndimage

    ys, xs = np.nonzero(values)
    levels, ranks = np.unique(values[ys, xs], return_inverse=True)
    ranked = np.zeros(values.shape, np.min_scalar_type(len(levels)))
    ranked[ys, xs] = ranks + 1
    found = []
    for rank, (rows, columns) in enumerate(ndimage.find_objects(ranked)):
        _, numbered = cv2.connectedComponents((ranked[rows, columns] == rank + 1).view(np.uint8))
        found += [_Region(int(levels[rank]), shape) for shape in shapes.trace(numbered, (columns.start, rows.start))]
    return found


def _names(masks: list[list[_Region]], listed: dict[int | str, str], notes: list[str]) -> dict[int, str | None]:
    """The class of each value: "" for a lone one without a name, and None for the border that VOC leaves undecided."""
    per_mask = [{region.value for region in regions} for regions in masks]
    names: dict[int, str | None] = {}
    for void in (_FULL, _COLOUR + 0xE0E0C0):
        if any(void in values and len(values) > 1 and (void > _FULL or min(values) < 32) for values in per_mask):
            names[void] = None
    values = set().union(*per_mask) - set(names)
    if listed and not re.search(r"(?i)background|^bg$|^ground$|unlabell?ed", listed.get(0, "ground")):
        listed = {key + 1 if isinstance(key, int) else key: name for key, name in listed.items()}
    if values <= {1, _FULL}:
        return names | dict.fromkeys(values, listed.get(1, "") if 2 not in listed else listed[1] * (values == {1}))
    in_order = all(found - set(names) == set(range(1, len(found - set(names)) + 1)) for found in per_mask)
    if not listed and len(values) > 3 and in_order and sum(map(len, masks)) < 1.2 * sum(map(len, per_mask)):
        notes.append("the masks' values are taken to number animals, not classes; if not, name them in classes.txt")
        return names | dict.fromkeys(values, "")
    for value in values:
        key = f"#{value - _COLOUR:06x}" if value > _COLOUR else value
        names[value] = listed.get(key) or (f"class {key}" if len(values) > 1 else "")
    return names
