"""A Path that stands for an object on a server, so that what reads a file can read that too."""

import errno
import hashlib
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from lizardseg.remote.addresses import Address, is_address, parse_address
from lizardseg.remote.objects import RemoteObject
from lizardseg.remote.ranges import RangeCache, RangeFile

# Results store only an address's public part. This is how the job that was given the rest finds it again.
_given: dict[str, RemoteObject] = {}


class RemotePath(type(Path())):  # type: ignore[misc]
    """Its text is the public address. It can be opened for reading, and asked its size; both raise RemoteError.

    A path that is made from it, such as a sidecar's, does not exist: only an address that the user gave is opened.
    """

    _ranges: RangeCache | None = None

    @classmethod
    def of(cls, source: RemoteObject) -> Self:
        path = cls(source.address.readable)
        path._ranges = RangeCache(source)
        return path

    @classmethod
    def given(cls, address: Address) -> Self:
        """The object as it is now, whatever was read from that address before."""
        source = _given[address.public] = RemoteObject(address)
        return cls.of(source)

    @property
    def source(self) -> RemoteObject:
        return self.cache.source

    @property
    def cache(self) -> RangeCache:
        if not self._ranges:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return self._ranges

    def __str__(self) -> str:
        return self._ranges.source.address.public if self._ranges else super().__str__()

    def __fspath__(self) -> str:
        """A file that cannot exist, so that no library is handed an address to fetch by itself."""
        return str(Path(os.devnull, "remote"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return RemotePath.of, (self.source,)

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self

    def is_dir(self) -> bool:
        return bool(self._ranges) and str(self).endswith("/")

    def is_file(self) -> bool:
        return bool(self._ranges) and not self.is_dir() and bool(self.source.stamp)

    def exists(self) -> bool:
        return self.is_dir() or self.is_file()

    def stat(self) -> Any:
        """A number made from its version stands in for the inode and the times."""
        size = self.source.stamp.size
        version = int.from_bytes(hashlib.sha256(self.source.version.encode()).digest()[:8])
        return SimpleNamespace(st_size=size, st_ino=version, st_mtime_ns=version, st_ctime_ns=version)

    def open(self, mode: str = "rb", *_: Any, **__: Any) -> RangeFile:
        if mode != "rb":
            raise PermissionError(errno.EROFS, os.strerror(errno.EROFS), str(self))
        return RangeFile(self.cache)


def as_path(location: str | os.PathLike[str]) -> Path:
    """A Path, or for an address a RemotePath with a cache of its own. Raises ConfigError for a bad address."""
    if isinstance(location, RemotePath):
        return RemotePath.of(location.source)
    text = os.fspath(location)
    if text in _given:
        return RemotePath.of(_given[text])
    return RemotePath.given(parse_address(text)) if is_address(text) else Path(location)
