"""What the lizard, clutter and ground renderers share: noise, colour, solids made of spheres, and light.

Colours here are float32 RGB in 0..1. Space is (x, y, z) with z towards the camera.
"""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np

from lizardseg.errors import LizardsegError

LENGTH_RANGE_PX = (8, 1024)

T = TypeVar("T")
Range = tuple[float, float]
Swatch = tuple[float, Range, Range, Range]
"""A family of colours: its weight, then ranges of hue (degrees), saturation and value."""


def check_length(length_px: int) -> None:
    """Raise LizardsegError for a size that cannot be rendered."""
    low, high = LENGTH_RANGE_PX
    if not low <= length_px <= high:
        raise LizardsegError(f"a rendered object must be {low} to {high} px long, got length_px={length_px}")


def pick(rng: np.random.Generator, options: Sequence[T], weights: Sequence[float]) -> T:
    """One of the options, with a chance in proportion to its weight."""
    totals = np.cumsum(weights)
    return options[int(np.searchsorted(totals, rng.random() * totals[-1]))]


def colour(rng: np.random.Generator, palette: Sequence[Swatch]) -> np.ndarray:
    """A random colour from a palette."""
    _, hue, saturation, value = pick(rng, palette, [swatch[0] for swatch in palette])
    rgb = colorsys.hsv_to_rgb(rng.uniform(*hue) / 360 % 1, rng.uniform(*saturation), rng.uniform(*value))
    return np.array(rgb, np.float32)


def noise(rng: np.random.Generator, shape: tuple[int, ...], cell_px: float, stretch: float = 1) -> np.ndarray:
    """Smooth noise of about unit spread, with features `cell_px` high and `stretch` times as wide."""
    height, width = shape[:2]
    cell_px = max(cell_px, 1)
    grid = rng.standard_normal((int(height / cell_px) + 2, int(width / (cell_px * stretch)) + 2), np.float32)
    return cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC)


def step(value: np.ndarray, softness: float = 1) -> np.ndarray:
    """0 below zero and 1 above it, by a ramp `softness` wide."""
    return np.minimum(np.maximum(value / softness + 0.5, 0), 1)


def mix(base: np.ndarray, paint: np.ndarray, amount: np.ndarray) -> np.ndarray:
    """`base` moved towards `paint` by a per-pixel amount in 0..1."""
    return base + (paint - base) * amount[..., None]


def limb(joints: np.ndarray, radii: Sequence[float], part: int, count: int = 12) -> np.ndarray:
    """Spheres along straight bones between joints, as rows of x, y, z, radius, distance along, part."""
    bones = np.sqrt((np.diff(joints, axis=0) ** 2).sum(1))
    knots = np.column_stack([joints, radii, np.append(0, bones.cumsum()), np.full(len(joints), part)])
    between = knots[:-1, None] + np.diff(knots, axis=0)[:, None] * (np.arange(count) / count)[:, None]
    return np.vstack([between.reshape(-1, 6), knots[-1]])


@dataclass(frozen=True)
class Surface:
    """The visible side of a union of spheres. `sphere` and `normal` have a row per pixel listed in `pixels`."""

    alpha: np.ndarray
    depth: np.ndarray
    pixels: np.ndarray
    sphere: np.ndarray
    normal: np.ndarray

    def image(self, values: np.ndarray) -> np.ndarray:
        """Per-pixel rows laid out as an image, zero outside the solid."""
        flat = np.zeros((self.alpha.size, *values.shape[1:]), np.float32)
        flat[self.pixels] = values
        return flat.reshape(self.alpha.shape + values.shape[1:])

    def rows(self, image: np.ndarray) -> np.ndarray:
        """The values of a one-channel image at the solid's pixels."""
        return image.ravel()[self.pixels]


