import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lizardseg.metrics.boxes import IOUS, Boxes, box_iou, box_scores

NAMES = np.array(["boar", "deer", "fox"])


def random_image(rng):
    """Crowded animals, with near, doubled, mislabelled and stray detections, whose scores tie. No fox is true."""
    corners = rng.uniform(0, 100, (rng.integers(0, 7), 2))
    true, kinds = np.hstack([corners, corners + rng.uniform(25, 60, corners.shape)]), rng.integers(2, size=len(corners))
    seen = rng.permutation(np.repeat(np.arange(len(true)), rng.integers(0, 3, len(true))))
    strays = rng.uniform(0, 100, (rng.integers(0, 3), 2))
    found = np.vstack([true[seen] + rng.uniform(-11, 11, (len(seen), 4)), np.hstack([strays, strays + 30])])
    labels = np.r_[kinds[seen] + (rng.random(len(seen)) < 0.2), rng.integers(3, size=len(strays))]
    return Boxes(true, NAMES[kinds], found, NAMES[labels], rng.random(len(found)).round(1), np.zeros(len(found), bool))


def coco_precisions(images):
    def note(number, box, name):
        size = box[2:] - box[:2]
        return {"image_id": number, "category_id": list(NAMES).index(name), "bbox": [*box[:2], *size], "area": 1}

    notes = [note(n, *pair) for n, image in enumerate(images) for pair in zip(*image[:2], strict=True)]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(len(images))],
        "categories": [{"id": number} for number in range(len(NAMES))],
        "annotations": [{**one, "id": number, "iscrowd": 0} for number, one in enumerate(notes, 1)],
    }
    truth.createIndex()
    found = [
        {**note(number, box, name), "score": score}
        for number, image in enumerate(images)
        for box, name, score in zip(*image[2:5], strict=True)
    ]
    scorer = COCOeval(truth, truth.loadRes(found), "bbox")
    scorer.params.iouThrs = np.array(IOUS)
    scorer.evaluate()
    scorer.accumulate()
    return scorer.eval["precision"][:, :, :2, 0, -1].mean(1)


@pytest.mark.parametrize("seed", range(8))
def test_average_precision_is_that_of_pycocotools(seed):
    rng = np.random.default_rng(seed)
    images = [random_image(rng) for _ in range(25)]
    scores, expected = box_scores(images), coco_precisions(images)
    assert list(scores["ap"]) == ["boar", "deer"]
    assert np.transpose([list(row.values()) for row in scores["ap"].values()]) == pytest.approx(expected, abs=1e-4)
    assert [scores[key] for key in ("map30", "map50", "map70")] == pytest.approx(expected.mean(1), abs=1e-4)


def test_a_stray_on_unlabelled_ground_costs_nothing():
    found = np.array([[50.0, 50, 60, 60], [0, 0, 10, 10]])
    image = Boxes(found[1:], NAMES[:1], found, NAMES[[0, 0]], np.array([0.9, 0.5]), np.array([True, True]))
    assert box_scores([image])["map50"] == 1
    assert box_scores([image._replace(unscored=np.zeros(2, bool))])["map50"] == 0.5


def test_no_detections_score_zero_and_no_animals_have_no_score():
    nothing = Boxes(np.empty((0, 4)), NAMES[:0], np.empty((0, 4)), NAMES[:0], np.empty(0), np.empty(0, bool))
    assert box_scores([nothing])["map50"] is None
    assert box_scores([nothing._replace(true=np.array([[0, 0, 5, 5]]), true_classes=NAMES[:1])])["map50"] == 0


def test_iou_of_known_boxes():
    others = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 6, 6], [1, 1, 1, 1]])
    assert box_iou(others[:1], others)[0] == pytest.approx([1, 1 / 3, 0, 0])
    assert box_iou(others[:1], others, of_smaller=True)[0] == pytest.approx([1, 1 / 2, 0, 0])
