"""What S3 and web servers have in common: a reply to a request for a range, and trying again."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from lizardseg.errors import RemoteError

T = TypeVar("T")

CONNECT_S, READ_S = 10, 30
CONNECTIONS = 16
RETRY_WAITS_S: Sequence[float] = (0.5, 1, 2, 4, 8)
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_NOT_SATISFIABLE = 416
_asking = threading.local()


class RequestFailed(Exception):
    """Its text is our own, and so holds no secret, as a library's or a server's can."""

    def __init__(self, reason: str, may_pass: bool = False) -> None:
        super().__init__(reason)
        self.may_pass = may_pass


@dataclass(frozen=True)
class Stamp:
    """Which version of an object answered: its size, and its ETag or else its date. `tag` may be empty."""

    size: int
    tag: str


def connection_failure(error: Exception, bundle_variable: str) -> RequestFailed:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return RequestFailed(f"its certificate is not trusted; for your own authority's, set {bundle_variable}")
    return RequestFailed(f"the connection failed ({type(error).__name__})", may_pass=True)


def bad_status(status: int, remedy_if_refused: str) -> RequestFailed:
    if status == 404:
        return RequestFailed("no such object or bucket; check the address")
    if status == _NOT_SATISFIABLE:
        return RequestFailed("is empty, or has been replaced by a shorter object")
    if status in _PASSING_STATUSES:
        return RequestFailed(f"the server failed (HTTP {status})", may_pass=True)
    return RequestFailed(f"the server refused (HTTP {status}); {remedy_if_refused}")


def range_header(span: range) -> str:
    return f"bytes={span.start}-{span.stop - 1}"


def read_reply(span: range, headers: dict[str, str], read: Callable[[int], bytes]) -> tuple[bytes, Stamp]:
    """The bytes of `span` that the object has, given a reply's lower-case headers. Raises RequestFailed."""
    if given := re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", headers.get("content-range", "")):
        start, stop, size = int(given[1]), int(given[2]) + 1, int(given[3])
    else:
        start = 0
        stop = size = int(length) if (length := headers.get("content-length", "")).isdecimal() else -1
    encoded = headers.get("content-encoding", "identity") not in ("identity", "aws-chunked", "")
    if size < 0 or (start, stop) != (span.start, min(span.stop, size)) or encoded:
        raise RequestFailed("the server does not send parts of it (Range requests); download it, and count the file")
    data = read(stop - start)
    if len(data) != stop - start:
        raise RequestFailed("the reply was cut short", may_pass=True)
    return data, Stamp(size, headers.get("etag") or headers.get("last-modified", ""))


def with_retries(name: str, request: Callable[[], T], patient: bool = True) -> T:
    """Unless `patient`, it is tried once. Raises RemoteError."""
    waits_s = iter(RETRY_WAITS_S if patient else ())
    while True:
        try:
            with _unlogged():
                return request()
        except RequestFailed as failure:
            if not failure.may_pass:
                raise RemoteError(f"{name}: {failure}") from None
            if (wait_s := next(waits_s, None)) is None:
                raise RemoteError(f"{name}: {failure}; run the same command again once it can be reached") from None
        time.sleep(wait_s)


def mute_in_requests(*packages: str) -> None:
    """Drop what these libraries log during our requests: at their debug level, that is each key and signature."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(packages):
            logging.getLogger(name).addFilter(_not_ours)


def _not_ours(_: logging.LogRecord) -> bool:
    return not getattr(_asking, "now", False)


@contextmanager
def _unlogged() -> Iterator[None]:
    _asking.now = True
    try:
        yield
    finally:
        _asking.now = False
