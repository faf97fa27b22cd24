"""Making a pasted thing look as if it lay there: pose, colour, sharpness, shadow and cover."""

import math

import cv2
import numpy as np

from lizardseg.compose.cutouts import crop_tightly, fill_from_nearest
from lizardseg.compose.sprites import noise, step
from lizardseg.compose.sunlight import Sun
from lizardseg.config import Compose

MARGIN_PX = 5  # room for the soft edge and the shadow
BLACK = 8  # grey levels added to every tone, so that ratios between dark ones stay moderate
GRAIN = 6  # grey levels; stronger detail is the ground's own
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_AROUND_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], np.float32) / np.sqrt(3)


def warp(
    sprite: np.ndarray, length: float, girth: float, heading: float, bend: np.ndarray, oversample: float
) -> np.ndarray:
    """Scale RGBA so that its longer side is `length`, thicken it, bend it into a C and an S, and turn it."""
    length, girth = float(length), float(girth)  # NumPy scalars would make the maps float64
    scale = length / max(sprite.shape[:2])
    width, height = sprite.shape[1] * scale, min(sprite.shape[0] * scale * girth, length)
    size = (max(round(width * oversample), 2), max(round(height * oversample), 2))
    source = cv2.resize(
        sprite, size, interpolation=cv2.INTER_AREA if size[0] < 0.6 * sprite.shape[1] else cv2.INTER_LINEAR
    )
    # A transparent rim in the edge's own colours, so that soft edges do not darken.
    source = cv2.copyMakeBorder(source, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    source[[0, -1], :, 3] = source[:, [0, -1], 3] = 0
    cos, sin, (arc, wave) = math.cos(heading), math.sin(heading), bend.tolist()
    depth = height + (abs(arc) + abs(wave)) * width
    reach = [int(abs(a) * width + abs(b) * depth) // 2 + MARGIN_PX + 2 for a, b in ((cos, sin), (sin, cos))]
    xs, ys = (np.arange(-half, half + 1, dtype=np.float32) for half in reach)
    along = xs * (2 * cos / width) + ys[:, None] * (2 * sin / width)
    arc, wave = arc * width / height, wave * width / height
    curve = ((wave * along + arc) * along - 0.7 * wave) * along
    across = ys[:, None] * (cos / height) - (xs * (sin / height) + 0.5 * arc) + curve
    x, y = (along + 1) * (size[0] / 2) + 0.5, (across + 0.5) * size[1] + 0.5
    posed = cv2.remap(source, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    left, top, w, h = cv2.boundingRect(np.ascontiguousarray(posed[..., 3]))
    return posed[max(top - MARGIN_PX, 0) : top + h + MARGIN_PX, max(left - MARGIN_PX, 0) : left + w + MARGIN_PX]


def with_margin(sprite: np.ndarray, margin_px: int) -> np.ndarray:
    """A sprite whose rim is transparent, with that rim widened."""
    return cv2.copyMakeBorder(sprite, *(margin_px,) * 4, cv2.BORDER_REPLICATE)


def silhouette(rng: np.random.Generator, length: int) -> np.ndarray:
    """The alpha of something with an animal's proportions but no anatomy: a crooked stick, or an oblong."""
    if rng.random() < 0.45:
        alpha, joints = np.zeros((length // 2, length), np.uint8), int(rng.integers(2, 7))
        path = np.column_stack([np.linspace(0.06, 0.94, joints), 0.25 + rng.normal(0, 0.05, joints).clip(-0.15, 0.15)])
        width = max(int(length * rng.uniform(0.04, 0.15)), 1)
        return cv2.polylines(alpha, [(path * length).astype(np.int32)], False, 255, width, cv2.LINE_AA)
    height = max(int(length * np.exp(rng.uniform(-2, -0.7))), 4)
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : length * 1j]
    inside = (
        0.85
        - x * x
        - y * y
        + max(rng.uniform(-0.4, 0.25), 0) * noise(rng, (height, length), length / rng.uniform(4, 12))
    )
    return (255 * step(inside, 0.1)).astype(np.uint8)


def junk(rng: np.random.Generator, length: int) -> np.ndarray:
    """RGBA of something man-made: a few joined lumps and bars in strong colours, such as a bag, a tool or a person."""
    rgba, place = np.zeros((length, length, 4), np.uint8), np.full(2, length / 2)
    for _ in range(rng.integers(2, 9)):
        colour = rng.uniform(0, 255, 3 if rng.random() < 0.6 else 1) * np.ones(3)
        axes = length * rng.uniform((0.15, 0.05), (0.55, 0.3))
        shape, paint = (place.tolist(), axes.tolist(), rng.uniform(0, 180)), (*colour.tolist(), 255)
        if rng.random() < 0.6:
            cv2.ellipse(rgba, shape, paint, -1)
        else:
            cv2.fillConvexPoly(rgba, cv2.boxPoints(shape).astype(np.int32), paint)
        place = (place + rng.normal(0, 0.13 * length, 2)).clip(0.25 * length, 0.75 * length)
    light = 1 + rng.uniform(0.05, 0.3) * noise(rng, rgba.shape, length / rng.uniform(5, 20))[..., None]
    rgb = fill_from_nearest(rgba[..., :3], rgba[..., 3] > 0) * light
    return crop_tightly(np.dstack([rgb.clip(0, 255).astype(np.uint8), rgba[..., 3]]))


def _recolouring(rng: np.random.Generator, config: Compose) -> np.ndarray:
    """A 3×3 matrix that turns the hue, scales the saturation and changes the exposure."""
    turn = 0.0
    if rng.random() < config.recolour:
        turn = rng.uniform(-np.pi, np.pi) if rng.random() < 0.4 else rng.normal(0, 0.5)
    hue = np.eye(3) + np.sin(turn) * _AROUND_GREY + (1 - np.cos(turn)) * _AROUND_GREY @ _AROUND_GREY
    saturation = rng.uniform(0.4, 1.3)
    return np.exp(rng.uniform(-0.3, 0.3)) * (saturation * hue + (1 - saturation) * LUMA)


def _crispness(ground: np.ndarray) -> float:
    """From 0 for ground that is out of focus to 1 for ground with detail in every pixel."""
    green = cv2.copyMakeBorder(ground[..., 1], 0, 3, 0, 0, cv2.BORDER_REFLECT)
    near, far = (cv2.norm(green[gap:], green[:-gap], cv2.NORM_L1) + 1 for gap in (1, 3))
    return min(max((near / far - 0.35) / 0.35, 0.0), 1.0)


def blend(
    rng: np.random.Generator, sprite: np.ndarray, ground: np.ndarray, config: Compose, sun: Sun | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """RGBA over RGB ground of the same size. Returns the new pixels, and where the sprite can be seen.

    Under a `sun` the sprite is opaque and as sharp as the ground. Without one it is softer, as in haze or shade.
    """
    alpha = sprite[..., 3].astype(np.float32) / 255
    body = (alpha > 0.5).astype(np.uint8)
    floor = ground.astype(np.float32)
    local = np.array(cv2.mean(floor)[:3]) + BLACK
    rgb = cv2.transform(cv2.cvtColor(sprite, cv2.COLOR_RGBA2RGB).astype(np.float32), _recolouring(rng, config))
    if sun and rng.random() < config.camouflage_share:
        rgb = _camouflaged(rng, rgb, body, local)
    else:
        rgb = _toned(rng, rgb, body, local, config.tone_match)
    if rng.random() < 0.25 * config.tone_match:  # take the ground's broad light and shade, as in dappled sun
        box = (int(max(alpha.shape) * rng.uniform(0.1, 0.3)) | 1,) * 2
        weight = alpha[..., None] + 1e-3
        rgb += rng.uniform(0.4, 1) * cv2.blur((floor - rgb) * weight, box) / cv2.blur(weight, box)[..., None]
    if sun:
        # A head, trunk and tail are seldom of one tone.
        patches = np.exp(rng.uniform(0, 0.45) * noise(rng, alpha.shape, max(alpha.shape) * rng.uniform(0.12, 0.4)))
        rgb *= (patches * sun.modelling(rng, body))[..., None]

    softness = config.blur_px * rng.random() * (1 - (0.9 if sun else 0.55) * _crispness(ground))
    if softness > 0.3:
        rgb = cv2.GaussianBlur(rgb, (7, 7), softness)
    # A real animal has the camera's grain on it, like the ground; without that, smoothness would give it away.
    if (grain := rng.uniform(-1, 1)) > 0:
        rgb += grain * np.clip(floor - cv2.blur(floor, (5, 5)), -GRAIN, GRAIN)
    if rng.random() < config.cover_share / 2:  # ground shows through, as through foliage
        cover = noise(rng, alpha.shape, max(alpha.shape) * rng.uniform(0.03, 0.2), np.exp(rng.uniform(-1, 1)))
        hidden = np.sort(cover[body > 0])[int(body.sum() * rng.uniform(0.05, 0.35))] if body.any() else 0
        alpha *= step(cover - hidden, 0.3)
    seen = alpha > 0.5
    if sun:
        shadow = cv2.GaussianBlur(sun.shadow(rng, alpha), (7, 7), max(softness, 0.5))
        # Ground that is in shadow already gets no darker.
        shaded = np.minimum(floor, (0.5 * floor + (0.5 * local).astype(np.float32)) * sun.shade)
        floor += shadow[..., None] * (shaded - floor)
        alpha = cv2.GaussianBlur(alpha, (7, 7), max(softness, 0.3))
    else:
        if rng.random() < 0.7:
            shift = np.column_stack([np.eye(2), rng.uniform(-3, 3, 2)])
            shadow = cv2.GaussianBlur(cv2.warpAffine(alpha, shift, alpha.shape[::-1]), (5, 5), rng.uniform(0.6, 2))
            floor *= (1 - config.shadow * rng.random() * shadow)[..., None]
        alpha = cv2.GaussianBlur(alpha, (7, 7), max(softness, rng.uniform(0.2, 1))) * min(rng.uniform(0.8, 1.3), 1)
    pasted = cv2.convertScaleAbs(cv2.max(cv2.blendLinear(rgb, floor, alpha, 1 - alpha), (0.0,) * 4))
    if rng.random() < config.cover_share:
        _cross_with_stalks(rng, pasted, local)
    return pasted, seen


def _toned(rng: np.random.Generator, rgb: np.ndarray, body: np.ndarray, local: np.ndarray, pull: float) -> np.ndarray:
    """Light scales every tone, while camouflage moves the mean and keeps the pattern; each gets a share of the pull."""
    own = np.maximum(cv2.mean(rgb, body)[:3], 0) + BLACK
    light = (local @ LUMA / (own @ LUMA)) ** (pull * rng.random())
    gain = light * (local / own / light) ** (pull * rng.random() ** 2)
    mean = own * gain + pull * rng.random() ** 2 * (local - own * gain)
    gain *= np.exp(rng.uniform(-0.35, 0.25))
    return cv2.transform(rgb, np.column_stack([np.diag(gain), mean - own * gain + BLACK * (gain - 1)]))


def _camouflaged(rng: np.random.Generator, rgb: np.ndarray, body: np.ndarray, local: np.ndarray) -> np.ndarray:
    """In about the ground's own colour, or darker: only its form and its shadow give such an animal away."""
    own, colourful = np.maximum(cv2.mean(rgb, body)[:3], 0) + BLACK, rng.uniform(0, 0.7)
    muted = colourful * np.eye(3) + (1 - colourful) * LUMA
    gain = local * np.exp(rng.uniform(-0.45, 0.55) + rng.normal(0, 0.04, 3)) / (muted @ own)
    return cv2.transform(rgb, gain[:, None] * muted)


def _cross_with_stalks(rng: np.random.Generator, rgb: np.ndarray, ground_colour: np.ndarray) -> None:
    """Thin enough that what lies under them still counts as seen."""
    size = np.array(rgb.shape[1::-1])
    for _ in range(rng.integers(1, 4)):
        middle, reach = size * rng.uniform(0.3, 0.7, 2), size * rng.uniform(-0.45, 0.45, 2)
        ends = [(middle + sign * reach).astype(int).tolist() for sign in (-1, 1)]
        cv2.line(rgb, *ends, (ground_colour * rng.uniform(0.4, 1.3)).tolist(), int(rng.integers(1, 3)), cv2.LINE_AA)
