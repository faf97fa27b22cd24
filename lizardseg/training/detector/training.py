"""Training the detector, with the Extract–Append paper's pipeline: segment, extract, append, detect."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from lizardseg.compose.append import Compositor
from lizardseg.compose.extract import Segment, gather_cutouts, grabcut
from lizardseg.config import Config, Settings, load_config
from lizardseg.data.boxes import Sampler
from lizardseg.data.pieces import Piece
from lizardseg.errors import ConfigError
from lizardseg.files import PathLike
from lizardseg.labels import LabelledImage
from lizardseg.labels.sets import empty_images, labelled_set
from lizardseg.metrics.scores import best_threshold, pool
from lizardseg.models import darknet
from lizardseg.models.detector_config import DARKNET_FILTERS, DetectorConfig
from lizardseg.models.encoder import Weights, encoder_weights
from lizardseg.models.folder import Detector, Model, load_model, save_model
from lizardseg.predict.detecting import AP_FLOOR, BoxSearcher
from lizardseg.predict.evaluation import Case, score_boxes, score_cases
from lizardseg.predict.runtime import cpu_precisions
from lizardseg.predict.segmenting import load_segmenter
from lizardseg.training.corpus import Part
from lizardseg.training.cross_fitting import ALL_KEPT, cross_fit
from lizardseg.training.detector.data import Material, cut_out, prepare, usable_cutouts
from lizardseg.training.engine.backend import load_keras
from lizardseg.training.engine.checkpoints import SPARE_SHARE, after_share
from lizardseg.training.segmenter import (
    cached_photos,
    fit_segmenter,
    outlined_photos,
    save_description,
    segmenter_config,
)
from lizardseg.training.tracking.figures import Preview
from lizardseg.training.tracking.runs import Run

if TYPE_CHECKING:
    import keras

log = logging.getLogger(__name__)
SEGMENTER_SHARE, EXTRACTION_SHARE, VALIDATION_SHARE = 0.15, 0.1, 0.1  # of the time left, at most
SAVING_S, VALIDATION_S_PER_MEGAPIXEL = 6.0, 0.6
SCORING_S = 0.015  # a picture, once its boxes are found
SEGMENTER_PX = 160  # less than its own default, since it has only a few minutes
DARKNET_THRESHOLD = 0.25
DEFAULTS = {
    "augment": {
        "rotation_deg": 20,
        "shear_deg": 5,
        "zoom": 0.45,
        "shift": 0.15,
        "flip_vertical": False,
        "fill": "constant",
        "sharp_share": 0,
    },
    "compose": {"recolour": 0.1, "tone_match": 0.4, "blur_px": 0.5, "clutter": 0.5, "pasted_share": 0.4},
    "data": {"batch_size": 8},
    "stages": [
        {
            "name": "detecting",
            "learning_rate": 0.002,
            "weight_decay": 0.05,
            "positive_share": 0.7,
            "epochs": 12,
            "min_steps": 2400,
        }
    ],
}


def train_detector(
    labels: PathLike,
    out: PathLike,
    *,
    valid: PathLike | None = None,
    images: PathLike | None = None,
    masked: PathLike | None = None,
    segmenter: PathLike | None = None,
    cutouts: PathLike | None = None,
    backgrounds: PathLike | None = None,
    backbone: str | None = None,
    config: Config | PathLike | None = None,
    settings: Settings = (),
    minutes: float | None = None,
    gsd_mm: float | None = None,
    encoder: PathLike | None = None,
    init: PathLike | None = None,
    comet: str | None = None,
) -> Detector:
    """Train a detector on boxes or outlines into the new folder `out`. The options are `lizardseg detector train`'s.

    With `backgrounds`, it also learns from the labelled animals appended to those. They are cut out by a segmenter
    trained on the `masked` photos, by the given `segmenter`, or else by GrabCut; or `cutouts` holds them already.
    `init` is a detector's folder or a Darknet .weights file. Raises a LizardsegError before any training if the input
    will not do.
    """
    run = Run(out, minutes, comet)
    if sum(map(bool, (masked, segmenter, cutouts))) > bool(backgrounds):
        raise ConfigError(
            "give --backgrounds DIR, the scenes to append animals to, with one of --masked, --segmenter and --cutouts"
        )
    parent = load_model(init, Detector.kind) if init and Path(init).is_dir() else None
    stored = darknet.read_weights(Path(init)) if init and not parent else None
    layout: dict[str, Any] = {"backbone": "darknet", "filters": DARKNET_FILTERS} if init else {}
    if isinstance(parent, Detector):
        layout = parent.settings.detector.model_dump(mode="json")
    options = {"detector.backbone": backbone and backbone.lower(), "second_look.encoder": encoder and str(encoder)}
    chosen = load_config(config, settings, {**DEFAULTS, "detector": layout}, DetectorConfig, gsd_mm=gsd_mm, **options)
    for key in ("backbone", "filters") if init else ():
        if getattr(chosen.detector, key) != layout[key]:
            raise ConfigError(f"{init}: its {key} is {layout[key]}, which fine-tuning cannot change")
    if chosen.folds > 1:
        raise ConfigError(f"config folds: a detector is not cross-validated, so this must be 1, not {chosen.folds}")

    photos = outlined_photos(masked) if masked else []
    labelled, held = labelled_set(labels, images).images, labelled_set(valid, images).images if valid else ()
    bare = empty_images(backgrounds) if backgrounds else []
    pretrained = masked or (chosen.detector.backbone == "resnet18" and not init)
    with run.unclocked():
        segment: Segment = load_segmenter(segmenter) if segmenter else grabcut
        weights = encoder_weights(chosen.second_look.encoder if pretrained else None)
    material = prepare(labelled, held, bare, chosen, parent)
    given = usable_cutouts(gather_cutouts(cutouts), cutouts, material) if cutouts else []
    cache, classes = material.corpus.cache, material.corpus.classes
    identity = (cache.key, [photo.path for photo in photos], str(segmenter), str(init), [c.source for c in given])
    with closing(cache), run.working(material.config, *identity) as chosen:
        from lizardseg.models.yolo import yolo_losses
        from lizardseg.training.engine.stages import Task, planned_steps, train_stages

        segment = _trained_segmenter(run, photos, chosen, weights) if photos else segment
        animals = given or (
            cut_out(cache, material.train, segment, chosen.seed, after_share(EXTRACTION_SHARE, run.deadline))
            if bare
            else []
        )
        compositor = Compositor(animals, chosen.compose, chosen.seed, upright=True) if animals else None
        sampler = Sampler(cache, material.train, material.backgrounds, compositor, classes, chosen)
        network = _starting_network(classes, chosen, weights, parent, stored)
        batches = sum(piece.pixels for piece in material.train) / chosen.detector.side_px**2 / chosen.data.batch_size
        task = Task(
            "detector",
            yolo_losses(chosen.detector),
            lambda rng, stage, _: sampler.batch(rng, stage.positive_share),
            [planned_steps(stage, stage.steps, batches) for stage in chosen.stages],
            [chosen.seed],
            mixed_precision=bool(chosen.mixed_precision),
        )
        scored, scoring_s = _affordable(run, material)
        until = after_share(1 - SPARE_SHARE, run.deadline)
        until = until and until - SAVING_S - scoring_s
        outcome = train_stages(
            network, task, chosen.stages, run.checkpoints / "detector.npz", until, [run.epoch_logger()]
        )
        taken = {f"stages.{i}.steps": outcome.steps(i) for i in range(len(chosen.stages))}
        model = replace(
            save_detector(network, run.out, classes, load_config(chosen, taken, schema=DetectorConfig)),
            gsd_m=material.corpus.gsd_m,
            gsd_by_height=material.corpus.gsd_by_height,
            ground=material.ground,
            length_px=round(material.corpus.length_px / material.zoom, 1),
            window_px=round(chosen.detector.side_px / material.zoom),
            zoom=material.zoom,
            picture_px=material.picture_px,
            training=Part((*material.train, *material.backgrounds), tuple(animals)).describe(fine_tuned=bool(init)),
        )
        model = _validated(run, model, material, scored, len(animals))
        save_model(model)
    return model


def _trained_segmenter(
    run: Run, photos: Sequence[LabelledImage], config: DetectorConfig, weights: Weights | None
) -> Segment:
    """Train on all the photos, into a model folder of its own inside the detector's."""
    epochs = min(8, config.detector.segmenter_steps)
    shared = config.model_dump(
        include={"seed": True, "mixed_precision": True, "second_look": True, "data": {"cache_dir"}}
    )
    own = segmenter_config(
        None,
        {
            **shared,
            "data.crop_px": SEGMENTER_PX,
            "stages.0": {"epochs": epochs, "steps": config.detector.segmenter_steps // epochs},
        },
    )
    folder = run.out / "segmenter"
    until, (pieces, cache) = after_share(SEGMENTER_SHARE, run.deadline), cached_photos(photos, own)
    with closing(cache):
        save_description(folder, fit_segmenter(run, pieces, cache, own, weights, folder, until), {})
    return load_segmenter(folder)


def _starting_network(
    classes: Sequence[str],
    config: DetectorConfig,
    weights: Weights | None,
    parent: Model | None,
    stored: tuple[list[list[np.ndarray]], int | None] | None,
) -> "keras.Model":
    """Inherited heads are kept only if they are for as many classes or, from a model folder, for the same ones."""
    import keras

    from lizardseg.models import yolo

    keras.utils.set_random_seed(config.seed)
    if parent:
        network, fits = load_keras(parent.folder / "detector.keras"), parent.classes == tuple(classes)
    elif stored:
        count = stored[1] or len(classes)
        network, fits = yolo.from_darknet(stored[0], count, config.detector), count == len(classes)
    else:
        return yolo.build_yolo(len(classes), config.detector, weights)
    return network if fits else yolo.with_new_heads(network, len(classes))


def _affordable(run: Run, material: Material) -> tuple[list[Piece], float]:
    """As many of the held-out pieces as there is time to score, and the seconds to keep for that."""
    config, end = material.config, after_share(VALIDATION_SHARE, run.deadline)
    most = (end - time.monotonic()) / VALIDATION_S_PER_MEGAPIXEL if end else np.inf
    pieces = [material.held[i] for i in np.random.default_rng(config.seed).permutation(len(material.held))]
    totals = np.cumsum([max(piece.pixels, config.detector.side_px**2) / 1e6 for piece in pieces])
    count = max(int((totals <= min(most, config.validation.max_megapixels)).sum()), 1)
    return pieces[:count], totals[count - 1] * VALIDATION_S_PER_MEGAPIXEL + count * SCORING_S


def save_detector(network: "keras.Model", folder: Path, classes: Sequence[str], config: DetectorConfig) -> Detector:
    """Write the network in each of its forms. Returns it as a detector for pictures of its input's size."""
    from lizardseg.models.onnx_graph import write_onnx
    from lizardseg.models.yolo import to_darknet

    network.save(folder / "detector.keras")
    write_onnx(network, folder / "detector.onnx")
    if config.detector.backbone == "darknet":
        darknet.write_weights(folder / "detector.weights", to_darknet(network))
        (folder / "detector.cfg").write_text(darknet.cfg_text(len(classes), config.detector), "utf-8")
        (folder / "detector.names").write_text("".join(f"{' '.join(name.split())}\n" for name in classes), "utf-8")
    side = config.detector.side_px
    return Detector(
        folder=folder,
        classes=tuple(classes),
        threshold=DARKNET_THRESHOLD,
        gate=AP_FLOOR,
        gsd_m=None,
        length_px=side / 4,
        window_px=side,
        outlines=False,
        precision={"first": "bf16" if config.predict.precision != "f32" and "bf16" in cpu_precisions() else "f32"},
        config=config.model_dump(mode="json"),
        zoom=1.0,
        picture_px=side,
    )


def _validated(run: Run, model: Detector, material: Material, pieces: Sequence[Piece], cutouts: int) -> Detector:
    """Choose the threshold on held-out pieces, with the compiled network, and finish the run's record."""
    searcher, cache = BoxSearcher(model, floor=AP_FLOOR), material.corpus.cache
    cases: list[Case] = []
    for piece in pieces:
        if cases and run.deadline and time.monotonic() > run.deadline - SCORING_S * len(cases):
            log.warning("Time ran out, so only %d of %d held-out pictures are scored", len(cases), len(material.held))
            break
        cases.append(Case(piece.truth, searcher.frame(cache.read(piece)[0], zoom=1), material.corpus.length_px))
    tally = pool([case.tally() for case in cases])
    threshold, f1 = best_threshold(tally)
    threshold = threshold if f1 else model.threshold
    kept, _ = cross_fit(cases, (), lambda others, _: best_threshold(others)[0], border_px=0)
    scores: dict[str, Any] = score_cases(kept, model.classes, ALL_KEPT) | score_boxes(cases, model.classes)
    # Areas are those of the zoomed pieces, which mean nothing to a user.
    scores = {name: value for name, value in scores.items() if "megapixels" not in name}
    scores |= {"threshold": threshold, "cross_fitted": True, "composited": False, "appended_cutouts": cutouts}
    run.log_previews(
        Preview(
            cache.read(piece)[0],
            [note.shape for note in piece.truth.annotations],
            [shapely.box(*found.box) for found in case.found if found.score >= threshold],
        )
        for piece, case in zip(pieces, cases, strict=False)
    )
    run.finish(model.config, scores, tally)
    return replace(model, threshold=threshold, validation=scores)
