"""Frames with many red animals, of which a few are clicked."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lizardseg.files import write_table
from lizardseg.imagery import write_picture

LENGTHS = (20, 26)
SIDE_PX, IN_A_FRAME, CLICKS = 256, 10, 6


@dataclass(frozen=True)
class Colony:
    """`animals` are (file name, x, y). `truth` lists them all, and `clicks` a few."""

    images: Path
    clicks: Path
    truth: Path
    animals: list

    def is_animal(self, name, x, y, reach=10):
        return any(name == own and np.hypot(x - u, y - v) < reach for own, u, v in self.animals)


def write_colony(folder, seed, frames=8, zoom=1):
    rng, animals = np.random.default_rng(seed), []
    for number in range(frames):
        rgb = cv2.resize(rng.integers(70, 130, (32, 32, 3), np.uint8), (zoom * SIDE_PX,) * 2)
        cells = rng.permutation(np.mgrid[32:240:48, 32:240:48].reshape(2, -1).T)[:IN_A_FRAME]
        for x, y in (zoom * (cells + rng.integers(-6, 7, cells.shape))).tolist():
            length = zoom * rng.uniform(*LENGTHS)
            cv2.ellipse(rgb, ((x, y), (length, length / 2), rng.uniform(0, 180)), (230, 40, 30), -1)
            animals.append((f"{number}.png", x + 0.5, y + 0.5))
        write_picture(folder / "images" / f"{number}.png", rgb)
    write_points(folder / "truth.csv", animals)
    write_points(folder / "clicks.csv", [animals[index] for index in rng.permutation(len(animals))[:CLICKS]])
    return Colony(folder / "images", folder / "clicks.csv", folder / "truth.csv", animals)


def write_points(path, points):
    write_table(path, ["image", "x", "y"], [list(point) for point in points])
    return path
