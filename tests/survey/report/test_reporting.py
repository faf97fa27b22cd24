import base64
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
from playwright.sync_api import sync_playwright

from lizardseg.cli._main import main
from lizardseg.imagery import encode_picture
from lizardseg.survey.report.reporting import report
from lizardseg.survey.results import Results, load_results, without_length
from lizardseg.survey.review.estimation import estimate
from lizardseg.survey.review.ledger import Ledger
from lizardseg.survey.warnings import SurveyWarning
from tests.survey.report_surveys import MODEL, animal, layer, mosaic, photo, strip, survey, with_pixels

HERD = [animal(20 + 30 * i, 500, score=0.51 + i / 100) for i in range(30)]
BLANK = np.zeros((1000, 1000, 3), np.uint8)


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium")
    if program is None and "CI" not in os.environ:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(chromium):
    """Opens a report. The test fails if the page asks for anything else or the browser complains."""
    page, requests, complaints = chromium.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert [url for url in requests if not url.startswith("data:") and not url.endswith("/report.html")] == []
    assert complaints == []


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


def crops_in(path):
    gallery = path.read_text().partition('id="gallery"')[2].partition("</section>")[0]
    return [base64.b64decode(text) for text in re.findall(r'base64,([^"]+)', gallery)]


def test_it_leads_with_count_area_and_density_by_class_and_invents_no_interval(tmp_path, opened):
    animals = [*HERD, animal(5, 5, label="gecko"), animal(9, 9, score=0.3, counted=False)]
    item = mosaic(size=(2000, 1000))
    page = opened(report(survey(tmp_path, [item], animals, ("lizard", "gecko"), area="/home/me/site.gpkg")))
    assert words(page, "#count").startswith("31 detections")
    assert words(page, "#area").startswith("2.00 ha")
    assert words(page, "#density") == "15.5 per hectare"
    assert words(page, "#classes tbody") == "lizard 30 15.0 gecko 1 0.500"
    assert "95%" not in words(page, "#result")
    assert "under cover are not included" in words(page, "#result")
    assert "median 20.0 cm of 30" in words(page, "#lengths")
    page.click("summary")
    for fact in (
        "“dunes”",
        "at least 0.5",
        "on 200 held-out animals, precision was 90.0% and recall 80.0%",
        "model.filters 16",
        "stages.0.epochs 3",
        "area site.gpkg",
    ):
        assert fact in words(page, "#methods")


def test_the_map_has_a_scale_and_layers_that_switch_off(tmp_path, opened):
    page = opened(report(survey(tmp_path, [mosaic()], HERD)))
    assert page.text_content(".scale text") == "20 m"
    assert page.is_visible(".density")
    page.uncheck(".show-density")
    assert not page.is_visible(".density")
    assert page.is_visible(".scale")


def test_it_fits_a_phone_and_prints_on_a_few_pages(tmp_path, opened):
    results = survey(
        tmp_path / "out", [with_pixels(mosaic("x" * 200), tmp_path, BLANK)], [replace(a, image="x" * 200) for a in HERD]
    )
    page = opened(report(results, habitats=layer(tmp_path / "h.geojson", [(strip(0, 30), "dune")])))
    assert 2 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 4
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    verdict = page.locator(".verdict").first.bounding_box()
    assert verdict["x"] + verdict["width"] <= 380
    assert page.locator(".edges text").first.bounding_box()["height"] >= 10


def test_names_with_markup_stay_text(tmp_path, opened):
    name = "=\"'><i id=x>{{7*7}}&amp;"
    inputs = [with_pixels(mosaic(name), tmp_path, BLANK), replace(photo(name + "2"), error=name)]
    model = {**MODEL, "name": name, "config": {name: name}}
    animals = [animal(5, 5, item.image, label=name) for item in inputs]
    results = survey(tmp_path / name, inputs, animals, (name, "b"), model, note=name)
    page = opened(report(results, habitats=layer(tmp_path / "h.geojson", [(strip(0, 100), name)])))
    assert page.locator("i, #x, script").count() == 0
    for part in (
        "h1",
        ".alert",
        "#classes",
        ".edges",
        ".legend",
        "#habitats",
        "#gallery",
        "#lengths",
        "#methods",
        "#inputs",
    ):
        assert name in page.locator(part).first.text_content()


def test_it_says_what_failed_and_what_is_unknown(tmp_path, opened):
    broken = replace(photo("bad.jpg", (0, 0)), searched=shapely.Polygon(), error="/moved/bad.jpg: not an image")
    model = {**MODEL, "threshold": 0.7, "validation": {**MODEL["validation"], "composited": True}}
    page = opened(
        report(survey(tmp_path, [mosaic(), photo(), broken], [*HERD, animal(5, 5, "photo.jpg")], model=model))
    )
    assert "bad.jpg: not an image" in words(page, "#failed")
    assert "incomplete: 1 of 3 images" in words(page, "#methods")
    assert words(page, "#density").startswith("unknown")
    for fact in (
        "counted in both",
        "used as they are",
        "not the model's own 0.7",
        "30 detections in 1.00 ha",
        "composited or rendered",
    ):
        assert fact in words(page, "#result")
    assert "own threshold of 0.7" in words(page, "#methods")
    assert "/moved" not in page.content()


