"""Render dry summer ground from above, at about 2 mm a pixel: sand, moss, pebbles and tufts of grass."""

import cv2
import numpy as np

from lizardseg.compose.sprites import noise, step
from lizardseg.errors import LizardsegError

SAND, SOIL, MOSS, THATCH = (208, 189, 152), (160, 137, 104), (122, 122, 72), (88, 90, 52)
GREEN, STRAW = np.array([98, 122, 60]), np.array([178, 166, 112])
SHADOW_PX = np.array([2, 3], np.int32)
_COARSE = 4
"""Colour varies slowly, so it is mixed on a grid this many times coarser than the picture."""


def grassiness(rng: np.random.Generator, width: int, height: int, patch_px: float = 450) -> np.ndarray:
    """A float32 map, height by width, from 0 (open sand) to 1 (closed grass), in patches about `patch_px` across."""
    shape = (height, width)
    return step(noise(rng, shape, patch_px) + 0.35 * noise(rng, shape, patch_px / 3), 2.4)


def render_ground(rng: np.random.Generator, width: int, height: int, cover: np.ndarray | None = None) -> np.ndarray:
    """Ground with no animals, as uint8 RGB, height by width.

    `cover` says where grass grows, from 0 (open sand) to 1 (closed grass). It may have any size, and is stretched
    over the picture; without it, `grassiness` makes one. Raises LizardsegError for an empty size.
    """
    if min(width, height) < 1:
        raise LizardsegError(f"ground must be at least 1 px each way, got {width} by {height}")
    shape = (height // _COARSE + 1, width // _COARSE + 1)
    if cover is None:
        cover = grassiness(rng, shape[1], shape[0], 450 / _COARSE)
    cover = cv2.resize(np.asarray(cover, np.float32), shape[::-1]).clip(0, 1)
    cover = cover + (0.13 * noise(rng, shape, 16) + 0.08 * noise(rng, shape, 5)) * (0.5 + 2.5 * cover * (1 - cover))

    ground = _soil(rng, cover, width, height)
    _scatter_pebbles(rng, ground, cover)
    _grow_grass(rng, ground, cover)
    return cv2.GaussianBlur(ground, (3, 3), 0.55)


def _soil(rng: np.random.Generator, cover: np.ndarray, width: int, height: int) -> np.ndarray:
    shape = cover.shape
    crumbs = noise(rng, shape, 1.5)
    layers = [
        (SOIL, step(noise(rng, shape, 45) * 0.2 + cover - 0.3 + crumbs * 0.06, 0.9)),
        (MOSS, step(cover - 0.55 + noise(rng, shape, 9) * 0.12 + crumbs * 0.12, 0.22) * 0.75),
        (THATCH, step(cover - 0.8, 0.4) * 0.8),
    ]
    colours = np.full((*shape, 3), SAND, np.uint8)
    for paint, amount in layers:
        colours = cv2.blendLinear(colours, cv2.merge([np.full(shape, c, np.uint8) for c in paint]), 1 - amount, amount)
    relief = noise(rng, shape, 14) * 2.2 + noise(rng, shape, 4) * 0.6 + crumbs * 0.25
    light = cv2.resize(1 + 0.05 * cv2.Sobel(relief, -1, 0, 1, ksize=1), (width, height))
    clods = noise(rng, light.shape, 2.5) * cv2.resize(0.025 + 0.09 * step(cover - 0.45, 0.5), (width, height))
    light += clods + (rng.random(light.shape, np.float32) - 0.5) * 0.24
    gain = cv2.cvtColor(cv2.convertScaleAbs(light, alpha=128), cv2.COLOR_GRAY2RGB)
    return cv2.multiply(cv2.resize(colours, (width, height)), gain, scale=1 / 128)


def _places(rng: np.random.Generator, ground: np.ndarray, chance: np.ndarray, per_megapixel: int) -> np.ndarray:
    """Random (x, y) pixels, each kept with the chance that the coarse map gives there."""
    height, width = ground.shape[:2]
    points = rng.integers(0, (width, height), (rng.poisson(per_megapixel * width * height / 1e6), 2))
    return points[rng.random(len(points)) < chance[points[:, 1] // _COARSE, points[:, 0] // _COARSE]]


def _scatter_pebbles(rng: np.random.Generator, ground: np.ndarray, cover: np.ndarray) -> None:
    gravel = (0.12 + step(noise(rng, cover.shape, 40) - 0.8, 1.5)) * (1 - cover)
    for x, y in _places(rng, ground, gravel, 5000).tolist():
        size = min(1 + rng.exponential(1.1) ** 1.25, 9)
        long, short, angle = 2 * size, size * rng.uniform(1.2, 1.9), rng.uniform(0, 180)
        tone = rng.uniform(115, 205)
        stone = np.array([tone, tone * 0.93, tone * rng.uniform(0.76, 0.85)])
        for shift, scale, paint in ((0.35, 1, (104, 92, 76)), (0, 1, stone), (-0.18, 0.6, stone * 1.13)):
            box = ((x + shift * size * 0.7, y + shift * size), (long * scale, short * scale), angle)
            cv2.ellipse(ground, box, tuple(paint), -1, cv2.LINE_AA if size > 3 else cv2.LINE_8)


def _grow_grass(rng: np.random.Generator, ground: np.ndarray, cover: np.ndarray, blades: int = 28) -> None:
    """Tufts of bowed blades, drawn in layers from dark to light, over their own shadow."""
    roots = _places(rng, ground, 0.008 + step(cover - 0.68, 0.65) ** 1.7, 4200)
    if not len(roots):
        return
    shape = (len(roots), blades)
    reach = (6 + 30 * rng.random((len(roots), 1)) ** 2) * rng.uniform(0.3, 1.1, shape)
    blade = reach * (np.exp(2j * np.pi * rng.random(shape)) + 0.4)
    bow = np.exp(1j * rng.normal(0, 0.35, shape))
    path = np.stack([blade * 0.06, blade * 0.55, blade * (0.55 + 0.45 * bow)], -1)
    path += rng.normal(0, 1.8, (*shape, 1)) + 1j * rng.normal(0, 1.8, (*shape, 1))
    lines = (np.stack([path.real, path.imag], -1) + roots[:, None, None]).astype(np.int32)

    shadow = cv2.polylines(np.zeros(ground.shape[:2], np.uint8), lines.reshape(-1, 3, 2) + SHADOW_PX, False, 105)
    cv2.multiply(ground, cv2.cvtColor(255 - cv2.blur(shadow, (3, 3)), cv2.COLOR_GRAY2RGB), ground, 1 / 255)
    drought = noise(rng, cover.shape, 50)[roots[:, 1] // _COARSE, roots[:, 0] // _COARSE, None]
    dryness = np.rint(1.4 + drought + rng.normal(0, 0.7, (len(roots), 1)) + rng.normal(0, 0.8, shape)).clip(0, 4)
    for layer, brightness in enumerate((0.62, 0.82, 1.02, 1.2)):
        for level in range(5):
            paint = (GREEN + (STRAW - GREEN) * level / 4) * brightness
            cv2.polylines(ground, lines[:, layer::4][dryness[:, layer::4] == level], False, tuple(paint))
