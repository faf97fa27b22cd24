"""Fuzz one label reader: `python -m experiments.fuzz_labels coco -max_total_time=30` (needs `pip install atheris`).

The formats are those of tests/labels/label_writers.py. Anything but sound labels or a LizardsegError is a finding.
"""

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


def main(format: str, options: list[str], folder: Path) -> None:
    path, _ = write(format, folder / "set")
    target = path if path.is_file() else min(file for file in path.iterdir() if file.suffix != ".png")
    (folder / "corpus").mkdir()
    (folder / "corpus/seed").write_bytes(target.read_bytes())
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
