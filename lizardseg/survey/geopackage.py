"""detections.gpkg: the counted animals as points and as outlines."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from lizardseg.imagery.georef import LONLAT
from lizardseg.survey.grouping import grouped
from lizardseg.survey.report.gallery import crop_key
from lizardseg.survey.results import COLUMNS, Results


def write_geopackage(path: Path, results: Results, outlines: Mapping[tuple[str, float, float], np.ndarray]) -> None:
    """Write the layers `detections` and `outlines`, in the inputs' CRS if they share one, otherwise in WGS 84.

    An animal with no position has no geometry, unless no input has one: then all are at (x_px, -y_px) with no CRS,
    which is where QGIS draws a plain picture. Raises OSError if the file cannot be written.
    """
    import pyogrio.errors
    import pyogrio.raw

    systems = {LONLAT if item.placement == "frame" else item.georef.crs for item in results.inputs if item.georef}
    crs = LONLAT if len(systems) > 1 else next(iter(systems), None)
    by_image = grouped(results.detections, "image")
    animals = [animal for item in results.inputs for animal in by_image[item.image]]
    points: list[Any] = [np.empty(0, object)]
    rings = points.copy()
    for item in results.inputs:
        if own := by_image[item.image]:
            corners = [outlines[crop_key(animal)] for animal in own]
            corners = [ring if len(ring) > 2 else ring[[0, 0, -1]] for ring in corners]
            xy = np.vstack([[(animal.x_px, animal.y_px) for animal in own], *corners])
            xy = item.georef.to_ground(xy, crs) if item.georef and crs else xy * (1, -1)
            owners = np.repeat(np.arange(len(own)), [len(ring) for ring in corners])
            placed = bool(item.georef or not crs)
            points.append(np.where(placed, shapely.points(xy[: len(own)]), None))
            rings.append(np.where(placed, shapely.linearrings(xy[len(own) :], indices=owners), None))
    polygons = shapely.make_valid(shapely.polygons(np.concatenate(rings)), method="structure", keep_collapsed=False)
    columns = [
        np.array([getattr(animal, name) for animal in animals], object if name in ("image", "label") else float)
        for name in COLUMNS.values()
    ]
    names = list(COLUMNS)
    layers = (("detections", "Point", np.concatenate(points)), ("outlines", "MultiPolygon", polygons))
    # With a fixed date the same animals give the same bytes, so a later count can tell that the file was edited.
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2000-01-01T00:00:00.000Z"})
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            for layer, kind, shapes in layers:
                options = {"crs": crs, "promote_to_multi": layer == "outlines", "dataset_options": {"VERSION": "1.3"}}
                pyogrio.raw.write(path, shapely.to_wkb(shapes), columns, names, None, layer, "GPKG", kind, **options)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(f"{path.name}: {error}") from None
    finally:
        pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": None})
