"""YOLOv4-tiny in Keras, on its own backbone or on ResNet-18, and its loss."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import KerasTensor as Tensor
from keras import layers, ops

from lizardseg.models import darknet
from lizardseg.models.blocks import batch_norm, picture_input
from lizardseg.models.detector_config import Anchors, DetectorSection
from lizardseg.models.encoder import Weights
from lizardseg.models.resnet import resnet

EPSILON = 1e-5
BOX_WEIGHT = 3.0


@keras.saving.register_keras_serializable("lizardseg")
class SecondHalf(keras.Layer):
    """The second half of the channels."""

    def call(self, x: Tensor) -> Tensor:
        return x[..., x.shape[-1] // 2 :]


def build_yolo(classes: int, section: DetectorSection, weights: Weights | None = None) -> keras.Model:
    """Pictures, with sides that are multiples of 32, to `section.heads`. `weights` are ResNet-18's."""
    picture, heads = picture_input(), dict[str, Tensor]()
    made: list[Tensor] = []
    if section.backbone == "resnet18":
        *_, fine, x = resnet(picture, weights, 2 * section.filters, 4, dilated=False, frozen=section.frozen_stages)
        made = [fine] * darknet.COARSE_FEATURES + [x]
    else:
        x = layers.Rescaling(1 / 255)(picture)
    for kind, options in darknet.layers(classes, section)[len(made) :]:
        number = len(made)
        if kind == "convolutional" and "batch_normalize" in options:
            stride = options["stride"]
            x = layers.ZeroPadding2D(((1, 0), (1, 0)))(x) if stride > 1 else x
            shape = (options["filters"], options["size"], stride, "valid" if stride > 1 else "same")
            x = layers.Conv2D(*shape, use_bias=False, kernel_initializer="he_normal", name=f"darknet_{number}")(x)
            x = layers.LeakyReLU(0.1)(batch_norm(x, EPSILON))
        elif kind == "convolutional":
            name = list(section.heads)[len(heads)]
            x = heads[name] = _head(x, classes, name)
        elif kind == "route":
            parts = [made[source] for source in options["layers"]]
            x = layers.Concatenate()(parts) if parts[1:] else parts[0]
            x = SecondHalf()(x) if "groups" in options else x
        elif kind == "maxpool":
            x = layers.MaxPooling2D(2)(x)
        elif kind == "upsample":
            x = layers.UpSampling2D()(x)
        made.append(x)
    return keras.Model(picture, heads, name="detector")


def _head(x: Tensor, classes: int, name: str) -> Tensor:
    layer = layers.Conv2D(3 * (5 + classes), 1, kernel_initializer="zeros", name=name)
    x = layer(x)
    layer.bias.assign(np.tile([0, 0, 0, 0, -4] + [0] * classes, 3).astype(np.float32))  # most cells are empty
    return x


def with_new_heads(network: keras.Model, classes: int) -> keras.Model:
    heads = {name: _head(network.get_layer(name).input, classes, name) for name in network.output}
    return keras.Model(network.input, heads, name=network.name)


def _darknet_variables(network: keras.Model) -> list[list[keras.Variable]]:
    """Each convolution's variables, in the order of a .weights file."""
    norms = {id(layer.input): layer for layer in network.layers if isinstance(layer, layers.BatchNormalization)}
    names = [f"darknet_{number}" for number in range(37)]
    names[29], names[36] = network.output
    variables = []
    for conv in (layer for name in names for layer in network.layers if layer.name == name):
        norm = norms.get(id(conv.output))
        first = [norm.beta, norm.gamma, norm.moving_mean, norm.moving_variance] if norm else [conv.bias]
        variables.append([*first, conv.kernel])
    return variables


def to_darknet(network: keras.Model) -> list[list[np.ndarray]]:
    """The argument of `darknet.write_weights`, for a network on the `darknet` backbone."""
    arrays = ([variable.numpy() for variable in variables] for variables in _darknet_variables(network))
    return [[*first, kernel.transpose(3, 2, 0, 1)] for *first, kernel in arrays]


def from_darknet(convolutions: Sequence[Sequence[np.ndarray]], classes: int, section: DetectorSection) -> keras.Model:
    """A network that holds what `darknet.read_weights` gave; layers beyond those start afresh."""
    network = build_yolo(classes, section)
    for variables, (*first, kernel) in zip(_darknet_variables(network), convolutions, strict=False):
        for variable, value in zip(variables, [*first, kernel.transpose(2, 3, 1, 0)], strict=True):
            variable.assign(value)
    return network


def complete_iou(xy: Tensor, size: Tensor, true_xy: Tensor, true_size: Tensor) -> tuple[Tensor, Tensor]:
    """IoU, and CIoU (Zheng et al. 2020), of boxes given by their centres and sizes on the last axis."""
    lows, highs = (xy - size / 2, true_xy - true_size / 2), (xy + size / 2, true_xy + true_size / 2)
    common, hull = ops.relu(ops.minimum(*highs) - ops.maximum(*lows)), ops.maximum(*highs) - ops.minimum(*lows)
    shared, area, true_area = (sides[..., 0] * sides[..., 1] for sides in (common, size, true_size))
    iou = shared / (area + true_area - shared)
    apart = ops.sum(ops.square(xy - true_xy), -1) / ops.sum(ops.square(hull), -1)
    angle, true_angle = (ops.arctan(sides[..., 0] / sides[..., 1]) for sides in (size, true_size))
    shape = 4 / math.pi**2 * ops.square(angle - true_angle)
    return iou, iou - apart - ops.stop_gradient(shape / (1 - iou + shape + 1e-6)) * shape


def _loss(target: Tensor, logits: Tensor, stride: int, anchors: Anchors, span: float) -> Tensor:
    """CIoU on boxes, and cross-entropy on classes and objectness, whose target is the box's IoU."""
    shape = (ops.shape(logits)[0], -1, 3, logits.shape[-1] // 3)
    target, logits = (ops.reshape(ops.cast(x, "float32"), shape) for x in (target, logits))
    weight, known = ops.relu(target[..., 4]), ops.cast(target[..., 4] >= 0, "float32")
    xy = span * (ops.sigmoid(logits[..., :2]) - 0.5)
    size = ops.exp(ops.clip(logits[..., 2:4], -6, 6)) * (np.array(anchors, np.float32) / stride)
    iou, complete = complete_iou(xy, size, target[..., :2], ops.maximum(target[..., 2:4], 1e-3))
    quality = ops.stop_gradient(ops.where(weight > 0, iou, 0.0))
    objectness = ops.binary_crossentropy(quality, logits[..., 4], from_logits=True)
    kind = ops.sum(ops.binary_crossentropy(target[..., 5:], logits[..., 5:], from_logits=True), -1)
    # The wider the span, the more cells answer for an animal, while their weights still add up to one.
    total = ops.sum(known * objectness) / span + ops.sum(weight * (BOX_WEIGHT * (1 - complete) + kind))
    return total / ops.cast(shape[0], "float32")


def yolo_losses(section: DetectorSection) -> dict[str, Callable[..., Any]]:
    """A loss for each head, on the targets of `data.boxes.encode`."""
    return {
        name: partial(_loss, stride=stride, anchors=anchors, span=section.span)
        for name, (stride, anchors) in section.heads.items()
    }
