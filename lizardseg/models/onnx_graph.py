"""A Keras network as an ONNX graph.

Exporting through TensorFlow turns a dilated convolution on pictures of free size into dozens of shape operations,
which no runtime fuses. The networks here use a few kinds of layer, so each is written as the ONNX operator that it is.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
from keras import layers
from onnx import TensorProto, helper

from lizardseg.models.dropout import StagedDropout
from lizardseg.models.yolo import SecondHalf

OPSET = 17


class UnwritableError(TypeError):
    """A network has something that this writer lacks."""


class _Graph:
    """The nodes written so far. Inside the graph, tensors are channels first."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: str | np.ndarray, output: str | None = None, **attributes: Any) -> str:
        name = output or f"{operator}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{name}_{i}" for i, value in enumerate(inputs)]
        for label, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.constants.append(onnx.numpy_helper.from_array(value, label))
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def save(self, network: keras.Model, path: Path) -> None:
        picture = helper.make_tensor_value_info("picture", TensorProto.UINT8, ["n", "height", "width", 3])
        outputs = [
            helper.make_tensor_value_info(
                name, TensorProto.FLOAT, ["n", f"{name}_height", f"{name}_width", x.shape[-1]]
            )
            for name, x in network.output.items()
        ]
        body = helper.make_graph(self.nodes, network.name, [picture], outputs, self.constants)
        onnx.save(helper.make_model(body, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8), path)

    def scale(self, x: str, gain: Any, shift: Any) -> str:
        gain, shift = (np.asarray(value, np.float32).reshape(1, -1, 1, 1) for value in (gain, shift))
        return self.add("Add", self.add("Mul", x, gain), shift)

    def activation(self, function: Callable[..., Any], x: str) -> str:
        match getattr(function, "__name__", None):
            case "linear":
                return x
            case "relu":
                return self.add("Relu", x)
            case "sigmoid":
                return self.add("Sigmoid", x)
            case "silu":
                return self.add("Mul", x, self.add("Sigmoid", x))
            case "hard_sigmoid":
                return self.add("HardSigmoid", x, alpha=1 / 6, beta=0.5)
            case "hard_silu":
                return self.add("HardSwish", x)
        raise UnwritableError(f"no ONNX form for the activation {function}")

    def convolution(self, layer: layers.Conv2D | layers.Conv2DTranspose | layers.DepthwiseConv2D, x: str) -> str:
        kernel, *bias = layer.get_weights()
        size, stride, rate = layer.kernel_size[0], layer.strides[0], layer.dilation_rate[0]
        groups = getattr(layer, "groups", 1)
        if isinstance(layer, layers.DepthwiseConv2D):
            groups, kernel = kernel.shape[2], kernel.reshape(*kernel.shape[:2], 1, -1)
        kernel = np.ascontiguousarray(kernel.transpose(3, 2, 0, 1))
        transposed = isinstance(layer, layers.Conv2DTranspose)
        if transposed and size == stride:  # runtimes are much faster at this form
            folded = kernel.transpose(2, 3, 1, 0).reshape(-1, kernel.shape[0], 1, 1)
            x = self.add("Conv", x, np.ascontiguousarray(folded), *(np.tile(b, size * size) for b in bias))
            return self.add("DepthToSpace", x, blocksize=size)
        # "same" puts the odd pixel of padding last, given that the picture's size is a multiple of the stride.
        padding = max((size - 1) * rate + 1 - stride, 0) if layer.padding == "same" else 0
        pads = [padding // 2] * 2 + [padding - padding // 2] * 2
        operator = "ConvTranspose" if transposed else "Conv"
        return self.add(operator, x, kernel, *bias, strides=[stride] * 2, dilations=[rate] * 2, pads=pads, group=groups)

    def layer(self, layer: keras.Layer, inputs: list[str]) -> str:
        x = inputs[0]
        match layer:
            case layers.Conv2D() | layers.Conv2DTranspose() | layers.DepthwiseConv2D():
                return self.activation(layer.activation, self.convolution(layer, x))
            case layers.Activation():
                return self.activation(layer.activation, x)
            case layers.BatchNormalization():
                return self.add("BatchNormalization", x, *layer.get_weights(), epsilon=layer.epsilon)
            case layers.Rescaling():
                return self.scale(x, layer.scale, layer.offset)
            case layers.ReLU(max_value=None, negative_slope=0, threshold=0):
                return self.add("Relu", x)
            case layers.LeakyReLU():
                return self.add("LeakyRelu", x, alpha=layer.negative_slope)
            case SecondHalf():
                width = layer.input.shape[-1]
                return self.add("Slice", x, *np.array([[width // 2], [width], [1]], np.int64))
            case layers.Add() | layers.Multiply():
                return reduce(partial(self.add, "Add" if isinstance(layer, layers.Add) else "Mul"), inputs)
            case layers.Concatenate():
                return self.add("Concat", *inputs, axis=1)
            case layers.ZeroPadding2D():
                (top, bottom), (left, right) = layer.padding
                return self.add("Pad", x, np.array([0, 0, top, left, 0, 0, bottom, right], np.int64))
            case layers.MaxPooling2D():
                return self.add("MaxPool", x, kernel_shape=layer.pool_size, strides=layer.strides)
            case layers.GlobalAveragePooling2D():
                return self.add("GlobalAveragePool", x)
            case layers.UpSampling2D():
                mode = {"nearest": "nearest", "bilinear": "linear"}[layer.interpolation]
                return self.add("Resize", x, "", np.array([1, 1, *layer.size], np.float32), mode=mode)
            case layers.Dropout() | StagedDropout():
                return x
            case layers.AveragePooling2D() if layer.name == "shrink":
                return x  # left to the caller, for whom it costs a tenth as much in bytes
        raise UnwritableError(f"no ONNX form for the layer {type(layer).__name__}")


def write_onnx(network: keras.Model, path: Path) -> None:
    """The graph takes `picture`, (N, H, W, 3) uint8, and gives the network's named outputs, channels last."""
    graph = _Graph()
    start = graph.add("Transpose", graph.add("Cast", "picture", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    names = {id(network.inputs[0]): start}
    for layer in network.layers[1:]:
        names[id(layer.output)] = graph.layer(layer, [names[id(x)] for x in keras.tree.flatten(layer.input)])
    for name, tensor in network.output.items():
        graph.add("Transpose", names[id(tensor)], output=name, perm=[0, 2, 3, 1])
    graph.save(network, path)


def write_onnx_by_keras(network: keras.Model, path: Path, strides: Mapping[str, int], multiple_px: int) -> None:
    """The same graph through Keras's own export, for any layers.

    `strides` are those of the outputs. The graph pads a picture's sides to a `multiple_px` for the network.
    """
    in_order = keras.Model(network.input, list(network.output.values()))
    in_order(np.zeros((1, 2 * multiple_px, 2 * multiple_px, 3), np.float32))  # only what was called can be exported
    signature = [keras.InputSpec("float32", (None, None, None, 3), name="padded")]
    in_order.export(str(path), "onnx", verbose=False, input_signature=signature, opset_version=OPSET)
    inner, graph = onnx.compose.add_prefix_graph(onnx.load(path).graph, "keras/"), _Graph()

    sides = graph.add("Shape", "picture", start=1, end=3)
    lacking = graph.add("Mod", graph.add("Neg", sides), np.array([multiple_px], np.int64))
    pads = graph.add("Concat", np.zeros(5, np.int64), lacking, np.zeros(1, np.int64), axis=0)
    graph.add("Pad", graph.add("Cast", "picture", to=TensorProto.FLOAT), pads, mode="edge", output=inner.input[0].name)
    graph.nodes += inner.node
    graph.constants += inner.initializer
    for name, padded in zip(network.output, inner.output, strict=True):
        ends = graph.add("Div", sides, np.array([strides[name]], np.int64))
        graph.add("Slice", padded.name, np.zeros(2, np.int64), ends, np.array([1, 2], np.int64), output=name)
    graph.save(network, path)
