import keras
import numpy as np
import pytest

import lizardseg


def column(*values):
    return np.array(values, np.float32).reshape(1, 1, -1, 1)


def test_jaccard_pools_its_batches_and_passes_over_unknown_pixels():
    metric = lizardseg.Jaccard()
    assert float(metric.result()) == 1
    metric.update_state(column(1, 1, 0, 0, -1), column(3, -3, 3, -3, 3))
    assert float(metric.result()) == pytest.approx(1 / 3)
    metric.update_state(column(1, 1)[..., 0], column(0.1, 0.1), sample_weight=np.array([2]))
    assert float(metric.result()) == pytest.approx(5 / 7)
    metric.reset_state()
    metric.update_state(column(1), column(-1))
    assert float(metric.result()) == 0


def test_one_channel_of_logits_stands_for_any_class():
    by_class, logits = np.array([[[[1, 0], [0, 1], [0, 0], [-1, -1]]]]), column(2, 1, -1, 5)
    assert float(lizardseg.mask_loss(by_class, logits)) == float(lizardseg.mask_loss(column(1, 1, 0, -1), logits))
    with pytest.raises(ValueError, match="2 classes"):
        lizardseg.mask_loss(by_class, np.tile(logits, 3))


@pytest.mark.parametrize(
    "loss",
    [
        "binary_crossentropy",
        keras.losses.BinaryCrossentropy(),
        keras.losses.BinaryCrossentropy(from_logits=True),
        lambda target, logits: keras.ops.binary_crossentropy(target, logits, from_logits=True),
    ],
)
def test_another_loss_gets_what_it_expects_and_no_unknown_pixels(loss):
    value = np.mean(lizardseg.masked_loss(loss)(column(1, 0, -1, -1), column(0, np.log(3), 9, -9)))
    assert value == pytest.approx((np.log(2) + np.log(4)) / 4, abs=1e-5)
