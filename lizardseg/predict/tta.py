"""Test-time augmentation (TTA): a network's logits averaged over rotations and mirrors."""

from collections.abc import Sequence

import cv2
import numpy as np

from lizardseg.predict.runtime import Maps, Network

View = tuple[int, int, int]  # whether to transpose, flip the rows and flip the columns
# The first four are the rotations, starting with none.
VIEWS = [(0, 0, 0), (1, 1, 0), (0, 1, 1), (1, 0, 1), (0, 0, 1), (1, 0, 0), (0, 1, 0), (1, 1, 1)]
OPENCV_PIXEL_BYTES = 4  # it turns pixels of up to this size, several times as fast as NumPy


def _turned(picture: np.ndarray, view: View) -> np.ndarray:
    transpose, rows, columns = view
    if picture[0, 0].nbytes > OPENCV_PIXEL_BYTES:
        return np.flip(picture.swapaxes(0, 1) if transpose else picture, (0,) * rows + (1,) * columns)
    turned = cv2.transpose(picture) if transpose else picture
    return np.atleast_3d(cv2.flip(turned, -1 if rows and columns else columns) if rows or columns else turned)


def batch_tta(network: Network, pictures: Sequence[np.ndarray], views: Sequence[View] = VIEWS) -> Maps:
    """For (H, W, C) pictures, a batch of mean logits over some rotations and mirrors, each turned back."""
    totals: Maps = {}
    for view in views:
        transpose, rows, columns = view
        turned = [_turned(picture, view) for picture in pictures]
        for name, values in network(np.stack(turned) if len(turned) > 1 else turned[0][None]).items():
            back = values[:, :: -1 if rows else 1, :: -1 if columns else 1]
            back = back.swapaxes(1, 2) if transpose else back
            if transpose and name == "centres":
                back = back[..., [0, 2, 1, *range(3, back.shape[-1])]]  # width and height change places
            totals[name] = totals[name] + back if name in totals else back
    return {name: total / len(views) for name, total in totals.items()}


def mean_of_views(network: Network, picture: np.ndarray, views: Sequence[View] = VIEWS) -> Maps:
    return {name: batch[0] for name, batch in batch_tta(network, [picture], views).items()}


def look(network: Network, picture: np.ndarray) -> Maps:
    return {name: batch[0] for name, batch in network(picture[None]).items()}
