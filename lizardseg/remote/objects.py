"""One version of one object on a server."""

import threading
import uuid
from functools import cached_property, partial
from typing import Any

from lizardseg.errors import RemoteError
from lizardseg.remote.addresses import Address
from lizardseg.remote.transport import Stamp, with_retries

HEAD_BYTES = 64 << 10


class RemoteObject:
    """Every reply must come from the version that gave the first, so two are never mixed. Safe across threads.

    Once a request has used up its retries, others are tried only once until one succeeds, so that a job which has
    lost its server ends soon.
    """

    def __init__(self, address: Address, stamp: Stamp | None = None) -> None:
        self.address, self._stamp = address, stamp
        self._head: bytes | None = None
        self._failing = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteObject, (self.address, self._stamp)

    @property
    def head(self) -> bytes:
        """The first HEAD_BYTES. A signed address allows no HEAD request, so this is also how the stamp is learned."""
        with self._lock:
            if self._head is None:
                self._head = self.fetch(range(HEAD_BYTES))
            return self._head

    @property
    def stamp(self) -> Stamp:
        if self._stamp is None:
            _ = self.head
        assert self._stamp
        return self._stamp

    @cached_property
    def version(self) -> str:
        """Where the server gives neither an ETag nor a date, no change could be seen, so it is new each time."""
        return ascii((self.stamp.size, self.stamp.tag or uuid.uuid4().hex))

    def fetch(self, span: range) -> bytes:
        """Raises RemoteError."""
        # Each of these takes longer to load than a small survey to count.
        if self.address.on_s3:
            from lizardseg.remote.s3 import get_range
        else:
            from lizardseg.remote.web import get_range

        try:
            data, stamp = with_retries(self.address.public, partial(get_range, self.address, span), not self._failing)
        except RemoteError:
            self._failing = True
            raise
        self._failing, self._stamp = False, self._stamp or stamp
        if stamp != self._stamp:
            raise RemoteError(f"{self.address.public}: changed while it was being read; run the same command again")
        return data
