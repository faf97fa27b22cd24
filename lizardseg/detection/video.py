"""Videos: finding, reading and copying them; and boxes drawn on a picture."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from lizardseg.errors import ConfigError, ImageError, OutputError
from lizardseg.files import PathLike
from lizardseg.imagery import find_images
from lizardseg.imagery.discovery import is_picture, walk
from lizardseg.imagery.formats import VIDEO_SUFFIXES
from lizardseg.predict.detection import Detection

COMPLETE = 0.9  # a file's stated length is often an estimate, so only a video that ends before this share is cut short
_COLOURS = [(255, 225, 0), (0, 230, 255), (255, 120, 220), (110, 255, 110), (255, 150, 60), (180, 170, 255)]


def find_media(inputs: Iterable[PathLike]) -> list[Path]:
    """As `find_images`, and videos too."""
    found: dict[Path, Path] = {}
    for given in map(Path, inputs):
        files = list(walk(given)) if given.is_dir() else []
        videos = [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES]
        paths = find_images([given]) if not videos or any(map(is_picture, files)) else []
        found = {path.resolve(): path for path in (*paths, *videos)} | found
    if not found:
        raise ConfigError("no inputs were given; name a picture, a video or a folder of them")
    return sorted(found.values())


class Video:
    """An open video. `length` is the number of frames that it claims, or 0."""

    def __init__(self, path: Path) -> None:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # its complaints become one ImageError
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self._path, self._read = path, 0
        self._capture = cv2.VideoCapture(os.fsencode(path.absolute()), cv2.CAP_FFMPEG)
        self._writer: cv2.VideoWriter | None = None
        self._rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def frames(self) -> Iterator[tuple[float, np.ndarray]]:
        """Each frame's time in seconds, and its RGB, upright."""
        while (bgr := self._capture.read()[1]) is not None:
            self._read += 1
            yield round(self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 3), cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)

    def check_finished(self) -> None:
        """Raise ImageError if `frames` gave none, or far fewer than the file claims."""
        if not self._read:
            raise ImageError(f"{self._path}: damaged, or not a video that can be decoded; convert it to H.264 .mp4")
        if self._read < COMPLETE * self.length - 1:
            raise ImageError(f"{self._path}: ends after {self._read} of its {self.length} frames; copy it again")

    def copy_to(self, path: Path, rgb: np.ndarray) -> None:
        """Add a frame to an .mp4 at this video's rate."""
        if self._writer is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            codec, rate = cv2.VideoWriter.fourcc(*"mp4v"), round(self._rate, 2) if 0 < self._rate < 600 else 25
            self._writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, rate, rgb.shape[1::-1])
        if not self._writer.isOpened():
            raise OutputError(f"{self._path}: its copy with boxes cannot be written; pass --no-draw")
        self._writer.write(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._capture.release()
        if self._writer is not None:
            self._writer.release()


def draw_boxes(rgb: np.ndarray, found: Sequence[Detection], classes: Sequence[str]) -> np.ndarray:
    """Draw on `rgb`, and return it. A box that is wide enough gets its class and score."""
    size = min(max(max(rgb.shape[:2]) / 1400, 0.4), 1.5)
    for one in reversed(found):
        (x0, y0, x1, y1), colour = np.rint(one.box).astype(int).tolist(), _COLOURS[one.label % len(_COLOURS)]
        cv2.rectangle(rgb, (x0, y0), (x1, y1), colour, round(1 + 2 * size))
        name = unicodedata.normalize("NFKD", classes[one.label]).encode("ascii", "ignore").decode()[:30]
        text = f"{name} {one.score:.2f}"
        (width, height), below = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, 1)
        if width < 3 * (x1 - x0):
            top = max(y0 - height - below, 0)
            cv2.rectangle(rgb, (x0, top), (x0 + width, top + height + below), colour, cv2.FILLED)
            cv2.putText(rgb, text, (x0, top + height + 1), cv2.FONT_HERSHEY_SIMPLEX, size, (0, 0, 0), 1, cv2.LINE_AA)
    return rgb
