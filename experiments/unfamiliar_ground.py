"""How often a model's description of its ground notices other ground, and how often it doubts its own.

    python -m experiments.unfamiliar_ground DATA

Each set's description is made from its training imagery, and judges surveys cut from every set's other imagery: the
whole of that, and parts of it. No network is trained.
"""

import argparse
from pathlib import Path

import numpy as np

from lizardseg.compose.terrain import render_ground
from lizardseg.imagery import Pixels, Raster, find_images
from lizardseg.predict.familiarity import DESCRIBED_PATCHES, UNFAMILIAR_SHARE, describe_ground, unfamiliar_share
from lizardseg.predict.patches import patches_of, patches_of_files

# For each kind of ground: what the description is made from, and what is surveyed.
SETS = {
    "elephant seals": ("seals-boxed/train", "seals-boxed/valid"),
    "harbour seals": ("seals-outlined/train", "seals-outlined/valid"),
    "penguins": ("penguins/train", "penguins/valid"),
    "iguanas": ("iguanas/train", "iguanas/valid"),
    "lizard ground": ("lizards/ground", "lizards/empty"),
    "demo": (None, "released/mosaic.tif"),
    "flight": ("flight/DJI_002*.JPG", "flight/DJI_003*.JPG"),
}
SAME_PLACE = {"lizard ground", "flight"}  # Some of the lizard ground is cut from that flight, so neither is wrong.
PARTS, PATCHES_PER_PART, LEAST_STRIP_PX = 6, 32, 128


def sizes_of(files: list[Path]) -> dict[Path, tuple[int, int]]:
    sizes = {}
    for path in files:
        with Raster(path) as raster:
            sizes[path] = (raster.width, raster.height)
    return sizes


def training_patches(data: Path, source: str | None) -> np.ndarray:
    if source:
        return patches_of_files(sizes_of(find_images([data / source])), None, DESCRIBED_PATCHES)
    rng, frames = np.random.default_rng(1), 12
    scenes = (Pixels(render_ground(rng, 512, 512), None) for _ in range(frames))
    return np.concatenate([patches_of(scene, DESCRIBED_PATCHES // frames) for scene in scenes])


def surveys(files: list[Path]) -> list[np.ndarray]:
    """The patches of the whole, then of each part: runs of files in name order, or else strips of the pictures."""
    if len(files) >= PARTS:
        runs = np.array_split(np.array(files), PARTS)
        parts = [patches_of_files(sizes_of(list(run)), None, PATCHES_PER_PART) for run in runs]
    else:
        parts, strips = [], PARTS // len(files)
        for path in files:
            with Raster(path) as raster:
                rgb, valid = raster.read()
            used = np.arange(len(rgb)) if valid is None else np.flatnonzero(valid.any(1))
            for rows in np.array_split(used, min(strips, len(used) // LEAST_STRIP_PX)):
                shown = slice(None) if valid is None else valid[rows].any(0)
                strip = Pixels(rgb[rows][:, shown], None if valid is None else valid[rows][:, shown])
                parts.append(patches_of(strip, PATCHES_PER_PART))
    return [np.concatenate(parts), *(part for part in parts if len(part))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    surveyed = {name: surveys(find_images([data / source])) for name, (_, source) in SETS.items()}
    print("The whole survey's unfamiliar share, and how many of its parts are warned of.\n")
    print("| Learned on |", " | ".join(SETS), "|\n" + "|---" * (len(SETS) + 1) + "|")
    warned: dict[bool, list[np.ndarray]] = {True: [], False: []}
    for name, (source, _) in SETS.items():
        description, cells = describe_ground(training_patches(data, source)), []
        assert description
        for other, own_surveys in surveyed.items():
            shares = np.array([unfamiliar_share(description, patches) for patches in own_surveys])
            cells.append(f"{shares[0]:.0%}, {(shares[1:] > UNFAMILIAR_SHARE).sum()} of {len(shares) - 1}")
            if {name, other} != SAME_PLACE:
                warned[name == other].append(shares > UNFAMILIAR_SHARE)
        print(f"| {name} |", " | ".join(cells), "|")
    for is_own, rows in warned.items():
        wholes, parts = [row[0] for row in rows], np.concatenate([row[1:] for row in rows])
        print(
            f"\nWarned of {'its own' if is_own else 'other'} ground: "
            f"{sum(wholes)} of {len(wholes)} whole surveys, and {parts.sum()} of {len(parts)} parts."
        )


if __name__ == "__main__":
    main()
