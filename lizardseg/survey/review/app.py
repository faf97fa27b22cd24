"""The review page's web application."""

import threading
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, get_args

import shapely
from flask import Flask, Response, abort, jsonify, render_template, request
from werkzeug.exceptions import HTTPException

from lizardseg.errors import LizardsegError
from lizardseg.labels.decisions import Verdict
from lizardseg.survey.review import views
from lizardseg.survey.review.estimation import estimate_from
from lizardseg.survey.review.ledger import Ledger

AHEAD = 8
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _state(ledger: Ledger) -> dict[str, Any]:
    estimate = estimate_from(ledger)
    return {
        "classes": ledger.results.classes,
        "detections": ledger.results.count,
        "estimate": estimate and asdict(estimate),
        "progress": {
            "candidates": [len(ledger.marks), len(ledger.found) + len(ledger.leftovers) + len(ledger.latecomers)],
            "plots": [len(ledger.searches), len(ledger.plots)],
        },
        "undo": {"candidates": bool(ledger.latest(in_plots=False)), "plots": bool(ledger.latest(in_plots=True))},
        "candidates": [views.candidate_view(ledger, index) for index in ledger.next_candidates(AHEAD)],
        "plots": [views.plot_view(ledger, plot) for plot in ledger.next_plots(3)],
    }


def _apply(ledger: Ledger, action: str, sent: dict[str, Any]) -> None:
    """Carry out one thing that the person did, provided that the page was showing what is next."""
    label = sent.get("label")
    if label is not None and label not in ledger.results.classes:
        abort(400, "This survey has no such class.")
    if action == "undo":
        ledger.take_back(ledger.latest(sent.get("mode") == "plots") or abort(409, "There is nothing to undo."))
        return
    if [sent.get("id")] != (ledger.next_candidates if action == "decide" else ledger.next_plots)(1):
        abort(409, "This page was out of date. Is the review open in another tab?")
    if action == "decide" and sent.get("verdict") in get_args(Verdict):
        ledger.decide(sent["verdict"], label)
    elif action == "click" and label and all(isinstance(sent.get(axis), int | float) for axis in "xy"):
        if not shapely.contains_xy(ledger.plots.ground(sent["id"]), sent["x"], sent["y"]):
            abort(400, "That is outside the plot. Click only animals whose middle is inside the line.")
        ledger.click(round(sent["x"], 2), round(sent["y"], 2), label)
    elif action == "unclick":
        for mark in [mark for mark in ledger.extras if mark.origin == "click" and mark.id == sent.get("mark")]:
            ledger.take_back(mark)
    elif action == "searched":
        ledger.finish_plot()
    else:
        abort(400, "The request is incomplete.")


def create_app(ledger: Ledger, secret: str, stop: Callable[[], None]) -> Flask:
    """Everything is served under /`secret`/, which keeps out other users of the same computer."""
    root = f"/{secret}"
    app = Flask(__name__, static_url_path=f"{root}/static")
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=10_000)
    lock = threading.Lock()

    @app.before_request
    def refuse_other_origins() -> None:
        if request.origin not in (None, f"http://{request.host}"):
            abort(403, "Other sites may not use the review.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(LizardsegError)
    def explain(error: Exception) -> Response:
        status, message = (error.code, error.description) if isinstance(error, HTTPException) else (500, str(error))
        if status == 404:
            message = "Not found. Open the whole address that `lizardseg review` printed."
        return Response(message, status, mimetype="text/plain")

    @app.get(f"{root}/")
    def page() -> str:
        return render_template("review.html", name=ledger.results.folder.resolve().name)

    @app.get(f"{root}/state")
    def state() -> Response:
        with lock:
            return jsonify(_state(ledger))

    @app.post(f"{root}/<any(decide, click, unclick, searched, undo):action>")
    def act(action: str) -> Response:
        sent = request.json if isinstance(request.json, dict) else abort(400, "The request is not a JSON object.")
        with lock:
            _apply(ledger, action, sent)
            return jsonify(_state(ledger))

    @app.get(f"{root}/<any(candidates, plots):mode>/<int:number>.png")
    def crop(mode: str, number: int) -> Response:
        try:
            with lock:
                item, window = (views.plot_window if mode == "plots" else views.candidate_window)(ledger, number)
        except IndexError:
            abort(404)
        png = views.picture(ledger.results, item, window)
        return Response(png, mimetype="image/png", headers={"Cache-Control": "private, max-age=600"})

    @app.post(f"{root}/finish")
    def finish() -> Response:
        response = jsonify({})
        response.call_on_close(stop)
        return response

    return app
