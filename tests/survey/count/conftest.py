import logging

import pytest

from lizardseg.predict import blocks
from lizardseg.survey.count import cluster, progress
from tests.flights import FOCAL_PX
from tests.standin import make_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("models") / "discs").folder


@pytest.fixture
def small_blocks(monkeypatch):
    """A mosaic of SIDE px is cut into nine."""
    monkeypatch.setattr(blocks, "BLOCK_PIXELS", 1 << 16)
    monkeypatch.setattr(blocks, "BLOCK_WIDTH_PX", 256)


@pytest.fixture
def searched(monkeypatch):
    """The tasks that this process runs."""
    tasks, run = [], cluster.run_task
    monkeypatch.setattr(cluster, "run_task", lambda search, task: tasks.append(task) or run(search, task))
    return tasks


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch):
    """They would come and go with the computer's load."""
    monkeypatch.setattr(progress, "FIRST_LINE_S", float("inf"))


@pytest.fixture(autouse=True)
def own_logger(monkeypatch):
    """Undo what a command does to the package's logger."""
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logging.getLogger("lizardseg"), name, getattr(logging.getLogger("lizardseg"), name))


@pytest.fixture(scope="session")
def frame_model(tmp_path_factory):
    """For the generated flights' usual height of 30 m."""
    return make_model(tmp_path_factory.mktemp("models") / "frames", gsd_m=30 / FOCAL_PX).folder
