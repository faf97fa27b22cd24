"""Render a random lizard: a posed solid, seen from a random side, in a random skin and light.

Lengths are in snout-to-vent lengths. The animal stands on the plane z = 0 and faces -x before it is viewed.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from lizardseg.compose import sprites
from lizardseg.compose.sprites import Range, Swatch, colour, mix, noise, step

TRUNK, EYE, SPINE, *LEGS = range(7)
EYE_ALONG = 0.092


@dataclass(frozen=True)
class Build:
    """Ranges of the proportions of one kind of lizard. Head, belly and tail base are radii."""

    weight: float
    head: Range
    belly: Range
    tail_base: Range
    tail_length: Range
    leg_length: Range
    spiny: float = 0
    arch: float = 0.04


BUILDS = {
    "lacertid": Build(3, (0.065, 0.09), (0.085, 0.12), (0.045, 0.06), (0.9, 1.9), (0.26, 0.38)),
    "skink": Build(1.5, (0.06, 0.085), (0.08, 0.115), (0.06, 0.08), (0.6, 1.3), (0.13, 0.24)),
    "gecko": Build(2.5, (0.09, 0.12), (0.095, 0.135), (0.05, 0.085), (0.5, 1.0), (0.26, 0.38)),
    "agama": Build(3, (0.085, 0.115), (0.11, 0.15), (0.055, 0.075), (0.8, 1.6), (0.32, 0.46), 0.2),
    "iguana": Build(1.5, (0.09, 0.12), (0.13, 0.18), (0.07, 0.1), (0.6, 1.4), (0.3, 0.44), 0.5),
    "horned": Build(0.6, (0.1, 0.13), (0.18, 0.25), (0.06, 0.085), (0.3, 0.6), (0.3, 0.42), 0.9),
    "chameleon": Build(0.8, (0.12, 0.16), (0.16, 0.23), (0.05, 0.075), (0.4, 1.1), (0.32, 0.44), 0.4, 0.14),
}

SKINS: list[Swatch] = [
    (4, (18, 42), (0.25, 0.62), (0.3, 0.8)),  # brown and tan
    (2.5, (10, 60), (0.04, 0.28), (0.3, 0.85)),  # grey and sand
    (1.5, (45, 75), (0.3, 0.7), (0.35, 0.75)),  # olive
    (1.8, (68, 125), (0.35, 0.8), (0.35, 0.8)),  # green
    (1, (0, 360), (0.05, 0.3), (0.13, 0.35)),  # near black
    (1, (5, 48), (0.55, 0.85), (0.6, 0.95)),  # rust, orange and yellow
    (0.5, (190, 235), (0.2, 0.7), (0.3, 0.75)),  # blue
    (0.5, (-50, 15), (0.12, 0.4), (0.45, 0.85)),  # pink
]
ACCENTS: list[Swatch] = [(2, (0, 50), (0.55, 0.9), (0.6, 0.95)), (1, (170, 230), (0.4, 0.8), (0.4, 0.85)), *SKINS[:4]]
PALE: list[Swatch] = [(1, (25, 65), (0.05, 0.45), (0.7, 1.0))]


def render_lizard(rng: np.random.Generator, length_px: int = 128, *, whole: bool = False) -> np.ndarray:
    """A lizard as a tightly cropped uint8 RGBA sprite with straight alpha, `length_px` wide.

    Its long axis is about horizontal. Some are seen from the side and some are partly hidden, unless `whole` asks
    for an entire animal seen from above.
    Raises LizardsegError unless `length_px` is 8 to 1024.
    """
    sprites.check_length(length_px)
    build = sprites.pick(rng, list(BUILDS.values()), [build.weight for build in BUILDS.values()])
    spheres, heading = _anatomy(rng, build)
    view = _view(rng, whole or rng.random() < 0.48 - 2.5 * build.arch)

    # Hide what lies behind a rock or under a leaf: some of the tail, or everything behind the chest.
    cuts = [np.inf, rng.uniform(1.05, 1.7), rng.uniform(0.5, 0.9), rng.uniform(0.3, 0.5)]
    shown = np.inf if whole else sprites.pick(rng, cuts, [0.53, 0.29, 0.14, 0.04])
    kept = spheres[:, 4] < shown
    if not whole:
        for leg in LEGS:  # one may be tucked away or in the grass
            if rng.random() < 0.13 or shown < spheres[spheres[:, 5] == leg, 4].max() + 0.04:
                kept &= spheres[:, 5] != leg
    spheres, heading = spheres[kept], heading[kept]
    view = _level(spheres[spheres[:, 5] == TRUNK, :3] @ view.T) @ view
    centres = (spheres[:, :3] - spheres[:, :3].mean(0)) @ view.T
    perspective = np.exp(centres[:, 2].clip(-1, 0.7) * rng.uniform(0, 0.6))
    radii = spheres[:, 3] * perspective * (1 + noise(rng, (1, len(spheres)), 2)[0] * rng.uniform(0, 0.06))
    surface = sprites.rasterize(centres * perspective[:, None], radii, length_px)

    # Skin coordinates: distance from the snout, and the angle round the body from the backbone.
    radius, along, part = spheres[surface.sphere, 3:].T.astype(np.float32)
    forward = np.exp(1j * heading).astype(np.complex64)[surface.sphere]
    outward = surface.normal @ view.astype(np.float32)
    local = (outward[:, 0] + 1j * outward[:, 1]) * forward.conj()
    along += local.real * radius
    around = np.arctan2(local.imag, outward[:, 2])
    albedo = _skin(rng, surface, along, around, part)

    shape, size = surface.alpha.shape, length_px / 128
    roughness = rng.uniform(0.04, 0.24)
    folds = noise(rng, shape, size * rng.uniform(3, 8)) + noise(rng, shape, size * rng.uniform(1, 2.5))
    normal = surface.normal.copy()
    for axis in (0, 1):
        normal[:, axis] += surface.rows(folds - np.roll(folds, 1, 1 - axis)) * (roughness * 0.8)
    lit = sprites.sunlight(rng, albedo, normal, view[:, 2] * 1.1)
    light = surface.rows(sprites.dapple(rng, shape) * _creases(surface, size) * _cast_shadow(rng, surface, size))
    light *= rng.uniform(0.68, 1.05)
    alpha = surface.alpha
    if shown < np.inf and rng.random() < 0.7:
        alpha = alpha * _cover(rng, surface, along, shown)
    return sprites.finish(surface.image(lit * light[:, None]), alpha, length_px)


def _anatomy(rng: np.random.Generator, build: Build) -> tuple[np.ndarray, np.ndarray]:
    """Spheres (x, y, z, radius, distance from the snout, part) and the direction of the backbone at each."""
    head, belly, base = (rng.uniform(*radii) for radii in (build.head, build.belly, build.tail_base))
    belly *= rng.uniform(0.85, 1)
    tail = rng.uniform(*build.tail_length) * (rng.uniform(0.15, 0.6) if rng.random() < 0.08 else 1)
    skull = rng.uniform(0.15, 0.22)
    neck = head * rng.uniform(0.66, 1)
    along = np.concatenate([np.linspace(0, 0.3, 14), np.linspace(0.33, 1, 22), 1 + tail * np.arange(1, 71) / 70])
    knots = [0, skull * 0.5, skull, skull + 0.1, 0.42, 0.58, 0.74, 0.92, 1]
    girth = [head * rng.uniform(0.25, 0.5), head * 0.76, head, neck, (belly + neck) / 1.95, belly, belly * 0.97]
    radius = np.interp(along, knots, [*girth, (belly + 2 * base) / 2.8, base])
    taper = np.maximum(1 - (along[36:] - 1) / tail, 0) ** rng.uniform(0.55, 1.5)
    radius[36:] = 0.009 + (base - 0.009) * taper

    bends = rng.normal(0, 1, 7) * (1.4, 1.4, 1, 1, 1.2, 1.5, 1.8) * rng.uniform(0.3, 1.6)
    if rng.random() < 0.05 + 3.5 * build.arch:
        bends[4:] = rng.choice([-1, 1]) * rng.uniform(1, 3) * np.array([0.8, 1.6, 3.5]) / max(tail, 0.7)
    gaps = np.diff(along, prepend=0)
    heading = np.cumsum(np.interp(along, [0.15, 0.35, 0.6, 0.9, 1.1, 1.1 + tail / 2, 1.1 + tail], bends) * gaps)
    heading -= heading[24]
    path = np.cumsum(np.exp(1j * heading) * gaps)
    reach = rng.uniform(*build.leg_length)
    stance = belly * 0.7 + reach * rng.uniform(0, 0.35)
    alert = rng.random() ** 1.5 * 0.34
    height = np.interp(
        along,
        [0, skull, 0.4, 0.62, 0.95, 1.1 + tail / 2],
        [stance + alert * rng.uniform(0.7, 1.5), stance + alert, stance + alert * 0.4, stance + build.arch, stance, 0],
    )
    height[1:-1] = np.convolve(height, [1 / 3] * 3, "valid")
    trunk = np.column_stack([path.real, path.imag, height, radius, along, np.full(len(along), TRUNK)])

    parts = [trunk]
    tuck = max(rng.uniform(-0.7, 1), 0)
    eye, jowl = head * rng.uniform(0.25, 0.38), rng.uniform(0.3, 0.55)
    for side in (-1, 1):
        for at, hind in ((16, False), (32, True)):
            parts.append(_leg(rng, trunk[at], heading[at], side, reach * (1.22 if hind else 1), hind, tuck))
        parts.append(_studs(trunk, heading, np.array([4]), side * 1.0, 0.66, eye, EYE))
        parts.append(_studs(trunk, heading, np.arange(2, 9), side * 1.9, jowl, head * np.linspace(0.35, 0.7, 7), TRUNK))
    if rng.random() < build.spiny:
        row = np.arange(7, 50, 2)
        for angle in (0,) if rng.random() < 0.6 else (-1.5, 1.5):
            parts += [_studs(trunk, heading, row, angle, out, size, SPINE) for out, size in ((1, 0.018), (1.16, 0.009))]
    spheres = np.vstack(parts)
    return spheres, np.interp(spheres[:, 4], along, heading)


def _studs(
    trunk: np.ndarray, heading: np.ndarray, at: np.ndarray, angle: float, out: float, radius: ArrayLike, part: int
) -> np.ndarray:
    """Small spheres on the trunk, at an angle round it from the backbone and `out` radii from its axis."""
    studs = trunk[at]
    lateral = np.sin(angle)
    offset = np.column_stack([-np.sin(heading[at]) * lateral, np.cos(heading[at]) * lateral, [np.cos(angle)] * len(at)])
    studs[:, :3] += offset * studs[:, 3:4] * out
    studs[:, 3], studs[:, 5] = radius, part
    return studs


def _leg(
    rng: np.random.Generator, root: np.ndarray, heading: float, side: int, reach: float, hind: bool, tuck: float
) -> np.ndarray:
    """A sprawled leg with five toes. Elbows point backwards and knees forwards.

    `tuck`, from 0 to 1, folds it against the body, as at rest.
    """
    # Angles are from the direction of the tail, outwards.
    upper = rng.uniform(0.7, 2.6) if hind else rng.uniform(0.2, 1.6)
    upper += tuck * ((2.6 if hind else 0.3) - upper)
    lower = max(upper - rng.uniform(0.7, 2.2), 0.05) if hind else upper + rng.uniform(0.2, 2)
    lower += tuck * ((0.3 if hind else 2.6) - lower)
    foot = lower + rng.uniform(0, 1.1) if hind else lower + rng.uniform(-0.6, 0.3)
    fan = foot + np.linspace(-1, 1, 5) * rng.uniform(0.15, 1.2)
    directions = np.exp(1j * (heading + side * np.array([np.pi / 2, upper, lower, *fan])))
    hip = complex(root[0], root[1]) + directions[0] * root[3] * 0.55
    sprawl = reach * rng.uniform(0.7, 1.05)
    knee = hip + directions[1] * sprawl * 0.46
    ankle = knee + directions[2] * sprawl * 0.38
    thick = (0.013 + reach * 0.064) * rng.uniform(0.85, 1.4) * (1.1 if hind else 1)
    joints = np.array(
        [
            [hip.real, hip.imag, root[2] - 0.02],
            [knee.real, knee.imag, root[2] * rng.uniform(0.55, 1.05)],
            [ankle.real, ankle.imag, 0],
        ]
    )
    bones = sprites.limb(joints, [thick * 1.15, thick * 0.8, thick * 0.55], LEGS[2 * hind + (side > 0)])
    spans = np.array([0.6, 0.85, 1, 1, 0.7]) * reach * rng.uniform(0.18, 0.38)
    tips = (ankle + np.outer(directions[3:] * spans, np.arange(1, 8) / 7)).ravel()
    toes = np.tile(bones[-1], (len(tips), 1))
    toes[:, 0], toes[:, 1] = tips.real, tips.imag
    toes[:, 3] = np.tile(np.linspace(thick * 0.45, rng.uniform(0.005, 0.014), 7), 5)
    leg = np.vstack([bones, toes])
    leg[:, 4] = root[4] - leg[:, 4] * 0.3  # so that bands carry on down the leg
    return leg


def _view(rng: np.random.Generator, overhead: bool) -> np.ndarray:
    """A rotation from the animal's space to the camera's: from above, oblique, or from the side."""
    tilt = rng.uniform(0, 0.45) if overhead else rng.uniform(0.45, 1.4)
    turn = rng.normal(0, 0.6) + np.pi * rng.integers(2)
    return cv2.Rodrigues(np.array([tilt, 0.0, 0.0]))[0] @ cv2.Rodrigues(np.array([0.0, 0.0, turn]))[0]


def _level(points: np.ndarray) -> np.ndarray:
    """The smallest rotation about the line of sight that lays the points' long axis horizontal."""
    flat = points[:, 0] + 1j * points[:, 1]
    return cv2.Rodrigues(np.array([0, 0, -np.angle(((flat - flat.mean()) ** 2).sum()) / 2]))[0]


