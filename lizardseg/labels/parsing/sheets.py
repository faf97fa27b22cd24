"""Delimited text as people and spreadsheets save it: any separator, title rows, either decimal mark."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from lizardseg.labels.parsing.classes import BLANKS, key
from lizardseg.labels.parsing.limits import MAX_FILE_BYTES, MAX_VALUES, require_within

DELIMITERS = ",;\t| "
_TITLE_ROWS = 50
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


@dataclass(frozen=True)
class Sheet:
    """`columns` by `key` of their heading, and the line that each row came from."""

    columns: dict[str, Sequence[str]]
    lines: Sequence[int]
    delimiter: str

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's line, and its cells by `key`."""
        for line, *cells in zip(self.lines, *self.columns.values(), strict=True):
            yield line, dict(zip(self.columns, cells, strict=True))

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """(rows, names) floats, NaN where blank. The decimal mark is the one that these columns prove."""
        cells = [re.sub(r"[\s'’]", "", cell).replace("−", "-") for name in names for cell in self.columns[name]]
        decimal = self._decimal_mark(cells, names)
        grouping = "," if decimal == "." else "."
        values = np.full(len(cells), np.nan)
        for index, cell in enumerate(cells):
            whole, mark, fraction = cell.partition(decimal)
            if grouping in whole and _GROUPED[grouping].fullmatch(whole):
                whole = whole.replace(grouping, "")
            try:
                values[index] = np.nan if cell.lower() in BLANKS else float(whole + (mark and ".") + fraction)
            except ValueError:
                raise ValueError(f"{self._where(index, names)} is not a number; correct it") from None
        return values.reshape(len(names), -1).T

    def _decimal_mark(self, cells: list[str], names: Sequence[str]) -> str:
        doubtful = None
        for index, cell in enumerate(cells):
            if (last := max(cell.rfind("."), cell.rfind(","))) >= 0:
                if not _GROUPED[cell[last]].fullmatch(cell):
                    return cell[last]
                if doubtful is None and (cell[last] == "," or self.delimiter == ";"):
                    doubtful = index
        if doubtful is not None:
            where = self._where(doubtful, names)
            raise ValueError(f"{where} could be thousands or a decimal; save the numbers without grouping, as 1234.5")
        return "."

    def _where(self, index: int, names: Sequence[str]) -> str:
        column, row = divmod(index, len(self.lines))
        return f"line {self.lines[row]}: {names[column]} {self.columns[names[column]][row][:40]!r}"


def json_cell(line: int, text: str) -> Any:
    try:
        return json.loads(text) if text else None
    except (ValueError, RecursionError):
        raise ValueError(f"line {line}: {text[:40]!r} is not valid JSON; export the labels again") from None


def rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its line number."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))  # one outline can pass the default
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def opening_rows(text: str) -> Iterator[tuple[str, list[tuple[int, list[str]]]]]:
    """The first rows as each separator would split them."""
    start = text[:200_000]
    for delimiter in DELIMITERS:
        if delimiter in start:
            yield delimiter, list(islice(rows(start, delimiter), _TITLE_ROWS))


def find_header(text: str, fits: Callable[[list[str]], object]) -> tuple[str, int, list[str]] | None:
    """The separator, line and keys of the row that `fits`. A title can look like one, so a fuller row wins.

    A row with braces is JSON in a cell, whose keys only look like headings.
    """
    found = [
        (delimiter, line, keys)
        for delimiter, opening in opening_rows(text)
        for line, cells in opening
        if fits(keys := [key(cell) for cell in cells[:1000]]) and not any("{" in cell or "}" in cell for cell in cells)
    ]
    return max(found, key=lambda header: (header[0] != " ", sum(map(bool, header[2]))), default=None)


def read_sheet(text: str, delimiter: str, header_line: int, keys: list[str]) -> Sheet:
    """The rows below a header, without comments, totals and repeats of the header."""
    body = [
        (line, cells)
        for line, cells in rows(text, delimiter)
        if line > header_line and not _is_remark(cells) and not _repeats(cells, keys)
    ]
    if body and all(len(cells) == len(keys) + 1 for _, cells in body) and _has_row_names(text, body):
        keys = ["", *keys]
    for line, cells in body:
        if any(cells[len(keys) :]):
            raise ValueError(
                f"line {line} has more cells than the header; put quotes around any {delimiter!r} in a value"
            )
    require_within(len(keys) * len(body), MAX_VALUES, "cells")
    columns: dict[str, Sequence[str]] = {}
    for index, name in enumerate(keys):
        column = [cells[index] if index < len(cells) else "" for _, cells in body]
        if name and (first := columns.setdefault(name, column)) is not column and not _alike(first, column):
            columns[name] = _Repeated(name)
    return Sheet(columns, [line for line, _ in body], delimiter)


def _alike(first: Sequence[str], second: Sequence[str]) -> bool:
    """ImageJ repeats X as `X(pixel)`, with decimals."""
    return len(first) == len(second) and all(
        a == re.sub(r"\.0+$", "", b) or a == b for a, b in zip(first, second, strict=True)
    )


def _has_row_names(text: str, body: list[tuple[int, list[str]]]) -> bool:
    """R's write.table numbers the rows and gives that column no heading. A subset keeps its old numbers, in quotes."""
    names = [cells[0] for _, cells in body]
    in_order = names == [str(number) for number in range(1, len(names) + 1)]
    return in_order or (all(map(str.isdigit, names)) and f'\n"{names[0]}"' in text)


class _Repeated(list[str]):
    """Stands for two columns of one heading, which is a fault only if that heading is needed."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __iter__(self) -> Iterator[str]:
        raise ValueError(f"two columns are headed {self.name!r}; rename or remove one")


def _is_remark(cells: list[str]) -> bool:
    if cells[0].casefold().rstrip(":") in ("total", "totals", "subtotal", "grand total", "sum"):
        return True
    return cells[0].startswith("#") and not any(cell[-1:].isdigit() for cell in cells[1:])


def _repeats(cells: list[str], keys: list[str]) -> bool:
    return len(cells) == len(keys) and all(key(cell) == name for cell, name in zip(cells, keys, strict=True))
