"""Compiled networks and templates, kept on disk: compiling them is most of a small count."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lizardseg.errors import LizardsegError
from lizardseg.files import atomic, cache_home

MOST_FILES = 64  # about ten models' worth
_CHECKSUM_BYTES = 32


def _path(key: object) -> Path:
    return cache_home() / "compiled" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.bin"


def load(key: object) -> bytes | None:
    """What was stored for a key with this `repr`; None if that is gone or damaged."""
    with suppress(OSError):
        stored = _path(key).read_bytes()
        if hashlib.sha256(value := stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            with suppress(OSError):
                _path(key).touch()  # what is in use is the last to go
            return value
    return None


def store(key: object, value: bytes) -> None:
    """A cache that is full or read-only is done without."""
    with suppress(OSError, LizardsegError):
        with atomic(path := _path(key)) as draft:
            draft.write_bytes(hashlib.sha256(value).digest() + value)
        for old in sorted(path.parent.iterdir(), key=lambda entry: entry.stat().st_mtime_ns)[:-MOST_FILES]:
            old.unlink()


def cached(key: object, make: Callable[[], bytes]) -> bytes:
    if (value := load(key)) is None:
        store(key, value := make())
    return value