def _skin(
    rng: np.random.Generator, surface: sprites.Surface, along: np.ndarray, around: np.ndarray, part: np.ndarray
) -> np.ndarray:
    """The unlit colour of each visible pixel."""
    shape = surface.alpha.shape
    unit = max(shape) / max(float(np.ptp(along)), 0.5)

    def blotches(size: float) -> np.ndarray:
        return surface.rows(noise(rng, shape, size * unit))

    flank, trunk = np.abs(around), (part == TRUNK).astype(np.float32)
    wobble = blotches(0.06)
    base, pale = colour(rng, SKINS), colour(rng, PALE)
    pale = pale + (base / base.max() - pale) * rng.uniform(0, 0.5)
    dark = (base + colour(rng, SKINS[:2])) * rng.uniform(0.05, 0.28)
    skin = mix(base, colour(rng, SKINS), step(blotches(rng.uniform(0.06, 0.3)) - 0.5, 2.5) * rng.uniform(0.1, 0.7))
    if rng.random() < 0.3:
        skin = mix(skin, colour(rng, ACCENTS), step(rng.uniform(0.2, 0.5) - along + wobble * 0.02, 0.15) * trunk)
    if rng.random() < 0.25:
        skin = mix(skin, colour(rng, ACCENTS), step(along - rng.uniform(0.8, 1.3), 0.4) * rng.uniform(0.5, 1))
    if rng.random() < 0.4:
        side = dark if rng.random() < 0.6 else colour(rng, SKINS)
        skin = mix(skin, side, step(0.32 - np.abs(flank - 1.2 + wobble * 0.1), 0.3) * trunk * rng.uniform(0.4, 1))

    unmarked, boldness = skin, rng.uniform(0.3, 1)
    if rng.random() < 0.3:  # stripes, fading on the tail
        wave = np.cos(flank * rng.uniform(4, 9) + np.pi * rng.integers(2) + wobble * 0.3)
        strength = trunk * step(1.5 - along, 0.8) * step(along - 0.12, 0.15) * boldness
        skin = mix(mix(skin, dark, step(-wave - 0.3) * strength), pale, step(wave - 0.7, 0.6) * strength)
    if rng.random() < 0.35:  # bands, chevrons, or paired blotches
        phase = (along + flank * rng.normal(0, 0.03)) * rng.uniform(22, 70) + wobble * rng.uniform(0.1, 0.8)
        wave = np.cos(phase) * (np.cos(flank * rng.uniform(2, 5)) if rng.random() < 0.35 else 1)
        skin = mix(skin, dark, step(wave - rng.uniform(-0.2, 0.5), 0.45) * boldness)
        skin = mix(skin, pale, step(-wave - 0.7, 0.5) * (boldness * rng.random()))
    if rng.random() < 0.3:  # ocelli: bright spots in dark rings
        centre = pale if rng.random() < 0.6 else colour(rng, ACCENTS)
        spots = blotches(rng.uniform(0.015, 0.04))
        skin = mix(mix(skin, dark, step(spots - 0.5, 0.5) * boldness), centre, step(spots - 1.15, 0.4) * boldness)
    for paint in (dark, pale):  # speckle and marbling
        if rng.random() < 0.55:
            marks = step(blotches(0.008 * 4 ** rng.random()) - rng.uniform(0.3, 1.4), 1.2)
            skin = mix(skin, paint, marks * rng.uniform(0.15, 0.8))
    if rng.random() < 0.3:  # many species are almost plain
        skin = unmarked + (skin - unmarked) * rng.uniform(0.1, 0.5)

    underside = step(flank - rng.uniform(1.4, 2.1) + wobble * 0.12, 0.6) * (0.4 + 0.6 * trunk)
    skin = mix(skin, pale, underside * rng.uniform(0.2, 0.95))
    mouth = step(0.13 - np.abs(flank - 1.7), 0.15) * step(0.15 - along, 0.04) * trunk
    skin = mix(skin, dark, mouth * rng.uniform(0.3, 0.9))
    off_pupil = np.hypot(flank - 1.2, (along - EYE_ALONG) * 28)
    skin = mix(skin, pale, (part == EYE) * step(1.05 - off_pupil, 0.3) * rng.uniform(0, 0.7))
    skin = mix(skin, dark * 0.2, (part == EYE) * step(rng.uniform(0.4, 0.85) - off_pupil, 0.3))
    ear = step(0.3 - np.abs(flank - 1.5) - np.abs(along - 0.21) * 12, 0.2) * trunk
    skin = mix(skin, dark, ear * rng.random())
    if rng.random() < 0.25:  # a net of dark lines
        skin = mix(skin, dark, step(0.3 - np.abs(blotches(rng.uniform(0.02, 0.06))), 0.4) * boldness)
    if rng.random() < 0.5:  # the backbone, and a fold along each flank
        ridge = step(0.14 - np.abs(flank - rng.uniform(1, 1.7) + wobble * 0.07), 0.2) + step(0.12 - flank, 0.2)
        skin = mix(skin, pale if rng.random() < 0.5 else dark, ridge * trunk * rng.uniform(0.15, 0.6))
    skin *= (1 + (1 - trunk) * rng.normal(0, 0.15))[:, None]
    scales = np.cos(along * rng.uniform(110, 220)) * np.cos(around * 12) * rng.uniform(0, 0.15)
    return skin * (1 + scales + blotches(0.008) * rng.uniform(0.02, 0.13))[:, None]


