"""Reconciling the pictures of one site, on a local map in metres."""

from dataclasses import replace
from itertools import repeat
from typing import NamedTuple, cast

import cv2
import numpy as np
import shapely

from lizardseg.imagery.geometry import polygons
from lizardseg.imagery.georef import Georef
from lizardseg.survey.overlap.bundle_adjustment import align
from lizardseg.survey.overlap.deduplication import Views, group_views
from lizardseg.survey.overlap.frames import Evidence
from lizardseg.survey.overlap.matching import DETAILED, Features, as_xy, link_frames
from lizardseg.survey.overlap.relief import Relief
from lizardseg.survey.overlap.revisits import settle_revisits, visit_keys
from lizardseg.survey.overlap.shares import divide
from lizardseg.survey.overlap.voting import Verdict, gather_animals, verdicts
from lizardseg.survey.results import Candidate, Input
from lizardseg.survey.warnings import Code

# The error allowed for a frame placed by its tags alone: in metres, and at most this fraction of its radius.
_TAGGED_ERROR_M, _TAGGED_ERROR = 5.0, 0.2
_GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 5)] * 2), axis=-1).reshape(-1, 2)
_NO_FEATURES: dict[str, np.ndarray] = {"points": np.empty((0, 2)), "descriptors": np.empty((0, 32), np.uint8)}


def _georef(item: Input) -> Georef:
    return cast(Georef, item.georef)


def _on_map(item: Input, fractions: np.ndarray, crs: str) -> np.ndarray:
    """Points given as fractions of a picture's width and height, as complex places."""
    return _georef(item).to_ground(fractions * [item.width_px, item.height_px], crs) @ [1, 1j]


def _pixels(candidates: list[Candidate]) -> np.ndarray:
    return np.reshape([(found.x_px, found.y_px) for found in candidates], (-1, 2))


class _Refined(NamedTuple):
    """An input at its final placement, the factor by which its lengths changed, and its candidates on the map."""

    item: Input
    scale: float
    views: Views


def reconcile_site(
    inputs: list[Input], evidence: Evidence
) -> tuple[list[Input], list[Candidate], list[tuple[str, Code]]]:
    """`frames.reconcile` for placed inputs that lie together.

    Frames whose position proves false are left out of the result. The last value is what is doubtful about
    any input, with its name.
    """
    lon, lat = _georef(inputs[0]).to_ground(np.zeros(2))[0]
    crs = f"+proj=tmerc +lon_0={lon:.4f} +lat_0={lat:.4f} +datum=WGS84 +units=m +type=crs"
    found = evidence.found
    refined, doubts = _refine([item for item in inputs if item.placement == "frame"], evidence, crs)
    refined += [
        _Refined(item, 1.0, _views(item, found[item.image], crs)) for item in inputs if item.placement != "frame"
    ]
    if not refined:
        return [], [], doubts
    footprints = np.array([_footprint(each.item, crs) for each in refined])
    items, shares = [each.item for each in refined], divide(footprints)
    shared = list(map(_with_share, items, footprints, shares, repeat(crs)))

    seen: list[_Sighting] = []
    for item, each in zip(shared, refined, strict=True):
        xy_px = _pixels(found[item.image])
        owned, lonlat = shapely.intersects_xy(item.searched, *xy_px.T), _georef(item).to_ground(xy_px)
        seen += map(_Sighting, found[item.image], owned.tolist(), lonlat.tolist(), repeat(each.scale))
    views = [each.views for each in refined]
    groups = group_views(views, footprints)
    animals = gather_animals(groups, Views.joined(views), [one.view for one in seen], items, footprints)
    visits = visit_keys(items, animals)
    left_out, revisited = settle_revisits(items, visits, footprints, shares, animals, evidence.bands)
    doubts += [(image, "ground-revisited") for image in revisited]
    kept = [
        _best([seen[row] for row in group], verdict)
        for number, (group, verdict) in enumerate(zip(groups, verdicts(animals, visits, evidence.floor), strict=True))
        if number not in left_out
    ]
    return shared, kept, doubts


class _Sighting(NamedTuple):
    view: Candidate
    owned: bool
    lonlat: list[float]
    scale: float


def _best(sightings: list[_Sighting], verdict: Verdict) -> Candidate:
    """The view from the picture that owns the ground, with the class of the surest view."""
    view, _, (lon, lat), scale = max(sightings, key=lambda one: (one.owned, one.view.score))
    label = max((one.view for one in sightings), key=lambda one: (one.counted, one.score)).label
    length_m = view.length_m and view.length_m * scale
    return replace(view, lon=lon, lat=lat, length_m=length_m, label=label, **verdict._asdict())


