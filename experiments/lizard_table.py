"""The lizard paper's table: its three variants and our best setting, in two stages and four folds.

python experiments/lizard_table.py [DATA] [--side PX] [--steps N] [--best-side PX] [--best-steps N] [--rows NAME...]

DATA (default: LIZARDSEG_DATA) holds lizards/photos, close-ups with masks, and lizards/ground, animal-free aerial
pictures. They are the paper's kinds of data, not its data. Each picture is squeezed into a square, and is held out
once. A fold's score is of its last weights, at a probability of 0.5, pooled over the pixels of masks of 256 px; the
paper gives the best that it saw on validation data. Finished folds are kept under --out.
"""

import argparse
import os
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from resuming import kept, trained

import lizardseg
from lizardseg.config import Config, Stage, load_config
from lizardseg.data import augment
from lizardseg.data.pieces import frames_of
from lizardseg.data.splits import assign_folds
from lizardseg.files import atomic
from lizardseg.imagery import Window, find_images, read_picture, write_picture
from lizardseg.labels import LabelledImage, rasterise
from lizardseg.models.encoder import encoder_weights
from lizardseg.predict.runtime import openvino_network
from lizardseg.predict.tta import look, mean_of_views
from lizardseg.training.engine import backend

HERE = Path(__file__).parent
FOLDS, SCORED_PX = 4, 256
PUBLISHED = {
    "no-bias": "0.9841 | 0.8098",
    "bias": "0.9844 | 0.8857",
    "atrous-batch-norm": "0.9863 | 0.8913",
    "best": " | ",
}


