"""The ResNet-18 encoder, from ImageNet weights or from scratch."""

import numpy as np
from keras import KerasTensor as Tensor
from keras import layers

from lizardseg.models.blocks import batch_norm
from lizardseg.models.encoder import Weights

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
EPSILON = 1e-5
FROZEN_STAGES = 1  # with the stem: their edges and textures serve as they are, and are the dearest to train


def _on_int8_steps(kernel: np.ndarray) -> np.ndarray:
    """Rounded as int8 will round it, so that the layers above learn on the weights that `count` runs."""
    step = np.maximum(np.abs(kernel).max((0, 1, 2)), 1e-20) / 127
    return np.rint(kernel / step) * step


def resnet(
    picture: Tensor,
    weights: Weights | None,
    filters: int = 64,
    stages: int = 3,
    dilated: bool = True,
    frozen: int = FROZEN_STAGES,
) -> list[Tensor]:
    """Features at strides 2, 4, 8, 16 and, if `dilated`, 16 again or else 32: the stem's, then each stage's.

    `filters` applies without `weights`. Empty `weights` give the pretrained layout, for fine-tuning. With
    `weights`, the stem and the first `frozen` stages do not train.
    """
    filters = filters if weights is None else 64

    def conv(x: Tensor, name: str, norm: str, width: int, kernel: int, stride: int, stage: int) -> Tensor:
        if stride > 1 and kernel > 1:  # the weights expect even padding, which "same" does not give at stride 2
            x = layers.ZeroPadding2D(kernel // 2)(x)
        fixed = weights is not None and stage <= frozen
        options = {
            "use_bias": fixed,
            "trainable": not fixed,
            "kernel_initializer": "zeros" if weights else "he_normal",
        }
        rate = 2 if dilated and stage == 4 and kernel > 1 and name != "layer4.0.conv1" else 1
        layer = layers.Conv2D(width, kernel, stride, "valid" if stride > 1 else "same", dilation_rate=rate, **options)
        x = layer(x)
        if not weights:
            return x if fixed else batch_norm(x, EPSILON)
        taps = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
        gamma, beta, mean, variance = (
            weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        if fixed:  # so its batch norm can be folded in
            gain = gamma / np.sqrt(variance + EPSILON)
            layer.set_weights([_on_int8_steps(taps * gain) if stage else taps * gain, beta - gain * mean])
            return x
        normalise = layers.BatchNormalization(momentum=0.9, epsilon=EPSILON)
        x = normalise(x)
        layer.set_weights([taps])
        normalise.set_weights([gamma, beta, mean, variance])
        return x

    x = layers.Rescaling((1 / (255 * STD)).tolist(), (-MEAN / STD).tolist())(picture)
    features = [layers.ReLU()(conv(x, "conv1", "bn1", filters, 7, 2, 0))]
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(features[0]))
    for stage in range(1, stages + 1):
        width = filters << (stage - 1)
        for block in (0, 1):
            name, stride = f"layer{stage}.{block}", 2 if 1 < stage < (4 if dilated else 5) and block == 0 else 1
            y = layers.ReLU()(conv(x, f"{name}.conv1", f"{name}.bn1", width, 3, stride, stage))
            y = conv(y, f"{name}.conv2", f"{name}.bn2", width, 3, 1, stage)
            if stage > 1 and block == 0:
                x = conv(x, f"{name}.downsample.0", f"{name}.downsample.1", width, 1, stride, stage)
            x = layers.ReLU()(layers.Add()([x, y]))
        features.append(x)
    return features
