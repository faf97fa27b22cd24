"""DeepLabv3+ on ResNet-18, which cuts animals out of photos."""

import keras
from keras import layers

from lizardseg.models.blocks import conv, picture_input
from lizardseg.models.encoder import Weights
from lizardseg.models.resnet import resnet

# The published rates are 6, 12 and 18 on pictures of 513 px; these keep their reach on pictures a third of that size.
ATROUS_RATES = (2, 4, 6)


def build_deeplab(weights: Weights | None, filters: int) -> keras.Model:
    """Pictures to `mask`, one channel of logits at full size. `filters` is the base width when there are no weights."""
    picture = picture_input()
    _, fine, _, _, coarse = resnet(picture, weights, filters, stages=4)
    width = 2 * fine.shape[-1]
    x = conv(coarse, width, 1)
    branches = layers.Concatenate()([x, *(conv(x, width // 2, rate=rate) for rate in ATROUS_RATES)])
    # Adding the picture-level branch is the same as tiling it, joining it to the others and projecting.
    whole = conv(
        conv(layers.GlobalAveragePooling2D(keepdims=True)(coarse), width, 1, norm=False),
        width,
        1,
        norm=False,
        relu=False,
    )
    x = layers.SpatialDropout2D(0.0)(layers.ReLU()(layers.Add()([conv(branches, width, 1, relu=False), whole])))
    x = layers.UpSampling2D(4, interpolation="bilinear")(conv(x, width // 2, 1))
    x = conv(conv(layers.Concatenate()([x, conv(fine, width // 4, 1)]), width // 2), width // 2)
    logits = conv(x, 1, 1, norm=False, relu=False, initializer="zeros")
    return keras.Model(
        picture, {"mask": layers.UpSampling2D(4, interpolation="bilinear", name="mask")(logits)}, name="segmenter"
    )
