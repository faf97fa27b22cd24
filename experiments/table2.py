"""The Extract–Append paper's Table 2: the same detector and steps on five data sets.

python experiments/table2.py WILDLIFE OUT [--seeds 0 1 2] [--steps N] [--input-px N] [--set KEY=VALUE]

WILDLIFE holds train/, valid/, masked/ and backgrounds/. Finished runs in OUT are kept, so more seeds can be added.
"""

import argparse
import logging
from pathlib import Path

import cv2
import numpy as np

import lizardseg
from lizardseg.compose.extract import box_of
from lizardseg.files import atomic
from lizardseg.imagery import read_picture, write_picture
from lizardseg.predict.segmenting import load_segmenter

EPOCHS = 6
NO_LIGHT = [f"augment.{key}=0" for key in ("desaturation", "brightness", "colour_cast", "motion_blur_share")]
NO_CONTRAST = ["detector.contrast=0"]
NO_GEOMETRY = [f"augment.{key}=0" for key in ("rotation_deg", "shift", "shear_deg", "zoom", "flip_horizontal")]


def inpaint(labels: Path, segmenter: Path, out: Path) -> None:
    """Each photo with its animals painted over from their surroundings; OpenCV stands in for the paper's GAN."""
    segment = load_segmenter(segmenter)
    with atomic(out) as draft:
        for number, image in enumerate(lizardseg.read_labels(labels).images):
            rgb, holes = read_picture(image.path), np.zeros((image.height, image.width), np.uint8)
            for note in image.annotations:
                holes |= segment(rgb, box_of(note, image))
            holes = cv2.dilate(holes, None, iterations=max(holes.shape) // 50)
            write_picture(draft / f"{number}.png", cv2.inpaint(rgb, holes, 3, cv2.INPAINT_TELEA))


def cell(values: np.ndarray) -> str:
    return f"{values.mean():.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wildlife", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=480)
    parser.add_argument("--input-px", type=int, default=160)
    parser.add_argument("--set", action="append", default=[], help="for every row")
    given = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    data, segmenter, inpainted = given.wildlife, given.out / "segmenter", given.out / "inpainted"
    if not (segmenter / "model.json").exists():
        lizardseg.train_segmenter(data / "masked", segmenter, settings=["stages.0.epochs=8", "stages.0.steps=50"])
    if not inpainted.exists():
        inpaint(data / "train", segmenter, inpainted)
    rows = {
        "D1 plain": (NO_GEOMETRY + NO_CONTRAST, None),
        "D2 spatial": (NO_CONTRAST, None),
        "D3 spatial and contrast": ([], None),
        "D4 spatial and cut-and-paste": (NO_CONTRAST, inpainted),
        "D5 spatial and Extract–Append": (NO_CONTRAST, data / "backgrounds"),
    }
    common = [f"detector.input_px={given.input_px}", f"stages.0.epochs={EPOCHS}", "data.batch_size=8", *NO_LIGHT]
    common += [f"stages.0.steps={given.steps // EPOCHS}", *given.set]
    scores: dict[str, list[dict]] = {name: [] for name in rows}
    for seed in given.seeds:
        for name, (settings, backgrounds) in rows.items():
            out = given.out / "-".join([name[:2], f"{given.steps}steps-{given.input_px}px-seed{seed}", *given.set])
            if not (out / "model.json").exists():
                # mAP does not depend on the threshold, which is all that `valid` decides.
                lizardseg.train_detector(
                    data / "train",
                    out,
                    valid=data / "valid",
                    backgrounds=backgrounds,
                    segmenter=backgrounds and segmenter,
                    settings=[*common, *settings, f"seed={seed}"],
                )
            scores[name].append(lizardseg.load_model(out).validation)
            print(f"{name}, seed {seed}: mAP70 {100 * scores[name][-1]['map70']:.1f}", flush=True)

    classes, map70 = list(scores["D1 plain"][0]["ap"]), {}
    print(f"\n| Data | mAP30 | mAP50 | mAP70 | {' | '.join(f'AP70 {name}' for name in classes)} |")
    print("|---" * (4 + len(classes)) + "|")
    for name, runs in scores.items():
        table = [[run["map30"], run["map50"], run["map70"], *(run["ap"][c]["ap70"] for c in classes)] for run in runs]
        columns = 100 * np.transpose(table)
        map70[name] = columns[2]
        print(f"| {name} | {' | '.join(map(cell, columns))} |")
    *others, ours = map70
    best = max(others, key=lambda name: map70[name].mean())
    print(f"\nD5 less the best other, {best[:2]}: {cell(map70[ours] - map70[best])} points of mAP70 (the paper: 2.1)")


if __name__ == "__main__":
    main()