@pytest.mark.parametrize("model", [{}, {"validation": None, "config": None}, {"validation": {"f1": None}}])
def test_an_empty_survey_and_a_bare_model(tmp_path, opened, model):
    page = opened(report(survey(tmp_path, [photo()], [], model=model)))
    assert words(page, "#count").startswith("0 detections")
    assert "no validation scores" in words(page, "#methods")
    assert "None" not in words(page, "body")
    assert "may be false" not in words(page, "#result")


@pytest.mark.parametrize(
    ("validation", "warnings", "said"),
    [
        ({**MODEL["validation"], "animals": 3}, (), "too few animals (3)"),
        ({**MODEL["validation"], "animals": None}, (), "unknown number of animals"),
        ({"animals": 5, "composited": False}, (), "no validation scores"),
        (MODEL["validation"], (SurveyWarning("scale-unsuited", "Too coarse."),), "do not apply"),
    ],
)
def test_scores_that_say_nothing_of_this_survey_are_not_quoted(tmp_path, validation, warnings, said):
    results = survey(tmp_path, [mosaic()], HERD, model={**MODEL, "validation": validation})
    page = report(replace(results, warnings=warnings)).read_text()
    assert said in page
    assert "90.0%" not in page and "0.847" not in page


@pytest.mark.parametrize("times", [1, 40])
def test_precision_from_crowded_tiles_is_not_claimed_for_open_ground(tmp_path, times):
    item = mosaic()
    megapixels = item.searched.area * (item.gsd_m / MODEL["gsd_m"]) ** 2 / 1e6
    validation = {**MODEL["validation"], "detections": len(HERD) * times, "megapixels": megapixels}
    page = report(survey(tmp_path, [item], HERD, model={**MODEL, "validation": validation})).read_text()
    assert ("40 times as sparse here" in page, "as sparse here" in page) == (times == 40, times == 40)


def test_scores_are_quoted_with_their_intervals_or_else_called_hopeful(tmp_path):
    cross_fitted = {**MODEL["validation"], "cross_fitted": True, "intervals": {"precision": [0.712, 0.968]}}
    for name, validation in (("new", cross_fitted), ("old", MODEL["validation"])):
        page = report(survey(tmp_path / name, [mosaic()], HERD, model={**MODEL, "validation": validation})).read_text()
        assert ("90.0% (95% interval 71.2% to 96.8%)" in page, "hopeful" in page) == (name == "new", name == "old")


@pytest.mark.parametrize("outlines", [True, False])
def test_lengths_and_outline_scores_appear_only_where_measured(tmp_path, outlines):
    model = {**MODEL, "outlines": outlines, "validation": {**MODEL["validation"], "jaccard": 0.4, "accuracy": 0.99}}
    animals = HERD if outlines else map(without_length, HERD)
    page = report(survey(tmp_path, [mosaic()], animals, model=model)).read_text()
    assert [text in page for text in ("Jaccard", "Pixel accuracy", "Body lengths", "length_px")] == [outlines] * 4


def test_the_reports_own_warnings_join_the_one_list_until_they_are_mended(tmp_path, opened, capsys):
    folder = survey(tmp_path / "out", [mosaic(), photo()], HERD).folder
    for left, last in [(500, "habitats-miss-survey"), (0, "no-position")]:
        habitats = layer(tmp_path / "h.geojson", [(strip(left, left + 50), "dune")])
        assert main(["report", str(folder), "--habitats", str(habitats)]) == 0
        stored = json.loads((folder / "summary.json").read_text())["warnings"]
        assert stored[-1]["code"] == last
        assert stored == list(map(asdict, load_results(folder).warnings))
        untimed = [line.partition(" ")[2] for line in capsys.readouterr().err.splitlines()]
        assert untimed == [f"warning [{w['code']}]: {w['message']}" for w in stored]
        page = opened(folder / "report.html")
        assert page.locator("#warnings li").all_inner_texts() == [f"{w['message']} {w['code']}" for w in stored]
        assert page.locator("#warnings").bounding_box()["y"] < page.locator("#count").bounding_box()["y"]


