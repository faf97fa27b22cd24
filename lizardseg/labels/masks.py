"""A folder of images beside a folder of masks."""

from pathlib import Path

import numpy as np
from PIL import Image

from lizardseg.errors import LabelError
from lizardseg.labels import shapes
from lizardseg.labels.entries import Entry, Mark
from lizardseg.labels.finder import ImageFinder, is_image, walk


def read_masks(folder: Path, finder: ImageFinder) -> list[Entry]:
    entries = []
    for path in (parent / name for parent, names in walk(folder) for name in names if is_image(name)):
        image = finder.find(str(path.relative_to(folder).with_suffix("")), folder)
        mask, size = np.asarray(Image.open(path).convert("L")), finder.size(image)
        if mask.shape[::-1] != size:
            raise LabelError(f"{path}: the mask is {mask.shape[::-1]} px but {image.name} is {size}")
        found = shapes.regions(mask > (127 if mask.max() > 127 else 0))
        entries.append(Entry(image, [Mark("", "outline", shape) for shape in found], size))
    return entries
