"""detections.gpkg: the counted animals as points and as outlines."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from lizardseg.errors import ConfigError
from lizardseg.imagery.georef import LONLAT
from lizardseg.survey.results import COLUMNS, Candidate, Results


def write_geopackage(path: Path, results: Results, outlines: Mapping[tuple[str, float, float], np.ndarray]) -> None:
    """Write the layers `detections` and `outlines` to a new file. Raises OSError if it cannot be written."""
    animals = results.detections
    add_points(path, "detections", results, animals)
    rings = np.empty(0, object)
    if animals:
        corners = [outlines[animal.image, animal.x_px, animal.y_px] for animal in animals]
        corners = [ring if len(ring) > 2 else ring[[0, 0, -1]] for ring in corners]
        owners = np.repeat(np.arange(len(animals)), [len(ring) for ring in corners])
        rings = _placed(
            shapely.linearrings(np.vstack(corners), indices=owners), results, [animal.image for animal in animals]
        )
    polygons = shapely.make_valid(shapely.polygons(rings), method="structure", keep_collapsed=False)
    _append(path, "outlines", "MultiPolygon", polygons, _columns(animals), _crs(results))


def add_points(path: Path, layer: str, results: Results, animals: Sequence[Candidate], **texts: list[str]) -> None:
    """Add animals to a layer, making it if need be. `texts`: more columns. Raises OSError if it cannot be written."""
    columns = _columns(animals) | {name: np.array(values, object) for name, values in texts.items()}
    _append(path, layer, "Point", _points(results, animals), columns, _crs(results))


def geodataframe(results: Results, animals: Sequence[Candidate]) -> Any:
    """The animals as the layer `detections` would hold them."""
    try:
        import geopandas
    except ModuleNotFoundError:
        raise ConfigError("a GeoDataFrame needs geopandas; `pip install geopandas`") from None
    return geopandas.GeoDataFrame(_columns(animals), geometry=_points(results, animals), crs=_crs(results))


def _points(results: Results, animals: Sequence[Candidate]) -> np.ndarray:
    points = shapely.points(np.reshape([(animal.x_px, animal.y_px) for animal in animals], (-1, 2)))
    return _placed(points, results, [animal.image for animal in animals])


def add_polygons(path: Path, layer: str, results: Results, areas: Sequence[tuple[str, shapely.Polygon]]) -> None:
    """Add polygons to a layer, each in the pixels of the image that is named with it. Raises as `add_points` does."""
    images, polygons = (np.array(column, object) for column in zip(*areas, strict=True))
    _append(path, layer, "Polygon", _placed(polygons, results, images.tolist()), {"image": images}, _crs(results))


def _crs(results: Results) -> str | None:
    """The inputs' CRS if they share one, otherwise WGS 84. None if no input has a position."""
    systems = {LONLAT if item.placement == "frame" else item.georef.crs for item in results.inputs if item.georef}
    return LONLAT if len(systems) > 1 else next(iter(systems), None)


def _placed(shapes: np.ndarray, results: Results, images: Sequence[str]) -> np.ndarray:
    """Each shape from the pixels of its input, named in `images`, to the ground.

    A shape with no position has no geometry, unless no input has one: then all are at (x_px, -y_px), which is where
    QGIS draws a plain picture.
    """
    crs = _crs(results)
    if crs is None:
        return shapely.transform(shapes, lambda xy: xy * (1, -1))
    placed = np.full(len(shapes), None, object)
    rows: dict[str, list[int]] = {item.image: [] for item in results.inputs}
    for row, image in enumerate(images):
        rows[image].append(row)
    for item in results.inputs:
        if item.georef and (own := rows[item.image]):
            placed[own] = shapely.transform(shapes[own], lambda xy, georef=item.georef: georef.to_ground(xy, crs))
    return placed


def _columns(animals: Sequence[Candidate]) -> dict[str, np.ndarray]:
    return {
        column: np.array([getattr(animal, name) for animal in animals], object if name in ("image", "label") else float)
        for column, name in COLUMNS.items()
    }


def _append(
    path: Path, layer: str, kind: str, shapes: np.ndarray, columns: dict[str, np.ndarray], crs: str | None
) -> None:
    import pyogrio.errors
    import pyogrio.raw

    # Unless it is told to append, pyogrio deletes a file that it cannot open.
    options: dict[str, Any] = {"crs": crs, "append": True, "promote_to_multi": kind.startswith("Multi")}
    options["dataset_options"] = {"VERSION": "1.3"}
    # With a fixed date the same animals give the same bytes, so a later count can tell that the file was edited.
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2000-01-01T00:00:00.000Z"})
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            values, names = list(columns.values()), list(columns)
            pyogrio.raw.write(path, shapely.to_wkb(shapes), values, names, None, layer, "GPKG", kind, **options)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(f"{path.name}: {error}") from None
    finally:
        pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": None})
