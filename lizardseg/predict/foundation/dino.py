"""DINOv2-S (Oquab et al. 2023), whose features say what each patch of a picture shows."""

import math

import numpy as np

from lizardseg.models.hub import load_weights
from lizardseg.predict.foundation.layers import Layers, Node, compiled, squeezed, stretched_positions

REPOSITORY = "facebook/dinov2-small"
PATCH_PX, CELLS = 14, 32  # the picture is squeezed into this many patches each way
BLOCKS, HEADS, CHANNELS = 12, 6, 384


class Dino:
    """Call it with RGB for (CELLS, CELLS, CHANNELS) features. Its weights are downloaded on first use."""

    def __init__(self) -> None:
        layers = Layers(load_weights(REPOSITORY, "the encoder", 88))
        picture, x = layers.picture(PATCH_PX * CELLS)
        x = _tokens(layers, x)
        for number in range(BLOCKS):
            x = _block(layers, x, f"encoder.layer.{number}")
        patches = layers.part(layers.norm(x, "layernorm"), 1, 1, 1 + CELLS**2)
        self._network = compiled([picture], [layers.reshape(patches, CELLS, CELLS, CHANNELS)])

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        return self._network(squeezed(rgb, PATCH_PX * CELLS))[0]


def _tokens(layers: Layers, picture: Node) -> Node:
    """The class token, then one for each patch."""
    kernel, bias, first, positions = (
        layers.weights[f"embeddings.{name}"]
        for name in (
            "patch_embeddings.projection.weight",
            "patch_embeddings.projection.bias",
            "cls_token",
            "position_embeddings",
        )
    )
    pixels = layers.reshape(layers.to_windows(picture, PATCH_PX), 1, CELLS**2, -1)
    patches = layers.affine(pixels, kernel.transpose(0, 2, 3, 1).reshape(CHANNELS, -1), bias)
    learned = positions[0, 1:].T.reshape(CHANNELS, math.isqrt(positions.shape[1] - 1), -1)
    patches = patches + layers.constant(stretched_positions(learned, CELLS).reshape(-1, CHANNELS))
    return layers.ops.concat([layers.constant(first + positions[0, 0]), patches], 1)


def _block(layers: Layers, x: Node, name: str) -> Node:
    gains = [layers.constant(layers.weights[f"{name}.layer_scale{number}.lambda1"]) for number in (1, 2)]
    normed = layers.norm(x, f"{name}.norm1")
    query, key, value = (
        layers.linear(normed, f"{name}.attention.attention.{part}") for part in ("query", "key", "value")
    )
    x = x + layers.linear(layers.attention(query, key, value, HEADS), f"{name}.attention.output.dense") * gains[0]
    hidden = layers.gelu(layers.linear(layers.norm(x, f"{name}.norm2"), f"{name}.mlp.fc1"))
    return x + layers.linear(hidden, f"{name}.mlp.fc2") * gains[1]
