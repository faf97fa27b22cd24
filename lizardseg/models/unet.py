"""The U-Nets: the paper's, the fast first look and the second look.

Each maps pictures to a dict of logits. `centres` is at a fraction of the picture's size: the centre heat map, the log
of the box's width and height over `SIZE_UNIT_PX`, and one channel for each class. `mask` is at full size: one channel
beside `centres`, and one for each class in the paper's network, which has no `centres`.
"""

import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor as Tensor
from keras import layers

from lizardseg.config import Config, Network, load_config
from lizardseg.errors import ConfigError
from lizardseg.files import PathLike
from lizardseg.models.backbones import encode
from lizardseg.models.blocks import batch_norm, conv, merge_up, picture_input, unfold
from lizardseg.models.encoder import ENCODERS, RESNET18, Weights, encoder_of, encoder_weights

LEAST_BOTTLENECK_WIDTH = 4
DECODER_WIDTH, MASK_WIDTH = 32, 16  # of the second look, at strides 4 and 2


def unet(
    classes: int = 1,
    filters: int = 16,
    dilation_rates: Sequence[int] = (4, 8, 12),
    *,
    encoder: PathLike | None = None,
    pretrained: bool = True,
    centres: bool = False,
    preset: str = "fast",
    **options: Any,
) -> keras.Model:
    """A U-Net from (N, H, W, 3) RGB, 0 to 255, to (N, H, W, `classes`) mask logits. H and W are multiples of 16.

    Without an `encoder` it is the first look of `train`, in that `preset`. With one, a name in `ENCODERS` or a folder
    with its weights, it is the second look with the dilated bottleneck added; `pretrained=False` starts a named one
    from random weights. With `centres` it gives a dict, of `centres` at stride 8 and a `mask` of one channel. `options`
    are the other keys of the config's `model`. Raises a LizardsegError for a bad value.
    """
    settings = {"model": {"filters": filters, "dilation_rates": tuple(dilation_rates), **options}}
    config, picture = load_config(settings=settings, preset=preset), picture_input()
    if not isinstance(classes, int | np.integer) or classes < 1:
        raise ConfigError(f"classes must be a whole number of 1 or more, got {classes!r}")
    channels = 1 if centres else int(classes)
    if config.preset == "paper":
        if encoder or centres:
            raise ConfigError("the paper's network has no encoder and no centres; leave them out, or the preset")
        outputs = _paper(picture, config.model, classes)
    elif encoder:
        features = _encoded(picture, os.fspath(encoder), pretrained)
        middle, fine = _decoded(features, 2 * filters, config.model)
        outputs = {"centres": _centres(middle, classes), "mask": _fine_mask(fine, features[0], channels)}
    else:
        outputs = _fast(picture, config.model, classes, channels)
    return keras.Model(picture, outputs if centres else outputs["mask"], name="unet")


def _encoded(picture: Tensor, source: str, pretrained: bool) -> list[Tensor]:
    weights = encoder_weights(source, ENCODERS) if pretrained else None
    name = encoder_of(weights) if weights else source.lower()
    if name is None or name not in ENCODERS:
        raise ConfigError(f"without pretrained weights, the encoder is one of {', '.join(ENCODERS)}; got {source!r}")
    return encode(picture, name, weights)


def build_unet(config: Config, classes: int, outlines: bool = True) -> keras.Model:
    """The network that looks at every pixel, in the config's preset. Without `outlines`, `fast` has no mask."""
    picture = picture_input()
    if config.preset == "paper":
        return keras.Model(picture, _paper(picture, config.model, classes), name="first")
    return keras.Model(picture, _fast(picture, config.model, classes, int(outlines)), name="first")


def build_second_look(
    config: Config, classes: int, outlines: bool, weights: Weights | None, encoder: str = RESNET18
) -> keras.Model:
    """A U-Net with `centres` at stride 4, on the encoder that the `weights` are for or, if they are none, `encoder`."""
    picture, filters = picture_input(), config.second_look.filters
    features = encode(picture, encoder_of(weights or {}) or encoder, weights, filters)
    _, fine = _decoded(features, min(filters, DECODER_WIDTH) if weights is None else DECODER_WIDTH)
    outputs = {"centres": _centres(fine, classes)}
    if outlines:
        outputs["mask"] = _fine_mask(fine, features[0], 1)
    return keras.Model(picture, outputs, name="second")


def _decoded(features: Sequence[Tensor], width: int, dilation: Network | None = None) -> tuple[Tensor, Tensor]:
    """An encoder's features, brought back up to strides 8 and 4."""
    _, fine, middle, coarse = features
    x = conv(layers.SpatialDropout2D(0.0)(conv(coarse, 4 * width, 1)), 4 * width)
    skip = conv(middle, 2 * width, 1)
    if dilation and dilation.dilation_rates:
        skip = layers.Add()([skip, _dilated_bottleneck(fine, dilation, 2 * width)])
    x = conv(merge_up(x, skip), 2 * width)
    return x, conv(merge_up(x, conv(fine, width, 1)), width)


def _fine_mask(fine: Tensor, stem: Tensor, channels: int) -> Tensor:
    detail = merge_up(fine, conv(stem, MASK_WIDTH, 1, norm=False))
    return unfold(conv(detail, MASK_WIDTH, norm=False), 2, "mask", channels)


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


def _fast(picture: Tensor, network: Network, classes: int, mask_channels: int) -> dict[str, Tensor]:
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
    if not network.dilates_finely:
        x = conv(x, 4 * width)
    x = conv(merge_up(x, middle), 2 * width)
    outputs = {"centres": _centres(x, classes)}
    if mask_channels:
        detail = layers.ReLU()(merge_up(x, conv(fine, width, 1, norm=False)))
        outputs["mask"] = unfold(detail, 4 * network.shrink, "mask", mask_channels)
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
