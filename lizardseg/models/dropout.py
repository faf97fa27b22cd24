"""Dropout for staged training."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

_SPATIAL_AXES = {layers.SpatialDropout1D: 1, layers.SpatialDropout2D: 2, layers.SpatialDropout3D: 3}


def noise_shape_of(layer: layers.Dropout) -> Sequence[int | None] | None:
    """1 along the axes that a layer drops whole, and None along the others."""
    if not (axes := _SPATIAL_AXES.get(type(layer))):
        return layer.noise_shape
    channels_first = getattr(layer, "data_format", None) == "channels_first"
    return (None, None, *[1] * axes) if channels_first else (None, *[1] * axes, None)


class StagedDropout(keras.Layer):
    """Dropout whose rate is the variable `share`, so that a stage can set it without compiling anew."""

    def __init__(self, noise_shape: Sequence[int | None] | None, seed: int, **options: Any) -> None:
        super().__init__(**options)
        self.noise_shape, self.seeds = noise_shape, keras.random.SeedGenerator(seed)
        self.share = self.add_weight((), "zeros", "float32", trainable=False, autocast=False, name="share")

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not training:
            return inputs
        sides = ops.shape(inputs)
        shape = [own or side for own, side in zip(self.noise_shape or [None] * len(sides), sides, strict=True)]
        kept = ops.cast(keras.random.uniform(shape, dtype="float32", seed=self.seeds) >= self.share, "float32")
        return inputs * ops.cast(kept / (1 - self.share), inputs.dtype)
