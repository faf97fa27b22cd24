"""One sun over a scene: how it shades a pasted thing, and the hard shadow that the thing throws.

A cut-out has no depth, so each part is taken to be as high as it is thick.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

SHADOW_REACH = (0.2, 1.3)  # a shadow's length over the height of what throws it: the sun is 38° to 79° high
DEEPEST_SHADE, PALEST_SHADE = 0.12, 0.6  # the light left in a shadow
SHADE_QUANTILE = 0.01  # of the ground's pixels, the darkest, which are taken to lie in its own shadows
THICKNESS_STEPS = (0.0, 0.35, 0.7)  # parts thicker than these shares of the thickest each throw a shadow
MOST_THICKNESS = 0.07  # of a sprite's side, so that a shadow stays within its margin
MOST_MODELLING = 0.7  # the change in brightness from a body's top to the flank that faces the sun


@dataclass(frozen=True)
class Sun:
    """`throw` is the (x, y) of the shadow of a point one pixel high. `shade` is the RGB light left in a shadow."""

    throw: np.ndarray
    shade: np.ndarray

    @classmethod
    def over(cls, rng: np.random.Generator, ground: np.ndarray) -> Self:
        """From any side, with shadows about as deep and as blue as the darkest of the `ground`."""
        pixels = ground[::3, ::3].reshape(-1, 3).astype(np.float32) + 1
        brightness = pixels.sum(1)
        darkest = pixels[brightness <= np.quantile(brightness, SHADE_QUANTILE)].mean(0) / pixels.mean(0)
        depth = np.clip(darkest.mean() * rng.uniform(0.5, 1.2), DEEPEST_SHADE, PALEST_SHADE)
        bearing = rng.uniform(0, 2 * np.pi)
        throw = rng.uniform(*SHADOW_REACH) * np.array([np.cos(bearing), np.sin(bearing)])
        return cls(throw.astype(np.float32), (depth * darkest / darkest.mean()).astype(np.float32))

    def modelling(self, rng: np.random.Generator, body: np.ndarray) -> np.ndarray:
        """An (H, W) gain that brightens the sunny flank of a 0/1 `body` and darkens the other."""
        depth = cv2.GaussianBlur(_depth(body), (5, 5), 1)
        slope_y, slope_x = np.gradient(depth)
        facing = (slope_x * self.throw[0] + slope_y * self.throw[1]) * (1 - 0.7 * depth / max(depth.max(), 1))
        return np.maximum(1 + rng.uniform(0, MOST_MODELLING) * facing, 0.2)

    def shadow(self, rng: np.random.Generator, alpha: np.ndarray) -> np.ndarray:
        """The (H, W) cover of the shadow: far out under a thick trunk, and close to a thin tail."""
        depth, cover = _depth((alpha > 0.5).astype(np.uint8)), np.zeros_like(alpha)
        thickest, stance = min(float(depth.max()), MOST_THICKNESS * max(alpha.shape)), rng.uniform(0.8, 1.8)
        for share in THICKNESS_STEPS:
            radius = round(share * thickest)
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
            part = alpha * cv2.dilate((depth > radius).astype(np.uint8), disc) if radius else alpha
            shift = np.column_stack([np.eye(2), self.throw * stance * (radius + 0.25 * thickest)])
            cover = np.maximum(cover, cv2.warpAffine(part, shift, alpha.shape[::-1]))
        return cover


def _depth(body: np.ndarray) -> np.ndarray:
    """How far each pixel lies inside the outline."""
    return cv2.distanceTransform(body, cv2.DIST_L2, 3).clip(max=min(body.shape))
