"""The lizard paper's table: its three variants and our best network, in two stages, on four kinds of data.

python experiments/lizard_table.py [DATA] [--sets NAME...] [--rows NAME...] [--folds N...] [--steps N] [--out DIR]

DATA (default: LIZARDSEG_DATA) holds lizards/photos, lizards/ground and seals-outlined. The sets are:

photos     close-ups with masks and animal-free aerial pictures, each squeezed into a square: the paper's kinds of data
composed   one large lizard from those photos blended into that ground, or the ground left empty
pasted     the same by a plain, hard-edged paste
seals      real aerial tiles, with their own validation split for the only fold

A photo, and the ground of one frame, is on one side of a fold only. Scores are at a probability of 0.5. Each run
prints a JSON line after every epoch and leaves its curves in --out; a stopped run goes on from its last epoch. The
table at the end is of all the runs in --out, so they can be shared among processes.
"""

import argparse
import itertools
import json
import os
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from resuming import kept, mean_and_spread

from lizardseg.compose.append import Compositor
from lizardseg.compose.extract import cut_animals, grabcut, read_photos
from lizardseg.config import Compose, Config, Stage, load_config
from lizardseg.data import augment
from lizardseg.data.pieces import frames_of
from lizardseg.data.splits import assign_folds
from lizardseg.files import write_json
from lizardseg.imagery import Window, find_images, read_picture
from lizardseg.labels import LabelledImage, rasterise
from lizardseg.models.encoder import encoder_weights
from lizardseg.training.engine import backend
from lizardseg.training.engine.callbacks import Epoch

HERE = Path(__file__).parent
FOLDS, SCORED_PX = 4, 256
ROWS = ("no-bias", "bias", "atrous-batch-norm", "best")
STEPS = {"photos": 3600, "seals": 7200, "composed": 7200, "pasted": 7200}
COMPOSED_LIZARDS = (600, 150)  # to train on, as in the paper, and to score; as many pictures again are left empty
LIZARD_LENGTH = (0.7, 1.0)  # as shares of the picture's side
SCORED_TRAINING_PICTURES = 48


class Picture(NamedTuple):
    """RGB, and a uint8 mask of 0 and 1. A scored picture's mask may be larger than its RGB."""

    rgb: np.ndarray
    mask: np.ndarray


Split = tuple[list[Picture], list[Picture]]


def outlined(image: LabelledImage) -> Picture:
    rgb = read_picture(image.path)
    mask = rasterise([note.shape for note in image.annotations], Window(0, 0, *rgb.shape[1::-1])) > 0
    return Picture(rgb, mask.astype(np.uint8))


def squeezed(picture: Picture, side: int, mask_side: int) -> Picture:
    mask = cv2.resize(picture.mask * np.float32(1), (mask_side, mask_side), interpolation=cv2.INTER_AREA) > 0.5
    return Picture(cv2.resize(picture.rgb, (side, side), interpolation=cv2.INTER_AREA), mask.astype(np.uint8))


@cache
def lizards_and_ground(data: Path) -> list[tuple[LabelledImage, Picture, int]]:
    """Each image with its pixels and its fold, from 1."""
    photos = read_photos(data / "lizards" / "photos")
    ground = [LabelledImage(path, 1, 1) for path in find_images([data / "lizards" / "ground"])]
    folds = np.concatenate([assign_folds(frames_of(p), [1] * len(p), FOLDS, 0, "picture") for p in (photos, ground)])
    return [(image, outlined(image), int(fold) + 1) for image, fold in zip([*photos, *ground], folds, strict=True)]


def composed(sources: list[tuple[LabelledImage, Picture]], lizards: int, side: int, mode: str) -> list[Picture]:
    rng = np.random.default_rng(lizards)
    cutouts = [
        max(cut_animals(picture.rgb, image, grabcut, quiet=True), key=lambda cutout: cutout.rgba.size)
        for image, picture in sources
        if image.annotations
    ]
    ground = [picture.rgb for image, picture in sources if not image.annotations]
    lengths = (side * LIZARD_LENGTH[0], side * LIZARD_LENGTH[1])
    compositor = Compositor(cutouts, Compose(mode=mode, length_px=lengths, clutter=0, cover_share=0))
    pictures = []
    for number in range(2 * lizards):
        rgb = ground[rng.integers(len(ground))]
        y, x = rng.integers(np.array(rgb.shape[:2]) - side + 1)
        places = [tuple(side * rng.uniform(0.45, 0.55, 2))] * (number % 2)
        scene = compositor.compose(rng, rgb[y : y + side, x : x + side], places)
        pictures.append(Picture(scene.rgb, scene.instances.astype(np.uint8)))
    return pictures


