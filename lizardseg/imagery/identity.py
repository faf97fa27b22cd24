"""Whether an image is the one that it was: by its files' timestamps while it stays put, by its bytes once it moves."""

import hashlib
import os
from pathlib import Path

from lizardseg.files import PathLike
from lizardseg.imagery.formats import vrt_contents

_SIDECARS = (".msk", ".aux.xml")
_SAMPLED_PIECES, _PIECE_BYTES = 16, 4096


def image_files(path: Path) -> list[Path]:
    """The files that an image's pixels depend on: itself, a VRT's sources, and any mask beside either."""
    files = [path, *sorted(vrt_contents(path).sources)] if path.suffix.lower() == ".vrt" else [path]
    named = (Path(f"{file}{suffix}") for file in files for suffix in ("", *_SIDECARS))
    return [file for file in named if os.path.isfile(file)]  # noqa: PTH113 (a name may be too long to ask about)


def image_version(path: Path) -> str:
    """Changes when any of the image's files does, or when it moves."""
    stamps: list[object] = [str(path)]
    for file in image_files(path):
        stat = file.stat()
        # A copy can keep both size and modification time, but not the time of the last change.
        stamps += [str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()[:32]


def file_sample(path: PathLike) -> str:
    """A digest of small pieces from all over a file, since reading a whole mosaic takes minutes.

    Results and reviews store it, so it must stay the same in every release.
    """
    digest, size = hashlib.sha256(), Path(path).stat().st_size
    with Path(path).open("rb") as file:
        for piece in range(_SAMPLED_PIECES):
            file.seek(piece * size // _SAMPLED_PIECES)
            digest.update(file.read(_PIECE_BYTES))
    return digest.hexdigest()[:16]