def rasterize(centres: np.ndarray, radii: np.ndarray, length_px: int) -> Surface:
    """Draw spheres through a depth buffer, scaled so that the picture's longer side is about `length_px`."""
    low, high = (centres - radii[:, None]).min(0), (centres + radii[:, None]).max(0)
    scale = length_px / (high - low)[:2].max()
    x, y, z = ((centres - low) * scale + 3).T.astype(np.float32)
    radius = np.maximum(radii * scale, 0.45).astype(np.float32) + 0.5
    width, height = ((high - low)[:2] * scale + 8).astype(int)

    # Every sphere's square of pixels, all in one flat list.
    side = (2 * radius).astype(np.int32) + 1
    area = side * side
    owner = np.repeat(np.arange(len(side)), area)
    row, col = np.divmod(
        np.arange(len(owner), dtype=np.int32) - (area.cumsum(dtype=np.int32) - area)[owner], side[owner]
    )
    col += np.ceil(x - radius).astype(np.int32)[owner]
    row += np.ceil(y - radius).astype(np.int32)[owner]
    rise = (radius**2)[owner] - (col.astype(np.float32) - x[owner]) ** 2 - (row.astype(np.float32) - y[owner]) ** 2
    inside = np.flatnonzero(rise > 0)
    owner, rise, at = owner[inside], rise[inside], (row * width + col)[inside]

    # Depth in the high bits and the sphere in the low ones, so one maximum finds both.
    nearest = np.zeros(height * width, np.int64)
    np.maximum.at(nearest, at, ((z[owner] + np.sqrt(rise)) * 256).astype(np.int64) << 16 | owner)
    alpha = np.zeros(height * width, np.float32)
    np.maximum.at(alpha, at, rise / (2 * radius - 1)[owner])

    pixels = np.flatnonzero(nearest)
    sphere = nearest[pixels] & 0xFFFF
    depth = (nearest >> 16).astype(np.float32) / 256
    row, col = np.divmod(pixels, width)
    normal = np.stack([col - x[sphere], row - y[sphere], depth[pixels] - z[sphere]], 1) / radius[sphere, None]
    shape = (height, width)
    return Surface(np.minimum(alpha, 1).reshape(shape), depth.reshape(shape), pixels, sphere, normal.astype(np.float32))


def sunlight(
    rng: np.random.Generator, albedo: np.ndarray, normal: np.ndarray, up: Sequence[float] = (0, 0, 1)
) -> np.ndarray:
    """Shade colours by their normals, under a random sun from about `up`, a sky and some gloss."""
    sun = rng.normal(0, 0.5, 3) + up + (0, 0, 0.4)
    sun[2] = abs(sun[2])
    sun /= np.linalg.norm(sun)
    half = sun + np.array([0, 0, 1])
    half /= np.linalg.norm(half)
    sky = rng.uniform(0.12, 0.85)
    diffuse = sky + (1.27 - sky) * np.maximum(normal @ sun.astype(np.float32), 0)
    glint = np.clip(normal @ half.astype(np.float32), 0.1, 1) ** rng.uniform(5, 30) * (0.45 * rng.random() ** 2)
    # Skin mirrors the sky and the bright ground where it turns away from the camera.
    rim = (1 - np.clip(normal[..., 2], 0, 1)) ** 2 * max(rng.uniform(-0.3, 0.9), 0)
    shade_tint = 1 + np.float32(rng.normal(0, 0.16)) * np.array([1, 0, -1], np.float32)
    light = mix(shade_tint, np.ones(3, np.float32), np.minimum(diffuse, 1)) * (diffuse + rim * 0.7)[..., None]
    return albedo * light + (glint + rim * 0.22)[..., None]


def dapple(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """A brightness factor for uneven light, now and then with the shadows of plants."""
    size = max(shape)
    light = 1 + noise(rng, shape, size * rng.uniform(0.1, 0.4)) * rng.uniform(0.02, 0.16)
    if rng.random() < 0.15:
        light *= 1.15 - rng.uniform(0.3, 0.6) * step(noise(rng, shape, size * rng.uniform(0.08, 0.3)) - 0.2, 0.7)
    return light


def finish(rgb: np.ndarray, alpha: np.ndarray, length_px: int) -> np.ndarray:
    """A tightly cropped uint8 RGBA sprite, `length_px` wide and no higher, with straight alpha.

    Colour is spread under the transparent pixels, so that resampling the sprite gives it no dark rim.
    """
    body = (alpha > 0.1).view(np.uint8)
    x, y, width, height = cv2.boundingRect(body)
    window = np.s_[y : y + height, x : x + width]
    body = body[window]
    _, nearest = cv2.distanceTransformWithLabels(1 - body, cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL)
    rgba = cv2.cvtColor(cv2.convertScaleAbs(np.maximum(rgb[window], 0), alpha=255), cv2.COLOR_RGB2RGBA)
    rgba = rgba.reshape(-1, 4).take(np.flatnonzero(body)[nearest - 1], axis=0)
    rgba[..., 3] = alpha[window] * body * 255
    if height > width:
        rgba, width, height = cv2.transpose(rgba), height, width
    size = (length_px, max(1, round(height * length_px / width)))
    return cv2.resize(rgba, size, interpolation=cv2.INTER_CUBIC)  # linear would blur away the scales