def _views(item: Input, candidates: list[Candidate], crs: str) -> Views:
    """Candidates where an input's georeferencing puts them, as if that were exact."""
    xy_px, zeros = _pixels(candidates), np.zeros(len(candidates))
    places, beside = (_georef(item).to_ground(xy, crs) @ [1, 1j] for xy in (xy_px, xy_px + 1))
    lengths_m = np.array([max(one.span_px, 4) for one in candidates]) * abs(beside - places) / np.sqrt(2)
    kinds = np.array([(one.label, one.counted) for one in candidates], object).reshape(-1, 2)
    return Views(places, zeros + 0j, lengths_m / 2, zeros, zeros - 1, zeros, zeros, kinds)


def _refine(frames: list[Input], evidence: Evidence, crs: str) -> tuple[list[_Refined], list[tuple[str, Code]]]:
    if not frames:
        return [], []
    grids = np.array([_on_map(item, _GRID, crs) for item in frames])
    middles = grids[:, len(_GRID) // 2]
    described = []
    for item, grid, middle in zip(frames, grids, middles, strict=True):
        own = evidence.features.get(item.image, _NO_FEATURES)
        offsets = _on_map(item, own["points"], crs) - middle
        has_gps = item.image not in evidence.without_gps
        described.append(Features(middle, abs(grid[-1] - grid[0]) / 2, offsets, own["descriptors"], has_gps))
    cameras = np.unique([sorted((item.width_px, item.height_px)) for item in frames], axis=0, return_inverse=True)[1]
    headings_rad = np.angle(grids[:, 1] - grids[:, 0])
    numbers = {item.image: index for index, item in enumerate(frames)}
    known = [(numbers[a], numbers[b]) for a, b in evidence.matched if a in numbers and b in numbers]
    alignment, links = align(described, link_frames(described, known), cameras, headings_rad)
    relief = Relief(alignment, links)
    lone = (alignment.block_sizes == 1) & (len(frames) > 1)
    # From one spot there is no parallax, so a detailed picture that matches nothing there shows other ground.
    _, spot, sharers = np.unique(middles.round(2), return_inverse=True, return_counts=True)
    elsewhere = lone & (sharers[spot] > 1) & [len(each.offsets) >= DETAILED for each in described]
    doubts: list[tuple[str, Code]] = [
        (frames[index].image, "frames-same-position" if elsewhere[index] else "frames-unmatched")
        for index in np.flatnonzero(lone)
    ]

    refined, untied = [], lone | (alignment.blocks != np.bincount(alignment.blocks).argmax())
    for index in np.flatnonzero(~elsewhere).tolist():
        item, grid, middle = frames[index], grids[index], middles[index]
        centre, scale = alignment.centres[index], float(np.exp(alignment.twists[index].real))
        radius_m = alignment.radii_m[index] * scale
        # OpenCV fits in single precision, so it gets offsets from the centre.
        arms = as_xy(alignment.place(index, grid - middle) - centre)
        fitted = cv2.findHomography(_GRID * [item.width_px, item.height_px], arms)[0]
        matrix = np.array([[1, 0, centre.real], [0, 1, centre.imag], [0, 0, 1]]) @ fitted
        first = _views(item, evidence.found[item.image], crs)
        places, doubt_m, parallax = relief.correct(alignment.place(index, first.places - middle), centre, radius_m)
        ones, drift_m = np.ones(len(places)), min(_TAGGED_ERROR_M, _TAGGED_ERROR * radius_m)
        views = first._replace(
            places=places,
            cameras=centre * ones,
            reach_m=first.reach_m * scale + doubt_m,
            parallax=parallax,
            blocks=alignment.blocks[index] * ones,
            drift_m=drift_m * ones,
            untied_m=drift_m * untied[index] * ones,
        )
        refined.append(_Refined(replace(item, georef=Georef(crs, tuple(matrix.ravel().tolist()))), scale, views))
    return refined, doubts


def _footprint(item: Input, crs: str) -> shapely.Geometry:
    # A mosaic's straight edges bend a little on another map.
    outline = (
        item.searched
        if item.placement == "frame"
        else item.searched.segmentize(max(item.width_px, item.height_px) / 16)
    )
    return polygons(shapely.transform(outline, lambda xy: _georef(item).to_ground(xy, crs)))


def _with_share(item: Input, footprint: shapely.Geometry, share: shapely.Geometry, crs: str) -> Input:
    whole = share.area >= footprint.area * (1 - 1e-6)
    if whole and item.placement != "frame":
        return item
    searched = (
        item.searched if whole else polygons(shapely.transform(share, lambda xy: _georef(item).to_pixels(xy, crs)))
    )
    return replace(item, searched=searched, area_ha=share.area / 10_000)
