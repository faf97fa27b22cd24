"""`detect`: a detector on photos and video, to a table and to copies with the boxes drawn."""

import logging
import math
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from tqdm import tqdm

from lizardseg.detection.video import Video, draw_boxes, find_media
from lizardseg.errors import ImageError, LizardsegError, check_options
from lizardseg.files import PathLike, atomic, require_unused, write_json, write_table
from lizardseg.imagery import Raster, write_picture
from lizardseg.imagery.formats import VIDEO_SUFFIXES
from lizardseg.machine import cores
from lizardseg.models.folder import Detector, load_model
from lizardseg.names import distinct_names, safe_stems, without_suffix
from lizardseg.predict.blocks import join_blocks, plan_searches
from lizardseg.predict.detecting import BoxSearcher
from lizardseg.predict.detection import Detection

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
COLUMNS = ["image", "frame", "time_s", "x_px", "y_px", "score", "class", "xmin_px", "ymin_px", "xmax_px", "ymax_px"]
DRAWN_PX = 4096  # the longest side of a picture with its boxes drawn
T = TypeVar("T")
U = TypeVar("U")
Row = dict[str, Any]


@dataclass(frozen=True)
class Sightings:
    """The rows of detections.csv, and of the `inputs` in summary.json; `seconds` is the time that all this took."""

    folder: Path
    detections: list[Row]
    inputs: list[Row]
    seconds: float


def detect(
    inputs: PathLike | Iterable[PathLike],
    model: PathLike | Detector,
    out: PathLike,
    *,
    threshold: float | None = None,
    draw: bool = True,
) -> Sightings:
    """Run a detector on pictures, videos and folders of them, and write the new folder `out`.

    An input that cannot be read does not stop the rest: its row has an `error`. Raises a LizardsegError, and writes
    nothing, if an option is bad or no input can be read.
    """
    started, out = time.monotonic(), Path(out)
    check_options(threshold)
    require_unused(out)
    searcher = BoxSearcher(cast(Detector, load_model(model, Detector.kind)), threshold)
    paths = find_media([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    names = distinct_names(paths)
    with atomic(out.resolve()) as draft, ThreadPoolExecutor(cores()) as threads:
        watcher = _Watcher(searcher, threads, draft, draw)
        jobs = list(zip(paths, names, _drawn_names(names), strict=True))
        videos = [job for job in jobs if job[0].suffix.lower() in VIDEO_SUFFIXES]
        pictures = [job for job in jobs if job[0].suffix.lower() not in VIDEO_SUFFIXES]
        seen = _in_order(threads, lambda job: watcher.watch(*job), pictures)
        outcomes = [*tqdm(seen, "pictures", len(pictures), leave=False, disable=None if pictures else True)]
        outcomes += [watcher.watch(*job) for job in videos]
        items, rows = [item for item, _ in outcomes], [row for _, own in outcomes for row in own]
        if not any(item["frames"] for item in items):
            raise ImageError(items[0]["error"])
        write_table(draft / "detections.csv", COLUMNS, [list(row.values()) for row in rows])
        summary = {"count": len(rows), "classes": Counter(row["class"] for row in rows), "inputs": items}
        write_json(
            draft / "summary.json", {"format_version": FORMAT_VERSION, "threshold": searcher.threshold, **summary}
        )
    for item in items:
        if item["error"]:
            log.warning("Not searched in full: %s", item["error"])
    return Sightings(out, rows, items, time.monotonic() - started)


def _drawn_names(names: Sequence[str]) -> list[str]:
    """For each input, a file name that no other has in any letter case."""
    stems = safe_stems(map(without_suffix, names))
    suffixes = (".mp4" if Path(name).suffix.lower() in VIDEO_SUFFIXES else ".jpg" for name in names)
    return [stem + suffix for stem, suffix in zip(stems, suffixes, strict=True)]


def _in_order(threads: ThreadPoolExecutor, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """As `threads.map`, but only a few items ahead, so that a long video is never in memory."""
    ahead: deque[Future[U]] = deque()
    for item in items:
        ahead.append(threads.submit(work, item))
        if len(ahead) > 2 * cores():
            yield ahead.popleft().result()
    yield from (job.result() for job in ahead)


@dataclass(frozen=True)
class _Watcher:
    searcher: BoxSearcher
    threads: ThreadPoolExecutor
    folder: Path
    draw: bool

    def watch(self, path: Path, name: str, drawn_name: str) -> tuple[Row, list[Row]]:
        """An input's summary, and its detections. What was found before an error is kept."""
        drawn, rows, frames, error = Path("drawn", drawn_name), [], 0, None
        look = self._video if path.suffix.lower() in VIDEO_SUFFIXES else self._picture
        try:
            for time_s, found in look(path, self.folder / drawn):
                place = (name, None if time_s is None else frames, time_s)
                rows += [dict(zip(COLUMNS, (*place, *self._cells(one)), strict=True)) for one in found]
                frames += 1
        except (LizardsegError, OSError) as problem:
            error = str(problem)
        item = {"image": name, "frames": frames, "count": len(rows), "error": error}
        return {**item, "drawn": drawn.as_posix() if self.draw and frames else None}, rows

    def _cells(self, found: Detection) -> list[float | str]:
        x, y, *box = (round(float(value), 2) for value in (found.x, found.y, *found.box))
        return [x, y, round(found.score, 6), self.searcher.model.classes[found.label], *box]

    def _sure(self, found: Iterable[Detection]) -> list[Detection]:
        return [one for one in found if one.score >= self.searcher.threshold]

    def _picture(self, path: Path, drawn: Path) -> Iterator[tuple[float | None, list[Detection]]]:
        searcher = self.searcher
        with Raster(path) as raster:
            parts = [search(raster) for search in plan_searches(searcher, raster, raster.pixel_size_m)]
            found = self._sure(join_blocks(searcher.model, parts))
            if self.draw:
                scale = min(DRAWN_PX / max(raster.width, raster.height), 1)
                rgb = raster.read(size=(math.ceil(raster.width * scale), math.ceil(raster.height * scale))).rgb.copy()
                write_picture(
                    drawn, draw_boxes(rgb, [d.placed(0, 0, scale, scale) for d in found], searcher.model.classes)
                )
        yield None, found

    def _video(self, path: Path, drawn: Path) -> Iterator[tuple[float | None, list[Detection]]]:
        def look(frame: tuple[float, np.ndarray]) -> tuple[float, np.ndarray, list[Detection]]:
            return *frame, self._sure(self.searcher.frame(frame[1]))

        with closing(Video(path)) as video:
            seen = _in_order(self.threads, look, video.frames())
            for time_s, rgb, found in tqdm(seen, path.name, video.length or None, leave=False, disable=None):
                if self.draw:
                    video.copy_to(drawn, draw_boxes(rgb, found, self.searcher.model.classes))
                yield time_s, found
            video.check_finished()
