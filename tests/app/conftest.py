import os

import numpy as np
import pytest
from playwright.sync_api import expect

from experiments.simulated_person import SCREEN, find_chromium, open_browser
from tests.app.pages import FOUND, MARKUP
from tests.survey.review_surveys import count, image
from tests.training.few_clicks.conftest import encoder  # noqa: F401


@pytest.fixture(scope="module")
def browser():
    if not find_chromium() and not os.environ.get("CI"):
        pytest.skip("no chromium on PATH")
    with open_browser() as browser:
        expect.set_options(timeout=60_000)
        yield browser


@pytest.fixture
def context(browser):
    """No page of it may raise an error, or ask for anything beyond this computer."""
    with browser.new_context(viewport=SCREEN) as context:
        problems = []
        context.set_default_timeout(60_000)
        context.on("weberror", lambda raised: problems.append(raised.error))
        context.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or problems.append(sent.url))
        yield context
        assert problems == []


@pytest.fixture
def results(tmp_path):
    """Two plots, side by side."""
    pixels = np.random.default_rng(0).integers(60, 120, (400, 1200, 3), np.uint8)
    item = image(tmp_path, f"{MARKUP}.png", (1200, 400), pixels=pixels)
    return count(tmp_path, [item], FOUND, classes=("lizard", MARKUP))
