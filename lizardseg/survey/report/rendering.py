"""The report's template, and how it writes numbers and settings."""

import base64
import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from lizardseg import __version__
from lizardseg.predict import compiled_cache
from lizardseg.survey.report import atlas, charts
from lizardseg.survey.report.gallery import crop_side_px


class _CompiledTemplates(jinja2.BytecodeCache):
    """Jinja checks an entry against the template's text and Python's version."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        bucket.bytecode_from_string(compiled_cache.load((bucket.key, __version__, jinja2.__version__)) or b"")

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        compiled_cache.store((bucket.key, __version__, jinja2.__version__), bucket.bytecode_to_string())


@cache
def template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
        bytecode_cache=_CompiledTemplates(),
    )
    environment.filters |= {
        "number": _number,
        "percent": _percent,
        "many": _many,
        "uri": _uri,
        "flat": _flat,
        "setting": _setting,
        "position": _position,
    }
    environment.globals |= {
        "ticks": charts.ticks,
        "crop_side_px": crop_side_px,
        "inset_size": (atlas.INSET_WIDTH, atlas.INSET_HEIGHT),
    }
    return environment.get_template("report.html")


def _number(value: Any, digits: int = 3, trim: bool = False) -> str:
    """To `digits` significant figures, but never rounded to tens nor written with an exponent; a dash if unknown."""
    if not isinstance(value, int | float):
        return "–"
    if isinstance(value, int) or not value:
        return f"{value:,.0f}"
    text = f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(float(f'{value:.{digits}g}')))), 0)}f}"
    return text.rstrip("0").rstrip(".") if trim and "." in text else text


def _percent(share: Any) -> str:
    return f"{share:.1%}" if isinstance(share, int | float) else "–"


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _position(lon: float, lat: float, decimals: int = 6) -> str:
    return f"{abs(lat):.{decimals}f}° {'N' if lat >= 0 else 'S'}, {abs(lon):.{decimals}f}° {'E' if lon >= 0 else 'W'}"


def _uri(data: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Dotted names and their values as text, without those that are unset."""
    for name, value in settings.items():
        if isinstance(value, list | tuple) and any(isinstance(entry, dict) for entry in value):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", _setting(value)


def _setting(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_setting, value[:12])) + (", …" if len(value) > 12 else "")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.5g}"
    # A report is passed around, and need not tell how its author's disk is laid out.
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else str(value)
