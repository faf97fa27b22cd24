import numpy as np
import pytest
from scipy.special import expit

from lizardseg.metrics.intervals import effective_number, score_intervals


def sample(rng, frames, animals_each, spread):
    """Hits, false detections and misses on frames of uneven size, whose difficulty varies by `spread` logits."""
    animals = rng.poisson(rng.exponential(animals_each, frames)) + 5
    hardness = rng.normal(0, spread, frames)
    missed = rng.binomial(animals, expit(-2 + hardness))
    return np.column_stack([animals - missed, rng.poisson(animals * 0.12 * np.exp(hardness)), missed])


def scores(counts):
    hits, false, missed = counts.sum(0)
    return {
        "precision": hits / (hits + false),
        "recall": hits / (hits + missed),
        "f1": 2 * hits / (2 * hits + false + missed),
        "count_error": (false - missed) / (hits + missed),
    }


@pytest.mark.parametrize(
    ("frames", "animals_each", "spread"), [(1, 300, 0.3), (4, 50, 0.4), (30, 100, 0.7), (40, 1, 0)]
)
def test_an_interval_holds_the_score_of_another_sample(frames, animals_each, spread):
    rng, held = np.random.default_rng(0), []
    for _ in range(200):
        own, other = (sample(rng, frames, animals_each, spread) for _ in range(2))
        intervals = score_intervals(own, effective_number(own.sum(1)))
        held.append([intervals[name][0] <= value <= intervals[name][1] for name, value in scores(other).items()])
    assert np.mean(held, axis=0).min() >= 0.9


def test_tiles_of_one_frame_give_a_wider_interval_than_as_many_frames():
    counts = np.tile([90, 10, 10], (40, 1))
    one, many = (np.ptp(score_intervals(counts, frames)["f1"]) for frames in (1, 40))
    assert many < 0.04 < 0.1 < one


def test_a_sample_without_an_error_is_not_doubted_beyond_reason():
    assert 0.75 < score_intervals(np.tile([5, 0, 0], (10, 1)), 10)["recall"][0] < 0.93


def test_three_animals_without_an_error_promise_little():
    assert score_intervals(np.array([[3, 0, 0]]), 1)["recall"][0] < 0.52
