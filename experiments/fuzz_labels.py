"""Fuzz one label reader: `python -m experiments.fuzz_labels coco -max_total_time=30` (needs `pip install atheris`).

The formats are those of tests/labels/label_writers.py. Anything but sound labels or a LizardsegError is a finding.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["lizardseg"]):
    from lizardseg.errors import LizardsegError
    from lizardseg.labels import read_labels
from tests.labels.label_writers import write

WORDS = "null true [] {} -1 0 1e999 NaN 1e7 0.5 counts size keypoints iscrowd circle ellipse polyline mask rotation"
MASKS = [
    {"image_id": 1, "segmentation": {"size": [60, 80], "counts": counts}} for counts in ("m13i100a0", [61, 3, 57, 3])
]
SEEDS = {
    "coco": [{"images": [{"id": 1, "file_name": "a.png"}], "annotations": MASKS}],
    "cvat": [
        '<annotations><image name="a"><mask rle="1,2,3,4" left="1" top="2" width="5" height="5"/></image></annotations>'
    ],
    "deepforest": ['Title\nimage;x;y;w;h\na.png;"1,5";2;3;4\n', "a.png,1,2,9,9,seal\n"],
}


def main(format: str, options: list[str], folder: Path) -> None:
    path, _ = write(format, folder / "set")
    target = path if path.is_file() else min(file for file in path.iterdir() if file.suffix != ".png")
    (folder / "corpus").mkdir()
    (folder / "corpus/seed").write_bytes(target.read_bytes())
    for number, seed in enumerate(SEEDS.get(format, [])):
        (folder / f"corpus/{number}").write_text(seed if isinstance(seed, str) else json.dumps(seed))
    (folder / "words").write_text("".join(f'"{word}"\n' for word in WORDS.split()))

    def attempt(data: bytes) -> None:
        target.write_bytes(data)
        try:
            labels = read_labels(target)
        except LizardsegError:
            return
        assert all(note.shape.is_valid and note.label for image in labels.images for note in image.annotations)

    warnings.simplefilter("error", RuntimeWarning)
    atheris.Setup([sys.argv[0], str(folder / "corpus"), f"-dict={folder / 'words'}", "-timeout=10", *options], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2:], Path(scratch))
