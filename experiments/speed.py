"""Time `lizardseg count`, whole process, on open ground, colonies, new ground and odd files, beside another counter.

    python -m experiments.speed FOLDER --lizards MODEL --penguins MODEL --seals MODEL [--peer COMMAND]

experiments/speed_inputs.py fills FOLDER. A row whose input or model is missing is left out. The peer's command has
{input} for the mosaic and {out} for a file that it may write. The scorer's has {labels} and {detections}, and prints
JSON with an `f1`; it scores each input that has a COCO file beside it. Use a quiet machine.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from lizardseg.imagery import Raster
from lizardseg.machine import cores


class Row(NamedTuple):
    """`cold`: with an empty cache of compiled networks."""

    name: str
    file: str
    model: str = "lizards"
    has_peer: bool = True
    options: tuple[str, ...] = ()
    cold: bool = False


ROWS = (
    Row("One frame, the first time", "frame.jpg", has_peer=False, cold=True),
    Row("One frame", "frame.jpg", has_peer=False),
    Row("Open ground, JPEG tiles", "mosaic.tif"),
    Row("Open ground, `--probability`", "mosaic.tif", has_peer=False, options=("--probability",)),
    Row("Open ground, DEFLATE tiles", "deflate.tif"),
    Row("Open ground, LZW strips", "lzw.tif"),
    Row("A hectare, JPEG tiles", "hectare-jpeg.tif", has_peer=False),
    Row("A hectare, DEFLATE tiles", "hectare-deflate.tif", has_peer=False),
    Row("A hectare, LZW strips", "hectare-lzw.tif", has_peer=False),
    Row("Penguins", "penguins.tif", "penguins"),
    Row("Penguins, repeated", "penguins-repeated.tif", "penguins"),
    Row("Elephant seals", "seals.tif", "seals"),
    Row("New ground: lava", "lava.tif"),
    Row("New ground: gravel", "gravel.tif"),
    Row("New ground: noise", "noise.tif"),
    Row("Sparse file of 20,000 px", "sparse-20000.tif", has_peer=False),
    Row("Sparse file of 200,000 px", "sparse-200000.tif", has_peer=False),
)
COLUMNS = ("Input", "Megapixels", "Seconds", "Serial seconds", "Peak MB", "Peer's seconds", "Times as fast")
SCORE_COLUMNS = ("F1", "F1 with `--exhaustive`")


class Run(NamedTuple):
    seconds: float
    core_seconds: float
    peak_mb: float

    @property
    def serial_seconds(self) -> float:
        """The time on one core alone, if all of them worked for the rest."""
        return (cores() * self.seconds - self.core_seconds) / max(cores() - 1, 1)


def run(command: list[str], cache: Path | None = None) -> Run:
    environment = os.environ | ({"LIZARDSEG_CACHE": str(cache)} if cache else {})
    with tempfile.TemporaryFile() as log:
        began = time.monotonic()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"failed: {shlex.join(command)}\n{log.read().decode()}")
        return Run(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def filled(command: str, **paths: Path) -> list[str]:
    return [word.format(**paths) for word in shlex.split(command)]


def median(runs: list[Run]) -> Run:
    return Run(*map(statistics.median, zip(*runs, strict=True)))


def measure(row: Row, args: argparse.Namespace, scratch: Path) -> list[str]:
    """The row's cells. Each figure is the median of the runs, in which the two counters take turns."""
    source, model = args.folder / row.file, getattr(args, row.model)

    def count(out: Path, *options: str) -> Run:
        command = [sys.executable, "-m", "lizardseg", "count", str(source), "--model", str(model), "--out", str(out)]
        return run([*command, *row.options, *options], out.with_suffix(".cache") if row.cold else None)

    def f1(out: Path) -> str:
        command = filled(args.scorer, labels=source.with_suffix(".json"), detections=out / "detections.csv")
        return f"{json.loads(subprocess.check_output(command))['f1']:.3f}"

    own_runs, peer_runs = [], []
    for number in range(args.runs):
        own_runs.append(count(scratch / f"run-{number}"))
        if args.peer and row.has_peer:
            peer_runs.append(run(filled(args.peer, input=source, out=scratch / "peer.csv")))
    with Raster(source) as raster:
        megapixels, own = raster.width * raster.height / 1e6, median(own_runs)
    cells = [row.name, f"{megapixels:,.0f}", f"{own.seconds:.1f}", f"{own.serial_seconds:.1f}", f"{own.peak_mb:.0f}"]
    peer_s = median(peer_runs).seconds if peer_runs else None
    cells += [f"{peer_s:.1f}", f"{peer_s / own.seconds:.1f}"] if peer_s else ["", ""]
    if args.scorer and source.with_suffix(".json").exists() and not row.options:
        cells.append(f1(scratch / "run-0"))
        if args.exhaustive:
            count(scratch / "exhaustive", "--exhaustive")
            cells.append(f1(scratch / "exhaustive"))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    for name in sorted({row.model for row in ROWS}):
        parser.add_argument(f"--{name}", type=Path, metavar="MODEL")
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--scorer", metavar="COMMAND")
    parser.add_argument("--exhaustive", action="store_true", help="also score --exhaustive, which is slow")
    parser.add_argument("--rows", default="", metavar="REGEX", help="only the rows whose names match")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    columns = COLUMNS + (SCORE_COLUMNS[: 1 + args.exhaustive] if args.scorer else ())
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for row in ROWS:
        if re.search(args.rows, row.name) and getattr(args, row.model) and (args.folder / row.file).exists():
            with tempfile.TemporaryDirectory() as scratch:
                cells = measure(row, args, Path(scratch))
            print(f"| {' | '.join(cells + [''] * (len(columns) - len(cells)))} |", flush=True)


if __name__ == "__main__":
    main()
