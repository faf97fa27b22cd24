"""From imagery to a report in a real browser."""

import json
import re

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

import lizardseg
from experiments.simulated_person import Animal, Person, pair_up
from lizardseg.app.learning import suggesting
from lizardseg.app.server import serving
from lizardseg.imagery import write_picture
from lizardseg.labels.decisions import AreaSearch, Decisions
from tests.app.pages import MARKUP, open_page, opening, said, stored
from tests.survey.count.surveys import mosaic
from tests.training.few_clicks.test_few_clicks import QUICK

pytestmark = pytest.mark.slow
LENGTH_PX = 24


def colony(path):
    """60 red animals on mottled ground."""
    rng = np.random.default_rng(0)
    rgb = cv2.resize(rng.integers(70, 130, (96, 128, 3), np.uint8), (1024, 768))
    cells = rng.permutation(np.mgrid[40:1000:64, 40:740:64].reshape(2, -1).T)[:60]
    places = (cells + rng.integers(-6, 7, cells.shape)).tolist()
    for x, y in places:
        cv2.ellipse(rgb, ((x, y), (LENGTH_PX, LENGTH_PX / 2), rng.uniform(0, 180)), (230, 40, 30), -1)
    return mosaic(path, rgb), [Animal(x + 0.5, y + 0.5, LENGTH_PX) for x, y in places]


def test_the_whole_way_from_an_unlabelled_mosaic_to_a_report_with_an_interval(tmp_path, context, encoder):
    (site, animals), out = colony(tmp_path / "site.tif"), tmp_path / "project"
    settings = {**QUICK, "stages.*.epochs": 2, "stages.*.steps": 30, "few_clicks.self_training_from": 1000}
    with serving(opening(site, out, encoder=encoder, settings=settings)) as (address, _):
        screen = open_page(context, address)
        person, page = Person(screen.page, {"site.tif": animals}), screen.page
        person.mark(4, measured=1)
        assert [mark.length_px for mark in stored(out)] == [pytest.approx(LENGTH_PX, abs=1), None, None, None]
        screen.look_at(512, 384, 1.5)
        expect(page.locator("#in-view")).to_contain_text(re.compile("here|None"), timeout=300_000)
        page.click("#check-in-view")
        expect(page.locator("#save-grid")).to_be_visible()
        page.click("#all-animals")
        screen.press("#save-grid")
        accepted = [mark.spot.xy for mark in stored(out) if mark.origin == "suggestion"]
        assert len(pair_up(accepted, animals)) == len(accepted) > 2

        answered = len(stored(out))
        assert person.answer_grid() == len(stored(out)) - answered == 12
        screen.go("train")
        page.fill("#minutes", "")
        screen.press("#train")
        expect(page.locator("#job-title")).to_contain_text("Training")
        page.close()
    assert not (out / "survey.json").exists()

    with serving(opening(site, out)) as (address, _):  # A restart resumes the job, with the options remembered.
        person = Person(open_page(context, address).page, {"site.tif": animals})
        person.await_count()
        while lizardseg.estimate(out).high is None:
            assert person.review_next()
        person.screen.go("report")
        e = lizardseg.estimate(out)
        assert e.low <= len(animals) <= e.high
        expect(person.screen.page.frame_locator("#report").locator("body")).to_contain_text(f"{e.low} to {e.high}")
    assert lizardseg.load_model(out / "models/model-1").validation["few_clicks"]["clicks"] == 4


def test_marks_are_named_moved_measured_removed_and_exported(tmp_path, context, monkeypatch):
    monkeypatch.setattr(suggesting.Suggester, "warm_up_soon", lambda _: None)
    for name in ("a.png", "b.png"):
        write_picture(tmp_path / "frames" / name, np.full((600, 900, 3), 90, np.uint8))
    out = tmp_path / "project"
    with serving(opening(tmp_path / "frames", out)) as (address, _):
        screen = open_page(context, address)
        page = screen.page
        expect(page.locator(".scale-bar")).to_have_text("100 px")
        page.mouse.dblclick(*screen.on_screen(100, 100))
        screen.settle()
        expect(page.locator("#instruction")).to_contain_text("snout")
        screen.drag(80, 100, 120, 100)
        screen.drag(100, 100, 200, 150)
        (mark,) = stored(out)
        assert (*mark.spot.xy, mark.length_px) == pytest.approx((200, 150, 40), abs=1.5)

        for button, name in [("#rename-class", "adult"), ("#add-class", MARKUP)]:
            page.click(button)
            page.fill("#dialog input", name)
            page.keyboard.press("Enter")
            expect(page.locator("#classes")).to_contain_text(name)
        screen.click(400, 300)
        screen.click(406, 306)
        assert said(out) == [(200, 150, "confirmed")]
        screen.press("#undo")
        page.keyboard.press("a")
        screen.drag(50, 50, 500, 400)
        assert stored(out, AreaSearch)[0].window == pytest.approx((50, 50, 500, 400), abs=1.5)

        with page.expect_response(re.compile("/looked$")):
            page.click("#next-image")
        expect(page.locator("#image option").first).to_have_text("a.png (2)")
        assert len(Decisions(out).looked_images()) >= 1
        with page.expect_download() as download:
            page.click("text=COCO")
        coco = json.loads(download.value.path().read_bytes())
    assert [category["name"] for category in coco["categories"]] == [MARKUP, "adult"]
    assert coco["annotations"][0]["bbox"] == pytest.approx([180, 130, 40, 40], abs=1.5)