def test_a_mark_on_the_map_leads_to_its_picture_and_position(tmp_path, opened):
    animals = [replace(animal(300, 300, score=0.6), lon=15.000381, lat=45.153207), animal(700, 700)]
    page = opened(report(survey(tmp_path / "results", [with_pixels(mosaic(), tmp_path, BLANK)], animals)))
    page.locator(".places a circle").first.click()
    assert words(page, ":target") == "2 · 0.60 · 20 cm 45.153207° N 15.000381° E"
    assert words(page, "h1") == "site.tif"


def test_on_paper_and_on_a_phone_every_animal_of_a_crowd_leads_to_its_picture_and_position(tmp_path, opened):
    places = (np.random.default_rng(0).permutation(400)[:130, None] // (20, 1) % 20 * 50 + 25).tolist()
    ground = BLANK.copy()
    for number, (x, y) in enumerate(places):
        ground[y - 20 : y + 20, x - 20 : x + 20] = number + 60
    path = report(survey(tmp_path / "out", [with_pixels(mosaic(), tmp_path, ground)], [animal(*xy) for xy in places]))
    pictures = re.findall(
        r'<figure id="([A-Z]+\d+)" title="site.tif at x (\d+), y (\d+)">.*?base64,([^"]+)', path.read_text(), re.S
    )
    assert sorted([int(x), int(y)] for _, x, y, _ in pictures) == sorted(places)
    for _, x, y, jpeg in pictures:
        crop = cv2.imdecode(np.frombuffer(base64.b64decode(jpeg), np.uint8), cv2.IMREAD_GRAYSCALE)
        assert crop[24, 24] == pytest.approx(places.index([int(x), int(y)]) + 60, abs=1)

    page = opened(path)
    page.emulate_media(media="print")
    letters = page.locator(".places text").all_text_contents()
    printed = [
        name + number for name in letters for number in page.locator(f"#part-{name} .inset text").all_text_contents()
    ]
    assert printed == [name for name, *_ in pictures]
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator(".places text", has_text="B").click()
    page.locator(":target .inset text").nth(2).click()
    [(x, y)] = [(x, y) for name, x, y, _ in pictures if name == "B3"]
    assert words(page, ":target").startswith("B3") and words(page, ":target").endswith(f"x {x}, y {y}")


FEW_CLICKS = {"clicks": 20, "yes": 7, "no": 33, "sampled_megapixels": 16.9, "second_look": "self-trained"}
FEW_CLICKS |= {"estimated_from": "clicks"}
SAMPLE = {"images": 12, "megapixels": 4.5, "animals": 310, "cutouts": 0, "rendered": 1500, "fine_tuned": False}


@pytest.mark.parametrize(
    ("model", "said", "unsaid"),
    [
        ({"validation": {"few_clicks": FEW_CLICKS}}, "20 marked animals and 7 accepted and 33 rejected", "held-out"),
        ({"validation": {"few_clicks": {**FEW_CLICKS, "second_look": "probe"}}}, "frozen features", "second network"),
        ({"training": SAMPLE}, "12 images (4.5 megapixels) with 310 labelled animals, and on composites", "cut from"),
        ({}, "training sample is not recorded", "trained on"),
        ({"config": {"model": {"own": "mask"}, "second_look": {"encoder": "imagenet"}}}, "a custom", "U-Net"),
    ],
)
def test_the_methods_say_what_the_model_learned_from(tmp_path, model, said, unsaid):
    counter = {"kind": "counter", "precision": {"second": "f32"}, "config": {"second_look": {"encoder": "imagenet"}}}
    page = report(survey(tmp_path, [mosaic()], HERD[:2], model=MODEL | counter | model)).read_text()
    methods = " ".join(page.partition('id="methods"')[2].partition("</p>")[0].split())
    assert said in methods and "ResNet-18" in methods
    assert unsaid not in methods


def test_the_methods_tell_the_samples_from_what_trained_the_model(tmp_path):
    ledger = Ledger(survey(tmp_path, [mosaic()], HERD))
    for _ in range(4):
        ledger.decide("confirmed")
    results = survey(tmp_path, [mosaic()], HERD, model={**MODEL, "config": {"seed": "trained on those four"}})
    ledger = Ledger(results)
    for _ in range(3):
        ledger.decide("confirmed")
    methods = " ".join(report(results).read_text().split())
    assert "we judged 3 drawn at random" in methods
    assert "Outside these samples, 4 candidates were judged." in methods
    assert "Horvitz" not in methods


def test_the_dates_of_the_photos_and_what_is_still_unchecked_are_said(tmp_path, opened):
    inputs = [replace(mosaic(), taken="2026-05-02T10:00:00"), replace(photo(), taken="2026-05-01T09:00:00")]
    results = survey(tmp_path, inputs, HERD)
    Ledger(results).decide("rejected")
    page = opened(report(results))
    assert "2026-05-01 to 2026-05-02" in page.text_content("header")
    assert words(page, ".legend").startswith("29 detections")


def test_a_survey_in_which_nothing_was_searched_does_not_claim_zero(tmp_path, opened):
    page = opened(report(survey(tmp_path, [replace(photo(), searched=shapely.Polygon(), error="damaged")], [])))
    assert words(page, "#count").startswith("–")


def test_after_a_review_it_shows_the_estimate_and_the_reviewed_animals(tmp_path, opened):
    results = survey(tmp_path / "out", [with_pixels(mosaic(), tmp_path, BLANK)], HERD[:10])
    ledger = Ledger(results)
    for verdict in ["rejected"] * 3 + ["confirmed"] * 7:
        ledger.decide(verdict)
    assert words(opened(report(results)), "#count") == "7 visible animals, estimated 95% interval: at least 7"
    assert "No plot was searched" in words(opened(report(results)), "#methods")
    x0, y0, _, _ = ledger.plots.ground(ledger.next_plots(1)[0]).bounds
    ledger.click(x0 + 3, y0 + 3, "lizard")
    ledger.finish_plot()
    page, expected = opened(report(results)), estimate(results)
    assert (
        words(page, "#count")
        == f"{expected.animals} visible animals, estimated 95% interval: {expected.low} to {expected.high}"
    )
    assert words(page, ".legend").startswith("8 animals")
    assert words(page, "#gallery").count("added") == 1
    assert "of 7 measured" in words(page, "#lengths")
    header, *rows = (tmp_path / "out/reviewed-animals.csv").read_text().splitlines()
    assert header.endswith("lon,lat,length_m,review")
    assert [row.split(",")[-1] for row in rows] == ["confirmed"] * 7 + ["added"]


def test_crops_are_centred_on_the_animal_even_at_an_edge_and_outlive_the_imagery(tmp_path):
    ground = BLANK.copy()
    ground[:9, 496:504, 0] = 255
    item = with_pixels(mosaic(), tmp_path, ground)
    results = survey(tmp_path / "out", [item], [animal(500, 5)])
    (jpeg,) = crops_in(report(results))
    crop = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert crop[24, 24, 0] > 200
    assert crop[24, 8, 0] < 30
    Path(item.path).unlink()
    assert crops_in(report(results.folder)) == [jpeg]


def test_without_imagery_or_crops_the_gallery_says_why_it_is_empty(tmp_path):
    assert "no longer where it was counted" in report(survey(tmp_path, [mosaic()], HERD)).read_text()


def test_the_gallery_takes_given_crops_across_all_scores_and_classes(tmp_path):
    middling = [animal(20 + 30 * i, 900, score=0.7) for i in range(20)]
    animals = [*HERD, animal(5, 5, label="gecko", score=0.6), *middling]
    crops = {(a.image, a.x_px, a.y_px): encode_picture(BLANK[:8, :8] + 5 * i) for i, a in enumerate(animals)}
    shown, jpegs = (
        crops_in(report(survey(tmp_path, [mosaic()], animals, ("lizard", "gecko")), crops=crops)),
        [*crops.values()],
    )
    assert len(set(shown)) == 24
    assert (shown[0], shown[-1]) == (jpegs[29], jpegs[0])
    assert jpegs[30] in shown


def test_it_stays_small_with_100_000_detections(tmp_path):
    animals = tuple(animal(x, y) for x, y in (np.random.default_rng(0).random((100_000, 2)) * 1000).tolist())
    path = report(Results(tmp_path, (mosaic(),), animals, ("lizard",), 0.5, MODEL, {}))
    assert "100,000 detections" in path.read_text()
    assert path.stat().st_size < 1_000_000


def test_a_plain_report_loads_no_slow_library(tmp_path):
    survey(tmp_path, [mosaic()], HERD)
    slow = "{'scipy', 'matplotlib', 'pyogrio', 'tensorflow'}"
    code = f"import sys, lizardseg; lizardseg.report(sys.argv[1]); print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "set()\n"


def test_the_command_rebuilds_the_report_and_bad_input_leaves_it_alone(tmp_path, capsys):
    folder = survey(tmp_path / "out", [with_pixels(mosaic(), tmp_path, BLANK)], HERD).folder
    habitats = str(layer(tmp_path / "h.geojson", [(strip(0, 30), {"a": "dune", "b": "wet"})]))
    assert main(["report", str(folder), "--habitats", habitats, "--habitat-field", "a", "--overlays"]) == 0
    assert capsys.readouterr().out == f"{folder / 'report.html'}\n"
    assert (folder / "overlays/site-boxes.jpg").is_file()
    for bad in ([str(tmp_path)], [str(folder), "--habitats", habitats], [str(folder), "--habitat-field", "b"]):
        assert main(["report", *bad]) == 2
        assert capsys.readouterr().err.count("\n") == 1
    assert "<th>dune</th>" in report(folder).read_text()
