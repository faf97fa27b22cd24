"""What the review page shows of a candidate or a plot: plain data in the image's pixels, and the picture under it."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import shapely

from lizardseg.errors import ImageError
from lizardseg.imagery import Raster, Window, encode_picture
from lizardseg.labels.decisions import Spot
from lizardseg.survey.results import Input, Results
from lizardseg.survey.review.ledger import CONFIRMED, REJECTED, Ledger
from lizardseg.survey.sources import open_input

SURROUNDINGS_LENGTHS = 12
LARGEST_PICTURE_PX = 2000


def _span_px(ledger: Ledger, number: int, spot: Spot) -> float:
    return max(ledger.found.lengths_px[number], spot.length)


def candidate_window(ledger: Ledger, index: int) -> tuple[Input, Window]:
    number, spot = ledger.candidate(index)
    item, x, y = ledger.results.inputs[number], int(spot.x), int(spot.y)
    margin = math.ceil(_span_px(ledger, number, spot) * SURROUNDINGS_LENGTHS / 2)
    return item, Window(x, y, x + 1, y + 1).grown(margin).clipped(item.width_px, item.height_px)


def plot_window(ledger: Ledger, plot: int) -> tuple[Input, Window]:
    """With a margin, so that an animal on the plot's edge is seen whole."""
    number, window = ledger.plots.place(plot)
    item = ledger.results.inputs[number]
    return item, window.grown(math.ceil(ledger.found.lengths_px[number] * 0.75)).clipped(item.width_px, item.height_px)


def picture(results: Results, item: Input, window: Window) -> bytes:
    """A PNG, because another round of JPEG would blur animals this small."""
    scale = min(1, LARGEST_PICTURE_PX / max(window.width, window.height))
    with open_input(results, item) as raster:
        size = (math.ceil(window.width * scale), math.ceil(window.height * scale))
        try:
            return encode_picture(raster.read(window, size).rgb, ".png")
        except ImageError:
            if not item.error:
                raise
            return encode_picture(_readable_part(raster, window), ".png")


def _readable_part(raster: Raster, window: Window) -> np.ndarray:
    """Black where the file is damaged. Searched ground can lie right beside damage, and no plot may be skipped."""
    rgb = np.zeros((window.height, window.width, 3), np.uint8)
    for part in map(window.overlap, window.cells(*raster.chunk)):
        with suppress(ImageError):
            rgb[part.within(window)] = raster.read(part).rgb
    return rgb


def candidate_view(ledger: Ledger, index: int) -> dict[str, Any]:
    """`rivals` are close by, and count first: better-scoring candidates, and animals that are no candidate."""
    number, spot = ledger.candidate(index)
    item, window = candidate_window(ledger, index)
    near = ledger.found.within(number, spot.box, 0.5)
    rivals = near[(ledger.found.scores[near] > spot.score) & (ledger.verdicts[near] != REJECTED)]
    own_click = ledger.click_on(number, spot)
    animals = [mark for mark in ledger.extras if mark.verdict == "confirmed" and mark is not own_click]
    known = [mark.spot.xy for mark in animals if ledger.numbers[mark.source] == number]
    return {
        "id": index,
        "image": item.image,
        "window": window,
        "span": _span_px(ledger, number, spot),
        "surroundings": SURROUNDINGS_LENGTHS,
        "rivals": ledger.found.xy[rivals].tolist() + [xy for xy in known if math.dist(xy, spot.xy) < spot.length],
        "counted": spot.score >= ledger.results.threshold,
        **spot._asdict(),
    }


def plot_view(ledger: Ledger, plot: int) -> dict[str, Any]:
    """`rings` outline its ground. `found` are (x, y, confirmed) of what is accounted for, and must not be clicked."""
    item, window = plot_window(ledger, plot)
    number = ledger.plots.place(plot)[0]
    shown = [(i, ledger.found.xy[i].tolist()) for i in ledger.found.within(number, window, 0)]
    shown += [(i, spot.xy) for i, spot in ledger.found.elsewhere(number, window)]
    found = [(*xy, bool(ledger.verdicts[i] == CONFIRMED)) for i, xy in shown if ledger.verdicts[i] != REJECTED]
    clicks = []
    for mark in ledger.extras:
        x, y = mark.spot.xy
        inside = window.x0 <= x < window.x1 and window.y0 <= y < window.y1
        if inside and ledger.numbers[mark.source] == number and mark.verdict != "rejected":
            if mark.origin == "click" and ledger.plots.at(number, x, y) == plot:
                clicks.append({"id": mark.id, "x": x, "y": y, "label": mark.spot.label})
            else:
                found.append((x, y, mark.verdict == "confirmed"))
    rings = shapely.get_rings(shapely.get_parts(ledger.plots.ground(plot)))
    return {
        "id": plot,
        "image": item.image,
        "window": window,
        "span": ledger.found.lengths_px[number],
        "rings": [np.round(shapely.get_coordinates(ring), 1).tolist() for ring in rings],
        "found": found,
        "clicks": clicks,
    }
