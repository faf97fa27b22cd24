"""The Extract–Append paper's Table 2: the same detector and steps on five data sets, and on variations of the fifth.

python experiments/table2.py WILDLIFE OUT [--arms NAME...] [--backbones NAME...] [--seeds N...] [--steps N]

WILDLIFE holds train/, valid/ and backgrounds/. The animals of train/ are cut out by SAM into OUT/cutouts, unless that
folder exists. Each run prints a JSON line and leaves its scores in OUT; a stopped run goes on from its last epoch. The
table at the end is of all the runs in OUT, so they can be shared among processes.
"""

import argparse
import itertools
import json
import logging
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from filelock import FileLock
from resuming import kept, mean_and_spread

import lizardseg
from lizardseg.compose.cutouts import shrink
from lizardseg.compose.extract import box_of, cuttable
from lizardseg.files import atomic
from lizardseg.imagery import read_picture, write_picture
from lizardseg.predict.segmenting import load_segmenter

EPOCHS, INPAINTED_PX = 6, 256
STEPS = {"resnet18": 1200, "darknet": 2400}  # `darknet` starts from nothing
NO_LIGHT = {f"augment.{key}": 0 for key in ("desaturation", "brightness", "colour_cast", "motion_blur_share")}
NO_GEOMETRY = {f"augment.{key}": 0 for key in ("rotation_deg", "shift", "shear_deg", "zoom", "flip_horizontal")}
# Stated in full, so that the table does not move with the defaults that it decides.
COMMON = {**NO_LIGHT, "detector": {"contrast": 0, "reach": 3}, "data.batch_size": 8}
COMMON |= {"compose": {"pasted_share": 0.4, "mode": "realistic", "clutter": 0.5}}


class Arm(NamedTuple):
    """`backgrounds` is `scenes`, `inpainted` or None."""

    settings: dict[str, Any]
    backgrounds: str | None = None
    by_grabcut: bool = False


ARMS = {
    "D1": Arm(NO_GEOMETRY),
    "D2": Arm({}),
    "D3": Arm({"detector.contrast": 0.3}),
    "D4": Arm({}, "inpainted"),
    "D5": Arm({}, "scenes"),
    "D5-plain-paste": Arm({"compose.mode": "paper"}, "scenes"),
    "D5-grabcut": Arm({}, "scenes", by_grabcut=True),
    "D5-fewer": Arm({"compose.pasted_share": 0.15}, "scenes"),
    "D5-only": Arm({"compose.pasted_share": 1}, "scenes"),
}


def made_once(folder: Path, make: Callable[[Path], object]) -> Path:
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            make(folder)
    return folder


def inpaint(labels: Path, out: Path) -> None:
    """Each photo with its animals painted over from their surroundings; OpenCV stands in for the paper's GAN."""
    segment = load_segmenter("sam")
    with atomic(out) as draft:
        for number, image in enumerate(lizardseg.read_labels(labels).images):
            rgb, holes = read_picture(image.path), np.zeros((image.height, image.width), np.uint8)
            for note in cuttable(image):
                holes |= segment(rgb, box_of(note, image))
            rgb, holes = shrink(rgb, INPAINTED_PX), shrink(holes, INPAINTED_PX)
            holes = cv2.dilate(holes, None, iterations=max(holes.shape) // 50)
            write_picture(draft / f"{number}.jpg", cv2.inpaint(rgb, holes, 3, cv2.INPAINT_TELEA))


def measure(run: dict[str, Any], data: Path, out: Path, model: Path) -> dict[str, Any]:
    arm, sources = ARMS[run["arm"]], {}
    if arm.backgrounds == "inpainted":
        sources["backgrounds"] = made_once(out / "inpainted", partial(inpaint, data / "train"))
    elif arm.backgrounds:
        sources["backgrounds"] = data / "backgrounds"
    if arm.backgrounds and not arm.by_grabcut:
        sources["cutouts"] = made_once(out / "cutouts", partial(lizardseg.extract, data / "train", segmenter="sam"))
    settings = COMMON | arm.settings | {"stages.0": {"epochs": EPOCHS, "steps": max(run["steps"] // EPOCHS, 1)}}
    settings |= {"detector.input_px": run["input_px"], "seed": run["seed"]}
    if not (model / "model.json").exists():
        # mAP does not depend on the threshold, which is all that `valid` decides.
        options = {"valid": data / "valid", "backbone": run["backbone"], "settings": settings, **sources}
        lizardseg.train_detector(data / "train", model, **options)
    scores = lizardseg.load_model(model).validation
    shutil.rmtree(model)
    return run | {key: scores[key] for key in ("map30", "map50", "map70", "ap", "appended_cutouts")}


def print_table(out: Path) -> None:
    """Means and standard deviations over the seeds, in points."""

    def setting(run: dict[str, Any]) -> tuple[str, int, int, str]:
        return run["backbone"], run["input_px"], run["steps"], run["arm"]

    runs = sorted((json.loads(path.read_bytes()) for path in out.glob("*.json")), key=setting)
    print(f"| backbone | px | steps | arm | seeds | mAP30 | mAP50 | mAP70 |\n{'|---' * 8}|")
    for labels, seeds in itertools.groupby(runs, setting):
        scores = 100 * np.array([[run[key] for key in ("map30", "map50", "map70")] for run in seeds])
        cells = [*labels, len(scores), *(mean_and_spread(column, 1) for column in scores.T)]
        print(f"| {' | '.join(map(str, cells))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wildlife", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=[*ARMS])
    parser.add_argument("--backbones", nargs="+", choices=STEPS, default=[*STEPS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help=f"default: {STEPS}")
    parser.add_argument("--input-px", type=int, default=160)
    given = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    given.out.mkdir(parents=True, exist_ok=True)
    for seed, backbone, arm in itertools.product(given.seeds, given.backbones, given.arms):
        steps = given.steps or STEPS[backbone]
        run = {"arm": arm, "backbone": backbone, "input_px": given.input_px, "steps": steps, "seed": seed}
        name = "{arm}-{backbone}-{input_px}px-{steps}steps-seed{seed}".format_map(run)
        measuring = partial(measure, run, given.wildlife, given.out, given.out / "unfinished" / name)
        print(json.dumps(kept(given.out / f"{name}.json", measuring)), flush=True)
    print_table(given.out)


if __name__ == "__main__":
    main()
