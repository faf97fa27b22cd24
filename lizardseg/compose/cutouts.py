"""An animal cut out of its photo."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import cv2
import numpy as np


@dataclass(frozen=True)
class Cutout:
    """Tightly cropped RGBA.

    `source` names its photo, `corner` is where it lay there, and `texture` is a small copy of it.
    """

    rgba: np.ndarray
    label: str
    source: str
    texture: np.ndarray | None = None
    corner: tuple[int, int] = (0, 0)

    def file_name(self) -> str:
        """`class--photo--x-y.png`, from which `parse_name` recovers the class and the photo."""
        label, photo = (
            re.sub(r"[^\w -]|--|^-|-$", lambda bad: quote(bad[0], "").replace("-", "%2D").replace(".", "%2E"), part)
            for part in (self.label, Path(self.source).stem)
        )
        return f"{label}--{photo}--{self.corner[0]}-{self.corner[1]}.png"


def parse_name(path: Path) -> tuple[str, str] | None:
    """The class and photo of a file that `extract` wrote, or None for any other name."""
    parts = re.fullmatch(r"(.+?)--(.+)--\d+-\d+.*", path.stem)
    return parts and (unquote(parts[1]), unquote(parts[2]))


def shrink(picture: np.ndarray, longest: int | None) -> np.ndarray:
    """The picture, reduced if need be so that neither side is over `longest`."""
    scale = min((longest or np.inf) / max(picture.shape[:2]), 1)
    size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def crop_tightly(rgba: np.ndarray) -> np.ndarray:
    x, y, width, height = cv2.boundingRect((rgba[..., 3] > 16).astype(np.uint8))
    return np.ascontiguousarray(rgba[y : y + height, x : x + width]) if width else rgba


def fill_from_nearest(rgb: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each pixel outside `known` takes the colour of the nearest one inside it."""
    if not known.any():
        return rgb
    _, nearest = cv2.distanceTransformWithLabels(
        (~known).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return rgb[known][nearest - 1]


def level(rgba: np.ndarray, length: int | None) -> np.ndarray:
    """Turn a cut-out so that its greatest length lies along x, and reduce it to at most `length`."""
    rgba = shrink(rgba, length and 2 * length)
    rgba = np.dstack([fill_from_nearest(rgba[..., :3], rgba[..., 3] > 127), rgba[..., 3]])
    body = cv2.findNonZero((rgba[..., 3] > 127).astype(np.uint8))
    if body is None:
        return rgba
    hull = cv2.convexHull(body).reshape(-1, 2)
    spans = (hull[:, None] - hull).reshape(-1, 2)
    dx, dy = spans[np.square(spans).sum(1).argmax()]
    side = int(np.hypot(*rgba.shape[:2])) + 2
    matrix = cv2.getRotationMatrix2D((rgba.shape[1] / 2, rgba.shape[0] / 2), np.degrees(np.arctan2(dy, dx)), 1)
    matrix[:, 2] += (side - np.array(rgba.shape[1::-1])) / 2
    rgb = cv2.warpAffine(rgba[..., :3], matrix, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return shrink(crop_tightly(np.dstack([rgb, cv2.warpAffine(rgba[..., 3], matrix, (side, side))])), length)
