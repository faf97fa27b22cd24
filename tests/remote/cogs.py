"""Mosaics whose noise makes them too large for one request."""

import numpy as np
import rasterio
import rasterio.shutil

from tests.standin import scene
from tests.survey.count.surveys import ANIMALS, SIDE, mosaic


def cog(path, animals=ANIMALS, valid=None, driver="COG", **options):
    ground = np.random.default_rng(0).integers(80, 112, (SIDE, SIDE, 3), np.uint8)
    draft = mosaic(path.with_suffix(".draft"), scene(0, 0, animals, onto=ground), valid=valid)
    tiles = {"blocksize": 128} if driver == "COG" else {}
    rasterio.shutil.copy(draft, path, driver, **{"compress": "deflate", **tiles, **options})
    draft.unlink()
    return path


def everything_written(folder):
    return b"".join(path.read_bytes() + bytes(path) for path in folder.rglob("*") if path.is_file())
