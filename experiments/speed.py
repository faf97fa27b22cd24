"""Time `lizardseg count`, whole process, beside other counters and beside decoding alone.

    python experiments/speed.py MODEL MOSAIC_OR_FOLDER... [--peer NAME=COMMAND]... [--runs N]
    python experiments/speed.py MODEL --render 16384

A peer's command has {input} for the mosaic and {out} for a file that it may write. `--render` makes a mosaic of that
side from the project's own renderer. Each figure is the median of the runs. Use a quiet machine.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import rasterio

from lizardseg.compose.append import Compositor
from lizardseg.compose.extract import render_cutouts
from lizardseg.config import Compose
from lizardseg.demo_survey import CORNER, CRS, GSD_M, render_scene
from lizardseg.imagery import Raster, find_images
from lizardseg.machine import cores
from lizardseg.models.folder import load_model
from lizardseg.predict.blocks import plan_blocks

CELL_PX = 1024


def render_mosaic(path: Path, side: int) -> None:
    """JPEG tiles, with one rendered lizard a megapixel."""
    rng, compositor = np.random.default_rng(0), Compositor(render_cutouts("lizard", 50, 1), Compose(length_px=(48, 96)))
    cells = [render_scene(rng, compositor, (CELL_PX, CELL_PX), 1).rgb.transpose(2, 0, 1) for _ in range(32)]
    transform = rasterio.Affine(GSD_M, 0, CORNER[0], 0, -GSD_M, CORNER[1])
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "jpeg", "photometric": "ycbcr"}
    side = side // CELL_PX * CELL_PX
    with rasterio.open(path, "w", "GTiff", side, side, 3, CRS, transform, "uint8", jpeg_quality=90, **layout) as file:
        for y, x in np.ndindex(side // CELL_PX, side // CELL_PX):
            file.write(
                cells[rng.integers(32)], window=rasterio.windows.Window(x * CELL_PX, y * CELL_PX, CELL_PX, CELL_PX)
            )


def decode(source: Path, model: Path) -> None:
    """Read every block as `count` does, and do nothing with it."""

    def read(job: tuple) -> None:
        with Raster(job[0]) as raster:
            raster.read(job[1].core)

    jobs = []
    for path in find_images([source]):
        with Raster(path) as raster:
            jobs += [(path, block) for block in plan_blocks(raster, load_model(model), None)]
    with ThreadPoolExecutor(cores()) as threads:
        list(threads.map(read, jobs))


def measure(command: list[str], source: Path) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        began = time.monotonic()
        words = [word.format(input=source, out=Path(scratch) / "out") for word in command]
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {shlex.join(words)}")
        return time.monotonic() - began, usage.ru_maxrss / 1024


def megapixels(source: Path) -> float:
    total = 0.0
    for path in find_images([source]):
        with Raster(path) as raster:
            total += raster.width * raster.height / 1e6
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, nargs="*")
    parser.add_argument("--peer", action="append", default=[])
    parser.add_argument("--render", type=int)
    parser.add_argument("--runs", type=int, default=1)
    args = parser.parse_args()
    ours = [sys.executable, "-m", "lizardseg", "count", "{input}", "--model", str(args.model), "--out", "{out}"]
    commands = {"lizardseg": ours} | {name: shlex.split(line) for name, line in (p.split("=", 1) for p in args.peer)}
    print("| Input | Counter | Seconds | Megapixels a second | Peak MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        if args.render:
            args.inputs.append(Path(scratch) / "rendered.tif")
            render_mosaic(args.inputs[-1], args.render)
        for source in args.inputs:
            size = megapixels(source)
            for name, command in commands.items():
                seconds, peak = map(
                    statistics.median, zip(*(measure(command, source) for _ in range(args.runs)), strict=True)
                )
                print(f"| {source.name} | {name} | {seconds:.1f} | {size / seconds:.1f} | {peak:.0f} |", flush=True)
        # Last, since a child process starts with its parent's peak memory.
        for source in args.inputs:
            began = time.monotonic()
            decode(source, args.model)
            seconds = time.monotonic() - began
            print(f"| {source.name} | decoding alone | {seconds:.1f} | {megapixels(source) / seconds:.1f} | |")


if __name__ == "__main__":
    main()
