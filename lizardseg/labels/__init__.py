"""Labels in any common format, read into one form."""

from lizardseg.labels.annotations import Annotation, LabelledImage, Labels, rasterise
from lizardseg.labels.entries import NoLabelsError, UnknownFormatError
from lizardseg.labels.reading import read_labels

__all__ = ["Annotation", "LabelledImage", "Labels", "NoLabelsError", "UnknownFormatError", "rasterise", "read_labels"]
