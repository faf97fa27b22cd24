"""Time every command on a small and a large generated input, and print a Markdown table.

    python experiments/time_commands.py MODEL [--detector MODEL] [--ground DIR] [--only COMMAND...]

Each row is one process: its whole time, and the part of that spent in the public function that the command calls. The
animals are rendered. So is the ground, which suits the demo's model; for any other, give pictures of its own ground,
since a model is slow on ground that fools it. Trainings start from an empty cache and no encoder, take ten steps a
stage and validate briefly, so they show the fixed costs. `review` is opened, given one searched plot and finished.
"""

import argparse
import compileall
import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import cache, partial
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import rasterio

import lizardseg
from lizardseg.compose.lizard import render_lizard
from lizardseg.compose.terrain import render_ground
from lizardseg.demo_survey import CORNER, CRS, GSD_M
from lizardseg.imagery import Raster, Window, find_images, read_picture, write_picture
from lizardseg.models import darknet

# The command as its script runs it, with a stopwatch round the public function.
TIMED = """
import sys, time, lizardseg
from lizardseg.cli._main import main

def timed(*args, **options):
    function, start = lizardseg.__getattr__(sys.argv[1]), time.perf_counter()
    try:
        return function(*args, **options)
    finally:
        print(f"\\ncall: {time.perf_counter() - start}", file=sys.stderr)

setattr(lizardseg, sys.argv[1], timed)
sys.exit(main(sys.argv[2:]))
"""
CELL_PX, GROUNDS = 512, 24
PICTURES, SIDES_PX = (10, 200), (2048, 12288)
FEW = "stages.*.epochs=1 stages.*.steps=10 predict.precision=f32 predict.averaging=never validation.max_megapixels=0.5"
STEPS = ["--encoder=none", *(f"--set={setting}" for setting in FEW.split())]
FUNCTIONS = {
    "segmenter train": "train_segmenter",
    "detector train": "train_detector",
    "detector detect": "detect",
    "detector import": "import_darknet",
}


