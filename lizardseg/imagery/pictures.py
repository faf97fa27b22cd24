"""Small pictures, whole: photos, cut-outs, masks and crops."""

from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from lizardseg.files import PathLike, atomic
from lizardseg.imagery.formats import identify, require_fits
from lizardseg.imagery.photos import upright
from lizardseg.imagery.raster import Raster, open_source


def read_picture(path: PathLike, alpha: bool = False) -> np.ndarray:
    """(H, W, 3) RGB uint8, or (H, W, 4) RGBA with `alpha`: soft as in the file, and 0 on nodata. Upright."""
    with Raster(path) as raster:
        rgb, opacity = raster.read_patch()
    if not alpha:
        return np.require(rgb, requirements="W")
    rgba = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    if opacity is not None:
        rgba[..., 3] = opacity
    return rgba


def read_mask(path: PathLike) -> np.ndarray:
    """A mask's values as stored, upright: (H, W) palette indices or greys, or (H, W, 3) colours.

    Where an alpha band is fully transparent the value is 0, whatever colour hides there.
    """
    path = Path(path)
    with closing(open_source(path, identify(path))) as source:
        require_fits(path, source.width, source.height)
        values = source.values()
    if values.shape[2] in (2, 4) and values[..., -1].any():
        values = values * (values[..., -1:] > 0)
    values = values[..., :3] if values.shape[2] > 2 else values[..., 0]
    return np.require(upright(values, source.orientation), requirements="W")


def encode_picture(pixels: np.ndarray, suffix: str = ".jpg", quality: int = 92) -> bytes:
    """Grey, RGB or RGBA uint8 as the bytes of a file."""
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix in (".jpg", ".jpeg") else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def write_picture(path: Path, pixels: np.ndarray, quality: int = 92) -> None:
    with atomic(path) as draft:
        draft.write_bytes(encode_picture(pixels, path.suffix.lower(), quality))
