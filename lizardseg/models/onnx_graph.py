"""A Keras network as an ONNX graph.

Exporting through TensorFlow turns a dilated convolution on pictures of free size into dozens of shape operations,
which no runtime fuses. The networks here use a few kinds of layer, so each is written as the ONNX operator that it is.
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
from keras import layers
from onnx import TensorProto, helper

from lizardseg.models.yolo import SecondHalf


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

    def scale(self, x: str, gain: Any, shift: Any) -> str:
        gain, shift = (np.asarray(value, np.float32).reshape(1, -1, 1, 1) for value in (gain, shift))
        return self.add("Add", self.add("Mul", x, gain), shift)

    def convolution(self, layer: layers.Conv2D | layers.Conv2DTranspose, x: str) -> str:
        kernel, *bias = layer.get_weights()
        size, stride, rate = layer.kernel_size[0], layer.strides[0], layer.dilation_rate[0]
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
        return self.add(operator, x, kernel, *bias, strides=[stride] * 2, dilations=[rate] * 2, pads=pads)

    def layer(self, layer: keras.Layer, inputs: list[str]) -> str:
        x = inputs[0]
        match layer:
            case layers.Conv2D() | layers.Conv2DTranspose():
                return self.convolution(layer, x)
            case layers.BatchNormalization():
                return self.add("BatchNormalization", x, *layer.get_weights(), epsilon=layer.epsilon)
            case layers.Rescaling():
                return self.scale(x, layer.scale, layer.offset)
            case layers.ReLU():
                return self.add("Relu", x)
            case layers.LeakyReLU():
                return self.add("LeakyRelu", x, alpha=layer.negative_slope)
            case SecondHalf():
                width = layer.input.shape[-1]
                return self.add("Slice", x, *np.array([[width // 2], [width], [1]], np.int64))
            case layers.Add():
                return self.add("Add", *inputs)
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
            case layers.Dropout() | layers.SpatialDropout2D():
                return x
            case layers.AveragePooling2D() if layer.name == "shrink":
                return x  # left to the caller, for whom it costs a tenth as much in bytes
        raise TypeError(f"no ONNX form for the layer {type(layer).__name__}")


def write_onnx(network: keras.Model, path: Path) -> None:
    """The graph takes `picture`, (N, H, W, 3) uint8, and gives the network's named outputs, channels last."""
    graph = _Graph()
    start = graph.add("Transpose", graph.add("Cast", "picture", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    names = {id(network.inputs[0]): start}
    for layer in network.layers[1:]:
        names[id(layer.output)] = graph.layer(layer, [names[id(x)] for x in keras.tree.flatten(layer.input)])
    outputs = []
    for name, tensor in network.output.items():
        graph.add("Transpose", names[id(tensor)], output=name, perm=[0, 2, 3, 1])
        shape = ["n", f"{name}_height", f"{name}_width", tensor.shape[-1]]
        outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    picture = helper.make_tensor_value_info("picture", TensorProto.UINT8, ["n", "height", "width", 3])
    body = helper.make_graph(graph.nodes, network.name, [picture], outputs, graph.constants)
    onnx.save(helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
