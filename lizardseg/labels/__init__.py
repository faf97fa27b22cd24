"""Labels in any common format, read into one form.

The names here are imported on first use, since a count needs only `decisions` and the readers load GDAL.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lizardseg.labels.annotations import Annotation, LabelledImage, Labels, rasterise
    from lizardseg.labels.parsing.entries import NoLabelsError, UnknownFormatError
    from lizardseg.labels.reading import read_labels

__all__ = ["Annotation", "LabelledImage", "Labels", "NoLabelsError", "UnknownFormatError", "rasterise", "read_labels"]
_HOMES = {"NoLabelsError": "parsing.entries", "UnknownFormatError": "parsing.entries", "read_labels": "reading"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'annotations')}"), name)
