"""Random geometry and light. Geometry is one matrix, applied alike to pixels, masks and animals."""

import math

import cv2
import numpy as np

from lizardseg.compose.blend import LUMA
from lizardseg.config import Augment
from lizardseg.imagery import Window


def draw_matrix(rng: np.random.Generator, augment: Augment, centre: np.ndarray, side: int) -> np.ndarray:
    """A 2×3 matrix from a sample's pixels to the image's, which puts `centre` in the middle but for the shift."""
    turn, shear, zoom, flip_x, flip_y, shift_x, shift_y, sharp = (2 * rng.random(8) - 1).tolist()
    turn *= math.radians(augment.rotation_deg) / 2
    shear, zoom = math.tan(shear * math.radians(augment.shear_deg)), 1 + zoom * augment.zoom
    exact = sharp < 2 * augment.sharp_share - 1
    if exact:
        turn, shear, zoom = round(turn / (math.pi / 2)) * math.pi / 2, 0, 1
    cos, sin = math.cos(turn) / zoom, math.sin(turn) / zoom
    flips = [
        -1 if allowed and draw < 0 else 1
        for allowed, draw in ((augment.flip_horizontal, flip_x), (augment.flip_vertical, flip_y))
    ]
    linear = np.array([[cos, cos * shear - sin], [sin, sin * shear + cos]]) * flips
    matrix = np.column_stack([linear, centre - linear @ (side * (0.5 + augment.shift * np.array([shift_x, shift_y])))])
    return np.rint(matrix) if exact else matrix


def footprint(matrix: np.ndarray, side: int) -> Window:
    """The part of the plane that a sample reads; it may reach beyond the image."""
    corners = matrix @ np.array([[0, side, 0, side], [0, 0, side, side], [1, 1, 1, 1]])
    (x0, y0), (x1, y1) = corners.min(1).tolist(), corners.max(1).tolist()
    return Window(math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)).grown(1)


def warp(part: np.ndarray, window: Window, matrix: np.ndarray, side: int, fill: str) -> np.ndarray:
    """Sample `part`, the folded footprint in an image: smoothly for RGB, and by the nearest pixel for a 2-D map."""
    # OpenCV puts whole numbers at pixel centres, and we put them at corners.
    shifted = np.column_stack([matrix[:, :2], matrix @ (0.5, 0.5, 1) - 0.5 - window[:2]])
    smooth = cv2.INTER_LINEAR if part.ndim == 3 else cv2.INTER_NEAREST
    border = cv2.BORDER_REFLECT if fill == "reflect" else cv2.BORDER_CONSTANT
    return cv2.warpAffine(part, shifted, (side, side), flags=smooth | cv2.WARP_INVERSE_MAP, borderMode=border)


def move_hulls(
    hulls: np.ndarray, matrix: np.ndarray, side: int, size: tuple[int, int], fill: str
) -> tuple[np.ndarray, np.ndarray]:
    """The (M, 4) boxes of the animals that reach into a sample, reflected copies included, and each one's index."""
    if not len(hulls):
        return np.empty((0, 4)), np.empty(0, int)
    area, back = footprint(matrix, side), cv2.invertAffineTransform(matrix)
    spans = [
        range(low // n, high // n + 1) if fill == "reflect" else [0]
        for low, high, n in zip(area[:2], area[2:], size, strict=True)
    ]
    copies = np.array([(column, row) for column in spans[0] for row in spans[1]])[:, None, None]
    odd = copies % 2
    points = (hulls * (1 - 2 * odd) + (copies + odd) * size).reshape(-1, 2) @ back[:, :2].T + back[:, 2]
    points = np.ascontiguousarray(points.reshape(-1, hulls.shape[1], 2).transpose(0, 2, 1))
    boxes = np.hstack([points.min(2), points.max(2)])
    seen = np.flatnonzero((boxes[:, 2:] > 0).all(1) & (boxes[:, :2] < side).all(1))
    return boxes[seen], seen % len(hulls)


def relight(rng: np.random.Generator, rgb: np.ndarray, augment: Augment) -> np.ndarray:
    """Desaturation, exposure, colour cast and motion blur."""
    grey, light, *cast = (2 * rng.random(5) - 1).tolist()
    grey = max(grey, 0) * augment.desaturation
    gains = (1 + light * augment.brightness) * (1 + np.array(cast) * augment.colour_cast)
    rgb = cv2.transform(rgb, gains[:, None] * ((1 - grey) * np.eye(3) + grey * LUMA))
    if rng.random() < augment.motion_blur_share and augment.motion_blur_px > 1:
        length, heading = rng.uniform(1, augment.motion_blur_px), rng.uniform(0, np.pi)
        y, x = np.mgrid[(slice(-int(length / 2) - 1, int(length / 2) + 2),) * 2]
        along, across = x * np.cos(heading) + y * np.sin(heading), y * np.cos(heading) - x * np.sin(heading)
        kernel = np.clip(length / 2 + 0.5 - np.abs(along), 0, 1) * np.clip(1 - np.abs(across), 0, 1)
        rgb = cv2.filter2D(rgb, -1, kernel / kernel.sum())
    return rgb


def recompress(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Often sensor noise, then a trip through JPEG, so that pasted things carry the same marks as the ground."""
    if rng.random() < 0.5:
        noise = np.frombuffer(rng.bytes(rgb.size), np.uint8).reshape(rgb.shape)
        strength = rng.uniform(0, 0.06)
        rgb = cv2.addWeighted(rgb, 1, noise, strength, -127.5 * strength)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 97))]
    return cv2.imdecode(cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), quality)[1], cv2.IMREAD_COLOR_RGB)