def load_split(data: Path, name: str, fold: int, side: int) -> Split:
    """The pictures to train on, and those to score."""
    if name == "seals":
        train, valid = (read_photos(data / "seals-outlined" / part) for part in ("train", "valid"))
        return [*map(outlined, train)], [*map(outlined, valid)]
    train, valid = (
        [(image, picture) for image, picture, its in lizards_and_ground(data) if (its == fold) == held]
        for held in (False, True)
    )
    if name == "photos":
        return [squeezed(p, side, side) for _, p in train], [squeezed(p, side, SCORED_PX) for _, p in valid]
    mode = "paper" if name == "pasted" else "realistic"
    return composed(train, COMPOSED_LIZARDS[0], side, mode), composed(valid, COMPOSED_LIZARDS[1], side, mode)


class Sampler:
    """The paper's generator: a whole picture, augmented. A picture that is larger than a sample gives a crop."""

    def __init__(self, pictures: list[Picture], config: Config) -> None:
        self.config, self.everything = config, pictures
        self.positives = [(p, cv2.findNonZero(p.mask).reshape(-1, 2)) for p in pictures if p.mask.any()]

    def sample(self, rng: np.random.Generator, stage: Stage) -> Picture:
        side, changes = self.config.data.crop_px, self.config.augment
        if rng.random() < stage.positive_share:
            picture, animal_pixels = self.positives[rng.integers(len(self.positives))]
            centre = animal_pixels[rng.integers(len(animal_pixels))]
        else:
            picture = self.everything[rng.integers(len(self.everything))]
            centre = rng.random(2) * picture.mask.shape[::-1]
        size = np.array(picture.mask.shape[::-1])
        matrix = augment.draw_matrix(rng, changes, centre.clip(side / 2, size - side / 2), side)
        rgb, mask = (augment.warp(part, Window(0, 0, *size), matrix, side, changes.fill) for part in picture)
        return Picture(augment.relight(rng, rgb, changes), mask)

    def batch(self, rng: np.random.Generator, stage: Stage, _: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        rgb, masks = zip(*(self.sample(rng, stage) for _ in range(self.config.data.batch_size)), strict=True)
        return np.stack(rgb), {"mask": np.stack(masks)[..., None].view(np.int8)}


def score(network: Any, pictures: list[Picture], batch_size: int) -> dict[str, float]:
    """`jaccard` is pooled over all pixels. `by_picture` is the mean of the pictures' own, where an empty picture
    scores 1 if it is left empty and 0 if not; `by_animal` leaves those pictures out."""
    counts = []
    for start in range(0, len(pictures), batch_size):
        some = pictures[start : start + batch_size]
        # Batches are filled up to one shape, which is compiled once.
        batch = np.resize([picture.rgb for picture in some], (batch_size, *some[0].rgb.shape))
        for (_, mask), logits in zip(some, network.predict_on_batch(batch)["mask"], strict=False):
            found = cv2.resize(np.asarray(logits, np.float32), mask.shape[::-1]) > 0
            counts.append([*map(np.count_nonzero, (found & mask, found | mask, mask)), mask.size])
    both, either, true, pixels = np.transpose(counts)
    each = np.where(either > 0, both / np.maximum(either, 1), 1)
    scores = {
        "accuracy": 1 - (either - both).sum() / pixels.sum(),
        "jaccard": both.sum() / either.sum(),
        "by_picture": each.mean(),
        "by_animal": each[true > 0].mean(),
        "animal_share": true.sum() / pixels.sum(),
    }
    return {name: round(float(value), 4) for name, value in scores.items()}


@dataclass(frozen=True)
class Trial:
    set: str
    row: str
    steps: int
    fold: int
    settings: tuple[str, ...]

    @property
    def name(self) -> str:
        return "-".join([self.set, self.row, f"{self.steps}steps", f"fold{self.fold}", *self.settings])

    def config(self) -> Config:
        config = load_config(HERE / "configs" / "lizard-table" / f"{self.row}.yaml", self.settings, seed=self.fold)
        return load_config(config, {"stages.*.steps": max(self.steps // sum(s.epochs for s in config.stages), 1)})


def measure(trial: Trial, data: Path, work: Path) -> dict[str, Any]:
    """Train, and return the trial with its `curve`: a row of scores for each epoch."""
    config = backend.start(trial.config())
    import keras

    from lizardseg.models.deeplab import build_deeplab
    from lizardseg.models.losses import LOSSES
    from lizardseg.models.unet import build_unet
    from lizardseg.training.engine.stages import Task, train_stages

    train, valid = load_split(data, trial.set, trial.fold, config.data.crop_px)
    seen = train[:: max(len(train) // SCORED_TRAINING_PICTURES, 1) | 1]
    checkpoint, curve_file = work / f"{trial.name}.npz", work / f"{trial.name}.curve.json"
    curve = kept(curve_file, list)

    def record(epoch: Epoch) -> None:
        if epoch.network:
            row = {"epoch": epoch.number, **{key: epoch.logs[key] for key in ("stage", "loss", "seconds")}}
            row["training_jaccard"] = score(epoch.network, seen, config.data.batch_size)["jaccard"]
            curve.append(row | score(epoch.network, valid, config.data.batch_size))
            write_json(curve_file, curve)
            print(json.dumps({"trial": trial.name, **curve[-1]}), flush=True)

    keras.utils.set_random_seed(config.seed)
    if trial.row == "best":
        network = build_deeplab(encoder_weights(config.second_look.encoder), config.second_look.filters)
    else:
        network = build_unet(config, classes=1)
    steps = [[stage.steps] * stage.epochs for stage in config.stages]
    task = Task(trial.row, LOSSES, Sampler(train, config).batch, steps, [config.seed], bool(config.mixed_precision))
    train_stages(network, task, config.stages, checkpoint, callbacks=[record])
    checkpoint.unlink()
    curve_file.unlink()
    return vars(trial) | {"curve": curve}


def print_table(out: Path) -> None:
    """Of the last epoch, as means over the folds. The best epoch's Jaccard, which the paper gives, is flattered."""

    def setting(run: dict[str, Any]) -> tuple[str, int, str]:
        return run["set"], run["steps"], " ".join([run["row"], *run["settings"]])

    runs = sorted((json.loads(path.read_bytes()) for path in out.glob("*.json")), key=setting)
    columns = ("accuracy", "jaccard", "by_picture", "by_animal", "training_jaccard")
    print(f"| set | steps | variant | folds | {' | '.join(columns)} | best epoch |\n{'|---' * (5 + len(columns))}|")
    for (name, steps, variant), folds in itertools.groupby(runs, setting):
        curves = [run["curve"] for run in folds]
        cells = [[curve[-1][column] for curve in curves] for column in columns]
        cells.append([max(row["jaccard"] for row in curve) for curve in curves])
        print(f"| {name} | {steps} | {variant} | {len(curves)} | {' | '.join(mean_and_spread(c, 3) for c in cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("LIZARDSEG_DATA"))
    parser.add_argument("--out", type=Path, default=HERE.parent / "cache" / "lizard-table")
    parser.add_argument("--sets", nargs="*", choices=STEPS, default=[*STEPS])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--folds", nargs="+", type=int, choices=range(1, FOLDS + 1), help="default: 1; all for photos")
    parser.add_argument("--steps", type=int, help=f"of both stages together; default: {STEPS}")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every row")
    given = parser.parse_args()
    if not given.data:
        parser.error("give DATA, or set LIZARDSEG_DATA")
    for name, row in itertools.product(given.sets, given.rows):
        for fold in given.folds or (range(1, FOLDS + 1) if name == "photos" else [1]):
            trial = Trial(name, row, given.steps or STEPS[name], fold, tuple(given.set))
            kept(given.out / f"{trial.name}.json", partial(measure, trial, given.data, given.out / "unfinished"))
    print_table(given.out)


if __name__ == "__main__":
    main()
