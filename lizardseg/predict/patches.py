"""A sample of the ground as small patches, and the colour and texture of each."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from lizardseg.errors import ImageError
from lizardseg.imagery import Pixels, Raster, Window

PATCH_PX = 64
OCTAVES = 5
TRIES_PER_PATCH = 20  # for imagery that is mostly nodata
MOST_IMAGES, MOST_READ_PX = 200, 200e6  # in one sample
_DARK = 12  # grey levels added before a ratio is taken, so that the noise in shadows counts for little
_FLAT = 0.003  # likewise for contrast
# One unit of each feature is about what exposure, white balance, focus and chance make between pictures of one ground.
_BRIGHTNESS_UNIT, _GREEN_UNIT, _BLUE_UNIT = 0.5, 0.08, 0.15
_CONTRAST_UNIT, _OCTAVE_UNIT, _SPARSENESS_UNIT, _SKEW_UNIT, _MOTTLE_UNIT = 0.5, 0.25, 0.2, 0.8, 0.6
_GOLDEN_STEPS = np.array([0.7548776662, 0.5698402910])  # Multiples of these cover a square evenly, however many.


def _places(width: int, height: int, wanted: int) -> Iterator[Window]:
    """Windows spread over an image, with spares for those on nodata."""
    if min(width, height) >= PATCH_PX:
        shares = (0.5 + np.arange(TRIES_PER_PATCH * wanted)[:, None] * _GOLDEN_STEPS) % 1
        for x, y in (shares * (width - PATCH_PX + 1, height - PATCH_PX + 1)).astype(int).tolist():
            yield Window(x, y, x + PATCH_PX, y + PATCH_PX)


def _first_valid(patches: Iterable[Pixels], wanted: int) -> np.ndarray:
    whole = (rgb for rgb, valid in patches if valid is None or valid.all())
    return np.array(list(itertools.islice(whole, wanted)), np.uint8).reshape(-1, PATCH_PX, PATCH_PX, 3)


def patches_of(pixels: Pixels, wanted: int) -> np.ndarray:
    """Up to so many (N, 64, 64, 3) patches without nodata. The same pixels always give the same."""
    rgb, valid = pixels
    places = _places(rgb.shape[1], rgb.shape[0], wanted)
    return _first_valid((Pixels(rgb[w.slices], None if valid is None else valid[w.slices]) for w in places), wanted)


def sample_patches(areas: Sequence[int], take: Callable[[int, int], np.ndarray], wanted: int) -> np.ndarray:
    """About so many patches in all, by area, from some images. `take(number, wanted)` gives one image's."""
    numbers = np.random.default_rng(0).permutation(len(areas))[:MOST_IMAGES]
    # A photo is decoded whole for a single patch, but a mosaic is not.
    read_px = np.minimum(np.take(areas, numbers), MOST_READ_PX / 10).cumsum()
    numbers = numbers[read_px <= MOST_READ_PX]
    shares = np.take(areas, numbers) / np.take(areas, numbers).sum()
    return np.concatenate([take(int(n), math.ceil(share * wanted)) for n, share in zip(numbers, shares, strict=True)])


def patches_of_files(sizes: Mapping[Path, tuple[int, int]], bands: Sequence[int] | None, wanted: int) -> np.ndarray:
    """`sample_patches` of files, resampled to these `sizes`. One that cannot be read gives none."""
    paths = list(sizes)

    def take(number: int, its_wanted: int) -> np.ndarray:
        size = sizes[paths[number]]
        with suppress(ImageError), Raster(paths[number], bands) as raster:
            scales = np.tile(np.divide((raster.width, raster.height), size), 2)
            sources = (Window(*np.rint(place * scales).astype(int).tolist()) for place in _places(*size, its_wanted))
            return _first_valid((raster.read(source, (PATCH_PX, PATCH_PX)) for source in sources), its_wanted)
        return _first_valid((), 0)

    return sample_patches([math.prod(size) for size in sizes.values()], take, wanted)


def patch_features(patches: np.ndarray) -> np.ndarray:
    """For each patch: its brightness and hue, its contrast at each scale, and how that and its colour are spread."""
    count = len(patches)
    strip = patches.reshape(-1, PATCH_PX, 3)

    def by_patch(values: np.ndarray) -> np.ndarray:
        return values.reshape(count, -1)

    grey = cv2.cvtColor(strip, cv2.COLOR_RGB2GRAY).astype(np.float32)
    brightness = by_patch(grey).mean(1) + _DARK
    pyramid, details = [grey], []
    for _ in range(OCTAVES):
        fine = pyramid[-1]
        pyramid.append(cv2.resize(fine, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        detail = fine - cv2.resize(pyramid[-1], fine.shape[::-1], interpolation=cv2.INTER_NEAREST)
        details.append(by_patch(detail) / brightness[:, None])
    octaves = np.log(np.column_stack([np.abs(detail).mean(1) for detail in details]) + _FLAT)
    contrast = octaves.mean(1)
    sparseness = np.log(details[1].std(1) + _FLAT) - octaves[:, 1]
    shades = by_patch(pyramid[1]) / brightness[:, None]
    skew = ((shades - shades.mean(1, keepdims=True)) ** 3).mean(1) / (shades.std(1) + _FLAT) ** 3

    coarse = cv2.resize(strip, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    red, green, blue = (by_patch(plane) for plane in np.log(coarse.astype(np.float32) + _DARK).transpose(2, 0, 1))
    greenness, blueness = green - (red + blue) / 2, blue - red
    return np.column_stack(
        [
            np.log(brightness / 128) / _BRIGHTNESS_UNIT,
            greenness.mean(1) / _GREEN_UNIT,
            blueness.mean(1) / _BLUE_UNIT,
            contrast / _CONTRAST_UNIT,
            (octaves - contrast[:, None]) / _OCTAVE_UNIT,
            sparseness / _SPARSENESS_UNIT,
            np.arcsinh(skew) / _SKEW_UNIT,
            np.log(np.column_stack([greenness.std(1), blueness.std(1)]) + _FLAT) / _MOTTLE_UNIT,
        ]
    )
