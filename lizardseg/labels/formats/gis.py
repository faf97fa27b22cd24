"""Shapes on the ground, from a GIS layer or a table, placed on the mosaics that they lie over."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyproj
import shapely

from lizardseg.errors import ImageError
from lizardseg.imagery import Georef, Raster
from lizardseg.imagery.georef import LONLAT
from lizardseg.labels.finder import MissingImageError
from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.classes import as_name, class_column, key, person_column
from lizardseg.labels.parsing.documents import Document
from lizardseg.labels.parsing.entries import Entry, NoMosaicError, Reader
from lizardseg.labels.parsing.layers import could_be_degrees, is_layer, layer_in

_PIXELS = Georef("", (1, 0, 0, 0, 1, 0, 0, 0, 1))
_BELOW_THE_AXIS = Georef("", (1, 0, 0, 0, -1, 0, 0, 0, 1))  # where a GIS draws a plain photo


def _read(document: Document) -> Iterable[Entry]:
    layer = layer_in(document)
    labels = class_column(layer.fields, len(layer.shapes), document.notes)
    # QGIS calls a new layer WGS 84, even over a picture that has no CRS.
    crs = None if layer.crs == LONLAT and not could_be_degrees(layer.shapes) else layer.crs
    headings = ("imagepath",) if crs else ("imagepath", "image")  # on the ground, an `image` is a close-up
    names = next((list(map(as_name, column)) for name, column in layer.fields.items() if key(name) in headings), None)
    return place(document, layer.shapes, labels, crs, names, person_column(layer.fields, len(labels)))


def place(
    document: Document,
    ground: np.ndarray,
    labels: list[str],
    crs: str | None,
    names: Sequence[str] | None,
    people: Sequence[str],
) -> list[Entry]:
    """An entry for each image that some shape lies on.

    `names`: each shape's image, where the file says. `people`: who drew it.
    """
    if not len(ground):
        raise ValueError("holds no shapes; export it again")
    candidates = _candidates(document, names, crs)
    entries, hits, unplaced = [], np.zeros(len(ground), int), []
    tree = shapely.STRtree(ground)
    for path, chosen in candidates.items():
        try:
            with document.finder.open(path) as raster:
                size = raster.width, raster.height
                readings = _readings(raster, crs, may_be_pixels=bool(names) or len(candidates) == 1)
                unplaced += [] if raster.georef else [path]
        except ImageError:
            if len(candidates) == 1:
                raise
            continue  # a multispectral file beside the mosaic, say
        tries = [_on_image(tree, chosen, size, *reading) for reading in readings]
        if tries := [(rows, pixels) for rows, pixels in tries if len(rows)]:
            rows, pixels = next((found for found in tries if 2 * len(found[0]) > len(chosen or ground)), tries[0])
            pairs = zip(rows.tolist(), pixels, strict=True)
            marks = [
                mark
                for row, shape in pairs
                for mark in shapes.signed(shapes.from_geometry(labels[row], shape), people[row])
            ]
            entries.append(Entry(path, marks, size))
            hits[rows] += 1
    if not entries and crs and unplaced and unplaced == list(candidates):
        raise NoMosaicError(
            f"{document.path}: the shapes are on the ground, but {unplaced[0].name} has no CRS; "
            "pass a georeferenced mosaic with --images"
        )
    if not entries:
        raise ValueError(_why_nowhere(document, ground, list(candidates), crs))
    if (hits > 1).mean() > 0.5 and not document.finder.images:
        first, second = (entry.path.name for entry in entries[:2])
        raise ValueError(f"the shapes lie on several images, such as {first} and {second}; choose with --images")
    if (hits == 0).any():
        document.notes.append(f"{(hits == 0).sum()} of {len(hits)} shapes lie off the imagery and are left out")
    return shapes.unmask_boxes(entries)


def _candidates(document: Document, names: Sequence[str] | None, crs: str | None) -> dict[Path, list[int] | None]:
    """The images to try, each with the rows that name it, or None for any row."""
    finder = document.finder
    if names and all(names):
        rows = defaultdict(list)
        for row, name in enumerate(names):
            rows[name].append(row)
        try:
            return {document.image(name): chosen for name, chosen in rows.items()}
        except MissingImageError:
            if not (finder.images and finder.images.is_file() and (crs or len(rows) == 1)):
                raise
    return dict.fromkeys([document.namesake] if document.namesake else finder.all)


def _readings(raster: Raster, crs: str | None, may_be_pixels: bool) -> list[tuple[Georef, str]]:
    """What the coordinates could mean on an image, likeliest first: its placement, and the CRS to take them in."""
    readings = []
    if georef := raster.georef:
        readings += [(georef, crs)] if crs else [(georef, georef.crs), (georef, LONLAT)]
    elif (grid := raster.grid) and not (grid.crs and crs == LONLAT):  # degrees could land on a site grid by chance
        readings.append((grid, grid.crs))
    if may_be_pixels and not crs:
        readings += [(_PIXELS, "")] if raster.grid else [(_PIXELS, ""), (_BELOW_THE_AXIS, "")]
    return readings


def _on_image(
    tree: shapely.STRtree, chosen: list[int] | None, size: tuple[int, int], georef: Georef, crs: str
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the `chosen` rows lie on an image, and their shapes in its pixels."""
    try:
        with np.errstate(all="ignore"):
            border = georef.to_ground(shapely.get_coordinates(shapely.box(0, 0, *size).segmentize(max(size) / 8)), crs)
            rows = np.sort(chosen or tree.query(shapely.multipoints(border[np.isfinite(border).all(1)])))
            # A point that the projection cannot reach comes back infinite, and a ring of those would not close.
            pixels = shapely.transform(
                tree.geometries[rows], lambda xy: np.nan_to_num(georef.to_pixels(xy, crs), nan=-1e9)
            )
    except pyproj.exceptions.ProjError:
        raise ValueError("its CRS cannot be converted to the mosaic's; export it in the mosaic's CRS") from None
    bounds = shapely.bounds(pixels)
    inside = (bounds[:, 2:] >= 0).all(1) & (bounds[:, :2] < size).all(1)
    return rows[inside], pixels[inside]


def _why_nowhere(document: Document, ground: np.ndarray, tried: list[Path], crs: str | None) -> str:
    if not tried:
        return f"found no imagery for its shapes in {document.finder.images or document.path.parent}; pass --images"
    if len(tried) > 1 and not crs:
        return f"does not say which of {len(tried)} images it labels; add an 'image' column or pass --images FILE"
    x, y = shapely.get_coordinates(ground[0])[0]
    where = tried[0].name if len(tried) == 1 else f"any of {len(tried)} images"
    return f"no shape, such as ({x:.8g}, {y:.8g}), lies on {where}; check the CRS, the order of x and y, and --images"


READER = Reader("GIS layer", is_layer, _read)
