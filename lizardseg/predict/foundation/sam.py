"""Cutting out an animal with Segment Anything, alone or guided by a linear probe on DINOv2's features.

SAM draws sharp edges but does not know the animal: it leaves off legs and tails, or takes the branch instead. The probe
knows the animal but sees only coarse patches. The sum of their logits is better than either.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

import cv2
import numpy as np

from lizardseg.compose.extract import Click, part_at
from lizardseg.errors import LabelError
from lizardseg.imagery import Window
from lizardseg.models.hub import load_weights
from lizardseg.predict.foundation import sam_graphs as graphs
from lizardseg.predict.foundation.dino import Dino
from lizardseg.predict.foundation.layers import Compiled, squeezed

REPOSITORY = "facebook/sam2.1-hiera-tiny"
SIDE_PX = 512  # half of the published side: on a view of one animal it does as well, in a fifth of the time
CONTEXT = 0.1  # around a box, as a share of its longer side
PLAUSIBLE = 0.5  # a reading of a click needs this share of the best one's quality
GUIDE_LOGITS = 4.0  # what the probe adds where it is sure of the animal, and takes off where it is sure of ground
T = TypeVar("T")


def view_of(box: Window, rgb: np.ndarray) -> Window:
    """The part of the photo that the networks see for a box."""
    return box.grown(round(CONTEXT * max(box.width, box.height))).clipped(*rgb.shape[1::-1])


class _Remembered(Generic[T]):
    """An encoder that keeps its last answers, so that the clicks on one photo share its encoding."""

    KEPT = 3

    def __init__(self, encode: Callable[[np.ndarray], T]) -> None:
        self._encode, self._answers = encode, dict[int, T]()

    def __call__(self, rgb: np.ndarray) -> T:
        key = hash((rgb.shape, rgb.tobytes()))
        self._answers[key] = self._answers.pop(key) if key in self._answers else self._encode(rgb)
        if len(self._answers) > self.KEPT:
            del self._answers[next(iter(self._answers))]
        return self._answers[key]


class Sam:
    """A `MaskNetwork` that needs no training. Its weights are downloaded on first use."""

    def __init__(self) -> None:
        self._weights = load_weights(REPOSITORY, "Segment Anything", 156)
        encoder = graphs.build_encoder(self._weights, SIDE_PX)
        self._encode = _Remembered(lambda rgb: encoder(squeezed(rgb, SIDE_PX)))
        self._decoders: dict[int, Compiled] = {}

    def locate(self, rgb: np.ndarray, click: Click | None) -> np.ndarray:
        if click is None:
            raise LabelError(
                "--segmenter sam needs a box or a point on each animal; for photos with no labels, "
                "make a segmenter with `lizardseg segmenter train`"
            )
        return part_at(max((logits > 0 for logits in self.readings(rgb, click)), key=np.count_nonzero), click)

    def readings(self, rgb: np.ndarray, click: Click) -> list[np.ndarray]:
        """(H, W) logits for each thing that a click could mean, such as a spot, a head and a whole animal."""
        masks, qualities = (part[1:] for part in self._decode(rgb, np.array([click]) + 0.5, [graphs.CLICK]))
        return [cv2.resize(mask, rgb.shape[1::-1]) for mask in masks[qualities >= PLAUSIBLE * qualities.max()]]

    def logits(self, rgb: np.ndarray, box: Window, area: Window) -> np.ndarray:
        view = view_of(box, rgb)
        corners = np.reshape(box.moved(-view.x0, -view.y0), (2, 2))
        masks, _ = self._decode(rgb[view.slices], corners, [graphs.TOP_LEFT, graphs.BOTTOM_RIGHT])
        return cv2.resize(masks[0], (view.width, view.height))[area.within(view)]

    def _decode(self, rgb: np.ndarray, places_px: np.ndarray, kinds: list[int]) -> tuple[np.ndarray, ...]:
        features = self._encode(rgb)
        if len(kinds) not in self._decoders:
            self._decoders[len(kinds)] = graphs.build_decoder(self._weights, [f.shape for f in features], len(kinds))
        tokens = graphs.prompt_tokens(self._weights, places_px / rgb.shape[1::-1], kinds)
        return self._decoders[len(kinds)](*features, tokens)


class GuidedSam:
    """A `MaskNetwork`. `probe` is a weight for each of DINOv2's features, then a bias: 1 is animal and -1 ground."""

    def __init__(self, sam: Sam, dino: Dino, probe: np.ndarray) -> None:
        self._sam, self._features, self._probe = sam, _Remembered(dino), probe.astype(np.float32)

    def locate(self, rgb: np.ndarray, click: Click | None) -> np.ndarray:
        guide = self._guide(rgb)
        if click is None:
            return guide > 0
        # The probe alone would join animals that touch. It chooses among SAM's readings of the click, and mends that.
        reading = max(self._sam.readings(rgb, click), key=lambda logits: guide[logits > 0].sum())
        return part_at(reading + guide > 0, click)

    def logits(self, rgb: np.ndarray, box: Window, area: Window) -> np.ndarray:
        view = view_of(box, rgb)
        return self._sam.logits(rgb, box, area) + self._guide(rgb[view.slices])[area.within(view)]

    def _guide(self, rgb: np.ndarray) -> np.ndarray:
        cells = self._features(rgb) @ self._probe[:-1] + self._probe[-1]
        return cv2.resize(GUIDE_LOGITS * cells, rgb.shape[1::-1], interpolation=cv2.INTER_CUBIC)
