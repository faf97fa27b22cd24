"""Repeat flights over the same ground as the site-by-visit table of R's `unmarked`."""

import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from lizardseg.errors import ConfigError, OutputError, ResultsError
from lizardseg.files import PathLike, write_table
from lizardseg.imagery.georef import LONLAT, reproject
from lizardseg.survey.boundary import field_text, read_polygons
from lizardseg.survey.results import Results, load_results
from lizardseg.survey.review.estimation import animals_from
from lizardseg.survey.review.ledger import Ledger

log = logging.getLogger(__name__)

MAX_CELLS = 1_000_000
_HEADER = re.compile(rb"site(,y\.\d+)+,lon,lat,area_ha(,searched_ha\.\d+)+\r?\n")


def visits(
    folders: Sequence[PathLike],
    out: PathLike,
    sites: PathLike | None = None,
    site_field: str | None = None,
    cell_m: float = 20,
    label: str | None = None,
    min_cover: float = 0.9,
) -> Path:
    """Write a CSV with a row for each site and a count for each results folder, in the order given.

    Sites are the polygons of `sites`, or else UTM grid cells. A count is NA where the visit searched less than
    `min_cover` of the site. Counts include any review's corrections, but are not scaled up for misses.
    """
    out = Path(out)
    if not (0 < cell_m < math.inf and 0 < min_cover <= 1):
        raise ConfigError(f"--cell-m {cell_m:g}, --min-cover {min_cover:g}: both must be over 0, the cover at most 1")
    if site_field and not sites:
        raise ConfigError(f"--site-field {site_field}: names a field of --sites; pass that file too")
    if out.exists() and not (out.is_file() and _HEADER.match(out.read_bytes())):
        raise OutputError(f"{out}: already exists and is not a table of visits, or was edited; choose another --out")
    surveys = _load(folders, label)
    crs = _utm(surveys[0])
    grounds = [_ground(survey, crs) for survey in surveys]
    names, shapes = _polygons(sites, site_field, crs) if sites else _cells(grounds, cell_m)

    tree = shapely.STRtree(shapes)
    counts, areas_ha, left_out, unreviewed = [], [], [], []
    for survey, ground in zip(surveys, grounds, strict=True):
        shapely.prepare(ground)
        whole = shapely.contains(ground, shapes)
        part = shapely.intersects(ground, shapes) & ~whole
        searched = shapely.area(shapes) * whole
        searched[part] = shapely.area(shapely.intersection(ground, shapes[part]))
        covered = searched >= (min_cover - 1e-6) * shapely.area(shapes)
        animals = [(a, said) for a, said in animals_from(Ledger(survey)) if label in (None, a.label)]
        places = [(a.lon, a.lat) for a, _ in animals]
        if unchecked := sum(said == "unchecked" for _, said in animals):
            unreviewed.append((survey.folder, unchecked, len(animals)))
        # The nudge gives an animal on a shared edge to one side.
        animal, site = tree.query(shapely.points(reproject(np.array(places, float), LONLAT, crs) + 1e-5), "within")
        if lost := len(places) - len(set(animal[covered[site]])):
            left_out.append((survey.folder, lost, len(places)))
        counts.append(np.where(covered, np.bincount(site, minlength=len(shapes)), np.nan))
        areas_ha.append(np.where(covered, searched / 10_000, np.nan))

    visited = ~np.isnan(counts).all(axis=0)
    if not visited.any():
        remedy = "check --sites" if sites else f"use a smaller --cell-m than {cell_m:g}"
        raise ConfigError(f"no visit searched {min_cover:.0%} of any site; {remedy}, or lower --min-cover")
    for numbers_lost in left_out:
        log.info("%s: %d of %d animals are in no site that it covered", *numbers_lost)
    for numbers_unchecked in unreviewed:
        log.warning("%s: %d of %d detections are unchecked, and may be false; review them first", *numbers_unchecked)
    centres = reproject(shapely.get_coordinates(shapely.centroid(shapes)), crs, LONLAT)
    table = np.column_stack([*counts, centres, shapely.area(shapes) / 10_000, *areas_ha]).round(7).tolist()
    numbers = range(1, len(surveys) + 1)
    columns = ["site", *(f"y.{n}" for n in numbers), "lon", "lat", "area_ha", *(f"searched_ha.{n}" for n in numbers)]
    write_table(out, columns, [[names[i], *map(_cell, table[i])] for i in np.flatnonzero(visited | bool(sites))])
    return out


