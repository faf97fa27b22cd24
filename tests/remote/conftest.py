"""These tests open sockets and look for credentials, so they run only with nothing in reach: `make test-remote`."""

import os
import shutil
from unittest import mock

import pytest

from lizardseg.remote import transport
from tests.remote.seaweed import running_seaweed, settings
from tests.remote.web_server import serving
from tests.survey.count.conftest import model, own_logger, searched, small_blocks  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def isolated():
    if not os.environ.get("LIZARDSEG_ISOLATED"):
        pytest.skip("needs a network namespace of its own: run `make test-remote`")
    with mock.patch.dict(os.environ, settings(), clear=True):
        yield


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch, small_blocks):  # noqa: F811
    monkeypatch.setattr(transport, "RETRY_WAITS_S", (0.01, 0.01))


@pytest.fixture(scope="session")
def s3(isolated, tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the path")
    with running_seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def web(tmp_path):
    (tmp_path / "www").mkdir()
    with serving(tmp_path / "www") as server:
        yield server
