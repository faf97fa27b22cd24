"""A label file's content, parsed once as whatever it turns out to be."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from lizardseg.labels.limits import MAX_FILE_BYTES, require_within


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []

    @cached_property
    def text(self) -> str:
        require_within(self.path.stat().st_size, MAX_FILE_BYTES, "bytes")
        return self.path.read_text(encoding="utf-8-sig").lstrip()

    @cached_property
    def json(self) -> dict[str, Any]:
        return json.loads(self.text) if self.text.startswith("{") else {}
