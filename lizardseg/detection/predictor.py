"""`Predictor`: a trained model's animals in pictures that are in memory."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lizardseg.errors import ImageError, check_options
from lizardseg.files import PathLike
from lizardseg.imagery import Pixels
from lizardseg.labels import LabelledImage
from lizardseg.models.folder import Model, load_model
from lizardseg.predict.blocks import make_searcher, working_size
from lizardseg.predict.detecting import BoxSearcher
from lizardseg.predict.detection import Detection
from lizardseg.predict.suitability import require_suitable

_NAME = Path("picture")  # in messages


@dataclass(frozen=True)
class Animal:
    """In the picture's pixels. `box` is (x0, y0, x1, y1). `outline` is a (K, 2) ring, if the model draws any."""

    x_px: float
    y_px: float
    score: float
    label: str
    box: tuple[float, float, float, float]
    outline: np.ndarray | None


class Predictor:
    """A counter's or a detector's compiled networks, for any number of pictures and threads.

    `threshold` replaces the model's. Raises a LizardsegError for bad input.
    """

    def __init__(self, model: PathLike | Model, threshold: float | None = None) -> None:
        check_options(threshold)
        self.model = load_model(model)
        self._searcher = make_searcher(self.model, threshold)

    def detect(self, picture: np.ndarray, gsd_mm: float | None = None, any_scale: bool = False) -> list[Animal]:
        """What `count` would count in (H, W, 3) RGB uint8, or in RGBA where it is not transparent; surest first.

        Without `gsd_mm`, the picture is taken to be at the model's resolution. `any_scale` is as in `count`.
        """
        check_options(gsd_mm=gsd_mm)
        picture, model, searcher = np.asarray(picture), self.model, self._searcher
        if picture.dtype != np.uint8 or picture.shape[2:] not in ((3,), (4,)) or not picture.size:
            raise ImageError(f"picture must be (H, W, 3) RGB or RGBA uint8, got {picture.shape} {picture.dtype}")
        pixel_size_m = (gsd_mm / 1000,) * 2 if gsd_mm else None
        if not any_scale:
            require_suitable(model, _NAME, pixel_size_m)
        if isinstance(searcher, BoxSearcher) and searcher.whole:
            found = searcher.frame(np.ascontiguousarray(picture[..., :3]))
        else:
            height, width = picture.shape[:2]
            size = working_size(LabelledImage(_NAME, width, height, ()), pixel_size_m, model.gsd_m, model.search_scale)
            seen = searcher.search(_resampled(picture, size)).detections
            found = [one.placed(0, 0, width / size[0], height / size[1]) for one in seen]
        return [
            self._animal(one) for one in sorted(found, key=lambda one: -one.score) if one.score >= searcher.threshold
        ]

    def _animal(self, found: Detection) -> Animal:
        outline = found.outline if self.model.outlines else None
        return Animal(found.x, found.y, found.score, self.model.classes[found.label], found.box, outline)


def _resampled(picture: np.ndarray, size: tuple[int, int]) -> Pixels:
    if size != picture.shape[1::-1]:
        picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA if size[1] < len(picture) else cv2.INTER_CUBIC)
    return Pixels(np.ascontiguousarray(picture[..., :3]), picture[..., 3] > 0 if picture.shape[2] == 4 else None)
