"""The pictures that the page asks for: tiles at every power of two, and crops."""

import threading
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lizardseg.app.images import Images
from lizardseg.app.viewing.overviews import SHRINKS, BuiltOverview, has_own_overviews, read_own_overview
from lizardseg.app.viewing.pixels import PixelReader
from lizardseg.errors import ConfigError
from lizardseg.imagery import Window, encode_picture
from lizardseg.imagery.identity import image_version
from lizardseg.remote import as_path

TILE_PX = 512
LARGEST_CROP_PX, LARGEST_WINDOW_PX = 640, 8192
_READ_WHOLE_PX = 50_000_000  # a smaller image needs no overview


class Picture(NamedTuple):
    """One that is not `final` is a blurred stand-in: ask again."""

    content: bytes
    mimetype: str
    final: bool = True


class Tiles:
    """Overviews that have to be built are kept in `folder`."""

    def __init__(self, images: Images, folder: Path) -> None:
        self._images, self._folder, self._lock = images, folder, threading.Lock()
        self._overviews: dict[int, BuiltOverview | None] = {}
        self.pixels = PixelReader(images)

    def tile(self, number: int, level: int, column: int, row: int) -> Picture:
        """At level n, a pixel stands for 2**n of the image's along each side. Raises a LizardsegError."""
        item, shrink = self._images.item(number), 1 << min(level, 30)
        side = TILE_PX * shrink
        window = Window(0, 0, side, side).moved(column * side, row * side).clipped(item.width_px, item.height_px)
        if min(window.width, window.height) < 1:
            raise ConfigError("This image has no such tile.")
        if level == 0:  # Another round of JPEG would blur animals this small.
            return Picture(encode_picture(self.pixels.read(number, window), ".png"), "image/png")
        if shrink < SHRINKS[0] or self._is_read_whole(number):
            rgb, final = self.pixels.read(number, window, shrink), True
        elif built := self._overview(number):
            rgb, final = built.read(window, shrink)
        else:
            rgb, final = read_own_overview(as_path(item.path), window, shrink), True
        return Picture(encode_picture(rgb, ".jpg"), "image/jpeg", final)

    def _is_read_whole(self, number: int) -> bool:
        with self.pixels.raster(number) as raster:
            return raster.width * raster.height <= _READ_WHOLE_PX or raster.chunk == (raster.width, raster.height)

    def _overview(self, number: int) -> BuiltOverview | None:
        """None where the file has its own."""
        with self._lock:
            if number not in self._overviews:
                path, bands = as_path(self._images.paths[number]), self._images.bands
                if not bands and has_own_overviews(path):
                    self._overviews[number] = None
                else:
                    folder = self._folder / "-".join([image_version(path), *map(str, bands or ())])
                    self._overviews[number] = BuiltOverview(partial(self._images.open, number), folder)
            return self._overviews[number]

    def crop(self, number: int, window: Window) -> Picture:
        """A window, which may reach beyond the image; a large one is shrunk. Raises a LizardsegError."""
        longest = max(window.width, window.height)
        if min(window.width, window.height) < 1 or longest > LARGEST_WINDOW_PX:
            raise ConfigError(f"A crop's sides must be 1 to {LARGEST_WINDOW_PX} pixels.")
        rgb = self.pixels.read(number, window, max(longest / LARGEST_CROP_PX, 1))
        return Picture(encode_picture(rgb, ".png"), "image/png")

    def close(self) -> None:
        for overview in filter(None, self._overviews.values()):
            overview.close()
        self.pixels.close()
