"""One optimizer for all the stages: Adam or Nadam, optionally with its steps orthogonalised."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from lizardseg.config import Stage

BETA_1, BETA_2, EPSILON = 0.9, 0.99, 1e-7
NADAM_DECAY = 0.96  # of its schedule for the momentum, as in Keras
LONGEST_GRADIENT = 20.0  # over all the weights together
UNDECAYED = re.compile("bias|gamma|beta")
# The quintic Newton–Schulz iteration of the Muon optimizer (Jordan et al. 2024).
_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 4
NARROWEST, WIDEST = 8, 128  # beyond this many filters, orthogonalising a step costs more time than it saves
GROUP_SIZE = 1 << 17  # weights that are updated as one vector; this many stay in a core's cache


def orthogonalised(step: Any, dtype: str = "float32") -> Any:
    """A kernel's step with its singular values made equal, at a root mean square of about one."""
    matrix = ops.reshape(step, (-1, step.shape[-1]))
    x = ops.cast(matrix / (ops.sqrt(ops.sum(matrix * matrix)) + 1e-12), dtype)
    a, b, c = _QUINTIC
    identity = np.eye(x.shape[1], dtype=np.float32)
    a, b, c = (ops.cast(ops.convert_to_tensor(value), dtype) for value in (a * identity, b * identity, c))
    for _ in range(_ITERATIONS):
        gram = ops.transpose(x) @ x
        x = x @ (a + gram @ (b + c * gram))
    return ops.reshape(ops.cast(x, step.dtype), step.shape) * math.sqrt(max(matrix.shape))


def _is_orthogonalised(shape: Sequence[int]) -> bool:
    """The kernels of ordinary convolutions."""
    return len(shape) == 4 and shape[2] > 2 and NARROWEST <= shape[3] <= WIDEST


def _grouped(sizes: Sequence[int]) -> list[list[int]]:
    """The positions of the sizes, in runs that add up to `GROUP_SIZE` at most, or are alone."""
    groups: list[list[int]] = []
    for position, size in enumerate(sizes):
        if not groups or size + sum(sizes[other] for other in groups[-1]) > GROUP_SIZE:
            groups.append([])
        groups[-1].append(position)
    return groups


class StagedOptimizer(keras.Optimizer):
    """Takes the steps of Keras's Adam or Nadam, with decoupled weight decay and a limit on the gradient's norm.

    All that a stage sets is a variable, and small weights share one update. So a training step is compiled once for
    all the `stages`, from a fraction of the operations.

    A few directions dominate each step of a convolution's kernel. With `Stage.orthogonal_step`, all get the same
    length, and a short training gets much further.
    """

    def __init__(self, stages: Sequence[Stage], weights: list[keras.Variable], bfloat16: bool = False) -> None:
        super().__init__(stages[0].learning_rate, name="staged")
        self._orthogonalises = any(stage.orthogonal_step for stage in stages)
        self._matmul_dtype = "bfloat16" if bfloat16 else "float32"
        self.build(weights)
        self._sizes = [math.prod(weight.shape) for weight in weights]
        self._groups = _grouped(self._sizes)
        lengths = [sum(self._sizes[position] for position in group) for group in self._groups]
        self._means = [self.add_variable((length,), name="mean") for length in lengths]
        self._squares = [self.add_variable((length,), name="square") for length in lengths]
        self._nesterov, self._decay, self._orthogonal_step, self._momentum_product = (
            self.add_variable((), name=name) for name in ("nesterov", "decay", "orthogonal_step", "momentum_product")
        )
        self.begin(stages[0])

    def begin(self, stage: Stage) -> None:
        """Start afresh, as a new optimizer with the stage's settings."""
        for variable in (self.iterations, *self._means, *self._squares):
            variable.assign(np.zeros(variable.shape, variable.dtype))
        self.learning_rate = stage.learning_rate
        self._nesterov.assign(float(stage.optimizer == "nadam"))
        self._decay.assign(stage.weight_decay)
        self._orthogonal_step.assign(stage.orthogonal_step)
        self._momentum_product.assign(1.0)

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[keras.Variable] | None = None) -> None:
        """`grads` are in the order of the weights that it was given."""
        weights = trainable_variables or self._trainable_variables
        flat = [
            ops.zeros(size) if gradient is None else ops.reshape(ops.convert_to_tensor(gradient, sparse=False), (size,))
            for gradient, size in zip(grads, self._sizes, strict=True)
        ]
        gradients = [ops.concatenate([flat[position] for position in group]) for group in self._groups]
        norm = ops.sqrt(sum(ops.sum(gradient * gradient) for gradient in gradients))
        clip = LONGEST_GRADIENT / ops.maximum(norm, LONGEST_GRADIENT)
        of_mean, of_gradient, epsilon = self._coefficients()
        rate, orthogonal_step = self.learning_rate.value, self._orthogonal_step.value  # type: ignore[attr-defined]
        kept, orthogonal_rate, is_plain = 1 - rate * self._decay.value, rate * orthogonal_step, orthogonal_step == 0

        for group, gradient, means, squares in zip(self._groups, gradients, self._means, self._squares, strict=True):
            gradient = gradient * clip
            mean = BETA_1 * means.value + (1 - BETA_1) * gradient
            square = BETA_2 * squares.value + (1 - BETA_2) * gradient * gradient
            means.assign(mean)
            squares.assign(square)
            steps = (rate * of_mean * mean + rate * of_gradient * gradient) / (ops.sqrt(square) + epsilon)
            bounds = itertools.pairwise(itertools.accumulate((self._sizes[position] for position in group), initial=0))
            for position, (start, end) in zip(group, bounds, strict=True):
                weight = weights[position]
                step = ops.reshape(steps[start:end], weight.shape)
                if self._orthogonalises and _is_orthogonalised(weight.shape):
                    step = ops.where(is_plain, step, orthogonal_rate * orthogonalised(step, self._matmul_dtype))
                value = (weight.value if UNDECAYED.search(weight.name) else weight.value * kept) - step
                weight.assign(weight.constraint(value) if weight.constraint else value)
        self.iterations.assign_add(1)

    def _coefficients(self) -> tuple[Any, Any, Any]:
        """A step is (the first · mean gradient + the second · gradient) / (root mean square + the third)."""
        count = ops.cast(self.iterations + 1, "float32")
        correction = ops.sqrt(1 - ops.power(BETA_2, count))
        momentum, next_momentum = (BETA_1 * (1 - 0.5 * ops.power(NADAM_DECAY, count + ahead)) for ahead in (0, 1))
        product = self._momentum_product.value * momentum
        self._momentum_product.assign(product)
        adam = (correction / (1 - ops.power(BETA_1, count)), 0.0, EPSILON)
        nadam = (
            correction * next_momentum / (1 - product * next_momentum),
            correction * (1 - momentum) / (1 - product),
            correction * EPSILON,
        )
        of_mean, of_gradient, epsilon = (ops.where(self._nesterov > 0, *pair) for pair in zip(nadam, adam, strict=True))
        return of_mean, of_gradient, epsilon
