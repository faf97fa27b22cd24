"""Layers that every network here is built from."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import KerasTensor as Tensor
from keras import layers


def picture_input() -> Tensor:
    """RGB from 0 to 255, of any size that is a multiple of 16."""
    return keras.Input((None, None, 3), name="picture")


def conv(
    x: Tensor,
    filters: int,
    kernel: int = 3,
    stride: int = 1,
    *,
    rate: int = 1,
    norm: bool = True,
    relu: bool = True,
    bias: bool | None = None,
    initializer: str | keras.Initializer = "he_normal",
) -> Tensor:
    """Convolution, batch norm and ReLU. It has a bias when it has no norm, unless `bias` says otherwise."""
    use_bias = not norm if bias is None else bias
    x = layers.Conv2D(
        filters, kernel, stride, "same", dilation_rate=rate, use_bias=use_bias, kernel_initializer=initializer
    )(x)
    x = batch_norm(x) if norm else x
    return layers.ReLU()(x) if relu else x


def batch_norm(x: Tensor, epsilon: float = 1e-3, weights: Sequence[np.ndarray] = ()) -> Tensor:
    # Keras's default momentum needs a thousand steps to forget its start, which is longer than a short training.
    layer = layers.BatchNormalization(momentum=0.9, epsilon=epsilon)
    x = layer(x)
    if weights:
        layer.set_weights(weights)
    return x


def merge_up(x: Tensor, skip: Tensor) -> Tensor:
    """Double the size of `x`, match its width to that of `skip`, and add them."""
    return layers.Add()([layers.UpSampling2D()(conv(x, skip.shape[-1], 1, norm=False, relu=False)), skip])


def unfold(x: Tensor, factor: int, name: str, channels: int = 1, prior: float = -3.0) -> Tensor:
    """Logits at `factor` times the size of `x`."""
    start = {"kernel_initializer": "zeros", "bias_initializer": keras.initializers.Constant(prior)}
    return layers.Conv2DTranspose(channels, factor, factor, "same", name=name, **start)(x)
