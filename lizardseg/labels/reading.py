"""Recognising labels from their content, and reading a file or a folder of them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from lizardseg.errors import LabelError
from lizardseg.files import PathLike
from lizardseg.imagery.discovery import is_image, walk
from lizardseg.labels.annotations import Labels
from lizardseg.labels.assembly import assemble
from lizardseg.labels.decisions import is_reviewed
from lizardseg.labels.finder import DEPTH, ImageFinder
from lizardseg.labels.formats import (
    answers,
    arcgis,
    coco,
    cvat,
    dotdotgoose,
    gis,
    imagej,
    label_studio,
    labelme,
    tables,
    via,
    voc,
    yolo,
    zooniverse,
)
from lizardseg.labels.formats.masks import find_masks, read_masks
from lizardseg.labels.formats.reviewed import read_reviewed
from lizardseg.labels.parsing.documents import Document, blamed_on, opening
from lizardseg.labels.parsing.entries import Entry, NoLabelsError, NotLabelsError, Reader, UnknownFormatError

READERS = (
    gis.READER,
    coco.READER,
    labelme.READER,
    via.READER,
    via.READER_3,
    cvat.READER,
    voc.READER,
    dotdotgoose.READER,
    imagej.READER,
    label_studio.READER,
    zooniverse.READER,
    arcgis.READER,
    answers.READER,
    tables.READER,
    yolo.READER,
)
_SPREADSHEETS = (".xlsx", ".xls", ".ods")
_LIKELY = (".json", ".geojson", ".xml", ".csv", ".tsv", ".gpkg", ".shp", ".pnt", *_SPREADSHEETS)
_SIDECARS = (".aux.xml", ".shp.xml", ".tif.xml")
# Roboflow's and Label Studio's lists of classes, and ArcGIS's statistics.
_NOT_LABELS = ("_classes.csv", "notes.json", "esri_accumulated_stats.json")
_DATA_SET_FILES = (".yaml", ".yml", ".data", ".names")


def read_labels(path: PathLike, images: PathLike | None = None, bands: Sequence[int] | None = None) -> Labels:
    """Read a label file, or a folder of labels, in any known format.

    `images`: the folder of images, or the one mosaic, where they are not beside the labels. `bands`: as for `Raster`.
    Images are opened only where the labels do not state their size. Raises LabelError; for a folder with nothing
    that might be labels, NoLabelsError.
    """
    path, source = Path(path), None if images is None else Path(images)
    for given in (path, source):
        if given and not (given.is_file() or given.is_dir()):
            raise LabelError(f"{given}: no such file or folder")
    if path.is_dir() and is_reviewed(path):
        return read_reviewed(path)
    if path.is_dir() and path.suffix.lower() == ".gdb":
        raise LabelError(f"{path}: a file geodatabase; export the layer as a GeoPackage or shapefile")
    if (path / "model.json").is_file():
        raise LabelError(f"{path}: a model, not labels; pass it with --model")
    if (path / "survey.json").is_file():
        raise LabelError(f"{path}: these results are not labels until they are checked; run `lizardseg review` first")
    names = None
    if path.is_file() and path.suffix.lower() in _DATA_SET_FILES:
        path, names = path.parent, path
    elif path.suffix.lower() in (".dbf", ".shx", ".prj") and path.with_suffix(".shp").is_file():
        path = path.with_suffix(".shp")
    finder = ImageFinder(path if path.is_dir() else path.parent, source, bands, names)
    found = _Collection(finder)
    with blamed_on(path):
        if path.is_dir():
            _read_folder(path, found)
        elif not found.read(path):
            raise UnknownFormatError(_why_unknown(path))
        if not found.entries:
            raise ValueError("lists no images; add them in the labelling tool and export again")
        arcgis.name_classes(found.entries.values(), finder.root)
        return assemble(list(found.entries.values()), finder, " and ".join(found.formats), found.notes())


class _Collection:
    """The entries of several files. No image takes labels from two of them, which would count its animals twice."""

    def __init__(self, finder: ImageFinder) -> None:
        self.finder = finder
        self.entries: dict[Path, Entry] = {}
        self.formats: dict[str, None] = {}
        self.remarks: list[str] = []
        self._sources: dict[Path, Path] = {}
        self._file_notes: dict[str, list[str]] = defaultdict(list)

    def read(self, path: Path) -> Reader | None:
        """Add a file's labels and return its reader, or None if it is in no known format."""
        if is_image(path.name) or _is_spreadsheet(path):
            return None
        with blamed_on(path):
            document = Document(path, self.finder)
            reader = next((reader for reader in READERS if reader.recognises(document)), None)
            if reader:
                self.add(path, reader.format, list(reader.read(document)))
        for note in document.notes:
            self._file_notes[note].append(path.name)
        return reader

    def add(self, source: Path, format: str, entries: list[Entry]) -> None:
        self.formats[format] = None
        own: dict[Path, Entry] = {}
        for entry in entries:
            first = own.setdefault(entry.path, entry)
            if first is not entry:
                first.marks += entry.marks
                first.people |= entry.people
                first.named |= entry.named
        for path, entry in own.items():
            earlier = self._sources.setdefault(path, source)
            if earlier != source and set(self.entries[path].marks) != set(entry.marks):
                raise LabelError(f"{earlier} and {source} label {path.name} differently; give only one of them")
            self.entries.setdefault(path, entry)

    def notes(self) -> list[str]:
        shown = [
            f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {note}"
            for note, names in self._file_notes.items()
        ]
        return [*self.remarks, *shown[:20], *([f"{len(shown) - 20} more notes like these"] if shown[20:] else [])]


