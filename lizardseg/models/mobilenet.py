"""The encoders of inverted residual blocks, MobileNetV3 and EfficientNet, down to stride 16."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from keras import KerasTensor as Tensor
from keras import layers

from lizardseg.models.encoder import Weights
from lizardseg.models.pretrained import keras_kernel, normed_conv

FROZEN_STRIDE = 4  # down to which pretrained layers do not train, as in the ResNets


class Stage(NamedTuple):
    """Its first block has the `stride`. `blocks` are pairs of the expanded width and the squeezed one, or 0 for no
    squeeze-and-excitation."""

    filters: int
    kernel: int
    stride: int
    activation: str
    blocks: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Layout:
    """`squeeze` and `gate` are the two activations of squeeze-and-excitation."""

    stem_filters: int
    stem_activation: str
    squeeze: str
    gate: str
    stages: tuple[Stage, ...]


_mobilenet = partial(Layout, 16, "hard_silu", "relu", "hard_sigmoid")
LAYOUTS = {
    "mobilenetv3_small": _mobilenet(
        (
            Stage(16, 3, 2, "relu", ((16, 8),)),
            Stage(24, 3, 2, "relu", ((72, 0), (88, 0))),
            Stage(40, 5, 2, "hard_silu", ((96, 24), (240, 64), (240, 64))),
            Stage(48, 5, 1, "hard_silu", ((120, 32), (144, 40))),
        )
    ),
    "mobilenetv3_large": _mobilenet(
        (
            Stage(16, 3, 1, "relu", ((16, 0),)),
            Stage(24, 3, 2, "relu", ((64, 0), (72, 0))),
            Stage(40, 5, 2, "relu", ((72, 24), (120, 32), (120, 32))),
            Stage(80, 3, 2, "hard_silu", ((240, 0), (200, 0), (184, 0), (184, 0))),
            Stage(112, 3, 1, "hard_silu", ((480, 120), (672, 168))),
        )
    ),
    "efficientnet_b0": Layout(
        stem_filters=32,
        stem_activation="silu",
        squeeze="silu",
        gate="sigmoid",
        stages=(
            Stage(16, 3, 1, "silu", ((32, 8),)),
            Stage(24, 3, 2, "silu", ((96, 4), (144, 6))),
            Stage(40, 5, 2, "silu", ((144, 6), (240, 10))),
            Stage(80, 3, 2, "silu", ((240, 10), (480, 20), (480, 20))),
            Stage(112, 5, 1, "silu", ((480, 20), (672, 28), (672, 28))),
        ),
    ),
}


def inverted_residuals(standard: Tensor, layout: Layout, weights: Weights | None) -> list[Tensor]:
    """The last features at each of the strides 2, 4, 8 and 16 of a standardised picture."""
    x = normed_conv(standard, weights, ("conv_stem", "bn1"), layout.stem_filters, 3, 2, frozen=True)
    x, stride = layers.Activation(layout.stem_activation)(x), 2
    features = {stride: x}
    for number, stage in enumerate(layout.stages):
        stride *= stage.stride
        for block in range(len(stage.blocks)):
            x = _block(x, weights, f"blocks.{number}.{block}", layout, stage, block, stride <= FROZEN_STRIDE)
        features[stride] = x
    return list(features.values())


def _block(
    x: Tensor, weights: Weights | None, name: str, layout: Layout, stage: Stage, block: int, frozen: bool
) -> Tensor:
    (expanded, squeezed), stride = stage.blocks[block], 1 if block else stage.stride
    expands = expanded != x.shape[-1]
    kinds = ("conv_pw", "conv_dw", "conv_pwl") if expands else ("conv_dw", "conv_pw")
    names = [(f"{name}.{kind}", f"{name}.bn{number}") for number, kind in enumerate(kinds, 1)]
    y = x
    if expands:
        y = layers.Activation(stage.activation)(normed_conv(y, weights, names[0], expanded, 1, frozen=frozen))
    y = normed_conv(y, weights, names[-2], None, stage.kernel, stride, frozen=frozen)
    y = layers.Activation(stage.activation)(y)
    if squeezed:
        gains = layers.GlobalAveragePooling2D(keepdims=True)(y)
        for part, filters, activation in (("reduce", squeezed, layout.squeeze), ("expand", expanded, layout.gate)):
            dense = layers.Conv2D(filters, 1, activation=activation, trainable=weights is None or not frozen)
            gains = dense(gains)
            if weights:
                dense.set_weights(
                    [keras_kernel(weights, f"{name}.se.conv_{part}"), weights[f"{name}.se.conv_{part}.bias"]]
                )
        y = layers.Multiply()([y, gains])
    y = normed_conv(y, weights, names[-1], stage.filters, 1, frozen=frozen)
    return layers.Add()([x, y]) if stride == 1 and x.shape[-1] == stage.filters else y
