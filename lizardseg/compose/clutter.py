"""Render things that lie on the ground and are not animals: leaves, twigs, grass, bark, stones, cones and litter.

They share the lizards' light and overlap their colours, so that only form and pattern tell the two apart.
"""

import cv2
import numpy as np

from lizardseg.compose import sprites
from lizardseg.compose.sprites import Swatch, colour, mix, noise, step

FOLIAGE: list[Swatch] = [
    (3, (65, 135), (0.35, 0.85), (0.25, 0.8)),
    (2, (40, 65), (0.35, 0.85), (0.45, 0.9)),
    (3, (18, 42), (0.3, 0.8), (0.25, 0.8)),
    (0.7, (-5, 22), (0.5, 0.85), (0.4, 0.85)),
]
WOOD: list[Swatch] = [
    (3, (15, 42), (0.25, 0.7), (0.15, 0.7)),
    (1.5, (20, 55), (0.03, 0.3), (0.25, 0.85)),
    (0.6, (55, 100), (0.25, 0.6), (0.25, 0.6)),
]
STONE: list[Swatch] = [(3, (20, 50), (0.03, 0.35), (0.3, 0.9)), (1, (190, 230), (0, 0.12), (0.2, 0.7))]
LITTER: list[Swatch] = [(2, (0, 360), (0.2, 0.85), (0.3, 0.95)), (1, (0, 360), (0, 0.1), (0.7, 1))]

Layers = tuple[np.ndarray, np.ndarray]
"""Float RGB and alpha."""


def render_clutter(rng: np.random.Generator, length_px: int = 128) -> np.ndarray:
    """Something that is not an animal, as a sprite of the same form as `render_lizard`'s.

    About a third are plain, nearly flat shapes; the rest are shaded and textured.
    Raises LizardsegError unless `length_px` is 8 to 1024.
    """
    sprites.check_length(length_px)
    draw = sprites.pick(rng, [_leaf, _twig, _sprig, _grass, _lump, _cone], [3.8, 3.6, 0.5, 0.5, 1.3, 0.3])
    detail = rng.uniform(0, 0.2) if rng.random() < 0.35 else rng.uniform(0.4, 1)
    rgb, alpha = draw(rng, length_px, detail)
    grain = noise(rng, alpha.shape, length_px * rng.uniform(0.005, 0.05)) * rng.uniform(0, 0.06 + 0.08 * detail)
    light = 1 + grain + (sprites.dapple(rng, alpha.shape) - 1) * (0.3 + 0.7 * detail)
    return sprites.finish(rgb * light[..., None], alpha, length_px)


def _grid(length_px: int, half_height: float) -> tuple[np.ndarray, np.ndarray]:
    """Broadcastable coordinates: x from 0 to 1, and y to either side of 0 at the same scale."""
    rows = int(half_height * length_px) + 2
    y = np.arange(-rows, rows + 1, dtype=np.float32)[:, None] / length_px
    return np.linspace(0, 1, length_px, dtype=np.float32)[None], y


def _shade(rng: np.random.Generator, albedo: np.ndarray, relief_px: np.ndarray) -> np.ndarray:
    """Light a height map from a random side."""
    across, down = rng.normal(0, 0.3, 2)
    slope = cv2.filter2D(relief_px, -1, np.array([[0, -down, 0], [-across, 0, across], [0, down, 0]]))
    return albedo * (1 + 0.6 * np.tanh(slope))[..., None]


