"""The review in a real browser."""

import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import shapely
from playwright.sync_api import expect

import lizardseg
from lizardseg.app.application import opened_review
from lizardseg.app.server import serving
from lizardseg.labels import decisions
from lizardseg.labels.decisions import PlotSearch
from tests.app.pages import MARKUP, open_page, said, stored
from tests.survey.review_surveys import count, image, reviewed_animals

pytestmark = pytest.mark.slow


def press(screen, key, when_ready="#confirm"):
    expect(screen.page.locator(when_ready)).to_be_enabled()
    screen.page.keyboard.press(key)
    screen.settle()


def verdicts(results):
    return [mark.verdict for mark in stored(results.folder)]


def test_a_whole_review_with_every_answer_changed_by_itself(results, context):
    with serving(opened_review(results.folder)) as (address, application):
        screen = open_page(context, f"{address}#review/candidates")
        page = screen.page
        expect(page.locator("#figure-title")).to_have_text("Detections, not yet reviewed")
        expect(page.locator("#effort")).to_contain_text("2 detections and 2 doubtful places")
        expect(page.locator("#caption")).to_contain_text(MARKUP)
        first = page.locator("#caption").inner_text()
        press(screen, "ArrowRight")
        press(screen, "n")
        press(screen, "z", "#undo")
        expect(page.locator("#caption")).to_have_text(first)
        expect(page.locator("#message")).to_contain_text("not an animal")
        assert verdicts(results) == []
        press(screen, "r", "#redo")

        expect(page.locator("#confirm")).to_be_enabled()
        page.dblclick("#confirm", delay=300)
        screen.settle()
        expect(page.locator("#confirm")).to_be_enabled()
        page.dispatch_event("body", "keydown", {"key": "г", "code": "KeyU"})  # U on a Russian keyboard
        screen.settle()
        page.reload()
        screen.settle()
        press(screen, "2")
        assert verdicts(results) == ["rejected", "confirmed", "unsure", "confirmed"]
        assert stored(results.folder)[3].spot.label == MARKUP

        before = stored(results.folder)
        screen.go("answers/rejected")
        screen.press("#answers .card button:text('Yes')")
        after = stored(results.folder)
        assert (after[0].id, after[0].verdict, after[1:]) == (before[0].id, "confirmed", before[1:])

        screen.go("review/plots")
        for _ in range(2):
            press(screen, "Enter", "#searched")
        expect(page.locator("#interval")).to_have_text("95% interval: 3 to 4")
        screen.go("report")
        expect(page.frame_locator("#report").locator("body")).to_contain_text("3 to 4")
        assert page.locator("img[src=x]").count() == 0
        page.click("#quit")
        assert not application.quit.is_set()
        page.click("#dialog .primary")
        expect(page.locator("#notice")).to_contain_text(str(results.folder / "report.html"))
        assert application.quit.wait(20)
    assert MARKUP in [animal.label for animal in reviewed_animals(results)]


def test_a_searched_plot_settles_its_candidates_and_can_be_opened_again(tmp_path, context):
    item = image(tmp_path, size=(600, 400), pixels=np.zeros((400, 600, 3), np.uint8))
    found = [(100, 100, 0.9), (200, 100, 0.9), (300, 300, 0.3), (400, 300, 0.3)]
    results = count(tmp_path, [item], found)
    with serving(opened_review(results.folder)) as (address, _):
        screen = open_page(context, f"{address}#review/plots")
        expect(screen.page.locator("#searched")).to_contain_text("2 animals")
        for place in [(207, 100), (302, 301), (500, 200), (550, 200), (557, 200)]:  # Inside a ring, off its middle.
            screen.click(*place)
        screen.press("#searched")
        assert sorted(said(results.folder)) == [
            (100, 100, "confirmed"),
            (200, 100, "rejected"),
            (300, 300, "confirmed"),
            (400, 300, "rejected"),
            (500, 200, "confirmed"),
        ]
        e = lizardseg.estimate(results.folder)
        assert (e.low, e.high, e.unreviewed, e.missed) == (3, 3, 0, 1)

        screen.go("answers/plots")
        screen.page.click("#answers .card a")
        expect(screen.page.locator("#searched")).to_be_visible()
        screen.click(100, 100)
        expect(screen.page.locator("#interval")).to_have_text("95% interval: 2 to 2")
    assert len(stored(results.folder, PlotSearch)) == 1


def test_a_plot_opens_with_its_animals_visible_and_a_crowd_can_be_marked(tmp_path, context):
    item = image(tmp_path, size=(3000, 2000), pixels=np.zeros((2000, 3000, 3), np.uint8))
    results = count(tmp_path, [item], [(300, 200, 0.9)], length=100)
    with serving(opened_review(results.folder)) as (address, _):
        screen = open_page(context, f"{address}#review/plots")
        assert screen.viewer("viewer.scale") * 100 >= 38
        for place in [(288, 200), (312, 200)]:
            screen.click(*place, shift=True)
        seen = []
        while not stored(results.folder, PlotSearch):
            seen.append(screen.viewer("viewer.corners"))
            screen.press("#searched")
        expect(screen.page.locator("#interval")).to_have_text("95% interval: 3 to 3")
    assert len(seen) > 1
    assert shapely.union_all(shapely.box(*np.transpose(seen))).covers(shapely.box(0, 0, 3000, 2000))


def test_a_stale_tab_changes_nothing_and_undoes_only_its_own(results, context):
    with serving(opened_review(results.folder)) as (address, _):
        one, other = (open_page(context, f"{address}#review/plots") for _ in range(2))
        left = one.get("review")["view"]["plots"][0]["window"][0]
        held = []
        other.page.route("**/status", lambda route: held.append(route))  # It hears nothing of the first tab.
        one.click(left + 400, 200)
        other.page.mouse.click(*other.on_screen(left + 402, 200))
        expect(other.page.locator("#message")).to_contain_text("another tab")
        assert said(results.folder) == [(left + 400, 200, "confirmed")]

        other.page.unroute("**/status")
        other.page.reload()
        other.settle()
        other.click(left + 500, 200)
        expect(one.page.locator("#searched")).to_contain_text("3 animals")
        one.press("#undo")
        assert said(results.folder) == [(left + 500, 200, "confirmed")]


def test_no_answer_is_taken_blind_or_unsaved(results, context, monkeypatch):
    monkeypatch.setattr(decisions, "LOCK_WAIT_S", 0.5)
    with serving(opened_review(results.folder)) as (address, _):
        context.route("**/crops/*", lambda route: route.fulfill(status=500, body="The disk is away."))
        screen = open_page(context, f"{address}#review/candidates")
        page = screen.page
        expect(page.locator("#close-up")).to_contain_text("The disk is away.")
        expect(page.locator("#unsure")).to_be_disabled()
        context.unroute("**/crops/*")
        press(screen, "y")

        expect(page.locator("#confirm")).to_be_enabled()
        second = page.locator("#caption").inner_text()
        with closing(sqlite3.connect(results.folder / "review.sqlite")) as other:
            other.execute("BEGIN EXCLUSIVE")
            for _ in range(3):
                page.keyboard.press("y")
            expect(page.locator("#message")).to_contain_text(re.compile("Not saved.*locked"))
            screen.settle()
        expect(page.locator("#caption")).to_have_text(second)
        press(screen, "n")
        expect(page.locator("#confirm")).to_be_enabled()
    page.keyboard.press("y")
    expect(page.locator("#message")).to_contain_text("no longer running")
    assert verdicts(results) == ["confirmed", "rejected"]
