import numpy as np
import pytest
from scipy.special import logit

from lizardseg.data.boxes import BoxSample, encode
from lizardseg.models.detector_config import DetectorSection
from lizardseg.predict.detecting import decode, suppress


def perfect_logits(targets, section):
    """What the heads would give if they had learned their targets exactly."""
    maps = {}
    for name, (stride, anchors) in section.heads.items():
        cells = targets[name].reshape(*targets[name].shape[:2], 3, -1)
        size = np.log(np.maximum(cells[..., 2:4], 1e-6) * stride / anchors)
        rest = np.where(cells[..., 4:] > 0, 9, -9)
        maps[name] = np.concatenate([logit(cells[..., :2] / section.span + 0.5), size, rest], -1).reshape(
            targets[name].shape
        )
    return maps


@pytest.mark.parametrize("backbone", ["darknet", "resnet18"])
def test_any_box_is_decoded_from_its_own_targets(backbone):
    section, rng = DetectorSection(backbone=backbone), np.random.default_rng(0)
    side = section.side_px
    for _ in range(100):
        size = np.exp(rng.uniform(np.log(3), np.log(side), 2))
        corner, label = rng.uniform(0, side - size), rng.integers(3, size=1)
        box = np.r_[corner, corner + size]
        targets = encode(BoxSample(None, box[None], label, np.zeros((side, side), bool)), 3, section)
        assert sum(target[..., 4::8].sum() for target in targets.values()) == pytest.approx(1)
        (found,) = suppress(*decode(perfect_logits(targets, section), section, 0.5), 0.5, 0.5)
        assert found.box == pytest.approx(box, abs=0.01)
        assert found.label == label[0]


def test_unlabelled_places_weigh_less_than_nothing():
    unknown = np.zeros((256, 256), bool)
    unknown[:, :64] = True
    weights = encode(BoxSample(None, np.empty((0, 4)), np.empty(0), unknown), 1, DetectorSection())["coarse"][..., 4::6]
    assert (weights[:, :2] == -1).all() and not weights[:, 2:].any()


def test_overlapping_boxes_become_one_whatever_their_classes():
    boxes = np.array([[0.0, 0, 100, 100], [10, 0, 110, 100], [70, 0, 170, 100], [300, 300, 310, 310]])
    scores = np.array([[0.9, 0.1], [0.1, 0.6], [0.1, 0.8], [0.05, 0]])
    first, second = suppress(boxes, scores, 0.5, 0.2)
    assert [(found.label, found.score) for found in (first, second)] == [(0, 0.9), (1, 0.8)]
    assert 0 < first.box[0] < 5 and second.box == pytest.approx(boxes[2])
    assert suppress(boxes[:0], scores[:0], 0.5, 0.2) == []