def _leaf(rng: np.random.Generator, length_px: int, detail: float) -> Layers:
    half_width = rng.uniform(0.05, 0.17) if rng.random() < 0.5 else rng.uniform(0.15, 0.32)
    bow = rng.normal(0, 0.07) * (rng.random() < 0.65)
    x, y = _grid(length_px, half_width * 1.45 + abs(bow) / 2)
    y = y - bow * (4 * x * (1 - x) - 0.5)
    stalk = rng.uniform(0.05, 0.28) * (rng.random() < 0.45)
    blade = np.clip((x - stalk) / (1 - stalk), 0, 1)
    skewed = blade ** (1 if rng.random() < 0.4 else rng.uniform(0.6, 1.4))
    outline = half_width * (4 * skewed * (1 - skewed)) ** (0.5 if rng.random() < 0.3 else rng.uniform(0.5, 1.3))
    if rng.random() < 0.3:  # lobes, or teeth when they are many
        lobes = rng.uniform(3, 14)
        outline = outline * (
            1 + np.sin((blade - np.abs(y) * 0.7) * lobes * 6.3 + np.sign(y) * rng.random()) / lobes * 1.3
        )
    if rng.random() < 0.4 * detail:  # torn or curled edges
        outline = outline * (1 - 0.25 * np.abs(noise(rng, y.shape, length_px * rng.uniform(0.05, 0.2))))
    off_rib = np.abs(y)
    stem = (x < stalk + 0.05) * (rng.uniform(0.006, 0.014) if stalk else 0)
    alpha = step((np.maximum(outline, stem) - off_rib) * length_px)

    base = colour(rng, FOLIAGE)
    decay = step(noise(rng, y.shape, length_px * rng.uniform(0.04, 0.35)) - 0.5, rng.uniform(0.5, 3))
    albedo = mix(base, colour(rng, FOLIAGE) * rng.uniform(0.5, 1), decay * (detail * rng.random()))
    if rng.random() < 0.65:
        veins = step(rng.uniform(0.004, 0.012) - off_rib, 0.008)
        if rng.random() < 0.3 + 0.5 * detail:
            ribs = np.cos((x - off_rib * rng.uniform(0.5, 1.6)) * rng.uniform(30, 75))
            veins = np.maximum(veins, step(ribs - 0.9, 0.3) * rng.uniform(0.3, 0.9))
        albedo = albedo * (1 + veins * rng.uniform(-0.55, 0.55))[..., None]
    crumple = noise(rng, y.shape, length_px * rng.uniform(0.06, 0.2)) * 0.012
    relief = off_rib * rng.normal(0, 0.6) + y**2 * (rng.normal(0, 0.5) / half_width) + crumple
    return _shade(rng, albedo, relief * (length_px * detail)), alpha


def _stick(rng: np.random.Generator, start: np.ndarray, angle: float, length: float, radii: list[float]) -> np.ndarray:
    """Spheres along a straight, bowed or crooked stick."""
    joints = int(rng.integers(2, 7))
    turns = (rng.normal(0, 0.25, joints) + rng.normal(0, 0.15)) * rng.uniform(0, 1.3)
    angles = angle + turns.cumsum() - turns.cumsum().mean()
    path = np.append(0, np.cumsum(np.exp(1j * angles))) * length / joints
    points = start + np.column_stack([path.real, path.imag, np.zeros(joints + 1)])
    count = int(min(length / min(radii) * 1.8, 150) / joints) + 1
    return sprites.limb(points, np.linspace(radii[0], radii[1], joints + 1).tolist(), 0, count)


def _solid(rng: np.random.Generator, spheres: np.ndarray, base: np.ndarray, length_px: int, detail: float) -> Layers:
    """Spheres drawn with streaks, lichen and round shading, all in proportion to `detail`."""
    surface = sprites.rasterize(spheres[:, :3], spheres[:, 3], length_px)
    shape = surface.alpha.shape
    lichen = step(surface.rows(noise(rng, shape, length_px * rng.uniform(0.02, 0.15))) - 0.7)
    streaks = surface.rows(noise(rng, shape, length_px * rng.uniform(0.008, 0.025), rng.uniform(1, 8)))
    albedo = mix(base, colour(rng, WOOD), lichen * rng.random()) * (1 + streaks * rng.uniform(0.03, 0.25))[:, None]
    return surface.image(base + (sprites.sunlight(rng, albedo, surface.normal) - base) * detail), surface.alpha


def _twig(rng: np.random.Generator, length_px: int, detail: float) -> Layers:
    radius = 0.01 * 7 ** rng.random()
    main = _stick(rng, np.zeros(3), 0, 1, [radius, radius * min(1, rng.uniform(0.35, 1.4))])
    sticks = [main]
    for _ in range(sprites.pick(rng, range(6), [3, 2.5, 2, 1.5, 1, 0.5])):
        root = main[int(rng.uniform(0.1, 0.9) * len(main))]
        angle = rng.uniform(0.35, 1.4) * (1 if rng.random() < 0.5 else -1)
        thick = root[3] * rng.uniform(0.4, 0.95)
        sticks.append(_stick(rng, root[:3], angle, rng.uniform(0.07, 0.38), [thick, thick * rng.uniform(0.5, 1)]))
    spheres = np.vstack(sticks)
    spheres[:, 3] *= 1 + noise(rng, (1, len(spheres)), 3)[0].clip(-2, 2) * (0.13 * detail * rng.random())
    return _solid(rng, spheres, colour(rng, WOOD), length_px, detail)


