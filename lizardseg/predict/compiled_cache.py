"""Compiled networks, kept on disk: loading one takes a quarter as long as compiling it."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from lizardseg.errors import LizardsegError
from lizardseg.files import atomic, cache_home

MOST_FILES = 64  # about ten models' worth
_CHECKSUM_BYTES = 32


def cached(key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for a key with this `repr`. A damaged entry is made again, and a read-only cache passed over."""
    path = cache_home() / "compiled" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.bin"
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(value := stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            return value
    value = make()
    with suppress(OSError, LizardsegError):
        with atomic(path) as draft:
            draft.write_bytes(hashlib.sha256(value).digest() + value)
        for old in sorted(path.parent.iterdir(), key=lambda entry: entry.stat().st_mtime_ns)[:-MOST_FILES]:
            old.unlink()
    return value
