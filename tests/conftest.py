import json
import os

import numpy as np
import pytest

from lizardseg.imagery import write_picture
from tests.discs import TINY, disc_scene

FIXTURES_THAT_TRAIN = {"trained", "detector", "offline"}


@pytest.hookimpl(tryfirst=True)  # Before `-m` and pytest-xdist read the marks.
def pytest_collection_modifyitems(items):
    """Each file's tests go to one worker, and so do all that share `trained`: then no fixture is built twice."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("trained" if "trained" in item.fixturenames else item.path.stem))
        if FIXTURES_THAT_TRAIN.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["LIZARDSEG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def write_discs(folder, seed):
    """COCO outlines of red `lizard` and blue `skink` discs on twelve frames, two of them empty."""
    rng = np.random.default_rng(seed)
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "lizard"}, {"id": 2, "name": "skink"}]}
    for number in range(12):
        rgb, discs = disc_scene(rng, 192, 160, 5 * (number < 10))
        write_picture(folder / f"{number}.png", rgb)
        coco["images"].append({"id": number, "file_name": f"{number}.png", "width": 192, "height": 160})
        for kind, shape in discs:
            x0, y0, x1, y1 = shape.bounds
            outline = [np.ravel(shape.exterior.coords).tolist()]
            note = {
                "image_id": number,
                "category_id": kind + 1,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "segmentation": outline,
            }
            coco["annotations"].append({"id": len(coco["annotations"]), **note})
    (folder / "labels.json").write_text(json.dumps(coco))
    return folder


@pytest.fixture(scope="session")
def disc_labels(tmp_path_factory):
    return write_discs(tmp_path_factory.mktemp("discs"), seed=0)


@pytest.fixture(scope="session")
def unseen_discs(tmp_path_factory):
    """Other frames, to score on."""
    return write_discs(tmp_path_factory.mktemp("unseen"), seed=1)


@pytest.fixture(scope="session")
def trained(disc_labels, tmp_path_factory):
    """A real model with both looks."""
    import lizardseg

    settings = {**TINY, "stages.rough.steps": 40, "stages.subtle.steps": 60}
    return lizardseg.train(disc_labels, tmp_path_factory.mktemp("model"), settings=settings, gsd_mm=2)
