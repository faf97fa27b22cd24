"""The layers that these networks are built from, and compiling them. Maps are channels last."""

import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from lizardseg.machine import cores
from lizardseg.models.encoder import Weights
from lizardseg.predict.runtime import import_openvino

Node = Any  # OpenVINO is imported only when a graph is built
Compiled = Callable[..., tuple[np.ndarray, ...]]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def compiled(inputs: list[Node], outputs: list[Node]) -> Compiled:
    """A graph as a function of arrays, which uses every core for each call."""
    openvino = import_openvino()
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": cores(), "ENABLE_CPU_PINNING": False}
    network = openvino.compile_model(openvino.Model(outputs, inputs), "CPU", options)
    return lambda *arrays: network(list(arrays)).to_tuple()


def squeezed(rgb: np.ndarray, side_px: int) -> np.ndarray:
    """A picture of any shape as a network's square input, in a batch of one."""
    smooth = cv2.INTER_AREA if max(rgb.shape[:2]) > 2 * side_px else cv2.INTER_CUBIC
    return cv2.resize(rgb, (side_px, side_px), interpolation=smooth)[None]


def stretched_positions(learned: np.ndarray, side: int) -> np.ndarray:
    """(C, h, w) position embeddings for a map of another size, channels last."""
    return np.dstack([cv2.resize(channel, (side, side), interpolation=cv2.INTER_CUBIC) for channel in learned])


class Layers:
    """Layers by the names of their weights."""

    def __init__(self, weights: Weights) -> None:
        self.weights, self.ops = weights, import_openvino().opset13

    def constant(self, values: np.ndarray) -> Node:
        return self.ops.constant(np.ascontiguousarray(values, np.float32))

    def picture(self, side_px: int) -> tuple[Node, Node]:
        """The input for a `squeezed` picture, and the same with ImageNet's mean and deviation taken out."""
        picture = self.ops.parameter([1, side_px, side_px, 3], np.uint8)
        gain, shift = self.constant(1 / (255 * STD)), self.constant(MEAN / STD)
        return picture, self.ops.convert(picture, np.float32) * gain - shift

    def reshape(self, x: Node, *shape: int) -> Node:
        return self.ops.reshape(x, np.array(shape), False)

    def transpose(self, x: Node, *order: int) -> Node:
        return self.ops.transpose(x, np.array(order))

    def part(self, x: Node, axis: int, start: int, stop: int) -> Node:
        return self.ops.slice(x, *(np.array([value]) for value in (start, stop, 1, axis)))

    def affine(self, x: Node, matrix: np.ndarray, bias: np.ndarray) -> Node:
        return self.ops.matmul(x, self.constant(matrix), False, True) + self.constant(bias)

    def linear(self, x: Node, name: str) -> Node:
        """A dense layer, or a 1 × 1 convolution."""
        matrix = self.weights[f"{name}.weight"]
        return self.affine(x, matrix.reshape(len(matrix), -1), self.weights[f"{name}.bias"])

    def norm(self, x: Node, name: str, epsilon: float = 1e-6) -> Node:
        gain, bias = (self.constant(self.weights[f"{name}.{part}"]) for part in ("weight", "bias"))
        return self.ops.mvn(x, np.array([-1]), True, epsilon, "inside_sqrt") * gain + bias

    def gelu(self, x: Node) -> Node:
        return self.ops.gelu(x, "erf")

    def perceptron(self, x: Node, name: str) -> Node:
        x = self.ops.relu(self.linear(x, f"{name}.proj_in"))
        if f"{name}.layers.0.weight" in self.weights:
            x = self.ops.relu(self.linear(x, f"{name}.layers.0"))
        return self.linear(x, f"{name}.proj_out")

    def attention(self, query: Node, key: Node, value: Node, heads: int) -> Node:
        """Each is (groups, ..., channels), and attends within its group. The result has the query's shape."""
        groups, *_, channels = query.shape
        split = (self.reshape(x, groups, -1, heads, channels // heads) for x in (query, key, value))
        mixed = self.ops.scaled_dot_product_attention(*(self.transpose(x, 0, 2, 1, 3) for x in split))
        return self.reshape(self.transpose(mixed, 0, 2, 1, 3), *query.shape)

    def to_windows(self, x: Node, window: int) -> Node:
        """A square map as a batch of windows, padded with zeros to a whole number of them."""
        _, side, _, channels = x.shape
        across, extra = math.ceil(side / window), -side % window
        if extra:
            x = self.ops.pad(x, np.zeros(4, np.int64), np.array([0, extra, extra, 0]), "constant")
        x = self.reshape(x, across, window, across, window * channels)
        return self.reshape(self.transpose(x, 0, 2, 1, 3), -1, window, window, channels)

    def from_windows(self, x: Node, side: int) -> Node:
        count, window, _, channels = x.shape
        across = math.isqrt(count)
        x = self.transpose(self.reshape(x, across, across, window, window * channels), 0, 2, 1, 3)
        x = self.reshape(x, 1, across * window, across * window, channels)
        return self.part(self.part(x, 1, 0, side), 2, 0, side)

    def halved(self, x: Node) -> Node:
        """Max pooling."""
        count, side, _, channels = x.shape
        return self.ops.reduce_max(self.reshape(x, count, side // 2, 2, side // 2, 2, channels), np.array([2, 4]))

    def doubled(self, x: Node) -> Node:
        """Nearest-neighbour upsampling."""
        repeats = np.arange(x.shape[1]).repeat(2)
        return self.ops.gather(self.ops.gather(x, repeats, 1), repeats, 2)

    def transposed_convolution(self, x: Node, name: str) -> Node:
        """With a kernel and a stride of 2, each cell becomes a window of its own."""
        kernel, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        cells = self.affine(x, kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)), np.tile(bias, 4))
        return self.from_windows(self.reshape(cells, -1, 2, 2, len(bias)), 2 * x.shape[1])
