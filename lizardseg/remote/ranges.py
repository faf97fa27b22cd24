"""Turning a reader's many small reads into a few large requests, made before they are needed."""

import io
import os
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lizardseg.errors import RemoteError
from lizardseg.remote.objects import HEAD_BYTES, RemoteObject
from lizardseg.remote.transport import CONNECTIONS

_PAGE_BYTES = 64 << 10  # the least that is asked for; a gap this small between two spans is fetched with them
_REQUEST_BYTES = 4 << 20
_AHEAD = 2
_HELD_BYTES = 48 << 20  # room for the requests ahead in each of four bands that are stored apart
_fetchers = ThreadPoolExecutor(CONNECTIONS, "lizardseg-fetch")


def merged(spans: Iterable[range]) -> list[range]:
    """Requests, in order, that hold every span. A span that no other touches is not split."""
    requests: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if requests and span.start - requests[-1].stop <= _PAGE_BYTES and len(requests[-1]) < _REQUEST_BYTES:
            requests[-1] = range(requests[-1].start, max(span.stop, requests[-1].stop))
        else:
            requests.append(span)
    return requests


class RangeCache:
    """The parts of an object that one reader is using. One thread at a time.

    After a read has failed, `check` and every later read raise its error. Whatever was worked out while
    bytes were missing, such as a mosaic's white level, can then never be applied to pixels that do arrive.
    """

    def __init__(self, source: RemoteObject) -> None:
        self.source = source
        self._failure: str | None = None
        self._expected: list[range] = []
        self._held: OrderedDict[range, Future[bytes]] = OrderedDict()

    def expect(self, spans: Iterable[range]) -> None:
        """Say what will be read next."""
        self._expected = merged(spans)

    def check(self) -> None:
        if self._failure:
            raise RemoteError(self._failure)

    def read(self, start: int, size: int) -> bytes:
        """Short only at the object's end. Raises RemoteError."""
        self.check()
        try:
            wanted = range(start, min(start + size, self.source.stamp.size))
            if not wanted or wanted.stop <= HEAD_BYTES:
                return self.source.head[wanted.start : wanted.stop]
            span = self._request(wanted)
            return self._held[span].result()[wanted.start - span.start : wanted.stop - span.start]
        except RemoteError as error:
            self._failure = str(error)
            raise

    def _request(self, wanted: range) -> range:
        """Ask for a span that holds `wanted`, and for the expected ones after it."""
        first = max(bisect_right(self._expected, wanted.start, key=lambda span: span.start) - 1, 0)
        coming = self._expected[first : first + 1 + _AHEAD]
        if not (coming and _holds(coming[0], wanted)):
            page = range(wanted.start, max(wanted.stop, wanted.start + _PAGE_BYTES))
            coming = [next((span for span in self._held if _holds(span, wanted)), page)]
        for span in coming:
            if span not in self._held:
                self._held[span] = _fetchers.submit(self.source.fetch, span)
            self._held.move_to_end(span)
        while len(self._held) > len(coming) and sum(map(len, self._held)) > _HELD_BYTES:
            self._held.popitem(last=False)[1].cancel()
        return coming[0]


def _holds(span: range, wanted: range) -> bool:
    return span.start <= wanted.start and wanted.stop <= span.stop


class RangeFile(io.RawIOBase):
    """A binary file over a RangeCache."""

    def __init__(self, ranges: RangeCache) -> None:
        self._ranges, self._position = ranges, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self._ranges.source.stamp.size
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = self._ranges.read(self._position, size if size >= 0 else self._ranges.source.stamp.size)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)
