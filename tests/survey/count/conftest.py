import pytest

from lizardseg.predict import blocks
from lizardseg.survey.count import cluster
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
