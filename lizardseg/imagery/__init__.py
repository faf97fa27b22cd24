"""Any picture or mosaic as RGB windows, with validity and ground position."""

from lizardseg.imagery.discovery import find_images
from lizardseg.imagery.georef import Georef
from lizardseg.imagery.pictures import encode_picture, read_mask, read_picture, write_picture
from lizardseg.imagery.raster import Raster
from lizardseg.imagery.windows import Pixels, Window

__all__ = [
    "Georef",
    "Pixels",
    "Raster",
    "Window",
    "encode_picture",
    "find_images",
    "read_mask",
    "read_picture",
    "write_picture",
]
