"""The images that a job works on."""

import logging
from collections.abc import Sequence

from lizardseg.files import PathLike
from lizardseg.imagery import Raster, find_images
from lizardseg.labels.annotations import LabelledImage, Labels
from lizardseg.labels.reading import read_labels

log = logging.getLogger(__name__)


def labelled_set(path: PathLike, images: PathLike | None = None, bands: Sequence[int] | None = None) -> Labels:
    """`read_labels`, with a warning of anything that was passed over."""
    labels = read_labels(path, images, bands)
    for note in labels.notes:
        log.warning("%s", note)
    return labels


def empty_images(folder: PathLike, bands: Sequence[int] | None = None) -> list[LabelledImage]:
    """The images in a folder, each taken to hold no animal."""
    images = []
    for path in find_images([folder]):
        with Raster(path, bands) as raster:
            images.append(LabelledImage(path, raster.width, raster.height))
    return images
