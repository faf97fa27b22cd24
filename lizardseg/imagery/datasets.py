"""TIFFs, VRTs and whatever else needs GDAL."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from rasterio.enums import MaskFlags

from lizardseg.errors import ImageError
from lizardseg.imagery import formats, gdal
from lizardseg.imagery.bands import choose_bands, looks_like_alpha, looks_like_light
from lizardseg.imagery.photos import PLUGINS, Photo, tiff_orientation
from lizardseg.imagery.scaling import Scaling, choose_scaling, to_bytes, white_level
from lizardseg.imagery.tiffs import TiffChunks
from lizardseg.imagery.windows import Patch, Window
from lizardseg.remote import RemotePath

_STEP_PX = 1 << 19  # thin strips are decoded this many pixels at a time
_SAMPLE_CELLS = 16
_SAMPLE_PX = 1 << 18


def _box(window: Window) -> rasterio.windows.Window:
    return rasterio.windows.Window(window.x0, window.y0, window.width, window.height)


def _rounded(x: float, y: float, width: float, height: float) -> Window:
    return Window(round(x), round(y), round(x + width), round(y + height))


class Dataset:
    """Sizes and pixels are as stored. `step` is the grid to decode by; None if any window is as cheap."""

    def __init__(self, path: Path, driver: str, bands: Sequence[int] | None, orientation: int = 1) -> None:
        self.path, self._driver, self._given = path, driver, bands
        formats.check_sidecars(path)
        self._vrt = formats.vrt_contents(path) if driver == "VRT" else None
        self._checked: set[Path] = set()
        with gdal.session(path):
            self._open()
            source = self._source
            self.height, self.width = source.shape
            if not 0 < source.count <= formats.MAX_BANDS or "complex" in source.dtypes[0]:
                raise ImageError(f"{path}: needs 1 to {formats.MAX_BANDS} bands of real numbers, not {source.count}")
            self._colours = [colour.name for colour in source.colorinterp]
            self._has_mask = source.mask_flag_enums[0] == [MaskFlags.per_dataset]
            self.lossy = "JPEG" in source.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "")
            self.chunk = self._chunk(source)
            is_tiff_photo = driver == "GTiff" and not source.crs
        if is_tiff_photo and isinstance(path, RemotePath):
            raise formats.not_a_cog(path)
        formats.require_small_chunk(path, self.chunk, source.count * np.dtype(source.dtypes[0]).itemsize)
        self.orientation = tiff_orientation(path) if is_tiff_photo else orientation
        self.step: tuple[int, int] | None = None if self._vrt else self.chunk
        if self.step and self.chunk[0] == self.width:
            self.step = (self.width, self.chunk[1] << (_STEP_PX // math.prod(self.chunk) // 2).bit_length())

    def _open(self) -> None:
        self._source = gdal.open_dataset(self.path, self._driver)
        self._tiff = TiffChunks(self.path, self._source) if self._driver == "GTiff" else None

    def _chunk(self, source: Any) -> tuple[int, int]:
        if self._vrt:
            for first in (path for path in self._vrt.sources if formats.identify(path) == "GTiff"):
                with gdal.open_dataset(first, "GTiff") as part:
                    height, width = part.block_shapes[0]
                    return (self.width if width == part.width == self.width else width), height
        return (self.width, self.height) if self._driver in PLUGINS else source.block_shapes[0][::-1]

    @cached_property
    def bands(self) -> tuple[tuple[int, ...], int | None]:
        """The numbers of red, green and blue, and of alpha."""
        colours, descriptions = self._colours, self._source.descriptions
        # OpenCV, and GDAL beyond 8 bits, leave alpha unmarked.
        if len(colours) not in (1, 3) and colours[-1] == "undefined" and not descriptions[-1]:
            with self.reading():
                colours = [*colours[:-1], "alpha"] if looks_like_alpha(self._sample_band(len(colours))) else colours
        return choose_bands(self.path, colours, descriptions, self._given)

    @cached_property
    def marks_nodata(self) -> bool:
        """Whether the file has a mask, a nodata value or an alpha band."""
        return self._has_mask or self._source.nodata is not None or bool(self.bands[1] and not self._alpha_is_light)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """`decode` must run inside this. It is apart because it costs as much as a small tile."""
        try:
            with gdal.session(self.path):
                yield
        except ImageError:
            self.close()  # GDAL has cached the filler, and would hand it over next time without a word
            with gdal.session(self.path):
                self._open()
            raise

    def expect(self, window: Window) -> None:
        """Say what will be decoded next, so that a remote file's chunks are fetched together and ahead."""
        if isinstance(self.path, RemotePath) and self._tiff:
            self.path.cache.expect(self._tiff.spans(window))

    def decode(self, window: Window) -> Patch | None:
        """None where the file stores nothing."""
        stored = self._stored(window)
        if stored is not None and not stored.any():
            self._source.read(1, window=_box(window._replace(x1=window.x0 + 1)))  # raises if the index is what is lost
            return None
        colour, alpha = self._colour_and_alpha(window)
        gdal.check_warnings(self.path)
        if self._colours[self.bands[0][0] - 1] == "palette":
            rgba = self._palette[colour[..., 0]]
            colour, alpha = np.ascontiguousarray(rgba[..., :3]), _least(alpha, np.ascontiguousarray(rgba[..., 3]))
        elif colour.dtype != np.uint8 or "NBITS" in self._band_structure:
            colour = self._scaling(self._measured(colour))
        alpha = _least(alpha, stored)
        gdal.check_fetched(self.path)
        return Patch(colour, None if alpha is None or alpha.min() == 255 else alpha)

    def stored_parts(self) -> np.ndarray | None:
        """Rows of x0, y0, x1 and y1 outside which a sparse TIFF or a VRT stores nothing; None if that is not known."""
        if self._vrt and self._vrt.parts and all(part.put for part in self._vrt.parts):
            return np.array([_rounded(*part.put) for part in self._vrt.parts if part.put])
        return self._tiff.all_stored() if self._tiff else None

    def values(self) -> np.ndarray:
        """(H, W, bands), with no palette applied and nothing scaled."""
        with gdal.session(self.path):
            self._verify(Window(0, 0, self.width, self.height))
            return np.moveaxis(self._source.read(), 0, 2)

    def _stored(self, window: Window) -> np.ndarray | None:
        """0 in the gaps of a sparse TIFF or between a VRT's sources, which GDAL paints black; None if it has none."""
        parts = self._tiff.stored(window) if self._tiff else None
        if self._vrt and self._vrt.parts and all(part.put for part in self._vrt.parts):
            parts = [_rounded(*part.put) for part in self._vrt.parts if part.put]
        if parts is None:
            return None
        stored = np.zeros((window.height, window.width), np.uint8)
        for part in map(window.overlap, parts):
            if part.width > 0 and part.height > 0:
                stored[part.within(window)] = 255
        return stored

    def _verify(self, window: Window) -> None:
        """Look for the damage that GDAL would not notice in this window."""
        if self._tiff:
            self._tiff.verify(window)
        elif self._driver == "JPEG" and self.path not in self._checked:
            Photo(self.path, "JPEG", None).values()
            self._checked.add(self.path)
        for path, taken, put in self._vrt.parts if self._vrt else ():
            shared = window.overlap(_rounded(*put)) if put else window
            if min(shared.width, shared.height) <= 0 or path in self._checked:
                continue
            if taken and put:
                across, down = taken[2] / put[2], taken[3] / put[3]
                x, y = taken[0] + (shared.x0 - put[0]) * across, taken[1] + (shared.y0 - put[1]) * down
                shared = _rounded(x, y, shared.width * across, shared.height * down)
            with closing(Dataset(path, formats.identify(path), None)) as part:
                part._verify(shared.clipped(part.width, part.height))
                self._checked |= part._checked

    def _colour_and_alpha(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """(H, W, 3) in the file's own type, and opacity from the alpha band, the nodata value and the mask."""
        rgb, alpha_band = self.bands
        mask = self._source.read_masks(1, window=_box(window)) if self._has_mask else None
        if mask is not None and not mask.any():
            return np.zeros((*mask.shape, 3), self._source.dtypes[0]), mask
        pixels = self._tiff.decode(window) if self._tiff else None
        if pixels is not None and rgb == (1, 2, 3) and pixels.shape[2] == 3:
            colour, alpha = pixels, None
        elif pixels is not None and rgb == (1, 2, 3):
            colour, alpha = (
                cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB),
                cv2.extractChannel(pixels, 3) if alpha_band else None,
            )
        else:
            wanted = sorted({*rgb, alpha_band or rgb[0]})
            read = self._planes(wanted, window) if pixels is None else [pixels[..., band - 1] for band in wanted]
            planes = dict(zip(wanted, read, strict=True))
            merge = cv2.merge if planes[rgb[0]].itemsize <= 2 else np.dstack
            colour, alpha = merge([planes[band] for band in rgb]), planes[alpha_band] if alpha_band else None
        if alpha is None or (alpha.dtype == np.uint8 and alpha.min() == 255) or self._alpha_is_light:
            alpha = None
        elif alpha.dtype != np.uint8:
            alpha = to_bytes(alpha, white_level(alpha.max(keepdims=True)))
        elif self.lossy:
            alpha = cv2.threshold(alpha, 127, 255, cv2.THRESH_BINARY)[1]  # JPEG rings around the edge
        nodata = [self._source.nodatavals[band - 1] for band in rgb]
        if None not in nodata and colour.itemsize <= 2:
            alpha = _least(alpha, ~cv2.inRange(colour, tuple(nodata), tuple(nodata)))
        elif None not in nodata or colour.dtype.kind == "f":
            red, green, blue = (~np.isfinite(colour[..., n]) | (colour[..., n] == nodata[n]) for n in range(3))
            alpha = _least(alpha, ~(red & green & blue) * np.uint8(255))
        return colour, _least(alpha, mask)

    def _planes(self, bands: list[int], window: Window) -> Any:
        self._verify(window)
        if len({self._source.dtypes[band - 1] for band in bands}) > 1:  # a VRT's alpha need not be as deep as the rest
            return [self._source.read(band, window=_box(window)) for band in bands]
        return self._source.read(bands, window=_box(window))

    @cached_property
    def _band_structure(self) -> dict[str, str]:
        return self._source.tags(self.bands[0][0], ns="IMAGE_STRUCTURE")

    @cached_property
    def _palette(self) -> np.ndarray:
        table = np.zeros((1 << 16, 4), np.uint8)
        entries = self._source.colormap(self.bands[0][0])
        table[list(entries)] = list(entries.values())
        return table

    @property
    def is_grey(self) -> bool:
        """Whether one band, with no palette, serves as all three colours."""
        rgb = self.bands[0]
        return len(set(rgb)) == 1 and self._colours[rgb[0] - 1] != "palette"

    def _measured(self, values: np.ndarray) -> np.ndarray:
        """Stored values with the scale and offset that the file declares."""
        first = self.bands[0][0] - 1
        scale, offset = self._source.scales[first], self._source.offsets[first]
        if (scale, offset) == (1, 0) or "NBITS" in self._band_structure:
            return values
        return values * np.float32(scale) + np.float32(offset)

    @cached_property
    def _scaling(self) -> Scaling:
        if "NBITS" in self._band_structure and "int" in self._source.dtypes[0]:
            return partial(to_bytes, white=2.0 ** int(self._band_structure["NBITS"]) - 1)

        def lit(cell: Window, every: slice) -> np.ndarray:
            colour, alpha = self._colour_and_alpha(cell)
            values = colour[every, every] if alpha is None else colour[every, every][alpha[every, every] > 0]
            if not (self._source.transform.is_identity or self.marks_nodata):
                values = values[(values != 65535).any(-1)]  # a white collar says nothing of the ground's depth
            return values[np.isfinite(values)]

        return choose_scaling(self._measured(self._sample(lit)), self.is_grey)

    @cached_property
    def _alpha_is_light(self) -> bool:
        """GDAL labels the fourth of four bands alpha unless told otherwise, and near infrared is often saved so."""
        return bool(self._tiff and self._source.crs) and looks_like_light(self._sample_band(self.bands[1]))

    def _sample_band(self, band: int | None) -> np.ndarray:
        return self._sample(lambda cell, every: self._source.read(band, window=_box(cell))[every, every], tries=128)

    def _sample(self, read: Callable[[Window, slice], np.ndarray], tries: int | None = None) -> np.ndarray:
        """Values from the same scattered places whichever window was asked for, so that every reader agrees."""
        width, height = self.step or (512, 512)
        columns = -(-self.width // width)
        cells = columns * -(-self.height // height)
        samples: list[np.ndarray] = []
        for index in np.random.RandomState(0).permutation(cells)[:tries]:  # its sequence is fixed for all time
            row, column = divmod(int(index), columns)
            cell = Window(0, 0, width, height).moved(column * width, row * height).clipped(self.width, self.height)
            if (stored := self._stored(cell)) is not None and not stored.any():
                continue
            spacing = math.isqrt(cell.width * cell.height * min(cells, _SAMPLE_CELLS) // _SAMPLE_PX)
            with suppress(ImageError), self.reading():  # damage is for whoever asks for that window to hear of
                if (values := read(cell, slice(None, None, max(1, spacing)))).any():
                    samples.append(values.flatten())
            if len(samples) == _SAMPLE_CELLS:
                break
        return np.concatenate(samples) if samples else np.zeros(1, np.uint8)

    def close(self) -> None:
        self._source.close()
        if self._tiff:
            self._tiff.close()


def _least(alpha: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    return other if alpha is None else alpha if other is None else np.minimum(alpha, other)