def _creases(surface: sprites.Surface, size: float) -> np.ndarray:
    """A brightness factor that darkens armpits and whatever lies close under another part."""
    body = (surface.depth > 0).astype(np.float32)
    box = (int(4 * size) * 2 + 1,) * 2
    nearby = cv2.blur(surface.depth, box) / (cv2.blur(body, box) + 1e-4)
    return 1 - np.clip((nearby - surface.depth) / size * 0.07, -0.08, 0.45)


def _cast_shadow(rng: np.random.Generator, surface: sprites.Surface, size: float) -> np.ndarray:
    """A brightness factor for the shadow that the trunk throws on the legs, and the head on the throat."""
    across, down = (rng.normal((0, 3), 3) * size).astype(int)
    above = np.roll(surface.depth, (down, across), (0, 1)) - surface.depth
    return 1 - step(above / size - 5, 3) * rng.uniform(0, 0.65)


def _cover(rng: np.random.Generator, surface: sprites.Surface, along: np.ndarray, shown: float) -> np.ndarray:
    """An alpha factor that ends the body in a ragged, slanting edge, as something lying over it would."""
    ragged = surface.rows(noise(rng, surface.alpha.shape, max(surface.alpha.shape) / 6)) * rng.uniform(0, 0.03)
    return surface.image(step(shown - along + ragged + surface.normal[:, 1] * rng.normal(0, 0.04), 0.01))
