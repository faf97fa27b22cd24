"""A reviewed results folder as labels."""

import math
from collections import defaultdict
from pathlib import Path

import shapely

from lizardseg.errors import LabelError
from lizardseg.files import PathLike
from lizardseg.imagery import Window
from lizardseg.labels.annotations import Annotation, LabelledImage, Labels
from lizardseg.labels.decisions import AreaSearch, Decision, Decisions, PlotSearch, ReviewRecord, Source, standing


def read_reviewed(folder: PathLike) -> Labels:
    """Confirmed candidates as boxes and clicked animals as points, on the ground that the person looked at.

    That ground is the searched plots and areas, and a small surround of each decision that a review asked for. Unsure
    or undecided things are ignored.
    Raises LabelError if nothing was decided or an image has gone.
    """
    by_source: dict[Source, list[ReviewRecord]] = defaultdict(list)
    for entry in standing(Decisions(folder).read()):
        by_source[entry.source].append(entry)
    if not by_source:
        raise LabelError(f"{folder}: holds no decisions yet; make some with `lizardseg review`")
    images, notes = [], []
    for source, entries in sorted(by_source.items()):
        path = Path(source.path)
        if not path.is_file():
            raise LabelError(f"{folder}: image {source.path!r} not found; put it back, or run `review` with --images")
        if source.is_at(path):
            images.append(_labelled(source, entries))
        else:
            notes.append(f"{path}: changed since it was reviewed; {len(entries)} decisions passed over")
    return Labels(tuple(images), "review", tuple(notes))


def _labelled(source: Source, entries: list[ReviewRecord]) -> LabelledImage:
    marks = [entry for entry in entries if isinstance(entry, Decision)]
    searches = [entry for entry in entries if isinstance(entry, PlotSearch)]
    animals = [mark for mark in marks if mark.verdict == "confirmed"]
    annotations = [
        Annotation(mark.spot.label, "point", shapely.Point(mark.spot.xy), mark.length_px, mark.origin == "suggestion")
        if mark.origin in ("click", "mark", "suggestion")
        else Annotation(mark.spot.label, "box", shapely.box(*mark.spot.box), suggested=True)
        for mark in animals
    ]
    # A second candidate on a confirmed animal gets rejected, but it is no negative.
    bodies = shapely.STRtree([shapely.box(*mark.spot.box) for mark in animals])
    rejected = [m.spot.xy for m in marks if m.verdict == "rejected" and not len(bodies.query(shapely.Point(m.spot.xy)))]

    decided = shapely.STRtree([shapely.Point(mark.spot.xy) for mark in marks])
    doubtful = [mark.spot.box for mark in marks if mark.verdict == "unsure" and mark.spot.length]
    doubtful += [box for search in searches for box in search.elsewhere]
    for spot in dict.fromkeys(spot for entry in entries for spot in entry.pending):
        if not len(
            decided.query(shapely.Point(spot.xy), "dwithin", min(spot.xmax - spot.xmin, spot.ymax - spot.ymin) / 4)
        ):
            doubtful.append(spot.box)
    unseen = [shapely.box(*search.window) - shapely.from_wkb(search.ground) for search in searches]

    windows = [Window(*entry.window) for entry in entries if isinstance(entry, PlotSearch | AreaSearch)]
    plots = shapely.STRtree([shapely.box(*window) for window in windows])
    for x0, y0, x1, y1 in (mark.spot.surround() for mark in marks if mark.verdict != "unsure" and mark.count):
        window = Window(math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)).clipped(
            source.width, source.height
        )
        if not len(plots.query(shapely.box(*window), "covered_by")):
            windows.append(window)
    return LabelledImage(
        Path(source.path),
        source.width,
        source.height,
        tuple(annotations),
        searched=tuple(dict.fromkeys(windows)),
        ignored=(*(shapely.box(*box) for box in doubtful), *(shape for shape in unseen if not shape.is_empty)),
        rejected=tuple(rejected),
    )
