"""Losses and a metric on logits. A target below zero marks a place about which the labels say nothing."""

from collections.abc import Callable
from typing import Any

import keras
from keras import KerasTensor as Tensor
from keras import ops

_ABSENT = -30.0
Loss = Callable[[Tensor, Tensor], Tensor]
serializable = keras.saving.register_keras_serializable("lizardseg")


def _cross_entropy(target: Tensor, logits: Tensor) -> Tensor:
    return ops.softplus(logits) - target * logits


def _aligned(target: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Both as floats of one shape. One channel of logits stands for an animal of any class."""
    target, logits = ops.cast(target, "float32"), ops.cast(logits, "float32")
    if len(target.shape) < len(logits.shape):
        target = ops.expand_dims(target, -1)
    if logits.shape[-1] == 1:
        target = ops.max(target, axis=-1, keepdims=True)
    if None not in (target.shape[-1], logits.shape[-1]) and target.shape[-1] != logits.shape[-1]:
        raise ValueError(f"the masks have {target.shape[-1]} classes, and the logits have {logits.shape[-1]}")
    return target, logits


@serializable
def mask_loss(target: Tensor, logits: Tensor) -> Tensor:
    """The lizard paper's loss: binary cross-entropy − log(soft Jaccard), over the whole batch."""
    target, logits = _aligned(target, logits)
    known, target = ops.cast(target >= 0, "float32"), ops.relu(target)
    entropy = ops.sum(known * _cross_entropy(target, logits)) / ops.maximum(ops.sum(known), 1.0)
    probability = known * ops.sigmoid(logits)
    shared = ops.sum(target * probability)
    # One pixel of smoothing keeps a batch with no animals finite.
    return entropy - ops.log((shared + 1) / (ops.sum(target) + ops.sum(probability) - shared + 1))


@serializable
def centre_loss(target: Tensor, logits: Tensor) -> Tensor:
    """Focal loss on the heat map; around each centre, L1 on the box's size and cross-entropy on the class."""
    target, logits = ops.cast(target, "float32"), ops.cast(logits, "float32")
    known, heat = ops.cast(target[..., 0] >= 0, "float32"), ops.relu(target[..., 0])
    focal = known * ops.square(heat - ops.sigmoid(logits[..., 0])) * _cross_entropy(heat, logits[..., 0])
    size = ops.mean(ops.abs(target[..., 1:3] - logits[..., 1:3]), axis=-1)
    kind = -ops.sum(target[..., 3:] * ops.log_softmax(logits[..., 3:]), axis=-1)
    cells = (4 * ops.sum(focal) + ops.sum(ops.square(heat) * (size + 0.5 * kind))) / (ops.sum(heat) + 8)
    # A detection's score is a single peak, which a sum over cells hardly notices.
    true = ops.max(ops.where(heat > 0.7, logits[..., 0], _ABSENT), axis=(1, 2))
    false = ops.max(ops.where((known > 0) & (heat < 0.03), logits[..., 0], _ABSENT), axis=(1, 2))
    peaks = ops.mean(ops.where(true > _ABSENT, ops.softplus(-true), 0.0) + ops.softplus(false))
    # Counting comes first, so this outweighs the mask's loss beside it.
    return 2 * cells + 3 * peaks


def masked_loss(loss: str | Loss) -> Loss:
    """Any loss on masks, for targets that mark unknown places: it is shown these as ground that was got right.

    It is given logits, unless it is one of Keras's own or says `from_logits=False`; then it is given probabilities.
    """
    if loss is mask_loss:
        return LOSSES["mask"]
    inner = keras.losses.get(loss)
    settings = inner.get_config() if isinstance(inner, keras.Loss) else {}
    takes_logits = settings.get("from_logits", not inner.__module__.startswith("keras."))

    def masked(target: Tensor, logits: Tensor) -> Tensor:
        target, logits = _aligned(target, logits)
        logits = ops.where(target < 0, _ABSENT, logits)
        return inner(ops.relu(target), logits if takes_logits else ops.sigmoid(logits))

    return masked


@serializable
class Jaccard(keras.Metric):
    """Intersection over union of the true and the predicted masks, over all the pixels seen; 1 if both are empty.

    A pixel is predicted where its probability, the sigmoid of its logit, is above `threshold`.
    """

    def __init__(self, threshold: float = 0.5, name: str = "jaccard", **options: Any) -> None:
        super().__init__(name=name, **options)
        self.threshold = threshold
        self.shared, self.either = (self.add_variable((), "zeros", name=part) for part in ("shared", "either"))

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        target, logits = _aligned(y_true, y_pred)
        weight = ops.cast(target >= 0, "float32")
        if sample_weight is not None:
            given = ops.cast(sample_weight, "float32")
            weight *= given[(..., *[None] * (len(weight.shape) - len(given.shape)))]
        true, found = ops.cast(target > 0.5, "float32"), ops.cast(ops.sigmoid(logits) > self.threshold, "float32")
        self.shared.assign_add(ops.sum(weight * true * found))
        self.either.assign_add(ops.sum(weight * ops.maximum(true, found)))

    def result(self) -> Tensor:
        return 1 - ops.divide_no_nan(self.either - self.shared, self.either)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}


LOSSES = {"mask": mask_loss, "centres": centre_loss}