def square(image: LabelledImage, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The picture and its mask."""
    rgb = read_picture(image.path)
    mask = rasterise([note.shape for note in image.annotations], Window(0, 0, *rgb.shape[1::-1])) > 0
    rgb, mask = (cv2.resize(p, (side, side), interpolation=cv2.INTER_AREA) for p in (rgb, mask * np.float32(1)))
    return rgb, mask > 0.5


def write_set(images: list[LabelledImage], side: int, folder: Path) -> Path:
    if not folder.exists():
        with atomic(folder) as draft:
            for number, image in enumerate(images):
                rgb, mask = square(image, side)
                write_picture(draft / "images" / f"{number}.png", rgb)
                write_picture(draft / "masks" / f"{number}.png", mask * np.uint8(255))
    return folder


def train_paper(config: Config, parts: list[list[LabelledImage]], sets: Path, out: Path) -> Path:
    """The held-out part only sets a count's threshold, which these scores do not use."""
    quick = {"predict.precision": "f32", "predict.averaging": "never", "validation.max_megapixels": 0.02}
    train, valid = (write_set(part, config.data.crop_px, sets / str(number)) for number, part in enumerate(parts))
    return trained(train, out, valid=valid, config=config, settings=quick).graph("first")


def train_best(config: Config, images: list[LabelledImage], out: Path) -> Path:
    """The segmenter's network, but on whole pictures, ground among them, and with none held out."""
    config, side = backend.start(config), config.data.crop_px
    import keras

    from lizardseg.models.deeplab import build_deeplab
    from lizardseg.models.losses import LOSSES
    from lizardseg.models.onnx_graph import write_onnx
    from lizardseg.training.engine.stages import Batch, Task, train_stages

    ground, photos = ([square(i, side) for i in images if bool(i.annotations) == kind] for kind in (False, True))

    def sample(rng: np.random.Generator, stage: Stage) -> tuple[np.ndarray, np.ndarray]:
        kind = photos if rng.random() < stage.positive_share else ground
        matrix = augment.draw_matrix(rng, config.augment, np.full(2, side / 2), side)
        pair, whole = kind[rng.integers(len(kind))], Window(0, 0, side, side)
        rgb, mask = (augment.warp(part.astype(np.uint8), whole, matrix, side, config.augment.fill) for part in pair)
        return augment.relight(rng, rgb, config.augment), mask[..., None].astype(np.float32)

    def batch(rng: np.random.Generator, stage: Stage, _: np.ndarray) -> Batch:
        rgb, masks = zip(*(sample(rng, stage) for _ in range(config.data.batch_size)), strict=True)
        return np.stack(rgb), {"mask": np.stack(masks)}

    keras.utils.set_random_seed(config.seed)
    network = build_deeplab(encoder_weights(config.second_look.encoder), config.second_look.filters)
    steps = [[stage.steps] * stage.epochs for stage in config.stages]
    task = Task("best", LOSSES, batch, steps, [config.seed], bool(config.mixed_precision))
    train_stages(network, task, config.stages, out / "best.npz")
    write_onnx(network, out / "best.onnx")
    return out / "best.onnx"


def measure(row: str, side: int, steps: int, parts: list[list[LabelledImage]], sets: Path, out: Path) -> dict:
    """Train on the first of `parts`, and score the second."""
    config = load_config(HERE / "configs" / "lizard-table" / f"{row}.yaml", {"data.crop_px": side}, folds=1)
    config = load_config(config, {"stages.*.steps": max(round(steps / sum(s.epochs for s in config.stages)), 1)})
    graph = train_best(config, parts[0], out) if row == "best" else train_paper(config, parts, sets, out)
    network, counts = openvino_network(graph), np.zeros((2, 2))
    for image in parts[1]:
        rgb, true = square(image, side)[0], square(image, SCORED_PX)[1]
        for total, view in zip(counts, (look, mean_of_views), strict=True):
            found = cv2.resize(view(network, rgb)["mask"][..., 0], true.shape) > 0
            total += (found & true).sum(), (found | true).sum()
    both, either = counts.T
    accuracy = 1 - (either - both) / (len(parts[1]) * SCORED_PX**2)
    return {"accuracy": accuracy[0], "jaccard": both[0] / either[0], "averaged": both[1] / either[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("LIZARDSEG_DATA"))
    parser.add_argument("--out", type=Path, default=HERE.parent / "cache" / "lizard-table")
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--steps", type=int, default=540, help="of both stages, in each fold")
    parser.add_argument("--best-side", type=int, default=192)
    parser.add_argument("--best-steps", type=int, default=300)
    parser.add_argument("--rows", nargs="+", choices=PUBLISHED, default=PUBLISHED)
    parser.add_argument("--first", type=int, choices=range(1, FOLDS + 1), default=FOLDS, help="run only so many folds")
    given = parser.parse_args()
    if not given.data:
        parser.error("give DATA, or set LIZARDSEG_DATA")
    photos = lizardseg.read_labels(given.data / "lizards" / "photos").images
    ground = [LabelledImage(path, 1, 1) for path in find_images([given.data / "lizards" / "ground"])]
    images = [*photos, *ground]
    folds = np.concatenate([assign_folds(frames_of(p), [1] * len(p), FOLDS, 0, "picture") for p in (photos, ground)])
    print("| Variant | Side, steps | Accuracy | Jaccard | Best fold | Eight views | Published accuracy | Jaccard |")
    print("|---" * 8 + "|")
    for row in given.rows:
        side, steps = (given.best_side, given.best_steps) if row == "best" else (given.side, given.steps)
        scores = []
        for fold in range(given.first):
            parts = [[i for i, its in zip(images, folds, strict=True) if (its == fold) == held] for held in (0, 1)]
            sets, out = (given.out / name / f"fold-{fold + 1}" for name in (f"data-{side}", f"{row}-{side}-{steps}"))
            scores.append(kept(out.with_suffix(".json"), partial(measure, row, side, steps, parts, sets, out)))
        accuracy, jaccard, averaged = np.array([[*score.values()] for score in scores]).T
        spread = f" ± {jaccard.std(ddof=1):.4f}" if len(scores) > 1 else ""
        cells = f"{accuracy.mean():.4f} | {jaccard.mean():.4f}{spread} | {jaccard.max():.4f} | {averaged.mean():.4f}"
        print(f"| {row} | {side} px, {steps} | {cells} | {PUBLISHED[row]} |", flush=True)


if __name__ == "__main__":
    main()
