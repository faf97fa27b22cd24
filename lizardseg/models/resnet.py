"""The ResNet encoders, from ImageNet weights or from scratch."""

from keras import KerasTensor as Tensor
from keras import layers

from lizardseg.models.encoder import Weights
from lizardseg.models.pretrained import normed_conv, standardised

FROZEN_STAGES = 1  # with the stem: their edges and textures serve as they are, and are the dearest to train
PRETRAINED_FILTERS = 64
RESNET50_BLOCKS, EXPANSION = (3, 4, 6), 4  # in each stage down to stride 16; and how much a bottleneck block widens


def _stem(standard: Tensor, weights: Weights | None, filters: int) -> tuple[Tensor, Tensor]:
    """Its features at stride 2, and those pooled to stride 4."""
    x = layers.ReLU()(normed_conv(standard, weights, ("conv1", "bn1"), filters, 7, 2, frozen=True))
    return x, layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))


def _block(
    x: Tensor, weights: Weights | None, name: str, convolutions: list[tuple[int, int, int, int]], frozen: bool
) -> Tensor:
    """A residual block of convolutions, each given as (filters, kernel, stride, dilation rate)."""
    y, options = x, {"frozen": frozen, "rounded": True}
    for number, (filters, kernel, stride, rate) in enumerate(convolutions, 1):
        y = normed_conv(
            y, weights, (f"{name}.conv{number}", f"{name}.bn{number}"), filters, kernel, stride, rate=rate, **options
        )
        y = layers.ReLU()(y) if number < len(convolutions) else y
    if x.shape[-1] != y.shape[-1]:
        stride = max(own for _, _, own, _ in convolutions)
        x = normed_conv(x, weights, (f"{name}.downsample.0", f"{name}.downsample.1"), y.shape[-1], 1, stride, **options)
    return layers.ReLU()(layers.Add()([x, y]))


def resnet(
    picture: Tensor,
    weights: Weights | None,
    filters: int = PRETRAINED_FILTERS,
    stages: int = 3,
    dilated: bool = True,
    frozen: int = FROZEN_STAGES,
) -> list[Tensor]:
    """ResNet-18's features, the stem's and each stage's: at strides 2, 4, 8, 16 and, unless `dilated`, 32.

    `filters` applies without `weights`. Empty `weights` give the pretrained layout, for fine-tuning. With
    `weights`, the stem and the first `frozen` stages do not train.
    """
    filters = filters if weights is None else PRETRAINED_FILTERS
    stem, x = _stem(standardised(picture), weights, filters)
    features = [stem]
    for stage in range(1, stages + 1):
        width, rate = filters << (stage - 1), 2 if dilated and stage == 4 else 1
        entry = (width, 3, 2 if stage > 1 and rate == 1 else 1, 1)
        for block, first in enumerate((entry, (width, 3, 1, rate))):
            x = _block(x, weights, f"layer{stage}.{block}", [first, (width, 3, 1, rate)], stage <= frozen)
        features.append(x)
    return features


def resnet50(standard: Tensor, weights: Weights | None) -> list[Tensor]:
    """Features at strides 2, 4, 8 and 16 of a standardised picture. `weights` are as for `resnet`."""
    stem, x = _stem(standard, weights, PRETRAINED_FILTERS)
    features = [stem]
    for stage, blocks in enumerate(RESNET50_BLOCKS, 1):
        width = PRETRAINED_FILTERS << (stage - 1)
        for block in range(blocks):
            stride = 2 if stage > 1 and block == 0 else 1
            convolutions = [(width, 1, 1, 1), (width, 3, stride, 1), (EXPANSION * width, 1, 1, 1)]
            x = _block(x, weights, f"layer{stage}.{block}", convolutions, stage <= FROZEN_STAGES)
        features.append(x)
    return features
