import numpy as np
import pytest

import lizardseg
from tests.discs import ONE_LOOK, disc_scene
from tests.survey.review_surveys import check, count, image, search


@pytest.mark.slow
def test_a_review_teaches_a_model_which_of_the_candidates_are_animals(tmp_path):
    """The counting model took the blue discs for animals too, and missed five of the red ones."""
    rng = np.random.default_rng(0)
    rgb, discs = disc_scene(rng, 640, 480, 70)
    red, blue = ([shape.centroid.coords[0] for kind, shape in discs if kind == colour] for colour in (0, 1))
    results = count(tmp_path, [image(tmp_path, size=(640, 480), pixels=rgb)], [(*xy, 0.9) for xy in red[5:] + blue])
    check(results, red)
    search(results, red)

    stages = [{"name": "only", "learning_rate": 0.003, "epochs": 2, "steps": 60}]
    settings = {key: value for key, value in ONE_LOOK.items() if not key.startswith("stages")} | {"stages": stages}
    model = lizardseg.train(results.folder, tmp_path / "model", settings=settings)
    rgb, discs = disc_scene(rng, 320, 240, 20)
    found = np.array([(animal.x_px, animal.y_px) for animal in lizardseg.Predictor(model).detect(rgb)])
    red = np.array([shape.centroid.coords[0] for kind, shape in discs if kind == 0])
    assert len(found) == len(red)
    assert np.linalg.norm(found[:, None] - red, axis=2).min(0).max() < 5
