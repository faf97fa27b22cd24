"""The HDF5 disk cache: each piece's pixels, and a map of what its labels say about each of them."""

import hashlib
import itertools
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import h5py
import numpy as np
import rasterio
import shapely
from filelock import FileLock
from tqdm import tqdm

from lizardseg.data.pieces import Piece
from lizardseg.errors import LabelError
from lizardseg.files import atomic, cache_home
from lizardseg.imagery import Pixels, Raster, Window
from lizardseg.imagery.identity import image_files
from lizardseg.labels import LabelledImage, rasterise
from lizardseg.labels.bodies import bodies, check_size, extents

LAYOUT = 3  # part of the key: raise it when the file's contents change
MAX_CLASSES = 100
OPEN_PIECES = 4096
KEPT_BYTES, IN_USE_S = 20e9, 24 * 3600
# The values of a kind map. 0 is ground; OUTLINE + c and ELLIPSE + c are bodies of class c, true and assumed.
OUTLINE, ELLIPSE, NEAR_ANIMAL, UNKNOWN, NODATA = 1, 1 + MAX_CLASSES, 253, 254, 255


def kind_map(truth: LabelledImage, classes: Sequence[str], point_length_px: float) -> np.ndarray:
    """(H, W) uint8. NEAR_ANIMAL is the surround of a box or point, where the true outline could be anywhere."""
    notes, whole = truth.annotations, Window(0, 0, truth.width, truth.height)
    loose = extents([note for note in notes if note.kind != "outline"], 1.5 * point_length_px)
    layers = [
        *([] if truth.searched is None else [(shapely.box(*whole), UNKNOWN)]),
        *((shapely.box(*window), 0) for window in truth.searched or ()),
        *((shape, UNKNOWN) for shape in truth.ignored),
        *((shapely.box(*box), NEAR_ANIMAL) for box in loose),
        *sorted(
            (
                (shape, (OUTLINE if note.kind == "outline" else ELLIPSE) + classes.index(note.label))
                for note, shape in zip(notes, bodies(notes, point_length_px), strict=True)
            ),
            key=lambda layer: layer[1] < ELLIPSE,
        ),
    ]
    return np.array([0, *(kind for _, kind in layers)], np.uint8)[rasterise([shape for shape, _ in layers], whole)]


class Cache:
    """Opens the cache file for some pieces, building it first unless an earlier or a concurrent run has.

    Its name is a hash of the images' bytes, the labels and the parameters. `originals` are the images that the
    pieces were cut from.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        originals: Sequence[LabelledImage],
        classes: Sequence[str],
        point_length_px: float,
        bands: Sequence[int] | None = None,
        folder: str | None = None,
    ) -> None:
        if len(classes) > MAX_CLASSES:
            raise LabelError(f"the labels have {len(classes)} classes and the limit is {MAX_CLASSES}; merge some")
        self.key = _key(pieces, (LAYOUT, tuple(classes), point_length_px, bands))
        home = Path(folder) if folder else cache_home()
        self.path = home / f"{self.key}.h5"
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")):
            try:
                self._file = _open_file(self.path)
            except OSError:  # absent, or damaged since it was built
                _evict(home)
                with atomic(self.path) as draft:
                    _build(draft, pieces, {i.path: i for i in originals}, classes, point_length_px, bands)
                self._file = _open_file(self.path)
        with suppress(PermissionError):  # another user built it
            os.utime(self.path)
        self._numbers = {piece: number for number, piece in enumerate(pieces)}
        self._datasets = lru_cache(OPEN_PIECES)(self._open)

    def __getstate__(self) -> tuple[str, Path, dict[Piece, int]]:
        return self.key, self.path, self._numbers

    def __setstate__(self, state: tuple[str, Path, dict[Piece, int]]) -> None:
        """Another process opens the file for itself."""
        self.key, self.path, self._numbers = state
        self._file, self._datasets = _open_file(self.path), lru_cache(OPEN_PIECES)(self._open)

    def _open(self, piece: Piece) -> tuple[h5py.Dataset, h5py.Dataset | None]:
        return self._file[f"rgb/{self._numbers[piece]}"], self._file.get(f"kinds/{self._numbers[piece]}")

    def read(self, piece: Piece, window: Window | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """A window's RGB and kind map; the map is None when the whole piece is plain ground."""
        rgb, kinds = self._datasets(piece)
        rows, columns = (window or Window(0, 0, piece.truth.width, piece.truth.height)).slices
        flat = rgb[rows, 3 * columns.start : 3 * columns.stop]
        return flat.reshape(len(flat), -1, 3), None if kinds is None else kinds[rows, columns]

    def pixels(self, piece: Piece) -> Pixels:
        rgb, kinds = self.read(piece)
        return Pixels(rgb, None if kinds is None or kinds.max() < NODATA else kinds != NODATA)

    def close(self) -> None:
        self._file.close()


def _open_file(path: Path) -> h5py.File:
    return h5py.File(path, locking=False, rdcc_nbytes=0)


def _evict(home: Path) -> None:
    """Keep the files that were opened last. One opened within a day stays too, as a run may be reading it."""
    with suppress(OSError):  # another run is tidying, or the files are another user's
        own = [(path.stat(), path) for path in home.glob("[0-9a-f]" * 32 + ".h5")]
        own.sort(key=lambda pair: -pair[0].st_mtime)
        for total, (stat, path) in zip(itertools.accumulate(stat.st_size for stat, _ in own), own, strict=True):
            if total > KEPT_BYTES and time.time() - stat.st_mtime > IN_USE_S:
                path.unlink()


def _key(pieces: Sequence[Piece], parameters: tuple[object, ...]) -> str:
    digest = hashlib.sha256(repr(parameters).encode())
    for path, own in itertools.groupby(pieces, lambda piece: piece.truth.path):
        for name in image_files(path):
            with name.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        for piece in own:
            truth = piece.truth
            notes = [(note.label, note.kind) for note in truth.annotations]
            digest.update(repr((piece.source, truth.width, truth.height, truth.searched, notes)).encode())
            digest.update(b"".join(shapely.to_wkb([*(note.shape for note in truth.annotations), *truth.ignored])))
    return digest.hexdigest()[:32]


def _build(
    path: Path,
    pieces: Sequence[Piece],
    originals: dict[Path, LabelledImage],
    classes: Sequence[str],
    point_length_px: float,
    bands: Sequence[int] | None,
) -> None:
    numbered = tqdm(list(enumerate(pieces)), "caching", leave=False, disable=None)
    with h5py.File(path, "w", locking=False) as file, rasterio.Env():
        for image, own in itertools.groupby(numbered, lambda item: item[1].truth.path):
            with Raster(image, bands) as raster:
                check_size(originals[image], raster)
                for number, piece in own:
                    rgb, valid = raster.read(piece.source, (piece.truth.width, piece.truth.height))
                    kinds = kind_map(piece.truth, classes, point_length_px)
                    if valid is not None:
                        kinds[~valid] = NODATA
                    # Rows of bytes, uncompressed: a random crop then costs about a tenth of a millisecond.
                    file[f"rgb/{number}"] = rgb.reshape(len(rgb), -1)
                    if kinds.any():
                        file[f"kinds/{number}"] = kinds