def _read_folder(folder: Path, found: _Collection) -> None:
    unknown: list[Path] = []
    unplaced: list[NotLabelsError] = []
    if not ((main := folder / "labels.json").is_file() and found.read(main)):
        files = [path for path in walk(folder, DEPTH) if not path.name.lower().endswith(_SIDECARS)]
        for path in files:
            if path.suffix.lower() in (*_LIKELY, ".txt") and path.name not in _NOT_LABELS and path.is_file():
                try:
                    if not found.read(path) and path.suffix.lower() in _LIKELY:
                        unknown.append(path)
                except NotLabelsError as error:
                    unplaced.append(error)
        if masks := find_masks(folder, files, found.finder):
            if found.entries:
                found.remarks.append("the masks are passed over for the label files; give their folder to use them")
            else:
                found.add(folder, "masks", read_masks(masks, found.finder, found.remarks))
    if not found.formats:
        if unplaced:
            raise unplaced[0]
        if unknown:
            raise UnknownFormatError(_why_unknown(unknown[0]))
        raise NoLabelsError(f"{folder}: holds no labels; give a label file, or a folder with images/ and masks/")
    found.remarks += map(str, unplaced[:20])
    if unknown:
        found.remarks.append(f"{len(unknown)} files, such as {unknown[0].name}, are in no known label format")
    folders = {path.parent for path in found.entries}
    if left := [path for path in found.finder.all if path.parent in folders and path not in found.entries]:
        if list(found.formats) == [yolo.READER.format]:
            found.add(folder, yolo.READER.format, [Entry(path) for path in left])
            found.remarks.append(f"{len(left)} images, such as {left[0].name}, have no text file and count as empty")
        else:
            found.remarks.append(f"{len(left)} images, such as {left[0].name}, are not in the labels and are left out")


def _is_spreadsheet(path: Path) -> bool:
    """ImageJ gives its tab-separated Results a spreadsheet's name."""
    return path.suffix.lower() in _SPREADSHEETS and b"\tX\tY" not in opening(path)


def _why_unknown(path: Path) -> str:
    suffix = path.suffix.lower()
    if is_image(path.name):
        return f"{path}: an image, not labels; give the label file, and the image with --images"
    if _is_spreadsheet(path):
        return f"{path}: a spreadsheet; save it as CSV"
    if suffix == ".roi" or path.name.lower() == "roiset.zip":
        return f"{path}: ImageJ's selections; open them in ImageJ, measure, and save the Results as CSV"
    if suffix == ".zip":
        return f"{path}: an archive; unpack it and give the folder"
    if not path.stat().st_size:
        return f"{path}: the file is empty; export the labels again"
    if suffix in (".csv", ".tsv"):
        return f"{path}: no columns of coordinates found; head them image,x,y or image,xmin,ymin,xmax,ymax"
    return f"{path}: not in a known label format; export as COCO, Pascal VOC, YOLO, a CSV of image,x,y or a GIS layer"
