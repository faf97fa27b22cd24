"""`label` and `review`: serving one folder's page to a browser on this computer."""

import logging
import os
import secrets
import signal
import socket
import threading
import webbrowser
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from waitress import create_server, wasyncore

from lizardseg.app.application import Application, opened_project, opened_review
from lizardseg.app.project import settle_project
from lizardseg.app.web import create_app
from lizardseg.config import Settings
from lizardseg.errors import ConfigError, WriteError
from lizardseg.files import PathLike
from lizardseg.names import absolute
from lizardseg.survey.review.estimation import Estimate, estimate

log = logging.getLogger(__name__)
_ENDING_SIGNALS = ("SIGHUP", "SIGTERM", "SIGBREAK")  # of a closed terminal or a shutdown; no system has all three


def label(
    inputs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    model: PathLike | None = None,
    animal: str | None = None,
    minutes: float | None = None,
    gsd_mm: float | None = None,
    bands: Sequence[int] | None = None,
    area: PathLike | None = None,
    encoder: PathLike | None = None,
    settings: Settings = (),
    port: int = 0,
    open_browser: bool = True,
) -> Estimate | None:
    """Serve the page that leads from imagery to an estimate, until its Quit button or Ctrl-C; return any estimate.

    The options are those of `lizardseg label`. The project `out` remembers them, and all the work, for the next call.
    Raises a LizardsegError if an option is bad, no input can be read, or `out` holds something else or is in use.
    """
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    options = {"minutes": minutes, "gsd_mm": gsd_mm, "bands": bands, "area": area, "settings": settings}
    project = settle_project(Path(out), given, model=model, animal=animal, encoder=encoder, **options)
    return _serve(opened_project(absolute(out), project), "Label at", port, open_browser)


def review(
    folder: PathLike, port: int = 0, open_browser: bool = True, *, images: PathLike | None = None
) -> Estimate | None:
    """Serve the review page until its Quit button or Ctrl-C, keeping the report current, and return the estimate.

    `port` 0 takes any free one. `images`: where the images are now, if they have moved; the folder remembers it.
    Raises a LizardsegError if an image has gone or changed, or another job has the folder.
    """
    return _serve(opened_review(folder, images), "Review at", port, open_browser)


def _serve(
    opening: AbstractContextManager[Application], greeting: str, port: int, open_browser: bool
) -> Estimate | None:
    with serving(opening, port) as (address, application), _quitting_on_signals(application.quit):
        log.info("%s %s\nYour work is saved as you go. Press Quit on the page, or Ctrl-C here.", greeting, address)
        if open_browser:
            webbrowser.open(address)
        while not application.quit.wait(0.5):  # On Windows, Ctrl-C cannot interrupt an endless wait.
            pass
    if application.report.error:
        raise WriteError(f"{application.report.error}; your answers are saved, so run `lizardseg report` afterwards")
    if not application.report.path.is_file():
        return None
    log.info("Report: %s", application.report.path)
    return estimate(application.session.folder)


@contextmanager
def _quitting_on_signals(quit_: threading.Event) -> Iterator[None]:
    with ExitStack() as restoring, suppress(KeyboardInterrupt):
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in _ENDING_SIGNALS if hasattr(signal, name)):
                if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` has its reasons.
                    restoring.callback(signal.signal, number, signal.signal(number, lambda *_: quit_.set()))
        yield


@contextmanager
def serving(opening: AbstractContextManager[Application], port: int = 0) -> Iterator[tuple[str, Application]]:
    """Open an application, and yield its page's address along with it."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"--port {port}: cannot be used ({error}); choose another, or leave it out") from None
    with listener, opening as application:
        secret, channels = secrets.token_hex(12), dict[int, Any]()
        # The page asks for several pictures at once; waitress would warn each time that they wait their turn.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = create_server(create_app(application, secret), channels, sockets=[listener], threads=12)
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.effective_port}/{secret}/", application
        finally:
            server.task_dispatcher.shutdown()
            server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
            thread.join(5)
