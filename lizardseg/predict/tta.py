"""Test-time augmentation (TTA): a network's logits averaged over rotations and mirrors."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from lizardseg.predict.runtime import Maps, Network

# Each is (transpose, flip rows, flip columns). The first four are the rotations, starting with none.
VIEWS = [(0, 0, 0), (1, 1, 0), (0, 1, 1), (1, 0, 1), (0, 0, 1), (1, 0, 0), (0, 1, 0), (1, 1, 1)]


def progressive_tta(network: Network, picture: np.ndarray) -> Iterator[Maps]:
    """Mean logits over the first one, two, four and all eight rotations and mirrors of a square picture."""
    totals: dict[str, Any] = {}
    for count, (transpose, rows, columns) in enumerate(VIEWS, 1):
        flip = (slice(None, None, -1 if rows else 1), slice(None, None, -1 if columns else 1))
        turned = cv2.transpose(picture) if transpose else picture
        if rows or columns:
            turned = cv2.flip(turned, -1 if rows and columns else int(columns))
        for name, batch in network(turned[None]).items():
            back = batch[0][flip].swapaxes(0, 1) if transpose else batch[0][flip]
            if transpose and name == "centres":
                back = back[..., [0, 2, 1, *range(3, back.shape[-1])]]  # width and height change places
            totals[name] = totals.get(name, 0) + back
        if count.bit_count() == 1:
            yield {name: total / count for name, total in totals.items()}


def full_tta(network: Network, picture: np.ndarray) -> Maps:
    return list(progressive_tta(network, picture))[-1]


def look(network: Network, picture: np.ndarray) -> Maps:
    return {name: batch[0] for name, batch in network(picture[None]).items()}
