"""What each of the lizard paper's ideas buys the default model: its kernel, its stages, blending and averaging.

python experiments/ablations.py [DATA] [--steps N] [--side PX] [--seed N] [--set KEY=VALUE]

DATA (default: LIZARDSEG_DATA) holds seals-outlined/train and valid. Every network takes the same number of steps.
The kernel is the first look's, so its row reuses the default's second look; the rows on blending and averaging reuse
the whole default model, and its threshold. Thresholds come from a fifth of train. Finished rows are kept under --out.
"""

import argparse
import os
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from resuming import kept, trained

import lizardseg
from lizardseg.config import load_config
from lizardseg.models.folder import Model
from lizardseg.predict import blending

BORDER_PX = 16
# The model, its averaging (None: as configured), whether windows are blended, and whether the search is exhaustive.
ROWS = {
    "default": ("default", None, True, False),
    "no blending, no averaging": ("default", "never", False, False),
    "blending, no averaging": ("default", "never", True, False),
    "no blending, eight-fold averaging": ("default", "always", False, False),
    "blending, eight-fold averaging": ("default", "always", True, False),
    "the same in the first look too": ("default", None, True, True),
    "the other dilated kernel": ("kernel", None, True, False),
    "one stage": ("one-stage", None, True, False),
}


def nearest_window(height: int, width: int, ramp: float) -> np.ndarray:
    """Weights so steep that each pixel takes the values of the window whose middle is nearest."""
    down, across = (np.abs(2 * (np.arange(side) + 0.5) / side - 1) for side in (height, width))
    return (10 ** (-25 * np.hypot(across, down[:, None]))).astype(np.float32)[..., None]


def model_of(name: str, given: argparse.Namespace) -> Model:
    config = load_config(None, given.set, seed=given.seed, **{"data.crop_px": given.side, "predict.precision": "f32"})
    epochs = sum(stage.epochs for stage in config.stages)
    config, init = load_config(config, {"stages.*.steps": max(round(given.steps / epochs), 1)}), None
    if name == "one-stage":
        config = load_config(config, {"stages": [{**config.stages[-1].model_dump(), "epochs": epochs}]})
    if name == "kernel":
        untouched = {f"stages.{i}.second_steps": [0] * stage.epochs for i, stage in enumerate(config.stages)}
        config = load_config(config, {**untouched, "model.dilated_kernel": 4 - config.model.dilated_kernel})
        init = replace(model_of("default", given), precision={"second": "f32"})
    return trained(given.data / "seals-outlined" / "train", given.out / name, config=config, init=init)


def measure(row: str, given: argparse.Namespace) -> dict:
    name, averaging, blended, exhaustive = ROWS[row]
    model = model_of(name, given)
    config = load_config(None, model.config, **{"predict.averaging": averaging})
    began, valid = time.process_time(), given.data / "seals-outlined" / "valid"
    with nullcontext() if blended else mock.patch.object(blending, "spline_window", nearest_window):
        changed = replace(model, config=config.model_dump(mode="json"))
        scores = lizardseg.evaluate(valid, changed, border=BORDER_PX, exhaustive=exhaustive)
    return {**scores, "kernel": config.model.dilated_kernel, "seconds": time.process_time() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("LIZARDSEG_DATA"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "cache" / "ablations")
    parser.add_argument("--steps", type=int, default=1260, help="of each network, over all stages")
    parser.add_argument("--side", type=int, default=load_config().data.crop_px, help="of the first look's samples")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], help="for every row; give another --out with it")
    given = parser.parse_args()
    if not given.data:
        parser.error("give DATA, or set LIZARDSEG_DATA")
    given.out /= f"{given.side}-{given.steps}-{given.seed}"
    print("| Row | Kernel | F1 | Count error | Jaccard | Core-seconds to search |\n" + "|---" * 6 + "|")
    for row in ROWS:
        scores = kept(given.out / f"{row.replace(',', '').replace(' ', '-')}.json", partial(measure, row, given))
        cells = "{kernel} | {f1:.3f} | {count_error:+.1%} | {jaccard:.3f} | {seconds:.1f}".format(**scores)
        print(f"| {row} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
