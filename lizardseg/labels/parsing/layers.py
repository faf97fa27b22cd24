"""GIS layers: GeoJSON, GeoPackage, shapefile, KML and Esri JSON."""

import re
import sqlite3
import warnings
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely

from lizardseg.errors import LabelError
from lizardseg.files import PathLike
from lizardseg.imagery.formats import MAX_SIDECAR_BYTES, sidecar
from lizardseg.imagery.georef import LONLAT
from lizardseg.labels.finder import ImageFinder
from lizardseg.labels.parsing.documents import Document, blamed_on
from lizardseg.labels.parsing.geojson_forms import from_esri_json, from_kml, is_esri_json, is_kmz, unpack_kmz
from lizardseg.labels.parsing.limits import MAX_FILE_BYTES, MAX_OBJECTS, MAX_VALUES, require_within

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


def is_geojson(content: dict[str, Any]) -> bool:
    return content.get("type") in ("FeatureCollection", "Feature") or {"type", "coordinates"} <= set(content)


def could_be_degrees(shapes: np.ndarray) -> bool:
    return bool((np.abs(shapely.get_coordinates(shapes)) <= (360, 90)).all())


def read_layer(path: PathLike) -> Layer:
    """Read a local GIS file. Raises LabelError."""
    path = Path(path)
    if not path.is_file():
        raise LabelError(f"{path}: no such file; give a GeoJSON, GeoPackage, KML file or shapefile")
    with blamed_on(path):
        if not is_layer(document := Document(path, ImageFinder(path.parent, None, None))):
            raise ValueError(
                "not a GeoJSON, GeoPackage, KML file or shapefile (.shp); export the layer as one of those"
            )
        return layer_in(document)


def is_layer(document: Document) -> bool:
    if binary_driver(document.path) or is_kmz(document.path):
        return True
    return document.xml.tag == "kml" or is_geojson(document.json) or is_esri_json(document.json)


def layer_in(document: Document) -> Layer:
    """For a document that `is_layer`."""
    if binary_driver(document.path):
        return _read_binary(document.path)
    if document.json:
        return from_geojson(from_esri_json(document.json) if is_esri_json(document.json) else document.json)
    return from_geojson(from_kml(unpack_kmz(document.path) if is_kmz(document.path) else document.xml))


def from_geojson(content: dict[str, Any]) -> Layer:
    """Not left to GDAL, which would fetch a CRS that the file gives as a link."""
    features = content["features"] if content["type"] == "FeatureCollection" else [content]
    require_within(len(features), MAX_OBJECTS, "features")
    geometries = (feature if "coordinates" in feature else feature.get("geometry") for feature in features)
    with np.errstate(invalid="ignore"):
        shapes = shapely.force_2d(np.array([shapely.geometry.shape(g) if g else None for g in geometries], object))
    properties = [feature.get("properties") or {} for feature in features]
    names = dict.fromkeys(name for row in properties for name in row)
    require_within(len(names) * len(features), MAX_VALUES, "cells of fields")
    fields = {name: _column([row.get(name) for row in properties]) for name in names}
    crs: str | None
    if stated := content.get("crs"):
        crs = _named_crs(stated.get("properties") or {})
    else:
        crs = LONLAT if could_be_degrees(shapes) else None
    return _layer(crs, shapes, fields)


def _column(values: list[Any]) -> np.ndarray:
    numeric = all(isinstance(value, int | float) for value in values)
    return np.array(values) if numeric else np.fromiter(values, object, len(values))


def _named_crs(properties: dict[str, Any]) -> str:
    name = str(properties.get("name") or f"EPSG:{properties.get('code')}")
    with suppress(pyproj.exceptions.CRSError):
        if re.fullmatch(r"[\w.:,/]+", name):
            return LONLAT if name.endswith("CRS84") else pyproj.CRS(name).to_string()
    raise ValueError(f"the CRS {properties} is not known; export the layer with an EPSG code")


def _read_binary(path: Path) -> Layer:
    import pyogrio  # Slow to import, and most labels are not layers.

    require_within(path.stat().st_size, 4 * MAX_FILE_BYTES, "bytes in one layer")
    path = path.absolute()
    try:
        if binary_driver(path) == "GPKG":
            # GDAL would open any other database too, and follow its virtual tables to other files.
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as database:
                database.execute("SELECT count(*) FROM gpkg_contents")
        elif missing := [suffix for suffix in (".shx", ".dbf") if not sidecar(path, suffix)]:
            raise ValueError(f"{path.stem}{missing[0]} is missing; copy the .shx, .dbf and .prj files with the .shp")
        elif prj := sidecar(path, ".prj"):
            require_within(prj.stat().st_size, MAX_SIDECAR_BYTES, f"bytes in {prj.name}")
        with warnings.catch_warnings(action="ignore"):
            names = [name for name, geometry in pyogrio.list_layers(path) if geometry]
            if not names:
                raise ValueError("holds no layer with shapes; export the layer again")
            if len(names) > 1:
                raise ValueError(f"holds the layers {', '.join(names)}; export the one you mean to a file of its own")
            # With `max_features`, pyogrio would set aside room for that many, however few there are.
            features = pyogrio.read_info(path, layer=names[0], force_feature_count=True)["features"]
            require_within(features, MAX_OBJECTS, "features")
            meta, _, wkb, columns = pyogrio.raw.read(path, layer=names[0], force_2d=True)
    except (RuntimeError, sqlite3.Error) as error:
        raise ValueError(f"not a readable layer ({error}); export it again") from None
    with np.errstate(invalid="ignore"):  # _layer names a coordinate that is NaN
        shapes = shapely.from_wkb(wkb, on_invalid="fix")
    return _layer(meta["crs"], shapes, dict(zip(meta["fields"], columns, strict=True)))


def _layer(crs: str | None, shapes: np.ndarray, fields: dict[str, np.ndarray]) -> Layer:
    kept = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    if not np.isfinite(shapely.get_coordinates(shapes[kept])).all():
        raise ValueError("holds a coordinate that is not a number; repair the layer in your GIS")
    return Layer(crs, shapes[kept], {name: column[kept] for name, column in fields.items()})
