"""How values of more than 8 bits become 0 to 255: light by its white level, and temperatures about the ground's."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

Scaling = Callable[[np.ndarray], np.ndarray]

# The values that stand for white, each with the brightest that is still taken to be on that scale.
# Reflectance is stored as a fraction, a percentage, or in steps of 1/10,000 or 1/32,768, and glints pass its white.
_WHOLE_SCALES = {255: 255, 1023: 1023, 4095: 4095, 10_000: 11_000, 16_383: 16_383, 32_768: 36_000, 65_535: 65_535}
_FLOAT_SCALES = {1: 4, 100: 110} | {white: 1.1 * white for white in _WHOLE_SCALES}  # resampling overshoots
_ABSOLUTE_ZERO_C, _HOTTEST_GROUND_C = -273, 80
_CENTIKELVIN = (20_000, 40_000)
_FLAT = 0.12  # of the median: kelvins and a thermal sensor's counts vary by less than this, and light by more
# Grey levels by degrees from the median. Most go to the few degrees by which an animal is warmer than the ground.
_DEGREES, _LEVELS = (-15, -4, 0, 2, 5, 25), (0, 24, 64, 150, 200, 250)
_DEVIATIONS_A_DEGREE = 5  # median absolute deviations, where the unit is unknown


def choose_scaling(sample: np.ndarray, one_band: bool) -> Scaling:
    """The scaling of a file with this sample of valid values."""
    # Zeros and impossible values fill the collars of mosaics that mark no nodata.
    measured = sample[(sample != 0) & (sample > _ABSOLUTE_ZERO_C)]
    if one_band and measured.size and _are_temperatures(measured):
        median = float(np.median(measured))
        return partial(_about_the_ground, median=median, degree=_degree(measured, median))
    return partial(to_bytes, white=white_level(sample))


def white_level(sample: np.ndarray) -> float:
    """The value that becomes 255: the top of the smallest usual range that holds the sample, hot pixels apart.

    A stretch to the sample's own range would make colours depend on what else is in the scene.
    """
    peak = float(np.quantile(sample.astype(float), 0.9999, method="lower")) if sample.size else 0.0
    if _widened_from_8_bits(sample):
        return 65535.0
    scales = _FLOAT_SCALES if sample.dtype.kind == "f" else _WHOLE_SCALES
    return next((float(white) for white, brightest in scales.items() if peak <= brightest), peak)


def to_bytes(values: np.ndarray, white: float) -> np.ndarray:
    """0 to `white` as 0 to 255, rounded and clipped; NaN becomes 0."""
    if values.dtype == np.uint8 and white == 255:
        return values
    if values.dtype == np.uint16:
        return cv2.convertScaleAbs(values, alpha=255 / white)
    scaled = np.fmin(np.fmax(values, 0), white, dtype=np.float64 if values.itemsize > 4 else np.float32)
    scaled *= 255 / white
    scaled += 0.5
    return scaled.astype(np.uint8)


def _widened_from_8_bits(sample: np.ndarray) -> bool:
    return sample.dtype.kind != "f" and sample.itemsize > 1 and bool(sample.any()) and not (sample % 257).any()


def _are_temperatures(sample: np.ndarray) -> bool:
    """Whether a lone band would be lost as light: it is below zero, in the range of degrees Celsius, or nearly flat."""
    low, median, high, peak = np.quantile(sample.astype(float), [0.01, 0.5, 0.99, 0.9999])
    if sample.dtype.kind != "f":
        return not _widened_from_8_bits(sample) and bool(low < 0 or (peak > 255 and high - low < _FLAT * median))
    if low > -0.1 and high <= 1.1 and peak <= _FLOAT_SCALES[1]:  # reflectance
        return False
    return bool(low < 0 or high < _HOTTEST_GROUND_C or high - low < _FLAT * median)


def _degree(sample: np.ndarray, median: float) -> float:
    """One degree, in the file's own units."""
    if _CENTIKELVIN[0] < median < _CENTIKELVIN[1]:
        return 100.0
    if sample.dtype.kind == "f" and median < _CENTIKELVIN[1] / 100:  # Celsius or kelvins
        return 1.0
    return _DEVIATIONS_A_DEGREE * max(float(np.median(np.abs(sample - median))), 1)


def _about_the_ground(values: np.ndarray, median: float, degree: float) -> np.ndarray:
    """A degree is the same step in every file, so an animal looks alike in a tile, in its mosaic and on another day."""
    levels = np.interp(values[..., 0], median + degree * np.array(_DEGREES), _LEVELS)
    return cv2.cvtColor(np.rint(np.nan_to_num(levels)).astype(np.uint8), cv2.COLOR_GRAY2RGB)
