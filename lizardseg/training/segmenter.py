"""Training the segmenter on photos with masks or outlines."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio.features
import shapely
from tqdm import tqdm

from lizardseg.compose.extract import Click, Prompt, Segment, box_of, cuttable, grabcut, read_photos
from lizardseg.config import Config, Settings, Stage, load_config
from lizardseg.data import augment as aug
from lizardseg.data.cache import Cache
from lizardseg.data.grouping import photo_groups
from lizardseg.data.pieces import Piece, cut_pieces
from lizardseg.data.splits import assign_folds
from lizardseg.data.targets import mask_table
from lizardseg.errors import ConfigError, LabelError
from lizardseg.files import PathLike, write_json
from lizardseg.imagery import Window, read_picture
from lizardseg.labels import LabelledImage, rasterise
from lizardseg.models.encoder import Weights, encoder_weights
from lizardseg.predict.foundation.dino import Dino
from lizardseg.predict.foundation.sam import GuidedSam, Sam
from lizardseg.predict.segmenting import MARGIN, SAM, DeepLab, Segmenter
from lizardseg.training.engine.checkpoints import after_share
from lizardseg.training.sam_probe import fit_probe
from lizardseg.training.tracking.figures import Preview
from lizardseg.training.tracking.runs import Run

FORMAT_VERSION, SAM_FORMAT_VERSION = 1, 2
WHOLE_SHARE = 0.25  # samples that show the whole photo, for when there is no box
MAX_SCORED = 40
SCORING_S = 0.5  # a photo, with DeepLabv3+
PROBE_SHARE, SCORING_SHARE = 0.6, 0.8  # of the time left, after which no further photo is begun
_DEFAULTS = {
    "data": {"crop_px": 224, "batch_size": 8},
    "augment": {"rotation_deg": 160, "shear_deg": 20, "flip_vertical": False, "desaturation": 0.8, "colour_cast": 0.15},
    "stages": [{"name": "segmenting", "dropout": 0.1, "weight_decay": 0.05, "epochs": 16, "repeats": 80}],
}


def train_segmenter(
    photos: PathLike,
    out: PathLike,
    *,
    network: str = "deeplab",
    config: Config | PathLike | None = None,
    settings: Settings = (),
    minutes: float | None = None,
    encoder: PathLike | None = None,
    comet: str | None = None,
) -> dict[str, Any]:
    """Train a segmenter into the new folder `out`, and return its scores on the fifth of the photos held out.

    `network` is `deeplab`, or `sam` for a probe that guides Segment Anything. Raises a LizardsegError.
    """
    if network.lower() not in ("deeplab", SAM):
        raise ConfigError(f"--network must be deeplab or sam, got {network!r}")
    if network.lower() == SAM and (encoder or comet):
        raise ConfigError("--network sam has its own encoders and no epochs to log; leave out --encoder and --comet")
    run = Run(out, minutes, comet)
    chosen = segmenter_config(config, settings, **{"second_look.encoder": encoder and str(encoder)})
    train, held = split_photos(outlined_photos(photos), chosen.seed)
    if network.lower() == SAM:
        return _train_guided_sam(run, train, held[:MAX_SCORED], chosen.seed)
    with run.unclocked():
        weights = encoder_weights(chosen.second_look.encoder)
    pieces, cache = cached_photos(train, chosen)
    with closing(cache), run.working(chosen, cache.key) as chosen:
        until = run.deadline and run.deadline - 3 - SCORING_S * len(held[:MAX_SCORED])
        chosen = fit_segmenter(run, pieces, cache, chosen, weights, run.out, until)
        segmenter = Segmenter(DeepLab(run.out, chosen.data.crop_px))
        scores = score_segmenter(held[:MAX_SCORED], segmenter)
        run.log_previews(_shown(image, segmenter) for image in held)
        run.finish(chosen.model_dump(mode="json"), scores)
        save_description(run.out, chosen, scores)
    return scores


def _train_guided_sam(
    run: Run, train: Sequence[LabelledImage], held: Sequence[LabelledImage], seed: int
) -> dict[str, Any]:
    with run.unclocked():
        sam, dino = Sam(), Dino()
    probe = fit_probe(train, dino, seed, after_share(PROBE_SHARE, run.deadline))
    scores = score_segmenter(held, Segmenter(GuidedSam(sam, dino, probe)), after_share(SCORING_SHARE, run.deadline))
    stored = {"format_version": SAM_FORMAT_VERSION, "kind": "segmenter", "validation": scores, "probe": probe.tolist()}
    write_json(run.out / "model.json", stored)
    return scores


def segmenter_config(config: Config | PathLike | None, settings: Settings, **options: Any) -> Config:
    return load_config(config, settings, _DEFAULTS, Config, **options)


def outlined_photos(photos: PathLike) -> list[LabelledImage]:
    images = [i for i in read_photos(photos) if any(note.kind == "outline" for note in i.annotations)]
    if not images:
        raise LabelError(f"{photos}: has no masks or outlines, which a segmenter needs to learn from")
    return images


def split_photos(images: Sequence[LabelledImage], seed: int) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Those to train on, and the fifth that is held out."""
    folds = assign_folds(photo_groups(images), [1] * len(images), 5, seed, "photo")
    train, held = ([i for i, fold in zip(images, folds, strict=True) if (fold == 0) == side] for side in (False, True))
    return train, held


