"""What a user typed for a remote input, and the part of it that may be shown or stored."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from lizardseg.errors import ConfigError

# pathlib leaves one slash of the two, and on Windows turns them round.
_START = re.compile(r"(s3|https?):[/\\]{1,2}|([a-z][a-z\d+.-]+)://", re.IGNORECASE)
_URL = re.compile(r"\b((?:s3|https?):[/\\]{1,2})(?:[^/\s]*@)?([^?\s]*)(?:\?\S*[^\s:;,)'\"])?", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    """`public` has no password and no query, since either can be a key. Only a request may hold `full`."""

    public: str
    full: str = field(repr=False)

    @property
    def on_s3(self) -> bool:
        return self.public.startswith("s3:")

    @property
    def bucket_and_key(self) -> tuple[str, str]:
        bucket, _, key = self.public.removeprefix("s3://").partition("/")
        return bucket, key

    @property
    def readable(self) -> str:
        """With a web address's escapes undone, to name things after."""
        return self.public if self.on_s3 else unquote(self.public)


def is_address(text: str) -> bool:
    return bool(_START.match(text))


def without_secrets(text: str) -> str:
    """`text` without the password or query of any address in it."""
    return _URL.sub(r"\1\2", text)


def parse_address(text: str) -> Address:
    """Raises ConfigError unless it is a sound s3, https or http address."""
    start = _START.match(text)
    assert start
    if start[2]:
        raise ConfigError(f"{start[2]}://: cannot be read; give an s3:// or https:// address, or copy the file here")
    scheme, rest = start[1].lower(), text[start.end() :].strip()
    rest = rest.replace("\\", "/") if "\\" in start[0] else rest
    full = f"{scheme}://{rest}"
    if scheme == "s3":
        if not re.fullmatch(r"[\w.-]+(/[^?]*)?", rest):
            raise ConfigError("an s3:// address is s3://BUCKET/KEY, with no keys or query; set keys in the environment")
        return Address(full, full)
    try:
        parts = urlsplit(full)
        if not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise ConfigError(f"an {scheme}:// address has no valid host or port; check it") from None
    return Address(f"{scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}", full)
