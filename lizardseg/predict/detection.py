"""One animal, as a model found it."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True, slots=True)
class Detection:
    """One animal, in pixels. `box` is (x0, y0, x1, y1); `label` is a position in the model's classes.

    `outline` is a (K, 2) ring: the drawn one, or the ellipse in its box when the model learned no outlines.
    """

    x: float
    y: float
    score: float
    label: int
    box: tuple[float, float, float, float]
    outline: np.ndarray

    @property
    def length(self) -> float:
        """The greatest distance across the outline."""
        hull = cv2.convexHull(self.outline.astype(np.float32))[:, 0]
        return float(np.sqrt(np.square(hull[:, None] - hull).sum(-1).max()))

    def placed(self, dx: float, dy: float, sx: float = 1.0, sy: float = 1.0) -> "Detection":
        """Scaled by (sx, sy), then moved by (dx, dy)."""
        x0, y0, x1, y1 = self.box
        box = (x0 * sx + dx, y0 * sy + dy, x1 * sx + dx, y1 * sy + dy)
        outline = self.outline * (sx, sy) + (dx, dy)
        return Detection(self.x * sx + dx, self.y * sy + dy, self.score, self.label, box, outline)
