"""What a network should answer for a sample. A value of -1 asks for no answer."""

import numpy as np

from lizardseg.data.cache import ELLIPSE, MAX_CLASSES, NEAR_ANIMAL, OUTLINE, UNKNOWN
from lizardseg.models.folder import SIZE_UNIT_PX

SPREAD = 0.15  # the heat's standard deviation, as a share of the box's side
PLATEAU = 1.25  # heat is clipped at 1, so that being unsure of the exact centre does not lower an animal's score


def mask_table(classes: int, outlines_only: bool) -> np.ndarray:
    """A row of mask targets for each value of a kind map: one channel of true outlines, or one for each class."""
    table = np.zeros((256, 1 if outlines_only else classes), np.int8)
    if outlines_only:
        table[OUTLINE : OUTLINE + MAX_CLASSES], table[ELLIPSE : NEAR_ANIMAL + 1] = 1, -1
    else:
        table[OUTLINE : OUTLINE + classes] = table[ELLIPSE : ELLIPSE + classes] = np.eye(classes)
    table[UNKNOWN:] = -1
    return table


def centre_targets(boxes: np.ndarray, labels: np.ndarray, kinds: np.ndarray, stride: int, classes: int) -> np.ndarray:
    """(h, w, 3 + classes): heat, then the log size and the class of the animal that is hottest at each cell."""
    cells = len(kinds) // stride
    target = np.zeros((cells, cells, 3 + classes), np.float32)
    if len(boxes):
        sizes, axis = np.maximum(boxes[:, 2:] - boxes[:, :2], 2), (np.arange(cells) + 0.5) * stride
        spread = np.maximum(SPREAD * (0.7 * sizes + 0.3 * sizes.mean(1, keepdims=True)), 0.6 * stride)
        bells = np.exp(-0.5 * ((axis - ((boxes[:, :2] + boxes[:, 2:]) / 2)[..., None]) / spread[..., None]) ** 2)
        # The cell nearest to a centre is fully hot, or a small animal's score would depend on where it met the grid.
        bells /= np.maximum(bells.max(2), np.exp(-0.5 * (stride / 2 / spread) ** 2))[..., None]
        heats = bells[:, 1, :, None] * bells[:, 0, None, :]
        target[..., 0] = np.minimum(PLATEAU * heats.max(0), 1)
        target[..., 1:] = np.hstack([np.log(sizes / SIZE_UNIT_PX), np.eye(classes)[labels]])[heats.argmax(0)]
    target[kinds[stride // 2 :: stride, stride // 2 :: stride] >= UNKNOWN, 0] = -1
    return target
