"""Decoded chunks at the rims of windows, kept for the overlapping window that comes next on any thread."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

from lizardseg.imagery.windows import Patch


def _size(patch: Patch) -> int:
    return patch.rgb.nbytes + (0 if patch.alpha is None else patch.alpha.nbytes) + 1024


class ChunkCache:
    """Holds at most `capacity_bytes`, dropping what was put in longest ago."""

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity, self._used = capacity_bytes, 0
        self._patches: OrderedDict[Hashable, Patch] = OrderedDict()
        self._lock = threading.Lock()

    def take(self, key: Hashable) -> Patch | None:
        """Remove a chunk and return it."""
        with self._lock:
            patch = self._patches.pop(key, None)
            self._used -= _size(patch) if patch else 0
            return patch

    def put(self, key: Hashable, patch: Patch) -> None:
        with self._lock:
            if key not in self._patches and _size(patch) <= self._capacity:
                self._patches[key] = patch
                self._used += _size(patch)
            while self._used > self._capacity:
                self._used -= _size(self._patches.popitem(last=False)[1])
