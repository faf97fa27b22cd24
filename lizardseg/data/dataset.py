"""The generator's batches as a Keras data set."""

import math
import multiprocessing
from typing import Any

import cv2
import keras
import numpy as np

from lizardseg.config import Stage
from lizardseg.data.generator import NO_SITES, Generator

LEAST_BATCHES = {"training": 100, "validation": 8}


class CropDataset(keras.utils.PyDataset):
    """Batches of (N, side, side, 3) uint8 RGB and their targets: masks or, if `named`, a dict by `strides`.

    Masks are (N, side, side, classes) int8: 1 on an animal, 0 on ground and -1 where the labels say nothing. A batch
    depends only on the `seed`, its index and, unless the data set is `fixed`, the epoch; so workers change nothing.
    `stage` gives the content filter and the share of samples that are placed on an animal. Its length is one copy of
    the data, up to `most` batches. With `workers` above 1, so many processes make the batches.
    """

    def __init__(
        self,
        generator: Generator,
        stage: Stage,
        shape: tuple[int, int],
        strides: dict[str, int],
        seed: int,
        *,
        fixed: bool = False,
        named: bool = False,
        workers: int = 1,
        most: float = math.inf,
    ) -> None:
        super().__init__(workers=workers, use_multiprocessing=workers > 1, max_queue_size=max(10, 2 * workers))
        self.generator, self.stage, self.classes = generator, stage, tuple(generator.classes)
        self._shape, self._strides, self._seed, self._fixed, self._named = shape, strides, seed, fixed, named
        self._epoch = 0
        least = LEAST_BATCHES["validation" if fixed else "training"]
        self._length = max(math.ceil(min(self.batches_in_a_copy(stage), most)), least)

    def batches_in_a_copy(self, stage: Stage) -> float:
        count, side_px = self._shape
        return self.generator.size(stage, side_px) / count

    def batch(self, rng: np.random.Generator, stage: Stage) -> tuple[np.ndarray, Any]:
        pictures, targets = self.generator.batch(rng, stage, self._shape, self._strides, NO_SITES)
        return pictures, targets if self._named else targets["mask"]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[np.ndarray, Any]:
        if multiprocessing.parent_process():
            cv2.setNumThreads(0)  # each worker has a core, and no more
        return self.batch(np.random.default_rng([self._seed, self._epoch, range(len(self))[index]]), self.stage)

    def on_epoch_end(self) -> None:
        self._epoch += not self._fixed
