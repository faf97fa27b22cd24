"""Cutting animals out of photos with networks: a trained DeepLabv3+, or Segment Anything."""

from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from lizardseg.compose.extract import Click, Prompt, box_around, part_at
from lizardseg.files import PathLike
from lizardseg.imagery import Window
from lizardseg.models.folder import damaged, read_description
from lizardseg.predict.blending import cut
from lizardseg.predict.foundation.dino import CHANNELS, Dino
from lizardseg.predict.foundation.sam import GuidedSam, Sam
from lizardseg.predict.runtime import openvino_network

MARGIN = 0.1  # context on each side of a box, as a share of its size
SAM = "sam"


class MaskNetwork(Protocol):
    def locate(self, rgb: np.ndarray, click: Click | None) -> np.ndarray:
        """A rough (H, W) bool mask of the clicked animal, or of the photo's subject."""

    def logits(self, rgb: np.ndarray, box: Window, area: Window) -> np.ndarray:
        """For each pixel of `area`, which lies within the photo and the box's margin: is it the boxed animal's?"""


class DeepLab:
    """A trained segmenter's network, which looks at squares of `side_px`."""

    def __init__(self, folder: Path, side_px: int) -> None:
        self._network, self._side = openvino_network(folder / "segmenter.onnx"), side_px

    def locate(self, rgb: np.ndarray, click: Click | None) -> np.ndarray:
        mask = self._look(rgb) > 0
        return mask if click is None else part_at(mask, click)

    def logits(self, rgb: np.ndarray, box: Window, area: Window) -> np.ndarray:
        window = _with_margin(box)
        return self._look(cut(rgb, window))[area.within(window)]

    def _look(self, rgb: np.ndarray) -> np.ndarray:
        smooth = cv2.INTER_AREA if min(rgb.shape[:2]) > self._side else cv2.INTER_LINEAR
        square = cv2.resize(rgb, (self._side, self._side), interpolation=smooth)
        plain, mirrored = self._network(np.stack([square, square[:, ::-1]]))["mask"]
        return cv2.resize((plain + mirrored[:, ::-1]) / 2, rgb.shape[1::-1])


class Segmenter:
    """A network as a `Segment`. With no box it first finds one, and then looks closely."""

    def __init__(self, network: MaskNetwork) -> None:
        self.network = network

    def __call__(self, rgb: np.ndarray, prompt: Prompt) -> np.ndarray:
        height, width = rgb.shape[:2]
        mask = np.zeros((height, width), bool)
        if isinstance(prompt, Window):
            box = area = prompt.clipped(width, height)
        else:
            box = box_around(self.network.locate(rgb, prompt))
            area = _with_margin(box).clipped(width, height)
        if box.width > 1 and box.height > 1:
            mask[area.slices] = self.network.logits(rgb, box, area) > 0
        return mask


def _with_margin(box: Window) -> Window:
    dx, dy = round(MARGIN * box.width), round(MARGIN * box.height)
    return Window(box.x0 - dx, box.y0 - dy, box.x1 + dx, box.y1 + dy)


def load_segmenter(source: PathLike) -> Segmenter:
    """A trained segmenter's folder, or `sam` if no such folder has that name. Raises ModelError."""
    if str(source).lower() == SAM and not (Path(source) / "model.json").exists():
        return Segmenter(Sam())
    stored = read_description(source, "segmenter")
    if "probe" in stored:
        probe = stored["probe"]
        if not isinstance(probe, list) or [type(value) for value in probe] != [float] * (CHANNELS + 1):
            raise damaged(source, "probe", f"must be {CHANNELS + 1} numbers, got {probe!r:.80}")
        return Segmenter(GuidedSam(Sam(), Dino(), np.array(probe)))
    side_px = stored.get("side_px")
    if not isinstance(side_px, int) or side_px <= 0 or side_px % 16:
        raise damaged(source, "side_px", f"must be a multiple of 16, got {side_px!r:.80}")
    return Segmenter(DeepLab(Path(source), side_px))
