"""Which bands are red, green, blue and alpha."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lizardseg.errors import ImageError

RGB = ("red", "green", "blue")
_NAMES = {
    "other": r"\b(nir|ir|infra ?red|red ?edge|re|swir|lwir|thermal)\b",
    "red": r"\b(red|r)\b",
    "green": r"\b(green|g)\b",
    "blue": r"\b(blue\b|b\b(?! ?\d))",
    "alpha": r"\balpha\b",
}


def checked_bands(path: Path, bands: Sequence[int], count: int) -> tuple[int, ...]:
    if len(bands) not in (1, 3) or not all(1 <= band <= count for band in bands):
        given = ",".join(map(str, bands))
        raise ImageError(f"{path}: --bands takes red, green and blue as numbers from 1 to {count}, not {given}")
    return tuple(bands) * (3 // len(bands))


def _named(description: str | None) -> str | None:
    words = (description or "").lower().replace("_", " ").replace("-", " ")
    return next((name for name, pattern in _NAMES.items() if re.search(pattern, words)), None)


def choose_bands(
    path: Path, colours: Sequence[str], descriptions: Sequence[str | None], given: Sequence[int] | None
) -> tuple[tuple[int, ...], int | None]:
    """The 1-based numbers of red, green and blue, and of alpha if there is one.

    A description outranks a colour interpretation: someone wrote it, whereas GDAL calls any four bytes RGBA.
    """
    roles = [_named(description) or colour for colour, description in zip(colours, descriptions, strict=True)]
    alpha = next((n for n, role in enumerate(roles, 1) if role == "alpha" and n not in (given or ())), None)
    rest = [n for n in range(1, len(roles) + 1) if n != alpha]
    if given:
        return checked_bands(path, given, len(roles)), alpha
    if len(rest) == 1:
        return (rest[0],) * 3, alpha
    if all(roles.count(colour) == 1 for colour in RGB):
        return tuple(roles.index(colour) + 1 for colour in RGB), alpha
    if len(rest) == 3 and all(roles[n - 1] in ("gray", "undefined") for n in rest):
        return tuple(rest), alpha
    listed = ", ".join(description or colour for colour, description in zip(colours[:8], descriptions, strict=False))
    raise ImageError(
        f"{path}: does not say which of its {len(roles)} bands ({listed}) are red, green and blue; "
        "pass their numbers, as in --bands 1,2,3"
    )


def looks_like_light(sample: np.ndarray) -> bool:
    """Whether a band is a picture, not an opacity: a mosaic's alpha has one value nearly wherever it is not 0."""
    counts = np.unique(sample[sample > 0], return_counts=True)[1]
    return len(counts) > 16 and counts.max() < 0.25 * counts.sum()


def looks_like_alpha(sample: np.ndarray) -> bool:
    """Whether a band holds nothing but full opacity and 0."""
    opaque = np.unique(sample[sample != 0])
    return len(opaque) == 1 and opaque[0] in (1, 255, 65535)
