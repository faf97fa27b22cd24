"""Which file is which, after images have been moved, copied or overwritten since their count or review."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from lizardseg.errors import ImageError
from lizardseg.files import PathLike
from lizardseg.imagery import Raster
from lizardseg.imagery.identity import file_sample
from lizardseg.imagery.inputs import find_inputs, parse_inputs
from lizardseg.labels.decisions import ReviewRecord, Source
from lizardseg.labels.finder import shared_start
from lizardseg.names import absolute
from lizardseg.remote import as_path, is_address
from lizardseg.survey.results import Input, Results

AWAY = -1  # the size of a file that is not there


def _size(path: str | Path) -> int:
    return as_path(path).stat().st_size if as_path(path).is_file() else AWAY


def _parts(path: str | Path) -> tuple[str, ...]:
    """The file's name, then its folders from the innermost, whichever system wrote the path."""
    return PureWindowsPath(path).parts[::-1]


def _changed(item: Input) -> ImageError:
    return ImageError(f"{item.path}: has changed since it was counted; put it back, or run `lizardseg count` again")


def source_of(item: Input) -> Source:
    """An input as a review stores it: the file that was counted, whatever has its place now."""
    size = item.file_bytes or (AWAY if is_address(item.path) else _size(item.path))
    return Source(item.image, str(as_path(item.path).absolute()), item.width_px, item.height_px, size, item.file_sample)


def open_input(results: Results, item: Input) -> Raster:
    """Raises ImageError if the file has gone, or is plainly not the one that was counted."""
    raster = Raster(item.path, results.settings.get("bands"), results.settings.get("keep_collar", False))
    if (raster.width, raster.height) != (item.width_px, item.height_px) or not source_of(item).is_at(item.path):
        raster.close()
        raise _changed(item)
    return raster


def locate(inputs: Sequence[Input], entries: Sequence[ReviewRecord], count: str | None) -> dict[Source, int]:
    """The number of the input that each reviewed image is. `count`: the digest of the candidates, if there are any.

    An image that gave the very same candidates is the same flight's, even if new tags or overviews changed its size.
    """
    by_file = defaultdict(list)
    for number, item in enumerate(inputs):
        by_file[_parts(item.path)[:1]].append(number)
    unchanged = {entry.source for entry in entries if entry.count == count}
    # An image that was reviewed afresh as another file keeps only that review, or its animals would count twice.
    newest: dict[int, Source] = {}
    for old in dict.fromkeys(entry.source for entry in reversed(entries)):
        for number in by_file[_parts(old.path)[:1]]:
            new = source_of(inputs[number])
            if (old in unchanged and old.name == new.name) or _same_file(old, new):
                newest.setdefault(number, old)
    return {old: number for number, old in newest.items()}


def _same_file(old: Source, new: Source) -> bool:
    if (new.width, new.height) != (old.width, old.height) or new.size not in (old.size, AWAY):
        return False
    # Uncompressed mosaics of two flights can have the same name and size.
    samples = {one.sample or file_sample(one.path) for one in (old, new) if one.sample or one.is_at(one.path)}
    return (new.path == old.path or new.name == old.name) and len(samples) < 2


def require_images(results: Results, reviewed: Mapping[Source, int]) -> None:
    """Raise ImageError unless each image that a review could show is there as it was counted."""
    earlier = {number: old for old, number in reviewed.items()}
    with_candidates = {found.image for found in results.candidates}
    for number, item in enumerate(results.inputs):
        if item.image in with_candidates or not item.searched.is_empty:
            if _size(item.path) == AWAY:
                raise ImageError(
                    f"{item.path}: not found; put it back, or pass --images with a folder that holds it unchanged"
                )
            known = source_of(item) if item.file_bytes or number not in earlier else earlier[number]
            if not known.is_at(item.path):
                raise _changed(item)


def with_images_in(results: Results, images: PathLike | Sequence[PathLike]) -> Results:
    """Point each input at the file in `images` with its name and content, and the most folders in common.

    An input with no such file stays as it is. Raises ImageError if two would do equally well.
    """
    by_file = defaultdict(list)
    for path in find_inputs(parse_inputs(images)):
        by_file[_parts(path)[:1]].append(absolute(path))
    inputs = []
    for item in results.inputs:
        old = _parts(item.path)
        alike = [path for path in by_file[old[:1]] if not item.file_bytes or source_of(item).is_at(path)]
        shared = {path: shared_start(old, _parts(path)) for path in alike}
        best = [path for path in alike if shared[path] == max(shared.values())]
        if best[1:]:
            raise ImageError(f"{best[0]} and {best[1]} could both be {item.image}; pass a narrower --images")
        inputs.append(replace(item, path=str(best[0])) if best else item)
    return replace(results, inputs=tuple(inputs))
