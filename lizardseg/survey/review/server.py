"""Serving the review of one results folder to a browser on this computer."""

import logging
import secrets
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from waitress import create_server, wasyncore

import lizardseg
from lizardseg.errors import ConfigError
from lizardseg.files import PathLike, locked
from lizardseg.survey.results import Results, load_results, save_survey
from lizardseg.survey.review.app import create_app
from lizardseg.survey.review.estimation import Estimate, estimate
from lizardseg.survey.review.ledger import Ledger
from lizardseg.survey.sources import require_images, source_of, with_images_in
from lizardseg.survey.warnings import log_warnings

log = logging.getLogger(__name__)


def review(
    folder: PathLike, port: int = 0, open_browser: bool = True, *, images: PathLike | None = None
) -> Estimate | None:
    """Serve the review page until its Finish button or Ctrl-C, then rebuild the report and return the estimate.

    `port` 0 takes any free one. `images`: where the images are now, if they have moved; the folder remembers it.
    Raises a LizardsegError if an image has gone or changed, or another job has the folder.
    """
    with serving(folder, port, images) as (address, finished), suppress(KeyboardInterrupt):
        log.info("Review at %s\nDecisions are saved as you go. Press Finish on the page, or Ctrl-C here.", address)
        if open_browser:
            webbrowser.open(address)
        while not finished.wait(0.5):  # On Windows, Ctrl-C cannot interrupt an endless wait.
            pass
    log.info("Report: %s", lizardseg.report(folder))
    return estimate(folder)


def _open_ledger(results: Results, images: PathLike | None) -> Ledger:
    """Check that the images are there, and record where, for `report` and `train`."""
    moved = results if images is None else with_images_in(results, images)
    ledger = Ledger(moved)
    require_images(moved, ledger.numbers)
    if moved.inputs != results.inputs:
        save_survey(moved)
    if links := {old: new for old, number in ledger.numbers.items() if (new := source_of(moved.inputs[number])) != old}:
        ledger.store.relink(links)
    return ledger


@contextmanager
def serving(folder: PathLike, port: int = 0, images: PathLike | None = None) -> Iterator[tuple[str, threading.Event]]:
    """Yield the page's address, and an event that its Finish button sets. The folder is locked meanwhile."""
    results = load_results(folder)
    with locked(results.folder):
        ledger = _open_ledger(results, images)
        log_warnings(ledger.warnings)
        secret, finished = secrets.token_hex(12), threading.Event()
        sockets: dict[int, Any] = {}
        # The page asks for several pictures at once; waitress would warn each time that they wait their turn.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        try:
            server = create_server(
                create_app(ledger, secret, finished.set), sockets, host="127.0.0.1", port=port, threads=8
            )
        except (OSError, OverflowError) as error:
            wasyncore.close_all(sockets)
            raise ConfigError(f"--port {port}: cannot be used ({error}); choose another, or leave it out") from None
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.effective_port}/{secret}/", finished
        finally:
            server.task_dispatcher.shutdown()
            server.trigger.pull_trigger(lambda: wasyncore.close_all(sockets))
            thread.join(5)