def cached_photos(images: Sequence[LabelledImage], config: Config) -> tuple[list[Piece], Cache]:
    side = config.data.crop_px
    scales = [min(2 * side / max(image.width, image.height), 1) for image in images]
    sizes = [(max(round(i.width * s), 1), max(round(i.height * s), 1)) for i, s in zip(images, scales, strict=True)]
    pieces = [piece for piece in cut_pieces(images, sizes, 1, 2 * side, groups_needed=1) if len(piece.hulls)]
    classes = sorted({note.label for image in images for note in image.annotations})
    return pieces, Cache(pieces, images, classes, 1, folder=config.data.cache_dir)


def fit_segmenter(
    run: Run,
    pieces: list[Piece],
    cache: Cache,
    config: Config,
    weights: Weights | None,
    folder: Path,
    until: float | None,
) -> Config:
    """Within `run.working`, train the network and write it to `folder`. Returns the config with the steps taken."""
    import keras

    from lizardseg.models.deeplab import build_deeplab
    from lizardseg.models.losses import LOSSES
    from lizardseg.models.onnx_graph import write_onnx
    from lizardseg.training.engine.stages import Task, planned_steps, train_stages

    def batch(rng: np.random.Generator, _: Stage, __: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        drawn = [_sample(rng, cache, pieces[rng.integers(len(pieces))], config) for _ in range(config.data.batch_size)]
        return np.stack([rgb for rgb, _ in drawn]), {"mask": mask_table(1, True)[np.stack([k for _, k in drawn])]}

    keras.utils.set_random_seed(config.seed)
    network = build_deeplab(weights, config.second_look.filters)
    steps = [planned_steps(stage, stage.steps, len(pieces) / config.data.batch_size) for stage in config.stages]
    task = Task("segmenter", LOSSES, batch, steps, [config.seed], bool(config.mixed_precision))
    outcome = train_stages(network, task, config.stages, run.checkpoints / "segmenter.npz", until, [run.epoch_logger()])
    folder.mkdir(exist_ok=True)
    network.save(folder / "segmenter.keras")
    write_onnx(network, folder / "segmenter.onnx")
    return load_config(config, {f"stages.{i}.steps": outcome.steps(i) for i in range(len(config.stages))})


def save_description(folder: Path, config: Config, scores: dict[str, Any]) -> None:
    stored = {"side_px": config.data.crop_px, "config": config.model_dump(mode="json"), "validation": scores}
    write_json(folder / "model.json", {"format_version": FORMAT_VERSION, "kind": "segmenter", **stored})


def _shown(image: LabelledImage, segmenter: Segment) -> Preview:
    rgb, animals = read_picture(image.path), cuttable(image)
    mask = np.any([segmenter(rgb, box_of(note, image)) for note in animals], axis=0)
    outlines = [shapely.geometry.shape(ring) for ring, _ in rasterio.features.shapes(mask.view(np.uint8), mask)]
    return Preview(rgb, [note.shape for note in animals], outlines)


def _sample(rng: np.random.Generator, cache: Cache, piece: Piece, config: Config) -> tuple[np.ndarray, np.ndarray]:
    """A turned photo, or one animal's box in it, stretched to a square as the segmenter will see it."""
    side, size = config.data.crop_px, np.array([piece.truth.width, piece.truth.height])
    linear = aug.draw_matrix(rng, config.augment, size / 2, side)[:, :2]
    if rng.random() < WHOLE_SHARE:
        extent = np.abs(np.linalg.inv(linear)) ** 2 @ size**2
        middle, span = np.linalg.solve(linear, size * rng.uniform(0.4, 0.6, 2)), np.sqrt(extent) * rng.uniform(0.9, 1.3)
    else:
        areas = np.ptp(piece.hulls, axis=1).prod(1).astype(float) + 1
        turned = np.linalg.solve(linear, piece.hulls[rng.choice(len(areas), p=areas / areas.sum())].T)
        span = np.ptp(turned, axis=1) + 1
        middle = turned.min(1) + span * rng.uniform(0.48, 0.52, 2)
        span *= (1 + 2 * MARGIN) * rng.uniform(0.95, 1.1, 2)
    matrix = np.column_stack([linear * span / side, linear @ (middle - span / 2)])
    whole, (rgb, kinds) = Window(0, 0, *size), cache.read(piece)
    kinds = np.zeros(rgb.shape[:2], np.uint8) if kinds is None else kinds
    rgb, kinds = (aug.warp(part, whole, matrix, side, config.augment.fill) for part in (rgb, kinds))
    return aug.relight(rng, rgb[..., rng.permutation(3)] if rng.random() < 0.3 else rgb, config.augment), kinds


def score_segmenter(images: Sequence[LabelledImage], segment: Segment, until: float | None = None) -> dict[str, Any]:
    """The mean Jaccard over the photos that there is time for: from each animal's box, by GrabCut in the same boxes,
    from a click on each animal, and with no prompt."""
    rows: list[list[float]] = []
    for image in tqdm(images, "scoring", leave=False, disable=None):
        if rows and until and time.monotonic() > until:
            break
        photo = MaskedPhoto(image)
        cuts: list[tuple[Segment, Sequence[Prompt]]] = [
            (segment, photo.boxes),
            (grabcut, photo.boxes),
            (segment, photo.clicks),
            (segment, [None]),
        ]
        rows.append([photo.jaccard(method, prompts) for method, prompts in cuts])
    names = ("jaccard", "grabcut_jaccard", "jaccard_from_clicks", "jaccard_without_boxes")
    return {"photos": len(rows), **dict(zip(names, np.mean(rows, axis=0).round(4).tolist(), strict=True))}


class MaskedPhoto:
    """A masked photo, with each animal's box and a click on its thickest part."""

    def __init__(self, image: LabelledImage) -> None:
        whole, animals = Window(0, 0, image.width, image.height), cuttable(image)
        masks = [rasterise([note.shape], whole) > 0 for note in animals]
        depths = (cv2.distanceTransform(np.pad(m, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1] for m in masks)
        self.rgb, self.mask = read_picture(image.path), np.any(masks, axis=0)
        self.boxes = [box_of(note, image) for note in animals]
        self.clicks = [Click(*cv2.minMaxLoc(depth)[3]) for depth in depths]

    def jaccard(self, segment: Segment, prompts: Sequence[Prompt]) -> float:
        found = np.any([segment(self.rgb, prompt) for prompt in prompts], axis=0)
        return float((found & self.mask).sum() / max((found | self.mask).sum(), 1))
