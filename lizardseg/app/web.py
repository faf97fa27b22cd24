"""The page's addresses, and the guards around them."""

import mimetypes
from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any

from flask import Blueprint, Flask, Response, abort, jsonify, render_template, request, send_file
from pydantic import ConfigDict, ValidationError, validate_call
from werkzeug.exceptions import BadRequest, HTTPException

from lizardseg.app import answers, marking, reviewing
from lizardseg.app.application import Application
from lizardseg.app.exports import export_labels
from lizardseg.app.viewing.tiles import Picture
from lizardseg.errors import ConfigError, LabelError, LizardsegError
from lizardseg.imagery import Window
from lizardseg.labels.decisions import ChangedSinceError
from lizardseg.names import printable

_ONLY_OURS = "base-uri 'none'; form-action 'none'"
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": f"default-src 'self'; frame-ancestors 'none'; {_ONLY_OURS}",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
REPORT_POLICY = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'; {_ONLY_OURS}"
# The files of a results folder that may be fetched.
RESULT_FILES = ("report.html", "reviewed-animals.csv", "detections.csv", "detections.gpkg", "habitats.csv")
_STATUSES = ((ChangedSinceError, 409), (ConfigError | LabelError, 400))
_SESSION_ACTIONS: tuple[Callable[..., None], ...] = (
    *(marking.add_mark, marking.add_line, marking.move_mark, marking.add_area, marking.remove_area),
    *(marking.answer_suggestions, marking.give_length, marking.name_class, answers.change_answer),
    *(reviewing.decide, reviewing.click_plot, reviewing.settle, reviewing.clear_plot, reviewing.finish_plot),
)
_checked = validate_call(config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))


def create_app(application: Application, secret: str) -> Flask:
    """Everything is served under /`secret`/, which keeps out other users of the same computer."""
    # Some Windows registries call scripts plain text, and a browser then refuses to run them.
    for kind, suffix in (("text/javascript", ".js"), ("text/css", ".css"), ("image/svg+xml", ".svg")):
        mimetypes.add_type(kind, suffix)
    app = Flask(__name__, static_url_path=f"/{secret}/static")
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=100_000)
    _add_guards(app)
    routes = Blueprint("page", __name__)
    for add_routes in (_add_views, _add_pictures, _add_actions, _add_files):
        add_routes(routes, application)
    app.register_blueprint(routes, url_prefix=f"/{secret}")
    return app


def _add_guards(app: Flask) -> None:
    @app.before_request
    def refuse_other_origins() -> None:
        if request.origin not in (None, f"http://{request.host}"):
            abort(403, "Other sites may not use this page.")

    @app.after_request
    def protect(response: Response) -> Response:
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(LizardsegError)
    @app.errorhandler(OSError)
    @app.errorhandler(ValidationError)
    def explain(error: Exception) -> Response:
        if isinstance(error, ValidationError):
            error = BadRequest("The request is incomplete.")
        if isinstance(error, HTTPException):
            status, message = error.code, error.description
        else:
            status, message = next((code for kind, code in _STATUSES if isinstance(error, kind)), 500), str(error)
        if status == 404:
            message = "Not found. Open the whole address that lizardseg printed."
        return Response(printable(message or ""), status, mimetype="text/plain")


def _window() -> Window:
    corners = request.args.getlist("window", int)
    return Window(*corners) if len(corners) == 4 else abort(400, "A window has four corners.")


