import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import urllib.parse
import urllib.request
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from affine import Affine
from playwright.sync_api import expect, sync_playwright

from lizardseg.errors import ConfigError, ImageError, OutputError
from lizardseg.imagery import Window, read_picture
from lizardseg.labels import decisions
from lizardseg.survey.review.app import create_app
from lizardseg.survey.review.estimation import estimate
from lizardseg.survey.review.ledger import Ledger
from lizardseg.survey.review.server import serving
from lizardseg.survey.review.views import picture
from tests.survey.review_surveys import count, image, reviewed_animals

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def results(tmp_path):
    pixels = np.random.default_rng(0).integers(60, 120, (400, 1200, 3), np.uint8)
    item = image(tmp_path, f"{MARKUP}.png", (1200, 400), pixels=pixels)
    found = [(100, 100, 0.9), (700, 100, 0.7), (300, 300, 0.45), (1195, 5, 0.3)]
    return count(tmp_path, [item], found, classes=("lizard", MARKUP))


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or problems.append(sent.url))
        expect.set_options(timeout=20_000)
        yield page
        assert problems == []


def press(page, key, tab, progress):
    expect(page.locator("#confirm")).to_be_enabled()
    page.keyboard.press(key)
    expect(page.locator(f"#tab-{tab}")).to_contain_text(progress)


def click(page, x, y, button="left"):
    script = "(svg, [x, y]) => { const p = new DOMPoint(x, y).matrixTransform(svg.getScreenCTM()); return [p.x, p.y] }"
    page.mouse.click(*page.locator("#plot").evaluate(script, [x, y]), button=button)


def test_a_whole_review_in_a_browser(results, page):
    with serving(results.folder) as (address, finished):
        page.goto(address)
        expect(page.locator("#figure-title")).to_have_text("Detections, not yet reviewed")
        expect(page.locator("#caption")).to_contain_text(MARKUP)
        first = page.locator("#caption").inner_text()
        press(page, "n", "candidates", "1 of 4")
        press(page, "z", "candidates", "0 of 4")
        expect(page.locator("#caption")).to_have_text(first)
        for done, key in enumerate("y2un", 1):
            press(page, key, "candidates", f"{done} of 4")
        expect(page.locator("#interval")).to_have_text("At least 2; no upper limit yet")

        page.click("#tab-plots")
        expect(page.locator("#searched")).to_be_enabled()
        left = 600 * Ledger(results).next_plots(1)[0]
        for x, missed in [(400, 1), (450, 2), (400, 1)]:
            click(page, left + x, 200)
            expect(page.locator("#plot .click")).to_have_count(missed)
        press(page, "Enter", "plots", "1 of 2")
        page.reload()
        press(page, "Enter", "plots", "2 of 2")
        expect(page.locator("#interval")).to_have_text("95% interval: 3 to 4")
        assert page.locator("img").count() == 0
        page.click("#finish")
        expect(page.locator("#notice")).to_contain_text("saved")
        assert finished.wait(20)
    animals = reviewed_animals(results)
    assert MARKUP in [animal.label for animal in animals]
    assert (animals[-1].x_px, animals[-1].y_px) == pytest.approx((left + 450, 200), abs=1.5)


def test_the_page_says_when_a_decision_was_not_saved(results, page):
    with serving(results.folder) as (address, _):
        page.goto(address)
        expect(page.locator("#confirm")).to_be_enabled()
    page.keyboard.press("y")
    expect(page.locator("#notice")).to_contain_text("not saved")


def test_no_answer_is_accepted_while_the_file_is_locked(results, page, monkeypatch):
    monkeypatch.setattr(decisions, "LOCK_WAIT_S", 1)
    with serving(results.folder) as (address, _):
        page.goto(address)
        press(page, "y", "candidates", "1 of 4")
        expect(page.locator("#confirm")).to_be_enabled()
        second = page.locator("#caption").inner_text()
        with closing(sqlite3.connect(results.folder / "review.sqlite")) as other:
            other.execute("BEGIN EXCLUSIVE")
            for _ in range(3):
                page.keyboard.press("y")
                assert page.locator("#caption").inner_text() == second
            expect(page.locator("#message")).to_contain_text(re.compile("Not saved.*locked"))
        press(page, "n", "candidates", "2 of 4")
    assert (estimate(results).confirmed, estimate(results).rejected) == (1, 1)


