"""Entries from any reader, checked and made into Labels."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import shapely

from lizardseg.labels.annotations import Annotation, LabelledImage, Labels
from lizardseg.labels.entries import UNNAMED, Entry, Mark
from lizardseg.labels.finder import ImageFinder
from lizardseg.labels.limits import MAX_COORDINATE_PX, MAX_IMAGES, MAX_OBJECTS, require_within


def assemble(entries: Iterable[Entry], finder: ImageFinder, format: str, notes: list[str]) -> Labels:
    """Merge the entries of each image, mend crossed outlines, and drop what is empty or off its image, with a note."""
    merged: dict[Path, Entry] = {}
    for entry in entries:
        if (first := merged.setdefault(entry.path, entry)) is not entry:
            first.marks += entry.marks
    require_within(len(merged), MAX_IMAGES, "images")
    images = list(merged.values())
    owned = [(number, mark) for number, entry in enumerate(images) for mark in entry.marks if mark]
    require_within(len(owned), MAX_OBJECTS, "objects")
    owners, marks = np.array([number for number, _ in owned], int), [mark for _, mark in owned]
    sizes = [entry.size or finder.size(entry.path) for entry in images]
    geometries = _geometries(marks)

    bounds, empty = shapely.bounds(geometries), shapely.is_empty(geometries)
    outside = (bounds[:, 2:] < 0).any(1) | (bounds[:, :2] > np.array(sizes, float).reshape(-1, 2)[owners]).any(1)
    if outside.any():
        index = outside.argmax()
        (width, height), (x, y) = sizes[owners[index]], bounds[index, :2]
        where = f"{outside.sum()} of {len(marks)} shapes lie off their image, such as ({x:g}, {y:g}) on"
        where += f" {images[owners[index]].path.name} ({width}×{height} px)"
        if outside.mean() > 0.25:
            raise ValueError(f"{where}; use the images that were labelled, at the same size")
        notes.append(f"{where}; they are left out")
    if lost := sum(len(entry.marks) for entry in images) - len(marks) + empty.sum():
        notes.append(f"{lost} shapes enclose nothing and are left out")

    names = _class_names(marks, notes)
    animals: list[list[Annotation]] = [[] for _ in images]
    ignored: list[list[shapely.Geometry]] = [[] for _ in images]
    for (owner, mark), shape, dropped in zip(owned, geometries, (outside | empty).tolist(), strict=True):
        if mark.ignored and not dropped:
            ignored[owner].append(shape)
        elif not dropped:
            animals[owner].append(Annotation(names[mark.label], mark.kind, shape))
    labelled = (
        LabelledImage(entry.path, *size, tuple(found), entry.group, ignored=tuple(unsure))
        for entry, size, found, unsure in zip(images, sizes, animals, ignored, strict=True)
    )
    return Labels(tuple(labelled), format, tuple(notes))


def _geometries(marks: list[Mark]) -> np.ndarray:
    geometries = np.empty(len(marks), object)
    for kind in ("box", "point", "outline"):
        chosen = [index for index, mark in enumerate(marks) if mark.kind == kind]
        if not chosen:
            continue
        given = np.array([marks[index].shape for index in chosen])
        numbers = shapely.get_coordinates(given) if kind == "outline" else given
        if numbers.size and not np.abs(numbers).max() < MAX_COORDINATE_PX:
            raise ValueError(f"a shape has the coordinate {np.abs(numbers).max()}, which is on no image")
        if kind == "box":
            given = shapely.box(*np.minimum(given[:, :2], given[:, 2:]).T, *np.maximum(given[:, :2], given[:, 2:]).T)
        elif kind == "point":
            given = shapely.points(given)
        else:
            crossed = ~shapely.is_valid(given)
            given[crossed] = shapely.make_valid(given[crossed], method="structure", keep_collapsed=False)
        geometries[chosen] = given
    return geometries


def _class_names(marks: list[Mark], notes: list[str]) -> dict[str, str]:
    """Names that differ only in case or spacing are one class, spelled as it first appears."""
    spellings: dict[str, str] = {}
    names = {}
    for label in dict.fromkeys(mark.label for mark in marks if not mark.ignored):
        tidy = " ".join(label.split()) or UNNAMED
        names[label] = spellings.setdefault(tidy.casefold(), tidy)
        if names[label] != tidy:
            notes.append(f"class {tidy!r} is read as {names[label]!r}")
    return names
