"""Test-time augmentation (TTA): a network's logits averaged over rotations and mirrors."""

from collections.abc import Sequence

import cv2
import numpy as np

from lizardseg.predict.runtime import Maps, Network

View = tuple[int, int, int]  # whether to transpose, flip the rows and flip the columns
# The first four are the rotations, starting with none.
VIEWS = [(0, 0, 0), (1, 1, 0), (0, 1, 1), (1, 0, 1), (0, 0, 1), (1, 0, 0), (0, 1, 0), (1, 1, 1)]


def mean_of_views(network: Network, picture: np.ndarray, views: Sequence[View]) -> Maps:
    """Mean logits over some rotations and mirrors of a picture, each turned back."""
    totals: Maps = {}
    for transpose, rows, columns in views:
        flip = (slice(None, None, -1 if rows else 1), slice(None, None, -1 if columns else 1))
        turned = cv2.transpose(picture) if transpose else picture
        if rows or columns:
            turned = cv2.flip(turned, -1 if rows and columns else int(columns))
        for name, values in look(network, turned).items():
            back = values[flip].swapaxes(0, 1) if transpose else values[flip]
            if transpose and name == "centres":
                back = back[..., [0, 2, 1, *range(3, back.shape[-1])]]  # width and height change places
            totals[name] = totals[name] + back if name in totals else back
    return {name: total / len(views) for name, total in totals.items()}


def full_tta(network: Network, picture: np.ndarray) -> Maps:
    return mean_of_views(network, picture, VIEWS)


def look(network: Network, picture: np.ndarray) -> Maps:
    return {name: batch[0] for name, batch in network(picture[None]).items()}
