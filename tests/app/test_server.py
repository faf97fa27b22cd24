"""The server's guards, and its life in a terminal."""

import json
import mimetypes
import signal
import subprocess
import sys
import time
import urllib.parse
import urllib.request

import pytest

import lizardseg
from lizardseg.app import reports
from lizardseg.app.application import opened_review
from lizardseg.app.server import serving
from lizardseg.errors import ConfigError, ImageError, OutputError
from tests.app.pages import client_of, stored
from tests.survey.review_surveys import count, image, utm


def next_answer(client, verdict="confirmed"):
    return {"candidate": client.view("review")["candidates"][0]["id"], "verdict": verdict}


def test_other_origins_and_hosts_are_refused(results):
    with client_of(opened_review(results.folder)) as client:
        http, good, address = client.http, next_answer(client), f"/key/do/decide/{client.status['version']}"
        assert http.get("/key/status", headers={"Host": "example.test"}).status_code == 400
        assert http.post(address, json=good, headers={"Origin": "http://example.test"}).status_code == 403
        assert http.post(address, data=json.dumps(good)).status_code == 415
        assert stored(results.folder) == []
        assert http.post(address, json=good, headers={"Origin": "http://localhost"}).status_code == 200
        assert "default-src 'self'" in http.get("/key/").headers["Content-Security-Policy"]
        assert "script-src" not in http.get("/key/files/report.html").headers["Content-Security-Policy"]


def test_only_this_surveys_files_are_served_and_only_under_the_secret(results):
    (results.folder / "notes.txt").write_text("private")
    with client_of(opened_review(results.folder)) as client:
        unknown = ["/", "/other/status", "/static/main.js", "/key/static/../web.py", "/key/suggestions"]
        unknown += [f"/key/files/{name}" for name in ("notes.txt", "review.sqlite", "../a.png", "..%2Fa.png")]
        assert {client.http.get(path).status_code for path in unknown} == {404}
        beyond = ["tiles/1/0/0/0", "tiles/0/0/3/0", "marks/1", "crops/0?window=0&window=0&window=99999&window=9"]
        assert {client.http.get(f"/key/{path}").status_code for path in beyond} == {400}


def test_bad_and_untimely_requests_store_nothing(results):
    with client_of(opened_review(results.folder)) as client:
        review, good = client.view("review"), next_answer(client)
        plot = review["plots"][0]["id"]
        for action, arguments, status in [
            ("decide", good | {"candidate": review["candidates"][1]["id"]}, 409),
            ("decide", good | {"verdict": "maybe"}, 400),
            ("decide", good | {"label": "seal"}, 400),
            ("decide", good | {"session": 1}, 400),
            ("decide", {}, 400),
            ("click_plot", {"plot": plot, "x": -5, "y": 9, "label": "lizard"}, 400),
            ("click_plot", {"plot": plot, "x": "nan", "y": 9, "label": "lizard"}, 400),
            ("finish_plot", {"plot": 1 - plot}, 409),
            ("change_answer", {"id": 7, "verdict": "rejected"}, 409),
            ("undo", {"step": 1}, 409),
            ("add_mark", {"image": 0, "x": 5, "y": 5, "label": "lizard"}, 400),
            ("train_and_count", {"minutes": 1}, 400),
            ("commit", {}, 404),
        ]:
            assert client.post(action, **arguments).status_code == status, action
        assert client.http.post("/key/do/decide/0", json=good).status_code == 409
    assert lizardseg.estimate(results.folder) is None


def test_an_undo_leaves_what_has_been_changed_since_and_ids_are_never_reused(results):
    with client_of(opened_review(results.folder)) as client:
        step = client.do("decide", **next_answer(client))
        (first,) = stored(results.folder)
        change = client.do("change_answer", id=first.id, verdict="unsure")
        assert client.post("undo", step=step).status_code == 409
        client.do("undo", step=change)
        client.do("undo", step=step)
        client.do("decide", **next_answer(client))
    assert [mark.id for mark in stored(results.folder)] == [first.id + 1]


def test_scripts_are_served_as_scripts_whatever_the_system_calls_them(results, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    with client_of(opened_review(results.folder)) as client, client.http.get("/key/static/main.js") as response:
        assert response.mimetype == "text/javascript"


def test_an_animal_counted_in_an_overlapping_frame_is_ringed(tmp_path):
    halves = [image(tmp_path, "a.png", (600, 400), utm()), image(tmp_path, "b.png", (600, 400), utm(east=500_003))]
    with client_of(opened_review(count(tmp_path, halves, [(450, 200, 0.9)]).folder)) as client:
        for _ in halves:
            client.do("finish_plot", plot=client.view("review")["plots"][0]["id"])
        assert client.view("plots/1")["others"] == [pytest.approx([150, 200], abs=0.01)]


def test_the_report_follows_the_answers_and_a_failed_rebuild_is_said(results, monkeypatch):
    monkeypatch.setattr(reports, "AFTER_IDLE_S", 0)
    table = results.folder / "reviewed-animals.csv"
    with client_of(opened_review(results.folder)) as client:
        client.do("decide", **next_answer(client))
        while client.application.report.is_behind:
            time.sleep(0.1)
        assert "confirmed" in table.read_text()
        table.unlink()
        table.mkdir()
        client.do("decide", **next_answer(client))
        refusal = client.http.post("/key/quit", json={})
        assert (refusal.status_code, client.application.quit.is_set()) == (500, False)
        assert table.name in refusal.text


def test_a_second_review_a_taken_port_and_a_missing_image_are_explained(tmp_path, results):
    other = count(tmp_path / "other", [image(tmp_path)], [])
    with serving(opened_review(results.folder)) as (address, _):
        assert address.startswith("http://127.0.0.1:")
        with pytest.raises(OutputError, match="another job"), opened_review(results.folder):
            pass
        with pytest.raises(ConfigError, match="--port"):
            lizardseg.review(other.folder, urllib.parse.urlsplit(address).port)
    (tmp_path / "a.png").unlink()
    with pytest.raises(ImageError, match=r"a\.png: not found"):
        lizardseg.review(other.folder)


@pytest.mark.slow
def test_answers_survive_a_kill_and_closing_the_terminal_leaves_a_current_report(results):
    def ask(address, body=None):
        sent = urllib.request.Request(address, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sent) as response:
            return json.load(response)

    command = [sys.executable, "-m", "lizardseg", "review", str(results.folder), "--no-browser"]
    for done in (0, 1):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                address = process.stderr.readline().split()[-1]
                review = ask(f"{address}review")
                assert review["view"]["progress"]["candidates"] == [done, 4]
                answer = {"candidate": review["view"]["candidates"][0]["id"], "verdict": "confirmed"}
                ask(f"{address}do/decide/{review['status']['version']}", answer)
                if done:
                    process.send_signal(signal.SIGTERM)
                    printed, errors = process.communicate(timeout=120)
                    assert process.returncode == 0, errors
            finally:
                process.kill()
    assert "2 confirmed" in printed
    assert (results.folder / "reviewed-animals.csv").read_text().count("confirmed") == 2
