"""Time `lizardseg count`, whole process, on a mosaic as a file, on S3 and at a signed address, turn by turn.

    .ci/isolated python -m experiments.remote_speed MODEL [MOSAIC] [--render SIDE] [--runs N]

The server is SeaweedFS on loopback, whose `weed` must be on the path. Each figure is the median of the runs. The
server shares the cores, so its work is in the wall seconds but not in the CPU seconds. Use a quiet machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments.speed import render_mosaic
from tests.remote.seaweed import running_seaweed, settings


def measure(source: str, model: Path) -> tuple[float, float, float, str]:
    """Wall seconds, CPU seconds, peak megabytes and the detections."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "lizardseg", "count", source, "--model", str(model), "--out", out]
        began = time.monotonic()
        process = subprocess.Popen(command, env=settings(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.monotonic() - began
        if status:
            sys.exit(f"failed: {source}")
        return wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, Path(out, "detections.csv").read_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("mosaic", type=Path, nargs="?")
    parser.add_argument("--render", type=int, default=16384, help="the side of a mosaic to make, if none is given")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, running_seaweed(Path(scratch)) as server:
        mosaic = args.mosaic or Path(scratch, "rendered.tif")
        if not args.mosaic:
            render_mosaic(mosaic, args.render)
        sources = {"file": str(mosaic), "s3://": server.put(mosaic.name, mosaic)}
        sources["signed address"] = server.signed(mosaic.name, 24 * 3600)
        turns = [[measure(source, args.model) for source in sources.values()] for _ in range(args.runs)]
    if len({run[3] for turn in turns for run in turn}) > 1:
        sys.exit("the detections differ")
    medians = [[statistics.median(run[n] for run in runs) for n in range(3)] for runs in zip(*turns, strict=True)]
    print("| Input | Wall s | Ratio | CPU s | Ratio | Peak MB |\n|---|---|---|---|---|---|")
    for name, (wall_s, cpu_s, peak) in zip(sources, medians, strict=True):
        wall_ratio, cpu_ratio = wall_s / medians[0][0], cpu_s / medians[0][1]
        print(f"| {name} | {wall_s:.1f} | {wall_ratio:.2f} | {cpu_s:.1f} | {cpu_ratio:.2f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
