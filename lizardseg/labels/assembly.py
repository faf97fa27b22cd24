"""Entries from any reader, checked and made into Labels."""

import re
import unicodedata

import numpy as np
import shapely

from lizardseg.labels.annotations import Annotation, LabelledImage, Labels
from lizardseg.labels.duplicates import pool_people, repeated
from lizardseg.labels.finder import ImageFinder
from lizardseg.labels.parsing import shapes
from lizardseg.labels.parsing.entries import UNNAMED, Entry, Mark
from lizardseg.labels.parsing.limits import MAX_IMAGES, MAX_OBJECTS, require_within

_NO_ANIMAL = re.compile(r"empty|blank|background|negative|nothing|none|no[ _-].*|0", re.IGNORECASE)


def assemble(images: list[Entry], finder: ImageFinder, format: str, notes: list[str]) -> Labels:
    """Mend crossed outlines, and drop what is empty, repeated or off its image, with a note."""
    require_within(len(images), MAX_IMAGES, "images")
    require_within(sum(len(entry.marks) for entry in images), MAX_OBJECTS, "objects")
    images = _fully_marked(images, notes)
    pool_people(images, notes)
    drawn = [(number, mark) for number, entry in enumerate(images) for mark in entry.marks if mark]
    owned = list(dict.fromkeys(drawn))
    if len(owned) < len(drawn):
        notes.append(f"{len(drawn) - len(owned)} shapes repeat another exactly and are counted once")
    owners, marks = np.array([number for number, _ in owned], int), [mark for _, mark in owned]
    sizes = [entry.size or finder.size(entry.path) for entry in images]
    geometries = shapes.geometries(marks)

    bounds, empty = shapely.bounds(geometries), shapely.is_empty(geometries)
    if not empty.all():
        _require_pixels(bounds[~empty])
    outside = (bounds[:, 2:] < 0).any(1) | (bounds[:, :2] > np.array(sizes, float).reshape(-1, 2)[owners]).any(1)
    if outside.any():
        index = outside.argmax()
        (width, height), (x, y) = sizes[owners[index]], bounds[index, :2]
        where = f"{outside.sum()} of {len(marks)} shapes lie off their image, such as ({x:g}, {y:g}) on"
        where += f" {images[owners[index]].path.name} ({width}×{height} px)"
        if outside.mean() > 0.25:
            raise ValueError(f"{where}; use the images that were labelled, at the same size")
        notes.append(f"{where}; they are left out")
    if lost := sum(len(entry.marks) for entry in images) - len(drawn) + empty.sum():
        notes.append(f"{lost} shapes enclose nothing and are left out")

    left_out = outside | empty
    sure = np.flatnonzero(~left_out & np.array([mark.answer is None and not mark.ignored for mark in marks], bool))
    if len(again := sure[repeated([marks[row] for row in sure], geometries[sure], owners[sure])]):
        notes.append(f"{len(again)} shapes mark the same animal as another, which is counted once")
        left_out[again] = True

    names = _class_names(marks, notes)
    animals: list[list[Annotation]] = [[] for _ in images]
    ignored: list[list[shapely.Geometry]] = [[] for _ in images]
    rejected: list[list[tuple[float, float]]] = [[] for _ in images]
    for (owner, mark), shape, dropped in zip(owned, geometries, left_out.tolist(), strict=True):
        if dropped:
            continue
        if mark.ignored:
            ignored[owner].append(shape)
        elif mark.answer is False:
            rejected[owner].append((shape.x, shape.y))
        else:
            animals[owner].append(Annotation(names[mark.label], mark.kind, shape, mark.length_px, bool(mark.answer)))
    labelled = (
        LabelledImage(entry.path, *size, tuple(found), _group(entry), ignored=tuple(unsure), rejected=tuple(others))
        for entry, size, found, unsure, others in zip(images, sizes, animals, ignored, rejected, strict=True)
    )
    return Labels(tuple(labelled), format, tuple(notes))


def _fully_marked(images: list[Entry], notes: list[str]) -> list[Entry]:
    """An image with an animal that has no shape must not be taught as ground."""

    def unmarked(entry: Entry) -> set[str]:
        named = {label.casefold() for label in entry.named if not _NO_ANIMAL.fullmatch(label)}
        return named and named - {mark.label.casefold() for mark in entry.marks if mark}

    if not (partial := [entry for entry in images if unmarked(entry)]):
        return images
    what = f"{len(partial)} images, such as {partial[0].path.name}, are said to hold an animal that has no shape"
    if len(partial) == len(images):
        raise ValueError(f"{what}; mark each animal with a point, a box or an outline")
    notes.append(f"{what}, and are left out")
    return [entry for entry in images if not unmarked(entry)]


def _group(entry: Entry) -> str | None:
    """Roboflow saves several augmented copies of a picture as `NAME.rf.HASH`, which must not straddle a split."""
    copy = re.fullmatch(r"(.+)\.rf\.[0-9a-f]{32}", entry.path.stem)
    return entry.group or (copy[1] if copy else None)


def _require_pixels(bounds: np.ndarray) -> None:
    """Fractions of the image, and degrees, would all land within one pixel."""
    low, high = bounds[:, :2].min(0), bounds[:, 2:].max(0)
    if (high - low).max() <= 1 and (bounds % 1).any() and ((high > low).any() or high.max() <= 1):
        raise ValueError(f"all shapes lie within a pixel of ({low[0]:g}, {low[1]:g}); give coordinates in pixels")


def _class_names(marks: list[Mark], notes: list[str]) -> dict[str, str]:
    """Names that differ only in case or spacing are one class, spelled as it first appears."""
    spellings: dict[str, str] = {}
    names = {}
    for label in dict.fromkeys(mark.label for mark in marks if not mark.ignored and mark.answer is not False):
        tidy = (
            " ".join("".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFKC", label)).split())
            or UNNAMED
        )
        names[label] = spellings.setdefault(tidy.casefold(), tidy)
        if names[label] != tidy:
            notes.append(f"class {tidy!r} is read as {names[label]!r}")
    if "" in names and len(spellings) > 1:
        notes.append(f"{sum(not mark.label for mark in marks)} shapes have no class and are called {UNNAMED!r}")
    return names
