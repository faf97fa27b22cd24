"""A stage's optimizer, optionally with its steps orthogonalised."""

import math
from typing import Any

import keras
from keras import ops

from lizardseg.config import Stage

_KINDS = {"adam": "Adam", "nadam": "Nadam"}
# The quintic Newton–Schulz iteration of the Muon optimizer (Jordan et al. 2024).
_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 4
WIDEST = 128  # beyond this many filters, orthogonalising a step costs more time than it saves


def orthogonalised(step: Any, dtype: str = "float32") -> Any:
    """A kernel's step with its singular values made equal, at a root mean square of about one."""
    matrix = ops.reshape(step, (-1, step.shape[-1]))
    x = ops.cast(matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12), dtype)
    a, b, c = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = ops.matmul(ops.transpose(x), x)
        x = ops.matmul(x, a * ops.eye(x.shape[1], dtype=dtype) + b * gram + c * ops.matmul(gram, gram))
    return ops.reshape(ops.cast(x, step.dtype), step.shape) * math.sqrt(max(matrix.shape))


def build_optimizer(stage: Stage, variables: list[keras.Variable], bfloat16: bool) -> keras.Optimizer:
    """A few directions dominate each step of a convolution's kernel. With `stage.orthogonal_step`, all get the same
    length, and a short training gets much further."""

    class Optimizer(getattr(keras.optimizers, _KINDS[stage.optimizer])):  # type: ignore[misc]
        def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
            shape = tuple(variable.shape)
            self.orthogonalising = (
                bool(stage.orthogonal_step) and len(shape) == 4 and shape[2] > 2 and 8 <= shape[3] <= WIDEST
            )
            super().update_step(gradient, variable, learning_rate)

        def assign_sub(self, variable: Any, value: Any) -> None:
            if self.orthogonalising:
                step = orthogonalised(value, "bfloat16" if bfloat16 else "float32")
                value = self.learning_rate * stage.orthogonal_step * step
            super().assign_sub(variable, value)

    optimizer = Optimizer(stage.learning_rate, beta_2=0.99, weight_decay=stage.weight_decay, global_clipnorm=20.0)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    optimizer.build(variables)
    return optimizer