def _cell(value: float) -> Any:
    return "NA" if math.isnan(value) else int(value) if value.is_integer() else value


def _load(folders: Sequence[PathLike], label: str | None) -> list[Results]:
    surveys = [load_results(folder) for folder in folders]
    if not surveys or len({survey.folder.resolve() for survey in surveys}) < len(surveys):
        raise ConfigError(f"{', '.join(map(str, folders))}: give each visit's results folder once")
    for survey in surveys:
        searched = [item for item in survey.inputs if not item.searched.is_empty]
        if not searched or any(item.georef is None for item in searched):
            raise ResultsError(f"{survey.folder}: not placed on the ground; count georeferenced images for every visit")
        if label is not None and label not in survey.classes:
            raise ConfigError(f"{survey.folder}: has no class {label!r}; use --class {' or '.join(survey.classes)}")
    return surveys


def _utm(survey: Results) -> str:
    lon, lat = next(item.georef for item in survey.inputs if item.georef).to_ground(np.zeros((1, 2)))[0]
    return f"EPSG:{(32601 if lat >= 0 else 32701) + int((lon + 180) // 6) % 60}"


def _ground(survey: Results, crs: str) -> shapely.Geometry:
    placed = [
        shapely.transform(item.searched, lambda xy, georef=item.georef: georef.to_ground(xy, crs))
        for item in survey.inputs
        if item.georef and not item.searched.is_empty
    ]
    if not np.isfinite(shapely.length(placed)).all():
        raise ResultsError(f"{survey.folder}: lies far from the first visit; make a table for each region")
    return shapely.union_all(shapely.make_valid(placed))


def _cells(grounds: list[shapely.Geometry], cell_m: float) -> tuple[list[str], np.ndarray]:
    """Named by their south-west corners, so that a site keeps its name when more visits are added."""
    spans = np.floor(shapely.bounds(shapely.get_parts(grounds)) / cell_m)
    if (spans[:, 2:] - spans[:, :2] + 1).prod(axis=1).sum() > MAX_CELLS:
        raise ConfigError(f"--cell-m {cell_m:g}: makes more than {MAX_CELLS:,} cells; use larger ones")
    blocks = [np.mgrid[x0 : x1 + 1, y0 : y1 + 1].reshape(2, -1) for x0, y0, x1, y1 in spans]
    x, y = np.unique(np.hstack(blocks), axis=1) * cell_m
    return [f"E{e:.12g}N{n:.12g}" for e, n in zip(x, y, strict=True)], shapely.box(x, y, x + cell_m, y + cell_m)


def _polygons(path: PathLike, field: str | None, crs: str) -> tuple[list[str], np.ndarray]:
    polygons, fields = read_polygons(path)
    by_name = {name.casefold(): values for name, values in fields.items()}
    if field and field.casefold() not in by_name:
        raise ConfigError(f"{path}: has no field {field!r}; pass --site-field with one of: {', '.join(fields)}")
    wanted = [field.casefold()] if field else ["site", "site_id", "name", "id"]
    values = next((by_name[name] for name in wanted if name in by_name), [None] * len(polygons.shapes))
    names = [field_text(value) or str(number) for number, value in enumerate(values, 1)]
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise ConfigError(f"{path}: {times} polygons are called {name!r}; merge them, or pass another --site-field")
    shapes = shapely.transform(np.array(polygons.shapes), lambda xy: reproject(xy, polygons.crs, crs))
    if not np.isfinite(shapely.length(shapes)).all():
        raise ConfigError(f"{path}: has polygons far from the first visit; check its CRS, or remove them")
    return names, shapely.make_valid(shapes)