class Inputs:
    """Each is made in the working folder when it is first needed."""

    def __init__(self, model: Path, ground: Path | None) -> None:
        self.model, self.rng = model, np.random.default_rng(0)
        for name in ("scenes", "mosaic", "results"):
            setattr(self, name, cache(getattr(self, name)))
        real = find_images([ground]) if ground else []
        for number in range(GROUNDS):
            write_picture(Path(f"cutouts/{number}.png"), render_lizard(self.rng, whole=True))
            if real:
                with Raster(real[number * len(real) // GROUNDS]) as raster:
                    rgb = raster.read(Window(0, 0, CELL_PX, CELL_PX).clipped(raster.width, raster.height)).rgb
                rgb = np.pad(rgb, [(0, CELL_PX - side) for side in rgb.shape[:2]] + [(0, 0)], "reflect")
            else:
                rgb = render_ground(self.rng, CELL_PX, CELL_PX)
            write_picture(Path(f"ground/{number}.png"), rgb)

    def scenes(self, count: int) -> Path:
        return lizardseg.append("cutouts", "ground", f"scenes-{count}", count=count, length_px=(48, 96)).parent

    def _tiled(self, columns: int, rows: int) -> np.ndarray:
        """Ground, with one to three lizards in one cell of eight: about one a megapixel."""
        scenes, bare = ([*map(read_picture, find_images([top]))] for top in (self.scenes(10) / "images", "ground"))
        cells = [*scenes, *bare * 3]
        picks = self.rng.integers(len(cells), size=(rows, columns))
        return np.vstack([np.hstack([cells[pick] for pick in row]) for row in picks])

    def frame(self) -> str:
        write_picture(Path("frame.jpg"), self._tiled(11, 8)[:3648, :5472])
        return "frame.jpg"

    def mosaic(self, side: int) -> str:
        transform = rasterio.Affine(GSD_M, 0, CORNER[0], 0, -GSD_M, CORNER[1])
        layout = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 92}
        with rasterio.open(f"{side}.tif", "w", "GTiff", side, side, 3, CRS, transform, "uint8", **layout) as file:
            file.write(self._tiled(side // CELL_PX, side // CELL_PX).transpose(2, 0, 1))
        return file.name

    def results(self, side: int) -> Path:
        return lizardseg.count(self.mosaic(side), self.model, f"results-{side}").folder

    def visits(self, side: int) -> list[Path]:
        return [shutil.copytree(self.results(side), Path(f"visit-{side}-{number}")) for number in range(3)]


def sweep_file() -> Path:
    Path("sweep.yaml").write_text("algorithm: grid\nparameters: {model.filters: [8, 16], second_look.enabled: [false]}")
    return Path("sweep.yaml")


def darknet_files() -> Path:
    Path("zeros.weights").write_bytes(b"\0\0\0\0\2".ljust(24_251_276, b"\0"))
    Path("zeros.cfg").write_text(darknet.cfg_text(80, darknet.DetectorSection(backbone="darknet")))
    Path("zeros.names").write_text("".join(f"class {number}\n" for number in range(80)))
    return Path("zeros.weights")


def jobs(data: Inputs, detector: Path | None) -> dict[str, dict[str, Callable[[], list[object]]]]:
    """For each command and input, what makes its arguments."""
    out, model = ["--out", "out"], ["--model", data.model]

    def on_pictures(make: Callable[[int], list[object]]) -> dict[str, Callable[[], list[object]]]:
        return {f"{count} pictures of {CELL_PX} px": partial(make, count) for count in PICTURES}

    def on_mosaics(make: Callable[[int], list[object]]) -> dict[str, Callable[[], list[object]]]:
        return {f"a mosaic of {side**2 / 1e6:.0f} megapixels": partial(make, side) for side in SIDES_PX}

    training = on_pictures(lambda n: [data.scenes(n), *STEPS, *out])
    detecting = on_pictures(lambda n: [data.scenes(n) / "images", "--model", detector, *out])
    return {
        "--help": {"": list},
        "inspect": on_pictures(lambda n: [data.scenes(n)]) | on_mosaics(lambda side: [data.mosaic(side)]),
        "count": {"one frame of 20 megapixels": lambda: [data.frame(), *model, *out]}
        | on_mosaics(lambda side: [data.mosaic(side), *model, *out]),
        "report": on_mosaics(lambda side: [data.results(side)]),
        "visits": on_mosaics(lambda side: [*data.visits(side), "--cell-m", 1, *out]),
        "review": on_mosaics(lambda side: [data.results(side), "--no-browser"]),
        "evaluate": on_pictures(lambda n: [data.scenes(n), *model]),
        "extract": on_pictures(lambda n: [data.scenes(n), *out]),
        "append": on_pictures(lambda n: ["cutouts", "ground", "--count", n, "--length-px", 48, 96, *out]),
        "export": {"the model": lambda: [data.model, "--out", "out/model.onnx"]},
        "detector detect": detecting if detector else {},
        "detector import": {"80 classes": lambda: [darknet_files(), *out]},
        "train": training,
        "segmenter train": training,
        "detector train": training,
        "sweep": on_pictures(lambda n: [sweep_file(), data.scenes(n), "--jobs", 2, *STEPS, *out]),
        "demo": {"`--minutes 0.5`": lambda: ["--minutes", 0.5, *out]},
    }


def review_one_plot(address: str) -> None:
    url = urlsplit(address)
    server = http.client.HTTPConnection(url.netloc)

    def ask(method: str, action: str, body: object = None) -> dict:
        server.request(method, url.path + action, body and json.dumps(body), {"Content-Type": "application/json"})
        return json.load(server.getresponse())

    ask("POST", "searched", {"id": ask("GET", "state")["plots"][0]["id"]})
    ask("POST", "finish")


def measure(command: str, arguments: list[object]) -> str:
    """The cells for the process and the call."""
    words = [sys.executable, "-c", TIMED, FUNCTIONS.get(command, command), *command.split(), *map(str, arguments)]
    said, start = "", time.perf_counter()
    environment = os.environ | {"LIZARDSEG_CACHE": str(Path("cache").absolute())}
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment) as job:
        for line in job.stderr:
            said += line
            if line.startswith("Review at "):
                review_one_plot(line.split()[-1])
    seconds = time.perf_counter() - start
    if job.returncode and "learned nothing" not in said:  # ten steps may not, and are timed all the same
        sys.exit(f"{command} failed:\n{said}")
    for left in map(Path, ("out", "cache")):
        shutil.rmtree(left) if left.is_dir() else left.unlink(missing_ok=True)
    call = re.search(r"(?m)^call: (.*)", said)
    return f"{seconds:.2f} | {f'{float(call[1]):.2f}' if call else ''}"


def main() -> None:
    def absolute(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=absolute, help="a trained counter")
    parser.add_argument("--detector", type=absolute, help="a trained detector, for `detector detect`")
    parser.add_argument("--ground", type=absolute, help="animal-free pictures to use in place of rendered ground")
    parser.add_argument("--only", nargs="+", metavar="COMMAND", help="such as: help count 'detector train'")
    parser.add_argument("--small", action="store_true", help="only each command's first input")
    given = parser.parse_args()
    compileall.compile_dir(Path(lizardseg.__file__).parent, quiet=1)  # as an install does
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        table = jobs(Inputs(given.model, given.ground), given.detector)
        if unknown := set(given.only or ()) - {command.lstrip("-") for command in table}:
            parser.error(f"no command {unknown.pop()!r}")
        print("| Command | Input | Whole process, s | Python call, s |\n|---|---|--:|--:|")
        for command, inputs in table.items():
            if not given.only or command.lstrip("-") in given.only:
                for name, arguments in list(inputs.items())[: 1 if given.small else None]:
                    print(f"| `{command}` | {name} | {measure(command, arguments())} |", flush=True)


if __name__ == "__main__":
    main()
