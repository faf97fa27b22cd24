from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import shapely

from lizardseg.config import Stage, load_config
from lizardseg.imagery import write_picture
from lizardseg.labels import Annotation, LabelledImage
from lizardseg.predict.runtime import load_network
from lizardseg.training.corpus import build_corpus, resolve_gsd
from lizardseg.training.counter import hard_negatives, looks
from lizardseg.training.counter.hard_negatives import keep_hardest, mine_hard_negatives, sites_of
from tests.standin import make_model, scene

LABELLED, DECOY, IGNORED, AT_THE_EDGE = (60, 60), (330, 140), (160, 140), (200, 4)
SETTINGS = {"compose.own_outlines": False, "second_look.enabled": False, "data.crop_px": 64}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Each of two frames has four discs, of which only the decoy is known to be no animal."""
    folder, config = tmp_path_factory.mktemp("frames"), load_config(settings=SETTINGS)
    note, unknown = Annotation("lizard", "box", shapely.box(50, 50, 70, 70)), shapely.Point(IGNORED).buffer(20)
    image = LabelledImage(folder / "a.png", 400, 200, (note,), ignored=(unknown,))
    images = [image, replace(image, path=folder / "b.png", annotations=(), ignored=())]
    write_picture(images[0].path, scene(400, 200, [LABELLED, DECOY, IGNORED, AT_THE_EDGE]))
    write_picture(images[1].path, np.random.default_rng(0).integers(0, 99, (200, 400, 3), np.uint8))
    return build_corpus(
        images[:1], images[1:], [], [], resolve_gsd(images, config, None, None), config, None, None
    ), config


def test_only_peaks_on_ground_that_is_known_to_be_empty_are_mined_and_then_sampled(corpus, tmp_path):
    corpus, config = corpus
    generator = looks.make_generator(corpus.everything, corpus, config)
    network = SimpleNamespace(predict_on_batch=load_network(make_model(tmp_path), "first"))
    rng = np.random.default_rng(0)
    (negative,) = found = mine_hard_negatives(rng, network, generator, 1e6)
    assert negative[:3] == pytest.approx((0, *DECOY), abs=2)

    def share_on_the_decoy(sites):
        stage = Stage(name="s", positive_share=0, hard_share=0.5)
        samples = [generator.sample(rng, stage, 32, sites) for _ in range(200)]
        red = [(sample.rgb[8:24, 8:24, 1] < 50).any() and not sample.kinds.any() for sample in samples]
        return np.mean(red)

    assert share_on_the_decoy(sites_of(found[:0])) < 0.1
    assert share_on_the_decoy(sites_of(found)) == pytest.approx(0.5, abs=0.12)


def test_old_negatives_fade_and_only_the_hardest_are_kept(monkeypatch):
    monkeypatch.setattr(hard_negatives, "MOST_KEPT", 3)
    earlier, fresh = np.array([[0, 1, 1, 3.0], [0, 2, 2, 1.2]]), np.array([[1, 3, 3, 1.0], [1, 4, 4, 0.8]])
    assert keep_hardest(fresh, earlier).tolist() == [[0, 1, 1, 2.5], [1, 3, 3, 1.0], [1, 4, 4, 0.8]]


@pytest.mark.slow
def test_training_mines_the_decoy_and_goes_on_with_it(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(looks, "MINING_SHARE", 100)
    corpus, config = corpus
    config = load_config(config, {"stages": [{"name": "s", "epochs": 3, "steps": 1}]})
    picture = keras.Input((None, None, 3))
    redness = keras.layers.Conv2D(1, 1, name="mask")
    network = keras.Model(picture, {"mask": redness(picture)})
    redness.set_weights([np.reshape([0.02, -0.05, 0], (1, 1, 3, 1)), np.array([-1.0])])
    generator, given = looks.make_generator(corpus.everything, corpus, config), []
    batch = generator.batch
    generator.batch = lambda *arguments: given.append(arguments[4]) or batch(*arguments)
    outcome = looks.train_look("first", network, generator, config, 64, tmp_path, np.empty((0, 3)))
    assert len(given[0]) == 0 < len(given[-1])
    assert np.abs(outcome.hard_negatives[:, 1:3] - DECOY).max() < 16
