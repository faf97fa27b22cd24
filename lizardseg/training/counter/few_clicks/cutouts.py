"""Cutting marked and found animals out of their ground, from a point, for Extract–Append."""

from dataclasses import replace

import cv2
import numpy as np

from lizardseg.compose.append import Compositor
from lizardseg.compose.cutouts import Cutout, crop_tightly
from lizardseg.config import Config
from lizardseg.imagery import Window
from lizardseg.training.counter.few_clicks.features import on_all_cores
from lizardseg.training.counter.few_clicks.tiles import TileSample
from lizardseg.training.counter.looks import for_own_animals

MOST_TRIED, LEAST_CUTOUTS, LEAST_CLEAN_SHARE = 250, 8, 0.15
GAMMAS = (1, 1, 0.7, 0.45)  # the surest finds are mostly the darkest, so paler copies stand in for the rest
GRABCUT_ITERATIONS = 3
# Radii about the point, in typical lengths: what is surely animal, and what GrabCut starts from.
SURE_RADIUS, START_RADIUS = 0.05, 0.22
# A mask that fails these has leaked into the ground or into a neighbour, or holds only a patch of the animal.
LEAST_LENGTH, MOST_LENGTH = 0.8, 1.1  # of the shortest and of the longest animal
LEAST_SOLIDITY, LEAST_ELONGATION, MOST_OFF_CENTRE = 0.7, 1.4, 0.2
LEAST_CONTRAST = 1.5  # of the colour gradient along its outline, over that of the ground about it


def own_compositor(
    sample: TileSample, finds: np.ndarray, labels: np.ndarray, lengths_px: tuple[float, float], config: Config
) -> Compositor | None:
    """For the marked animals and the sure `finds`, of classes `labels`; or None if too few of them cut out cleanly."""
    is_animal = sample.labels >= 0
    sites = np.vstack([sample.marks[is_animal], finds[:, :3]])
    classes = np.append(sample.labels[is_animal], labels)
    tried = np.unique(np.linspace(0, len(sites) - 1, MOST_TRIED).astype(int))
    attempts = on_all_cores(lambda index: cut_out(sample, sites[index], classes[index], lengths_px), tried)
    cutouts = [cutout for cutout in attempts if cutout]
    if len(cutouts) < max(LEAST_CUTOUTS, LEAST_CLEAN_SHARE * len(tried)):
        return None
    toned = [_toned(cutout, gamma) for cutout in cutouts for gamma in GAMMAS]
    textures = [tile.pixels.rgb[:192, :192] for tile in sample.tiles[:64]]
    return Compositor(toned, for_own_animals(config.compose, lengths_px), config.seed, textures)


def _toned(cutout: Cutout, gamma: float) -> Cutout:
    rgba = cutout.rgba.copy()
    rgba[..., :3] = 255 * (rgba[..., :3] / 255) ** gamma
    return replace(cutout, rgba=rgba)


def cut_out(sample: TileSample, site: np.ndarray, label: int, lengths_px: tuple[float, float]) -> Cutout | None:
    """The animal at a site (tile, x, y) by GrabCut, or None if the mask is not plausibly one whole animal."""
    tile, (x, y) = sample.tiles[int(site[0])], site[1:3].astype(int).tolist()
    window = Window(x, y, x, y).grown(round(0.6 * lengths_px[1]) + 4).clipped(tile.truth.width, tile.truth.height)
    rgb, point = np.ascontiguousarray(tile.pixels.rgb[window.slices]), (x - window.x0, y - window.y0)
    mask = _grabcut(rgb, point, sample.length_px)
    if not _is_plausible(rgb, mask, point, lengths_px):
        return None
    return Cutout(crop_tightly(np.dstack([rgb, 255 * mask])), sample.classes[label], str(tile.truth.path))


def _grabcut(rgb: np.ndarray, point: tuple[int, int], length_px: float) -> np.ndarray:
    """A 0/1 mask of the part of the foreground that holds the point."""
    states = np.full(rgb.shape[:2], cv2.GC_BGD, np.uint8)
    states[1:-1, 1:-1] = cv2.GC_PR_BGD
    cv2.circle(states, point, round(START_RADIUS * length_px), cv2.GC_PR_FGD, cv2.FILLED)
    cv2.circle(states, point, round(SURE_RADIUS * length_px), cv2.GC_FGD, cv2.FILLED)
    cv2.setRNGSeed(0)  # GrabCut starts from random clusters; the generator is the thread's own
    cv2.grabCut(rgb, states, None, None, None, GRABCUT_ITERATIONS, cv2.GC_INIT_WITH_MASK)
    _, parts = cv2.connectedComponents(np.isin(states, (cv2.GC_FGD, cv2.GC_PR_FGD)).astype(np.uint8), connectivity=4)
    return (parts == parts[point[1], point[0]]).astype(np.uint8)


def _is_plausible(rgb: np.ndarray, mask: np.ndarray, point: tuple[int, int], lengths_px: tuple[float, float]) -> bool:
    if mask.sum() != mask[2:-2, 2:-2].sum():
        return False
    pixels = cv2.findNonZero(mask)
    middle, sides, _ = cv2.minAreaRect(pixels)
    width, length = sorted(side + 1 for side in sides)
    gradient = cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, None).max(-1)
    outline, ground = (mask - cv2.erode(mask, None)) > 0, cv2.dilate(mask, None) == 0
    return bool(
        LEAST_LENGTH * lengths_px[0] <= length <= MOST_LENGTH * lengths_px[1]
        and length >= LEAST_ELONGATION * width
        and mask.sum() >= LEAST_SOLIDITY * cv2.contourArea(cv2.convexHull(pixels))
        and np.hypot(*np.subtract(middle, point)) <= MOST_OFF_CENTRE * length
        and np.median(gradient[outline]) >= LEAST_CONTRAST * np.median(gradient[ground])
    )
