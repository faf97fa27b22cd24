"""Running a trained segmenter on photos."""

from pathlib import Path

import cv2
import numpy as np

from lizardseg.files import PathLike
from lizardseg.imagery import Window
from lizardseg.models.folder import damaged, read_description
from lizardseg.predict.blending import cut
from lizardseg.predict.runtime import openvino_network

MARGIN = 0.1  # context on each side of a box, as a share of its size


class Segmenter:
    """Call it with RGB and perhaps a box, for an (H, W) bool mask. It looks at squares of `side_px`."""

    def __init__(self, folder: Path, side_px: int) -> None:
        self._network, self._side = openvino_network(folder / "segmenter.onnx"), side_px

    def __call__(self, rgb: np.ndarray, box: Window | None) -> np.ndarray:
        height, width = rgb.shape[:2]
        mask = np.zeros((height, width), bool)
        if box is None:  # find the animal in the whole photo, then look closely
            x, y, w, h = cv2.boundingRect((self._logits(rgb) > 0).astype(np.uint8))
            found = Window(x, y, x + w, y + h)
            box, keep = found, _with_margin(found).clipped(width, height)
        else:
            keep = box
        if box.width > 1 and box.height > 1:
            window = _with_margin(box)
            mask[keep.slices] = self._logits(cut(rgb, window))[keep.moved(-window.x0, -window.y0).slices] > 0
        return mask

    def _logits(self, rgb: np.ndarray) -> np.ndarray:
        smooth = cv2.INTER_AREA if min(rgb.shape[:2]) > self._side else cv2.INTER_LINEAR
        square = cv2.resize(rgb, (self._side, self._side), interpolation=smooth)
        plain, mirrored = self._network(np.stack([square, square[:, ::-1]]))["mask"]
        return cv2.resize((plain + mirrored[:, ::-1]) / 2, rgb.shape[1::-1])


def _with_margin(box: Window) -> Window:
    dx, dy = round(MARGIN * box.width), round(MARGIN * box.height)
    return Window(box.x0 - dx, box.y0 - dy, box.x1 + dx, box.y1 + dy)


def load_segmenter(folder: PathLike) -> Segmenter:
    side_px = read_description(folder, "segmenter").get("side_px")
    if not isinstance(side_px, int) or side_px <= 0 or side_px % 16:
        raise damaged(folder, "side_px", f"must be a multiple of 16, got {side_px!r:.80}")
    return Segmenter(Path(folder), side_px)
