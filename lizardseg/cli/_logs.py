"""Where a command's messages go: to standard error, with the time unless a person is watching."""

import io
import logging
import sys

_TIMED = logging.Formatter("%(asctime)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%S%z")


def set_up_logging() -> None:
    handler = logging.StreamHandler()
    if not (sys.stderr and sys.stderr.isatty()):
        handler.setFormatter(_TIMED)
    log = logging.getLogger("lizardseg")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows a pipe has a code page, which lacks most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
