from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from lizardseg.imagery import read_picture
from lizardseg.models.encoder import encoder_weights
from lizardseg.models.onnx_graph import write_onnx
from lizardseg.models.probe import build_probe_look
from lizardseg.predict.runtime import openvino_network
from lizardseg.training.counter.few_clicks import probe
from lizardseg.training.counter.few_clicks.abundance import by_recall, count_matching_threshold, from_answers
from lizardseg.training.counter.few_clicks.asking import doubtful_ranks
from lizardseg.training.counter.few_clicks.features import extract, load_extractor


def test_leaving_a_mark_out_comes_close_to_fitting_without_it():
    rng = np.random.default_rng(0)
    ground = rng.normal(size=(2000, 40)).astype(np.float32)
    marks = (rng.normal(0.5, 1, (12, 1, 40)) + rng.normal(0, 0.3, (12, 4, 40))).astype(np.float32)
    weights, held_out = probe.fit_logistic(marks, np.ones(12, bool), ground)
    refitted = [probe.fit_logistic(np.delete(marks, i, 0), np.ones(11, bool), ground)[0] for i in range(12)]

    def own_logits(rows):
        return np.array([(views @ row[:-1] + row[-1]).mean() for views, row in zip(marks, rows, strict=True)])

    flattery = (own_logits([weights] * 12) - own_logits(refitted)).mean()
    assert flattery > 0.5
    assert np.abs(own_logits(held_out) - own_logits(refitted)).mean() < 0.3 * flattery


def test_clicks_and_answers_each_tell_how_many_finds_are_animals():
    rng = np.random.default_rng(0)
    logits = np.concatenate([rng.normal(3, 1, 500), rng.normal(-2, 1, 5000)])
    estimates = [np.median(by_recall(logits, rng.normal(3, 1, 20))) for _ in range(50)]
    assert np.median(estimates) == pytest.approx(500, rel=0.1)
    asked = np.argsort(-logits)[200:800:3]
    assert from_answers(np.delete(logits, asked), logits[asked], asked < 500) == pytest.approx(
        500 - (asked < 500).sum(), rel=0.1
    )
    assert from_answers(logits, logits[asked], rng.random(len(asked)) < expit(-logits[asked])) is None


@pytest.mark.parametrize(("finds", "animals"), [(0, 0), (5, 3), (100, 0), (100, 100), (5000, 1000), (30, 26)])
def test_the_ranks_to_ask_about_are_distinct_and_exist(finds, animals):
    ranks = doubtful_ranks(finds, animals, 12).tolist()
    assert len(set(ranks)) == min(12, finds)
    assert set(ranks) <= set(range(finds))


def test_the_probe_as_a_second_look_scores_as_it_does_on_the_features(encoder, colony, tmp_path):
    kernel = np.random.default_rng(0).uniform(0, 0.01, (448, 2)).astype(np.float32)
    picture = read_picture(colony.images / "0.png")[None]
    expected = extract(load_extractor(str(encoder)), picture)[0] @ kernel[:, 0] + 2
    write_onnx(
        build_probe_look(encoder_weights(str(encoder)), kernel, np.array([2.0, 0.0]), 64), tmp_path / "look.onnx"
    )
    centres = openvino_network(tmp_path / "look.onnx")(picture)["centres"][0]
    # The probe's cell 8 px from the corner lies between the second and third cells of the look.
    heat = centres[..., 0]
    heat = 0.375 * heat[1:-1:2] + 0.625 * heat[2::2]
    heat = 0.375 * heat[:, 1:-1:2] + 0.625 * heat[:, 2::2]
    inner = np.s_[3:-3, 3:-3]
    assert np.abs(heat - expected[1:, 1:])[inner].mean() < 0.1 * expected[inner].std()
    np.testing.assert_allclose(32 * np.exp(centres[8:-8, 8:-8, 1:3]), 64, rtol=1e-3)


@pytest.mark.parametrize(
    ("scores", "threshold"), [([0.99, 0.2, 0.98, 0.4, 0.1], 0.3), ([0.9], 0.15), ([0.9, 0.8, 0.7], 0.425)]
)
def test_a_probes_threshold_gives_as_many_animals_as_were_estimated(scores, threshold):
    case = SimpleNamespace(truth=SimpleNamespace(annotations="abc"), found=[SimpleNamespace(score=s) for s in scores])
    assert count_matching_threshold([case]) == pytest.approx(threshold)
