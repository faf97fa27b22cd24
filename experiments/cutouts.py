"""How well each segmenter cuts out held-out animals, from a box and from a click: the mean Jaccard over photos.

python experiments/cutouts.py PHOTOS SEGMENTER... [--seed N]

A SEGMENTER is `sam` or a folder from `lizardseg segmenter train PHOTOS`, whose held-out fifth is scored.
"""

import argparse
from pathlib import Path

import numpy as np

from lizardseg.predict.segmenting import load_segmenter
from lizardseg.training.segmenter import MaskedPhoto, outlined_photos, split_photos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("segmenters", nargs="+")
    parser.add_argument("--seed", type=int, default=0, help="that of the trainings")
    given = parser.parse_args()
    held = [MaskedPhoto(image) for image in split_photos(outlined_photos(given.photos), given.seed)[1]]
    print(f"| Segmenter, on {len(held)} photos | From a box | From a click |\n|---|---|---|")
    for name in given.segmenters:
        segment = load_segmenter(name)
        scores = np.array([[photo.jaccard(segment, each) for each in (photo.boxes, photo.clicks)] for photo in held])
        errors = scores.std(0, ddof=1) / np.sqrt(len(held))
        cells = [f"{mean:.3f} ± {error:.3f}" for mean, error in zip(scores.mean(0), errors, strict=True)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
