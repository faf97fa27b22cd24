"""Pictures with a box round each detection, coloured blue to red by probability."""

import logging
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from lizardseg.errors import ImageError
from lizardseg.imagery import Raster, Window, write_picture
from lizardseg.survey.grouping import grouped
from lizardseg.survey.results import Candidate, Results, file_stems
from lizardseg.survey.sources import open_input

log = logging.getLogger(__name__)

_WHOLE_PX = 12_000  # Every drone photo fits; picture viewers struggle with more.
_SHEET_PX = 4096
_MARGIN_PX = 4
_ENDING = "-boxes.jpg"


def score_colour(score: float, threshold: float) -> tuple[int, int, int]:
    """RGB, from blue at the threshold to red at 1."""
    heat = min(max((score - threshold) / (1 - threshold), 0.0), 1.0) if threshold < 1 else 1.0
    return round(255 * heat), 0, round(255 * (1 - heat))


def write_overlays(results: Results) -> list[Path]:
    """Fill RESULTS/overlays, at full resolution, for each input that has detections. A large mosaic is cut into sheets.

    An input that can no longer be read is logged and passed over, and its earlier overlays stay.
    """
    folder = results.folder / "overlays"
    folder.mkdir(parents=True, exist_ok=True)
    by_image, stale, written = grouped(results.detections, "image"), set(folder.glob(f"*{_ENDING}")), []
    named = list(zip(results.inputs, file_stems(results.inputs), strict=True))
    for item, stem in tqdm(named, desc="Overlays", unit="image", disable=None, delay=1):
        if not by_image[item.image]:
            continue
        try:
            with open_input(results, item) as raster:
                for place, picture in _sheets(raster, by_image[item.image], results):
                    written.append(folder / f"{stem}{place}{_ENDING}")
                    write_picture(written[-1], picture)
        except ImageError as error:
            log.warning("No overlay: %s", error)
            stale = {path for path in stale if not path.name.startswith(stem)}
    for path in stale.difference(written):
        path.unlink()
    return written


def _sheets(raster: Raster, found: Sequence[Candidate], results: Results) -> Iterator[tuple[str, np.ndarray]]:
    whole = max(raster.width, raster.height) <= _WHOLE_PX
    side = _WHOLE_PX if whole else _SHEET_PX
    boxes = np.array([(one.xmin_px, one.ymin_px, one.xmax_px, one.ymax_px) for one in found])
    for y0, x0 in product(range(0, raster.height, side), range(0, raster.width, side)):
        window = Window(x0, y0, x0 + side, y0 + side).clipped(raster.width, raster.height)
        shown = np.flatnonzero((boxes[:, 2:] >= window[:2]).all(1) & (boxes[:, :2] < window[2:]).all(1))
        if not len(shown):
            continue
        picture = raster.read(window).rgb.copy()
        framed = {i: Window(*map(round, boxes[i])).grown(_MARGIN_PX).moved(-x0, -y0) for i in shown.tolist()}
        taken = np.zeros(picture.shape[:2], bool)
        for box in framed.values():
            taken[box.clipped(window.width, window.height).slices] = True
        for i, box in framed.items():
            caption = f"{found[i].label} " * (len(results.classes) > 1) + f"{found[i].score:.2f}"
            _draw(picture, taken, box, caption, score_colour(found[i].score, results.threshold))
        yield "" if whole else f".x{x0}.y{y0}", picture


def _draw(picture: np.ndarray, taken: np.ndarray, box: Window, caption: str, colour: tuple[int, int, int]) -> None:
    """The caption goes above or below the box, or is left out where it would hide an animal or another caption."""
    cv2.rectangle(picture, box[:2], box[2:], colour, 2)
    font = cv2.FONT_HERSHEY_SIMPLEX, 0.45
    (width, height), _ = cv2.getTextSize(caption, *font, 1)
    for y in (box.y0 - height - 6, box.y1):
        tag = Window(0, 0, width + 4, height + 6).moved(min(max(box.x0 - 1, 0), taken.shape[1] - width - 4), y)
        if tag == tag.clipped(*taken.shape[::-1]) and not taken[tag.slices].any():
            picture[tag.slices], taken[tag.slices] = colour, True
            cv2.putText(picture, caption, (tag.x0 + 2, tag.y1 - 4), *font, (255, 255, 255), 1, cv2.LINE_AA)
            return
