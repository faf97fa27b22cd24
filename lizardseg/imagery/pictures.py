"""Small pictures, whole: photos, cut-outs, masks and crops."""

from pathlib import Path

import cv2
import numpy as np

from lizardseg.files import PathLike, atomic
from lizardseg.imagery.raster import Raster


def read_picture(path: PathLike, alpha: bool = False) -> np.ndarray:
    """(H, W, 3) RGB uint8, or (H, W, 4) RGBA with `alpha`."""
    with Raster(path) as raster:
        rgb, valid = raster.read()
    return np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8) * (True if valid is None else valid)]) if alpha else rgb


def encode_picture(pixels: np.ndarray, suffix: str = ".jpg", quality: int = 92) -> bytes:
    """Grey, RGB or RGBA uint8 as the bytes of a file."""
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def write_picture(path: Path, pixels: np.ndarray, quality: int = 92) -> None:
    with atomic(path) as draft:
        draft.write_bytes(encode_picture(pixels, path.suffix, quality))