def test_every_animal_of_a_crowd_can_be_marked_with_a_model_of_larger_ones(tmp_path, page):
    item = image(tmp_path, size=(600, 400), pixels=np.zeros((400, 600, 3), np.uint8))
    results = count(tmp_path, [item], [(300, 200, 0.9)], length=100)
    crowd = [(x, y) for x in (292, 300, 308) for y in (192, 200, 208)]
    with serving(results.folder) as (address, _):
        page.goto(address)
        press(page, "y", "candidates", "1 of 1")
        page.click("#tab-plots")
        for x, y in [*crowd, (100, 100)]:
            expect(page.locator("#searched")).to_be_enabled()
            click(page, x, y)
        expect(page.locator("#plot .click")).to_have_count(9)
        click(page, 130, 100, button="right")
        expect(page.locator("#plot .click")).to_have_count(8)
        press(page, "Enter", "plots", "1 of 1")
        expect(page.locator("#interval")).to_have_text("95% interval: 9 to 9")


def test_other_origins_hosts_paths_and_bad_requests_are_refused(results):
    client = create_app(Ledger(results), "key", stop=list).test_client()
    state = client.get("/key/state").json
    first, second = (candidate["id"] for candidate in state["candidates"][:2])
    good, plot = {"id": first, "verdict": "confirmed"}, {"id": state["plots"][0]["id"], "label": "lizard"}
    assert client.get("/key/state", headers={"Host": "example.test"}).status_code == 400
    assert client.post("/key/decide", json=good, headers={"Origin": "http://example.test"}).status_code == 403
    assert client.post("/key/decide", data=json.dumps(good)).status_code == 415
    for path in ("/", "/other/state", "/key/candidates/4.png", "/key/plots/2.png", "/key/static/../results.py"):
        assert client.get(path).status_code == 404
    for action, body, status in [
        ("decide", good | {"id": second}, 409),
        ("decide", good | {"verdict": "maybe"}, 400),
        ("decide", good | {"label": "seal"}, 400),
        ("decide", [], 400),
        ("click", plot | {"x": -5, "y": 9}, 400),
        ("click", plot | {"x": "left", "y": 9}, 400),
        ("undo", {}, 409),
    ]:
        assert client.post(f"/key/{action}", json=body).status_code == status
    assert estimate(results) is None
    assert client.post("/key/decide", json=good, headers={"Origin": "http://localhost"}).status_code == 200


def test_a_second_review_a_taken_port_and_a_missing_image_are_explained(tmp_path, results):
    other = count(tmp_path / "other", [image(tmp_path)], [])
    with serving(results.folder) as (address, _):
        with pytest.raises(OutputError, match="another job"), serving(results.folder):
            pass
        with pytest.raises(ConfigError, match="--port"), serving(other.folder, urllib.parse.urlsplit(address).port):
            pass
    (tmp_path / "a.png").unlink()
    with pytest.raises(ImageError, match=r"a\.png: not found"), serving(other.folder):
        pass


def test_decisions_survive_a_kill_and_finishing_rebuilds_the_report(results):
    def ask(address, body=None):
        sent = urllib.request.Request(address, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sent) as response:
            return json.load(response)

    command = [sys.executable, "-m", "lizardseg", "review", str(results.folder), "--no-browser"]
    for done in (0, 1):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                address = process.stderr.readline().split()[-1]
                state = ask(f"{address}state")
                assert state["progress"]["candidates"] == [done, 4]
                ask(f"{address}decide", {"id": state["candidates"][0]["id"], "verdict": "confirmed"})
                if done:
                    ask(f"{address}finish", {"now": True})
                    printed, errors = process.communicate(timeout=120)
                    assert process.returncode == 0, errors
            finally:
                process.kill()
    assert "2 confirmed" in printed
    assert "2 confirmed" in (results.folder / "report.html").read_text()


def test_ground_beside_damage_can_still_be_shown(tmp_path):
    path = tmp_path / "cut.tif"
    layout = {"width": 512, "height": 512, "count": 3, "dtype": "uint8", "tiled": True}
    with rasterio.open(path, "w", crs="EPSG:32613", transform=Affine(0.01, 0, 5e5, 0, -0.01, 4e6), **layout) as file:
        file.write(np.full((3, 512, 512), 200, np.uint8))
    os.truncate(path, path.stat().st_size - 100_000)
    item = replace(image(tmp_path, "cut.tif", (512, 512)), error="damaged")
    (tmp_path / "shown.png").write_bytes(picture(count(tmp_path, [item], []), item, Window(200, 200, 300, 300)))
    shown = read_picture(tmp_path / "shown.png")
    assert (shown[:56].min(), shown[56:, 56:].max()) == (200, 0)
