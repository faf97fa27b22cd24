import threading

import pytest

from tests.training.comet_server import CometServer


@pytest.fixture
def server(monkeypatch):
    with CometServer() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        for name in ("COMET_OPTIMIZER_URL", "COMET_OPTIMIZER_ID"):
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.closed.set()
        server.shutdown()
