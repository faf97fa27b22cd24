"""A label file's content, parsed once as whatever it turns out to be. Faults raise ValueError."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree

from lizardseg.errors import LabelError
from lizardseg.labels.finder import ImageFinder, MissingImageError
from lizardseg.labels.parsing.limits import (
    MAX_ELEMENTS,
    MAX_FILE_BYTES,
    MAX_NESTING,
    MAX_OBJECTS,
    MAX_VALUES,
    require_within,
)

_LEADING = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"
_JSON_LIST = re.compile(rb"\[[\0\s]*[\[{\]]")  # as opposed to a table with a [title]
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Turn whatever a faulty file causes into a LabelError that names it."""
    try:
        yield
    except (ValueError, shapely.errors.ShapelyError) as error:
        cause = re.sub(r"could not convert string to float: (.*)", r"\1 is not a number; correct it", str(error))
        raise LabelError(f"{path}: {' '.join(cause.split())[:600]}") from error
    except KeyError as error:
        raise LabelError(f"{path}: {str(error)[:80]} is missing; export the labels again") from error
    except (TypeError, IndexError, AttributeError, OverflowError) as error:
        raise LabelError(f"{path}: a value is of the wrong kind ({error}); export the labels again") from error


def opening(path: Path) -> bytes:
    """A file's first bytes, after any byte-order mark and white space."""
    with path.open("rb") as file:
        return file.read(4096).lstrip(_LEADING)


def read_bytes(path: Path) -> bytes:
    require_within(path.stat().st_size, MAX_FILE_BYTES, "bytes in one file")
    data = path.read_bytes()
    require_within(max(map(data.count, (b",", b";", b"\t"))), MAX_VALUES, "values in one file")
    return data


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 with a byte-order mark, or the Windows code page in which Excel saves CSV."""
    from bs4.dammit import UnicodeDammit  # JSON and XML state their own encoding, and need not wait for this import.

    data = read_bytes(path)
    require_within(max(data.count(b"\n"), data.count(b"\r")), MAX_OBJECTS, "lines")
    text = data.strip(_LEADING) and UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup
    return (text or "").replace("\r\n", "\n").replace("\r", "\n")


def parse_json(data: bytes) -> Any:
    """The brackets are counted first, so that a file past the limits is refused before it fills memory."""
    require_within(data.count(b"[") + data.count(b"{"), MAX_ELEMENTS, "lists and objects")
    bare = data.replace(b"\0", b"").replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    marks = np.frombuffer(bare.replace(b'""', b""), np.uint8)
    require_within(len(marks), MAX_VALUES, "brackets")
    brackets = marks[(marks != ord('"')) & ~np.logical_xor.accumulate(marks == ord('"'))]
    steps = np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1))
    require_within(int(steps.cumsum(dtype=np.int32).max(initial=0)), MAX_NESTING, "levels of nesting")
    try:
        return json.loads(data)
    except UnicodeDecodeError:
        raise ValueError("the text is not UTF-8; save it again as UTF-8") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not valid JSON ({error}); export the labels again") from None


def parse_xml(data: bytes) -> Element:
    """Without namespaces, and with tags in lower case."""
    require_within(data.count(b"<") - data.count(b"</"), MAX_ELEMENTS, "XML elements")
    depth = 0
    try:
        for event, element in ElementTree.iterparse(BytesIO(data.lstrip()), ("start", "end")):
            depth += 1 if event == "start" else -1
            require_within(depth, MAX_NESTING, "levels of nesting")
            element.tag = element.tag.rpartition("}")[2].lower()
    except DefusedXmlException:
        raise ValueError("declares XML entities, which are never expanded; export the labels again") from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"not valid XML ({error}); export the labels again") from None
    return element


class Document:
    """Of `json`, `records`, `xml` and `text`, all are empty but the file's own kind. Readers add to `notes`."""

    def __init__(self, path: Path, finder: ImageFinder) -> None:
        self.path, self.finder = path, finder
        self.notes: list[str] = []
        start = opening(path)
        self._is_xml = start.startswith(b"<")
        by_name = path.suffix.lower().endswith("json") and not self._is_xml  # so that stray text is reported as such
        self._is_json = by_name or start.startswith(b"{") or bool(_JSON_LIST.match(start))

    @cached_property
    def _parsed(self) -> Any:
        return parse_json(read_bytes(self.path)) if self._is_json else None

    @property
    def json(self) -> dict[str, Any]:
        return self._parsed if isinstance(self._parsed, dict) else {}

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """The objects in a JSON list."""
        return [one for one in self._parsed if isinstance(one, dict)] if isinstance(self._parsed, list) else []

    @cached_property
    def xml(self) -> Element:
        return parse_xml(read_bytes(self.path)) if self._is_xml else Element("")

    @cached_property
    def text(self) -> str:
        return "" if self._is_json or self._is_xml else read_text(self.path)

    def image(self, name: str, *alternatives: str) -> Path:
        """The image with the first of these names that exists."""
        try:
            return self.finder.find(name, self.path)
        except MissingImageError:
            for alternative in alternatives:
                with suppress(MissingImageError):
                    return self.finder.find(alternative, self.path)
            raise

    @cached_property
    def namesake(self) -> Path | None:
        """The image that has this file's own name."""
        try:
            return self.image(self.path.stem)
        except MissingImageError:
            return None