def _add_views(routes: Blueprint, application: Application) -> None:
    """Each comes with the status, so that the page knows the `version` of what it shows."""
    session = application.session

    def viewed(view: Callable[..., Any], *arguments: Any) -> Response:
        with session.lock:
            return jsonify(view=view(*arguments), status=application.status())

    @routes.get("/")
    def page() -> str:
        return render_template("page.html")

    @routes.get("/status")
    def status() -> Response:
        return viewed(dict)

    @routes.get("/images")
    def images() -> Response:
        return viewed(marking.image_list, session)

    @routes.get("/marks/<int:image>")
    def marks(image: int) -> Response:
        if application.suggester:
            application.suggester.warm_up_soon()
        return viewed(marking.marks_view, session, image)

    @routes.get("/looked/<int:image>")
    def looked(image: int) -> Response:
        return viewed(marking.looked_view, session, image)

    @routes.get("/suggestions")
    @routes.get("/suggestions/<int:image>")
    def suggestions(image: int | None = None) -> Response:
        suggester = application.suggester or abort(404)
        return viewed(list, suggester.grid() if image is None else suggester.in_view(image, _window()))

    @routes.get("/training")
    def training() -> Response:
        return viewed(application.training_view)

    @routes.get("/review")
    def review() -> Response:
        return viewed(reviewing.review_view, session)

    @routes.get("/plots/<int:plot>")
    def plot(plot: int) -> Response:
        return viewed(reviewing.plot_view, session, plot)

    @routes.get("/answers")
    def answered() -> Response:
        kind, page = request.args.get("kind") or None, max(request.args.get("page", 0, int), 0)
        return viewed(_checked(answers.answers_view), session, kind, page, request.args.getlist("kept", int))

    @routes.get("/report")
    def report() -> Response:
        application.report.rebuild()
        return viewed(list, [name for name in RESULT_FILES if (session.folder / name).is_file()])


def _add_pictures(routes: Blueprint, application: Application) -> None:
    tiles = application.session.tiles

    def sent(picture: Picture) -> Response:
        headers = {"Cache-Control": "private, max-age=600"} if picture.final else {"X-Sketch": "1"}
        return Response(picture.content, mimetype=picture.mimetype, headers=headers)

    @routes.get("/tiles/<int:image>/<int:level>/<int:column>/<int:row>")
    def tile(image: int, level: int, column: int, row: int) -> Response:
        return sent(tiles.tile(image, level, column, row))

    @routes.get("/crops/<int:image>")
    def crop(image: int) -> Response:
        return sent(tiles.crop(image, _window()))


def _add_actions(routes: Blueprint, application: Application) -> None:
    """An action's arguments are the members of a JSON object, checked against its annotations."""
    session = application.session
    actions = {action.__name__: partial(_checked(action), session) for action in _SESSION_ACTIONS}
    for method in (session.undo, application.train_and_count, application.count_with, application.stop_job):
        actions[method.__name__] = partial(_checked(method))
    add_looked = _checked(marking.add_looked)

    def body() -> dict[str, Any]:
        return request.json if isinstance(request.json, dict) else abort(400, "The request is not a JSON object.")

    @routes.post("/do/<name>/<int:version>")
    def act(name: str, version: int) -> Response:
        action, arguments = actions.get(name) or abort(404), body()
        with session.lock:
            with session.acting(version) as changes:
                action(**arguments)
            return jsonify(version=session.version, undoable=bool(changes))

    @routes.post("/looked")
    def look() -> Response:
        add_looked(session, **body())
        return jsonify({})

    @routes.post("/quit")
    def quit_() -> Response:
        """Unless the report cannot be brought up to date, and the person has not been told so."""
        anyway = body().get("anyway")
        application.report.rebuild()
        if application.report.error and not anyway:
            abort(500, application.report.error)
        response = jsonify({})
        response.call_on_close(application.quit.set)
        return response


def _add_files(routes: Blueprint, application: Application) -> None:
    session = application.session

    @routes.get("/files/<name>")
    def file(name: str) -> Response:
        if name in ("labels.json", "labels.gpkg"):
            with session.lock:
                return send_file(BytesIO(export_labels(session, name)), as_attachment=True, download_name=name)
        if name not in RESULT_FILES:
            abort(404)
        application.report.rebuild()
        path = session.folder / name
        # Read at once, since on Windows an open file cannot be replaced by the next report.
        content = BytesIO(path.read_bytes() if path.is_file() else abort(404))
        if path.suffix != ".html":
            return send_file(content, as_attachment=True, download_name=name)
        return Response(content.getvalue(), mimetype="text/html", headers={"Content-Security-Policy": REPORT_POLICY})
