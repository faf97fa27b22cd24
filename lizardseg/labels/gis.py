"""Shapes on the ground, from a GIS layer or a table, placed on the mosaics that they lie over."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyproj
import shapely

from lizardseg.errors import ImageError
from lizardseg.imagery import Georef
from lizardseg.imagery.georef import LONLAT
from lizardseg.labels import shapes
from lizardseg.labels.classes import as_name, class_column, key
from lizardseg.labels.documents import Document
from lizardseg.labels.entries import Entry, Reader
from lizardseg.labels.finder import MissingImageError
from lizardseg.labels.layers import binary_driver, from_geojson, is_geojson, read_layer


def _read(document: Document) -> Iterable[Entry]:
    layer = read_layer(document.path) if binary_driver(document.path) else from_geojson(document.json)
    labels = class_column(layer.fields, len(layer.shapes), document.notes)
    names = next(
        (list(map(as_name, column)) for name, column in layer.fields.items() if key(name) == "imagepath"), None
    )
    return place(document, layer.shapes, labels, layer.crs, names)


def place(
    document: Document, ground: np.ndarray, labels: list[str], crs: str | None, names: Sequence[str] | None
) -> list[Entry]:
    """An entry for each image that some shape lies on. `names` gives each shape's image, where the file says.

    Without a `crs`, coordinates are tried as the mosaic's own, then as degrees, and last as pixels of a lone image.
    """
    if not len(ground):
        raise ValueError("holds no shapes; export it again")
    candidates = _candidates(document, names)
    entries, hits, unplaced = [], np.zeros(len(ground), int), []
    tree = shapely.STRtree(ground)
    for path, chosen in candidates.items():
        try:
            with document.finder.open(path) as raster:
                georef, size = raster.georef, (raster.width, raster.height)
        except ImageError:
            if len(candidates) == 1:
                raise
            continue  # an elevation model beside the mosaic, say
        if not georef:
            unplaced.append(path)
        tries = ([crs] if crs else [georef.crs, LONLAT]) if georef else []
        for source in [*tries, *([None] if not crs and (names or len(candidates) == 1) else [])]:
            rows, pixels = _on_image(tree, chosen, size, georef, source)
            if len(rows):
                pairs = zip(rows.tolist(), pixels, strict=True)
                marks = [mark for row, shape in pairs for mark in shapes.from_geometry(labels[row], shape)]
                entries.append(Entry(path, marks, size))
                hits[rows] += 1
                break
    if not entries:
        raise ValueError(_why_nowhere(document, ground, list(candidates), unplaced, crs))
    if (hits > 1).mean() > 0.5 and not document.finder.images:
        first, second = (entry.path.name for entry in entries[:2])
        raise ValueError(f"the shapes lie on several images, such as {first} and {second}; choose with --images")
    if (hits == 0).any():
        document.notes.append(f"{(hits == 0).sum()} of {len(hits)} shapes lie off the imagery and are left out")
    return shapes.unmask_boxes(entries)


def _candidates(document: Document, names: Sequence[str] | None) -> dict[Path, list[int] | None]:
    """The images to try, each with the rows that name it, or None for any row."""
    finder = document.finder
    if names and all(names):
        rows = defaultdict(list)
        for row, name in enumerate(names):
            rows[name].append(row)
        try:
            return {document.image(name): chosen for name, chosen in rows.items()}
        except MissingImageError:
            if not (finder.images and finder.images.is_file() and len(rows) == 1):
                raise
    return dict.fromkeys([document.namesake] if document.namesake else finder.all)


def _on_image(
    tree: shapely.STRtree, chosen: list[int] | None, size: tuple[int, int], georef: Georef | None, crs: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the `chosen` rows lie on an image, and their shapes in its pixels. Without `crs` they are pixels."""
    frame = shapely.box(0, 0, *size)
    rows = np.array(chosen or [], int)
    if not (georef and crs):
        rows = rows if chosen else np.arange(len(tree.geometries))
        pixels = tree.geometries[rows]
    else:
        try:
            with np.errstate(all="ignore"):
                border = georef.to_ground(shapely.get_coordinates(frame.segmentize(max(size) / 8)), crs)
                if chosen is None:
                    rows = np.sort(tree.query(shapely.multipoints(border[np.isfinite(border).all(1)])))
                # A point that the projection cannot reach comes back infinite, and a ring of those would not close.
                pixels = shapely.transform(
                    tree.geometries[rows], lambda xy: np.nan_to_num(georef.to_pixels(xy, crs), nan=-1e9)
                )
        except pyproj.exceptions.ProjError:
            raise ValueError("its CRS cannot be converted to the mosaic's; export it in the mosaic's CRS") from None
    bounds = shapely.bounds(pixels)
    inside = (bounds[:, 2:] >= 0).all(1) & (bounds[:, :2] < size).all(1)
    return rows[inside], pixels[inside]


def _why_nowhere(
    document: Document, ground: np.ndarray, tried: list[Path], unplaced: list[Path], crs: str | None
) -> str:
    if not tried:
        return f"found no imagery for its shapes in {document.finder.images or document.path.parent}; pass --images"
    if len(tried) > 1 and not crs:
        return f"does not say which of {len(tried)} images it labels; add an 'image' column or pass --images FILE"
    if unplaced == tried and crs:
        return (
            f"the shapes are on the ground, but {tried[0].name} has no CRS; pass a georeferenced mosaic with --images"
        )
    x, y = shapely.get_coordinates(ground[0])[0]
    where = tried[0].name if len(tried) == 1 else f"any of {len(tried)} images"
    return f"no shape, such as ({x:.8g}, {y:.8g}), lies on {where}; check the CRS, the order of x and y, and --images"


READER = Reader("GIS layer", lambda document: bool(binary_driver(document.path)) or is_geojson(document.json), _read)
