"""Losses on logits. A target below zero marks a place about which the labels say nothing."""

from keras import KerasTensor as Tensor
from keras import ops

_ABSENT = -30.0


def _cross_entropy(target: Tensor, logits: Tensor) -> Tensor:
    return ops.softplus(logits) - target * logits


def mask_loss(target: Tensor, logits: Tensor) -> Tensor:
    """The lizard paper's loss: binary cross-entropy − log(soft Jaccard), over the whole batch."""
    target, logits = ops.cast(target, "float32"), ops.cast(logits, "float32")
    known, target = ops.cast(target >= 0, "float32"), ops.relu(target)
    entropy = ops.sum(known * _cross_entropy(target, logits)) / ops.maximum(ops.sum(known), 1.0)
    probability = known * ops.sigmoid(logits)
    shared = ops.sum(target * probability)
    # One pixel of smoothing keeps a batch with no animals finite.
    return entropy - ops.log((shared + 1) / (ops.sum(target) + ops.sum(probability) - shared + 1))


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


LOSSES = {"mask": mask_loss, "centres": centre_loss}
