"""Time the report, and weigh it, on simulated surveys: python experiments/report_speed.py"""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import shapely

from lizardseg.imagery import Georef, encode_picture, write_picture
from lizardseg.survey.report.gallery import MOST_PICTURED
from lizardseg.survey.report.reporting import report
from lizardseg.survey.results import Candidate, Input, Results


def measure(folder: Path, images: int, detections: int) -> str:
    rng, ground = np.random.default_rng(0), shapely.box(0, 0, 4000, 3000)
    preview = cv2.GaussianBlur(rng.integers(0, 256, (768, 1024, 3), np.uint8), (0, 0), 1)
    # As in a count, many inputs share the pixels of one preview.
    write_picture(folder / "preview.jpg", preview if images == 1 else cv2.resize(preview, (32, 24)))
    places = [
        Georef("EPSG:32633", (0.01, 0, 5e5 + i % 50 * 40, 0, -0.01, 5e6 - i // 50 * 30, 0, 0, 1)) for i in range(images)
    ]
    inputs = [
        Input(str(i), "", 4000, 3000, ground, 0.12, 0.01, False, "frame", at, "preview.jpg")
        for i, at in enumerate(places)
    ]
    found = [
        Candidate(str(i % images), x, y, score, "lizard", x - 9, y - 9, x + 9, y + 9, 18, None, None, score / 4, True)
        for i, (x, y, score) in enumerate(rng.uniform((0, 0, 0.5), (4000, 3000, 1), (detections, 3)).tolist())
    ]
    crops = {(one.image, one.x_px, one.y_px): encode_picture(preview[:128, :128]) for one in found[:MOST_PICTURED]}
    start = time.process_time()
    path = report(Results(folder, tuple(inputs), tuple(found), ("lizard",), 0.5, {}, {}), crops=crops)
    return f"{time.process_time() - start:.2f} s, {path.stat().st_size / 1e6:.2f} MB"


if __name__ == "__main__":
    for images, detections in ((1, 30), (1, 2000), (1, 100_000), (3000, 100_000)):
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{images} inputs, {detections} detections: {measure(Path(scratch), images, detections)}")
