"""The U-Nets: the paper's, the fast first look and the second look.

Each maps pictures to a dict of logits. `centres` is at a fraction of the picture's size: the centre heat map, the log
of the box's width and height over `SIZE_UNIT_PX`, and one channel for each class. `mask` is at full size: one channel
beside `centres`, and one for each class in the paper's network, which has no `centres`.
"""

import keras
import numpy as np
from keras import KerasTensor as Tensor
from keras import layers

from lizardseg.config import Config, Network
from lizardseg.models.blocks import batch_norm, conv, merge_up, picture_input, unfold
from lizardseg.models.encoder import Weights
from lizardseg.models.resnet import resnet

LEAST_BOTTLENECK_WIDTH = 4


def build_unet(config: Config, classes: int, outlines: bool = True) -> keras.Model:
    """The network that looks at every pixel, in the config's preset. Without `outlines`, `fast` has no mask."""
    picture = picture_input()
    if config.preset == "paper":
        return keras.Model(picture, _paper(picture, config.model, classes), name="first")
    return keras.Model(picture, _fast(picture, config.model, classes, outlines), name="first")


def build_second_look(config: Config, classes: int, outlines: bool, weights: Weights | None) -> keras.Model:
    """A U-Net on three stages of ResNet-18, with `centres` at stride 4."""
    picture = picture_input()
    stem, fine, middle, coarse = resnet(picture, weights, config.second_look.filters)
    width = min(fine.shape[-1], 32)
    x = layers.SpatialDropout2D(0.0)(conv(coarse, 4 * width, 1))
    x = conv(x, 4 * width)
    x = conv(merge_up(x, conv(middle, 2 * width, 1)), 2 * width)
    x = conv(merge_up(x, conv(fine, width, 1)), width)
    outputs = {"centres": _centres(x, classes)}
    if outlines:
        detail = merge_up(x, conv(stem, 16, 1, norm=False))
        outputs["mask"] = unfold(conv(detail, 16, norm=False), 2, "mask")
    return keras.Model(picture, outputs, name="second")


def _dilated(x: Tensor, network: Network, filters: int, rate: int, bias: bool | None = None) -> Tensor:
    def centre_tap_only(shape: tuple[int, ...], dtype: str | None = None) -> np.ndarray:
        # The outer taps see mostly padding in small training crops, so they must earn whatever weight they get.
        kernel = np.zeros(shape, np.float32)
        kernel[shape[0] // 2, shape[1] // 2] = keras.initializers.HeNormal()(shape[2:])
        return kernel

    layer = layers.Conv2D(
        filters,
        network.dilated_kernel,
        padding="same",
        dilation_rate=rate,
        use_bias=not network.atrous_batch_norm if bias is None else bias,
    )
    x = layer(x)
    layer.kernel.assign(centre_tap_only(tuple(layer.kernel.shape)))
    return layers.ReLU()(batch_norm(x) if network.atrous_batch_norm else x)


def _dilated_bottleneck(fine: Tensor, network: Network, filters: int) -> Tensor:
    """Context for stride 8, from features at stride 4. There a rate of 12 reaches 48 px, within a training crop."""
    width = max(network.filters // 2, LEAST_BOTTLENECK_WIDTH)
    # Normalised and without a ReLU, so that the zeros beyond an edge stand for average ground.
    narrow = conv(fine, width, 1, relu=False)
    # Side by side rather than in series, so that the reach is the largest rate's and not the sum.
    options = {"norm": False, "relu": False, "bias": not network.atrous_batch_norm}
    x, *others = (conv(narrow, width, network.dilated_kernel, rate=rate, **options) for rate in network.dilation_rates)
    for branch in others:
        x = layers.Add()([x, branch])
    x = layers.MaxPooling2D(2)(layers.ReLU()(batch_norm(x) if network.atrous_batch_norm else x))
    return conv(x, filters, 1, norm=False, relu=False, initializer=keras.initializers.RandomNormal(0, 0.02))


def _centres(x: Tensor, classes: int) -> Tensor:
    head = layers.Conv2D(3 + classes, 1, kernel_initializer=keras.initializers.RandomNormal(0, 0.01), name="centres")
    x = head(x)
    head.bias.assign(np.array([-3.0] + [0.0] * (2 + classes), np.float32))
    return x


def _fast(picture: Tensor, network: Network, classes: int, outlines: bool) -> dict[str, Tensor]:
    width = network.filters
    if network.shrink > 1:
        picture = layers.AveragePooling2D(network.shrink, name="shrink")(picture)
    # Batch norm on the two largest maps would take a third of the training time.
    x = conv(layers.Rescaling(1 / 64, -2.0)(picture), width, 3, 2, norm=False)
    fine = conv(x, 2 * width, 3, 2, norm=False)
    x = conv(fine, 3 * width, 3, 2)
    if network.dilates_finely and network.dilation_rates:
        x = layers.Add()([x, _dilated_bottleneck(fine, network, 3 * width)])
    middle = layers.Add()([x, conv(x, 3 * width)])
    x = conv(middle, 4 * width, 3, 2)
    x = layers.SpatialDropout2D(0.0)(layers.Add()([x, conv(x, 4 * width)]))
    if not network.dilates_finely:
        for branch in [_dilated(x, network, width, rate) for rate in network.dilation_rates]:
            x = layers.Add()([x, conv(branch, 4 * width, 1, norm=False, relu=False, initializer="zeros")])
    if network.extra_coarse or not network.dilates_finely:
        x = conv(x, 4 * width)
    x = conv(merge_up(x, middle), 2 * width)
    outputs = {"centres": _centres(x, classes)}
    if outlines:
        detail = layers.ReLU()(merge_up(x, conv(fine, width, 1, norm=False)))
        outputs["mask"] = unfold(detail, 4 * network.shrink, "mask")
    return outputs


def _paper(picture: Tensor, network: Network, classes: int) -> dict[str, Tensor]:
    def pair(x: Tensor, filters: int, norm: bool) -> Tensor:
        x = conv(x, filters, norm=False, bias=network.use_bias)
        x = layers.Dropout(0.0)(batch_norm(x) if norm else x)
        return conv(x, filters, norm=False, bias=network.use_bias)

    x, skips = layers.Rescaling(1 / 255)(picture), []
    for level in range(network.levels):
        skips.append(pair(x, network.filters << level, norm=False))
        x = layers.MaxPooling2D(2)(skips[-1])
    for rate in network.dilation_rates:
        x = _dilated(x, network, network.filters << network.levels, rate, network.use_bias)
    for skip in reversed(skips):
        up = layers.Conv2DTranspose(
            skip.shape[-1], 3, 2, "same", use_bias=network.use_bias, kernel_initializer="he_normal"
        )
        x = pair(layers.Concatenate()([layers.ReLU()(up(x)), skip]), skip.shape[-1], norm=True)
    # The paper's sigmoid is applied by the loss and by the predictor, where it is numerically safe.
    return {"mask": layers.Conv2DTranspose(classes, 3, 1, "same", kernel_initializer="glorot_normal", name="mask")(x)}