def _sprig(rng: np.random.Generator, length_px: int, detail: float) -> Layers:
    """A shoot with small leaves or needles along it, which a careless eye takes for legs."""
    stem = _stick(rng, np.zeros(3), 0, 1, [rng.uniform(0.008, 0.02), 0.007])
    count, size, width = int(rng.integers(3, 14)), rng.uniform(0.12, 0.3), rng.uniform(0.04, 0.2)
    along = np.linspace(0, 1, 20)
    parts = [stem[:, :4]]
    for index, root in enumerate(stem[(np.linspace(0.2, 0.99, count) * len(stem)).astype(int)]):
        path = along * size * rng.uniform(0.7, 1.1) * np.exp(1j * rng.uniform(0.4, 1.1) * (-1) ** index)
        radius = 0.004 + size * width * np.sin(np.pi * along) ** 2
        parts.append(np.column_stack([root[0] + path.real, root[1] + path.imag, along * 0.02, radius]))
    return _solid(rng, np.vstack(parts), colour(rng, FOLIAGE), length_px, detail)


def _grass(rng: np.random.Generator, length_px: int, detail: float) -> Layers:
    blades = [
        _stick(rng, np.zeros(3), rng.normal(0, 0.22), rng.uniform(0.5, 1), [rng.uniform(0.008, 0.025), 0.004])
        for _ in range(rng.integers(1, 6))
    ]
    return _solid(rng, np.vstack(blades), colour(rng, FOLIAGE), length_px, detail)


def _cone(rng: np.random.Generator, length_px: int, detail: float) -> Layers:
    """A cone or a catkin: scales on a spindle, a golden angle apart."""
    along = np.linspace(0.02, 0.98, 130)
    width = rng.uniform(0.07, 0.26)
    girth, turn = width * np.sin(np.pi * along**0.8) ** 0.6, np.arange(len(along)) * 2.4
    scales = np.column_stack([along, girth * np.cos(turn), girth * np.sin(turn), 0.025 + girth * 0.2])
    core = np.column_stack([along, 0 * along, 0 * along, girth * 0.85])[::8]
    return _solid(rng, np.vstack([scales[scales[:, 2] > -0.05], core]), colour(rng, WOOD), length_px, max(detail, 0.6))


def _lump(rng: np.random.Generator, length_px: int, detail: float) -> Layers:
    """A stone, a strip of bark or a scrap of litter: a polygon, more or less worn round."""
    palette, half_width, stretch = sprites.pick(rng, [(STONE, 0.38, 1), (WOOD, 0.2, 6), (LITTER, 0.3, 1)], [3, 3, 1])
    half_width *= rng.uniform(0.45, 1)
    shape = (int(2 * half_width * length_px) + 4, length_px)
    corners = int(rng.integers(5, 18))
    ring = np.exp(2j * np.pi * (np.arange(corners) + rng.uniform(0, 0.8, corners)) / corners)
    ring *= 1 - rng.random(corners) * rng.uniform(0.05, 0.4)
    polygon = (np.column_stack([ring.real, ring.imag]) + 1) / 2 * (shape[1] - 1, shape[0] - 1)
    mask = cv2.fillPoly(np.zeros(shape, np.uint8), [polygon.astype(np.int32)], 1)
    wear = int(shape[0] * rng.uniform(0, 0.12)) * 2 + 3
    alpha = step(cv2.blur(mask.astype(np.float32), (wear, wear), borderType=cv2.BORDER_CONSTANT) - 0.5, 1.5 / wear)
    dome = np.sqrt(cv2.blur(cv2.distanceTransform(mask, cv2.DIST_L2, 3), (5, 5)).clip(0) * (shape[0] * rng.random()))
    ridges = (
        np.abs(noise(rng, shape, length_px * rng.uniform(0.04, 0.2), stretch)) * 2
        + noise(rng, shape, 1.5, stretch) * 0.3
    )
    stains = step(noise(rng, shape, length_px * rng.uniform(0.03, 0.2), stretch) - 0.5, 1.5)
    albedo = mix(colour(rng, palette), colour(rng, palette), stains * detail)
    return _shade(rng, albedo, (dome + ridges * (length_px * rng.uniform(0.003, 0.015))) * detail), alpha
