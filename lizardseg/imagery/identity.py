"""Whether an image is the one that it was: by its files' timestamps while it stays put, by its bytes once it moves."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

from lizardseg.files import PathLike
from lizardseg.imagery.formats import vrt_contents
from lizardseg.remote import RemotePath, as_path
from lizardseg.remote.objects import RemoteObject

_SIDECARS = (".msk", ".aux.xml")
_SAMPLED_PIECES, _PIECE_BYTES = 16, 4096


def image_files(path: Path) -> list[Path]:
    """The files that an image's pixels depend on: itself, a VRT's sources, and any mask beside either."""
    files = [path, *sorted(vrt_contents(path).sources)] if path.suffix.lower() == ".vrt" else [path]
    named = (Path(f"{file}{suffix}") for file in files for suffix in ("", *_SIDECARS))
    return [file for file in named if os.path.isfile(file)]  # noqa: PTH113 (a name may be too long to ask about)


def image_version(path: Path) -> str:
    """Changes when any of the image's files does, or when it moves.

    A remote object keeps the version that it had when it was given, since reading any other fails.
    """
    stamps: list[object] = [str(path)]
    if isinstance(path, RemotePath):
        stamps.append(path.source.version)
    for file in () if isinstance(path, RemotePath) else image_files(path):
        stat = file.stat()
        # A copy can keep both size and modification time, but not the time of the last change.
        stamps += [str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()[:32]


def file_sample(path: PathLike) -> str:
    """A digest of small pieces from all over a file, since reading a whole mosaic takes minutes.

    Results and reviews store it, so it must stay the same in every release.
    """
    file = as_path(path)
    return _remote_sample(file.source) if isinstance(file, RemotePath) else _sample(file)


@lru_cache(maxsize=256)  # a review asks again for each picture that it shows
def _remote_sample(source: RemoteObject) -> str:
    path = RemotePath.of(source)
    path.cache.expect(_pieces(source.stamp.size))
    return _sample(path)


def _pieces(size: int) -> list[range]:
    starts = (piece * size // _SAMPLED_PIECES for piece in range(_SAMPLED_PIECES))
    return [range(start, start + _PIECE_BYTES) for start in starts]


def _sample(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for piece in _pieces(path.stat().st_size):
            file.seek(piece.start)
            digest.update(file.read(len(piece)))
    return digest.hexdigest()[:16]
