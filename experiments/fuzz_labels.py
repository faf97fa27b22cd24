"""Fuzz the readers: `python -m experiments.fuzz_labels [TARGET...] --seconds 180` (needs `pip install atheris`).

Without targets it runs them all, one after another. Anything but a sound result or a LizardsegError is a finding: the
input is saved under --findings, and the exit status is 1.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import atheris
import numpy as np
import rasterio
import rasterio.shutil
from PIL import Image

from lizardseg.errors import LizardsegError
from tests.labels import label_writers as writers

WORDS = """null true [] {} -1 0 1e999 NaN .inf 1e7 0.5 counts size keypoints iscrowd circle ellipse polyline
    mask rotation kpt_shape integer lognormal categorical sigma gridSize stages.* length_px"""
RUNS = [
    {"image_id": 1, "segmentation": {"size": [60, 80], "counts": counts}} for counts in ("m13i100a0", [61, 3, 57, 3])
]
BRUSH = {"original_width": 80, "original_height": 60, "value": {"rle": [0, 0, 75, 0, 63, 255, 252, 74, 255, 255]}}
MARKER = "<Marker_Type><Type>1</Type><Marker><MarkerX>5</MarkerX><MarkerY>6</MarkerY></Marker></Marker_Type>"
SEEDS = {
    "label-studio": [json.dumps([{"data": {"image": "a.png"}, "annotations": [{"result": [BRUSH]}]}])],
    "cell-counter": [f"<CellCounter_Marker_File><Marker_Data>{MARKER}</Marker_Data></CellCounter_Marker_File>"],
    "dotdotgoose-csv": [
        "survey id,image,adult,x,y\ns,a.png,2,13.1,52.5\n",
        " ,Label,Mean,X,Y,Counter\n1,a.png,0,15,16,1\n",
        "user,image,x,y,w,h,age\n1,a.png,5,6,9,9,old\n2,a.png,6,6,9,9,young\n3,a.png,30,6,0,0,old\n",
    ],
    "coco": [json.dumps({"images": [{"id": 1, "file_name": "a.png"}], "annotations": RUNS})],
    "cvat": [
        '<annotations><image name="a"><mask rle="1,2,3,4" left="1" top="2" width="5" height="5"/></image></annotations>'
    ],
    "deepforest": ['Title\nimage;x;y;w;h\na.png;"1,5";2;3;4\n', "a.png,1,2,9,9,seal\n"],
    "yolo": ["0 .75 .5 .25 .2 .7 .45 2 0 0 0\n"],
}
CONFIG = (
    "preset: paper\nmodel: {filters: 8}\nstages:\n- {name: a, epochs: 2, steps: [1, 2]}\ncompose.length_px: [9, 20]"
)
SWEEP = """algorithm: grid\nspec: {maxCombo: 4}\nparameters:\n  a: [8, 16]\n  b: {type: integer, min: 1, max: 9}
  c: {type: float, scalingType: normal, mu: 1, sigma: 2}"""


class Target(NamedTuple):
    """`file` holds the first seed, and is what `read` reads. `encode` fills it from the fuzzer's bytes."""

    file: Path
    read: Callable[[Path], object]
    encode: Callable[[Path, bytes], object] = Path.write_bytes


def module(name: str) -> Any:
    with atheris.instrument_imports(include=["lizardseg"]):
        return import_module(f"lizardseg.{name}")


def sound_labels(folder: Path | None = None) -> Callable[[Path], None]:
    read_labels = module("labels.reading").read_labels

    def read(file: Path) -> None:
        labels = read_labels(folder or file)
        assert all(note.shape.is_valid and note.label for image in labels.images for note in image.annotations)

    return read


def labels(format: str, folder: Path) -> Target:
    path, _ = writers.write(format, folder)
    return Target(path if path.is_file() else min(set(path.glob("a.*")) - {path / "a.png"}), sound_labels())


def class_names(folder: Path) -> Target:
    writers.write("yolo", folder)
    (folder / "classes.txt").unlink()
    return Target(writers.save(folder / "data.yaml", "names:\n  0: lizard\n  1: snake\n"), sound_labels())


def mask(suffix: str, folder: Path) -> Target:
    writers.picture(folder / "images/a.png")
    (folder / "masks").mkdir()
    Image.fromarray(np.pad(np.full((20, 40), 255, np.uint8), 20)).save(file := folder / f"masks/a.{suffix}")
    return Target(file, sound_labels(folder))


