"""Layers that take their starting values from weights that were trained in PyTorch."""

from typing import Any

import numpy as np
from keras import KerasTensor as Tensor
from keras import layers

from lizardseg.models.blocks import batch_norm
from lizardseg.models.encoder import Weights

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
EPSILON = 1e-5


def standardised(picture: Tensor, name: str | None = None) -> Tensor:
    """RGB from 0 to 255, as ImageNet's networks take it."""
    return layers.Rescaling((1 / (255 * STD)).tolist(), (-MEAN / STD).tolist(), name=name)(picture)


def keras_kernel(weights: Weights, name: str, depthwise: bool = False) -> np.ndarray:
    return weights[f"{name}.weight"].transpose((2, 3, 0, 1) if depthwise else (2, 3, 1, 0))


def _on_int8_steps(kernel: np.ndarray) -> np.ndarray:
    """Rounded as int8 will round it, so that the layers above learn on the weights that `count` runs."""
    step = np.maximum(np.abs(kernel).max((0, 1, 2)), 1e-20) / 127
    return np.rint(kernel / step) * step


def normed_conv(
    x: Tensor,
    weights: Weights | None,
    names: tuple[str, str],
    filters: int | None,
    kernel: int,
    stride: int = 1,
    *,
    rate: int = 1,
    frozen: bool = False,
    rounded: bool = False,
) -> Tensor:
    """The convolution and the batch norm with these `names` in `weights`. Without `filters` it is depthwise.

    Where there are `weights`, even empty ones, a `frozen` pair is folded into one layer that does not train, and whose
    kernel may be `rounded` to int8's steps.
    """
    if stride > 1 and kernel > 1:  # the weights expect even padding, which "same" does not give at stride 2
        x = layers.ZeroPadding2D(kernel // 2)(x)
    frozen, start = frozen and weights is not None, "zeros" if weights else "he_normal"
    options: dict[str, Any] = {"padding": "valid" if stride > 1 else "same", "dilation_rate": rate}
    options |= {"use_bias": frozen, "trainable": not frozen}
    if filters:
        layer = layers.Conv2D(filters, kernel, stride, kernel_initializer=start, **options)
    else:
        layer = layers.DepthwiseConv2D(kernel, stride, depthwise_initializer=start, **options)
    x = layer(x)
    if not weights:
        return x if frozen else batch_norm(x, EPSILON)
    taps = keras_kernel(weights, names[0], depthwise=not filters)
    statistics = [weights[f"{names[1]}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]
    if not frozen:
        layer.set_weights([taps])
        return batch_norm(x, EPSILON, statistics)
    gamma, beta, mean, variance = statistics
    gain = gamma / np.sqrt(variance + EPSILON)
    folded = taps * (gain if filters else gain[:, None])
    layer.set_weights([_on_int8_steps(folded) if rounded else folded, beta - gain * mean])
    return x
