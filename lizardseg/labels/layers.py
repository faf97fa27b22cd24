"""GIS layers: GeoJSON, GeoPackage and shapefile."""

import json
import sqlite3
import warnings
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from lizardseg.errors import LabelError
from lizardseg.files import PathLike
from lizardseg.labels.limits import MAX_FILE_BYTES, MAX_OBJECTS, require_within

_MAGIC = {b"SQLite format 3\0": "GPKG", b"\0\0\x27\x0a": "ESRI Shapefile"}


@dataclass(frozen=True, eq=False)
class Layer:
    """The features that have a geometry: 2-D `shapes` in `crs` (x or longitude first), and a column for each field."""

    crs: str | None
    shapes: np.ndarray
    fields: dict[str, np.ndarray]


def binary_driver(path: Path) -> str | None:
    """GDAL's name for a GeoPackage or shapefile, known by its first bytes."""
    with path.open("rb") as file:
        head = file.read(16)
    return next((driver for magic, driver in _MAGIC.items() if head.startswith(magic)), None)


def read_layer(path: PathLike, layer: str | None = None) -> Layer:
    """Read a local GeoJSON, GeoPackage or shapefile. `layer` chooses among several. Raises LabelError."""
    path = Path(path)
    if not path.is_file():
        raise LabelError(f"{path}: no such file; give a GeoJSON, GeoPackage or shapefile")
    import pyogrio  # Slow to import, and most labels are not layers.

    try:
        require_within(path.stat().st_size, MAX_FILE_BYTES, "bytes")
        source = _source(path)
        with warnings.catch_warnings(action="ignore"):
            names = [name for name, geometry in pyogrio.list_layers(source) if geometry]
            if not names:
                raise ValueError("holds no layer with shapes")
            if layer not in names and (layer or len(names) > 1):
                raise ValueError(f"holds the layers {', '.join(names)}; name one, or export it to a file of its own")
            meta, _, wkb, columns = pyogrio.raw.read(
                source, layer=layer or names[0], force_2d=True, max_features=MAX_OBJECTS + 1
            )
            require_within(len(wkb), MAX_OBJECTS, "features")
            shapes = shapely.from_wkb(wkb, on_invalid="fix")
    except (ValueError, RuntimeError, sqlite3.Error, shapely.errors.ShapelyError) as error:
        raise LabelError(f"{path}: {error}") from None
    kept = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    if not np.isfinite(shapely.get_coordinates(shapes[kept])).all():
        raise LabelError(f"{path}: holds a coordinate that is not a number; repair the layer in your GIS")
    fields = {str(name): column[kept] for name, column in zip(meta["fields"], columns, strict=True)}
    return Layer(meta["crs"], shapes[kept], fields)


def _source(path: Path) -> Path | bytes:
    """What GDAL may open. It is given nothing that could send it to another file or to the network."""
    driver = binary_driver(path)
    if driver == "GPKG":
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'gpkg_contents'").fetchone():
                raise ValueError("a database, but not a GeoPackage; export the layer as one")
    if driver:
        return path.absolute()
    text = path.read_text(encoding="utf-8-sig", errors="replace").lstrip()
    content = json.loads(text) if text.startswith("{") else {}
    if "features" not in content and "geometry" not in content and "coordinates" not in content:
        raise ValueError("not a GeoJSON, GeoPackage or shapefile (.shp); export the layer as one of those")
    return json.dumps(content).encode()