def mask_values(folder: Path) -> Target:
    """Checksums stop nearly every change to a file, so here the bytes become the pixels of a sound one."""

    def encode(file: Path, data: bytes) -> None:
        mode, zoom = ("L", "P", "RGB", "RGBA", "I;16", "F")[sum(data[:1]) % 6], (1, 4, 10)[sum(data[1:2]) % 3]
        size = (writers.WIDTH // zoom - 2, writers.HEIGHT // zoom - 2)
        image = Image.frombytes(mode, size, data[2:].ljust(4 * size[0] * size[1], b"\0"))
        if mode == "P":
            image.putpalette(data[-48:].ljust(48, b"\0"))
        image = image.crop((-1, -1, size[0] + 1, size[1] + 1)).resize((writers.WIDTH, writers.HEIGHT), Image.NEAREST)
        image.save(file, "TIFF" if mode == "F" else "PNG")

    return mask("png", folder)._replace(encode=encode)


def image(driver: str, folder: Path, **options: Any) -> Target:
    raster_class, read_pose = module("imagery").Raster, module("imagery.camera").read_pose
    module("imagery.datasets")
    rasterio.shutil.copy(writers.mosaic(folder / "site.tif"), folder / "image", driver, **options)

    def read(file: Path) -> None:
        read_pose(file)
        with raster_class(file) as raster:
            if raster.width * raster.height < 1e6:
                assert raster.read().rgb.shape == (raster.height, raster.width, 3)
            assert raster.pixel_size_m is None or min(raster.pixel_size_m) > 0

    return Target(folder / "image", read)


def xmp(folder: Path) -> Target:
    packet = (
        '<a xmlns:c="urn:/camera/" c:Pitch="5" c:AboveGroundAltitude="85/2"><CameraOrientationNED Yaw="1"/>'
        "<GimbalPitchDegree>-90</GimbalPitchDegree></a>"
    )
    read_xmp = module("imagery.xmp").read_xmp
    return Target(writers.save(folder / "a.xmp", packet), lambda file: read_xmp(file.read_bytes()))


def sweep(folder: Path) -> Target:
    space = module("training.sweeps.space")

    def read(file: Path) -> None:
        plan = space.read_plan(file)
        space.as_settings(plan.values({name: points[0] for name, points in plan.axes.items()}))

    return Target(writers.save(folder / "sweep.yaml", SWEEP), read)


def darknet_cfg(folder: Path) -> Target:
    darknet = module("models.darknet")
    return Target(writers.save(folder / "a.cfg", darknet.cfg_text(1, darknet.DetectorSection())), darknet.read_cfg)


def darknet_weights(folder: Path) -> Target:
    """The bytes are the start of a file that is as long as yolov4-tiny.conv.29, give or take a few bytes."""

    def encode(file: Path, data: bytes) -> None:
        with file.open("wb") as weights:
            weights.write(data)
            weights.truncate(19_789_716 + struct.unpack("b", data[-1:] or b"\0")[0])

    (folder / "a.weights").write_bytes(struct.pack("<3iQ", 0, 2, 5, 0))
    return Target(folder / "a.weights", module("models.darknet").read_weights, encode)


TARGETS: dict[str, Callable[[Path], Target]] = {
    **{format.replace(" ", "-"): partial(labels, format) for format in writers.WRITERS | writers.LAYERS},
    "class-names": class_names,
    **{f"mask-{suffix}": partial(mask, suffix) for suffix in ("png", "jpg", "tif")},
    "mask-values": mask_values,
    **{f"tiff-{codec}": partial(image, "GTiff", compress=codec, tiled=True) for codec in ("jpeg", "deflate")},
    **{driver.lower(): partial(image, driver) for driver in ("JPEG", "VRT")},
    "xmp": xmp,
    "config": lambda folder: Target(writers.save(folder / "config.yaml", CONFIG), module("config").load_config),
    "sweep": sweep,
    "darknet-cfg": darknet_cfg,
    "darknet-weights": darknet_weights,
}


def fuzz(name: str, folder: Path, options: list[str]) -> None:
    """Never returns."""
    for part in ("set", "corpus"):
        (folder / part).mkdir()
    file, read, encode = TARGETS[name](folder / "set")
    for number, seed in enumerate([file.read_bytes(), *map(str.encode, SEEDS.get(name, []))]):
        (folder / f"corpus/{number}").write_bytes(seed)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in WORDS.split()))
    if encode is Path.write_bytes:
        read(file)  # A seed that is refused would leave most of the reader unreached.

    def attempt(data: bytes) -> None:
        encode(file, data)
        with suppress(LizardsegError):
            read(file)

    warnings.simplefilter("error", RuntimeWarning)
    atheris.Setup([sys.argv[0], str(folder / "corpus"), f"-dict={folder / 'words'}", "-timeout=20", *options], attempt)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Targets: {', '.join(TARGETS)}")
    parser.add_argument("targets", nargs="*", default=list(TARGETS), metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=180, help="for each target")
    parser.add_argument("--findings", type=Path, default=Path("cache/findings"))
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.targets) - set(TARGETS):
        parser.error(f"no target {unknown.pop()!r}")
    if given.worker:
        (name,) = given.targets
        fuzz(name, given.worker, [f"-max_total_time={given.seconds}", f"-artifact_prefix={given.findings / name}-"])
    given.findings.mkdir(parents=True, exist_ok=True)
    failed = False
    for name in given.targets:
        with tempfile.TemporaryDirectory() as scratch:
            options = [name, f"--seconds={given.seconds}", f"--findings={given.findings}", f"--worker={scratch}"]
            command = [sys.executable, "-m", "experiments.fuzz_labels", *options]
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        lines = done.stdout.decode(errors="replace").splitlines()
        print(f"{name}:", "\n".join(lines[-30:]) if done.returncode else lines[-1], flush=True)
        failed |= bool(done.returncode)
    return failed


if __name__ == "__main__":
    sys.exit(main())
