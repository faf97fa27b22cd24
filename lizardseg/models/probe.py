"""The frozen encoder's features, and a linear probe on them as a second look.

Cell i of a level at stride s is centred on pixel s·i, since that is how the encoder pads.
"""

import keras
import numpy as np
from keras import layers

from lizardseg.models.blocks import picture_input
from lizardseg.models.encoder import Weights
from lizardseg.models.folder import SIZE_UNIT_PX
from lizardseg.models.resnet import resnet

LEVELS = {"fine": 4, "middle": 8, "coarse": 16}  # and their strides
CENTRES_STRIDE = 4


def build_feature_extractor(weights: Weights) -> keras.Model:
    """From pictures to the features of each of the `LEVELS`."""
    picture = picture_input()
    _, *features = resnet(picture, weights, frozen=len(LEVELS))
    return keras.Model(picture, dict(zip(LEVELS, features, strict=True)), name="features")


def build_probe_look(weights: Weights, kernel: np.ndarray, bias: np.ndarray, length_px: float) -> keras.Model:
    """A second look whose `centres` are a linear function of the features, with every box `length_px` square.

    `kernel` has a row for each feature, level by level, and a column for the heat and then for each class.
    """
    extractor = build_feature_extractor(weights)
    kernel = np.insert(kernel, [1, 1], 0, axis=1).astype(np.float32)
    bias = np.insert(bias, [1, 1], np.log(length_px / SIZE_UNIT_PX)).astype(np.float32)
    channels, first_row, maps = len(bias), 0, []
    for name, stride in LEVELS.items():
        features = extractor.output[name]
        rows = kernel[first_row : first_row + features.shape[-1]]
        first_row += len(rows)
        weigh = layers.Conv2D(channels, 1)
        x = weigh(features)
        weigh.set_weights([rows[None, None], bias / len(LEVELS)])
        maps.append(_onto_centres_grid(x, stride))
    total = layers.Add()([layers.Add()(maps[:2]), maps[2]])
    return keras.Model(extractor.input, {"centres": total}, name="second")


def _onto_centres_grid(x: keras.KerasTensor, stride: int) -> keras.KerasTensor:
    """Interpolate a level at the middles of the output's cells. The finest is also smoothed, as the probe saw it."""
    factor, channels = stride // CENTRES_STRIDE, x.shape[-1]
    size, reach = 5 * factor, max(factor, 2)
    # Tap t of an input cell lands t - 2 * factor output cells from it, and an output cell's middle is 1.5 px further.
    offsets = np.arange(size) - 2 * factor + (CENTRES_STRIDE - 1) / 2 / CENTRES_STRIDE
    tent = np.maximum(1 - np.abs(offsets) / reach, 0) * factor / reach
    spread = layers.Conv2DTranspose(channels, size, factor, "same", use_bias=False)
    x = spread(x)
    spread.set_weights([np.outer(tent, tent)[..., None, None] * np.eye(channels)])
    return x
