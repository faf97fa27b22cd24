"""Results folders made by hand, whose right answers are known."""

import json
from dataclasses import replace

import numpy as np
import pyproj
import shapely

from lizardseg.imagery import Georef, write_picture
from lizardseg.survey.results import Candidate, Input, Results, save_results
from lizardseg.survey.warnings import gravest_first, input_warnings

UTM = "EPSG:32633"
EAST, NORTH = 500_000, 5_000_000  # On the central meridian, where a metre of the grid is 1 / 0.9996 on the ground.
GRID_HA = 1 / 0.9996**2
MODEL = {
    "name": "dunes",
    "threshold": 0.5,
    "gsd_m": 0.1,
    "config": {"model": {"filters": 16}, "stages": [{"epochs": 3}]},
    "length_px": 20,
    "validation": {"animals": 200, "precision": 0.9, "recall": 0.8, "f1": 0.847, "jaccard": None, "composited": False},
}


def mosaic(name="site.tif", east=EAST, north=NORTH, size=(1000, 1000), gsd_m=0.1, crs=UTM, searched=None):
    """By default a hectare, whose top-left corner is (EAST, NORTH)."""
    georef = Georef(crs, (gsd_m, 0, east, 0, -gsd_m, north, 0, 0, 1))
    searched = shapely.box(0, 0, *size) if searched is None else searched
    area_ha = georef.area_m2(searched) / 10_000
    return Input(name, f"/moved/{name}", *size, searched, area_ha, gsd_m, False, "georeferenced", georef)


def photo(name="photo.jpg", size=(800, 600)):
    return Input(name, f"/moved/{name}", *size, shapely.box(0, 0, *size), None, None, False, "none", None)


def animal(x, y, image="site.tif", score=0.9, label="lizard", length_m=0.2, counted=True):
    return Candidate(image, x, y, score, label, x - 10, y - 6, x + 10, y + 6, 20.0, None, None, length_m, counted)


def survey(folder, inputs, animals, classes=("lizard",), model=MODEL, **settings):
    results = Results(
        folder,
        tuple(inputs),
        tuple(animals),
        classes,
        0.5,
        model,
        settings,
        gravest_first(input_warnings(inputs, model)),
    )
    save_results(results)
    return results


def with_pixels(item, folder, rgb):
    """The input as a real file in `folder`."""
    write_picture(folder / "input.png", rgb)
    return replace(item, path=str((folder / "input.png").rename(folder / f"{len(list(folder.iterdir()))}.png")))


def strip(left_m, right_m, top_m=-50, bottom_m=150):
    """A rectangle in UTM, measured east and south from the default mosaic's corner."""
    return shapely.box(EAST + left_m, NORTH - bottom_m, EAST + right_m, NORTH - top_m)


def reprojected(shape, source, target):
    transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
    return shapely.transform(shape, lambda xy: np.column_stack(transformer.transform(*xy.T)))


def layer(path, features, crs=UTM):
    """A GeoJSON file of (shape, fields) pairs; a string stands for the field `habitat`."""
    rows = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shape),
            "properties": {"habitat": fields} if isinstance(fields, str) else fields,
        }
        for shape, fields in features
    ]
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    path.write_text(json.dumps({"type": "FeatureCollection", **named, "features": rows}))
    return path
