"""Fitting a counter to a few marks: the second look from the probe, the first from the second's finds, calibration."""

import logging
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from lizardseg.config import Config, load_config
from lizardseg.data.generator import Generator
from lizardseg.data.pieces import Piece
from lizardseg.imagery import Pixels
from lizardseg.labels import LabelledImage
from lizardseg.models.folder import Model
from lizardseg.models.probe import build_probe_look
from lizardseg.models.unet import build_second_look, build_unet
from lizardseg.predict.familiarity import describe_images
from lizardseg.training.counter.calibration import LOWEST_GATE, Calibrator
from lizardseg.training.counter.few_clicks.abundance import count_matching_threshold
from lizardseg.training.counter.few_clicks.cutouts import own_compositor
from lizardseg.training.counter.few_clicks.features import load_extractor
from lizardseg.training.counter.few_clicks.finds import LOGIT
from lizardseg.training.counter.few_clicks.preparation import FewClicksData
from lizardseg.training.counter.few_clicks.probe import VIEW_PX, scan
from lizardseg.training.counter.few_clicks.self_check import self_check
from lizardseg.training.counter.few_clicks.self_training import ROUNDS, Labeller, network_finds, self_train
from lizardseg.training.counter.few_clicks.tiles import Tile, TileSample
from lizardseg.training.counter.fitting import finish_model
from lizardseg.training.counter.looks import LEAST_WINDOW_PX, decoding_for, save_look, train_look, with_steps_taken
from lizardseg.training.counter.validation import ValidationImage
from lizardseg.training.engine.callbacks import Callback
from lizardseg.training.engine.checkpoints import SPARE_SHARE, after_share
from lizardseg.training.tracking.runs import Run

log = logging.getLogger(__name__)
GROUND_LOGIT = -6.0  # of typical ground in a probe that serves as the second look, whose threshold is about 0
# A trained network's finds with logits above 0 are the animals, within these multiples of the probe's estimate.
# The probe merges neighbours, so it errs low more than high.
FEWEST, MOST = 0.9, 1.3
FIRST_LOOK_DOUBTFUL = 1.5  # in multiples of the animals, the rank down to which the first look is not taught
# A first look that saw few animals on little ground knows both by heart, and scores new animals far lower.
LEAST_CANDIDATES = 200  # that it may pass on in such a sample
# A probe's logits differ more from view to view than a trained network's, so more of its calls are close.
PROBE_TTA = {"tta_below": 2.0, "tta_above": None, "tta_margins": (2.0, 1.0)}
CALIBRATION_MEGAPIXELS, CALIBRATION_ANIMALS, LEAST_OCCUPIED = 8, 300, 8
LEAST_PROBINGS = 6  # self-training needs so many times as long as the probe took
EXPORT_S, CALIBRATION_PROBINGS = 7, 1  # calibration takes these seconds, and so many times as long as the probe did


def fit(data: FewClicksData, config: Config, run: Run, own_callbacks: Sequence[Callback] = ()) -> Model:
    """Within `run.working`, which gives `config`, train and calibrate a model and save it in the run's folder."""
    sample, folder, callbacks = data.sample, run.checkpoints, [run.epoch_logger(), *own_callbacks]
    ground = describe_images([t.truth.width * t.truth.height for t in sample.tiles], lambda n: sample.tiles[n].pixels)
    deadline = run.deadline
    if deadline and _too_short_to_self_train(data, deadline, folder):
        log.warning("There is too little time to train the second look, so the probe serves. Give more --minutes.")
        config = load_config(config, {"few_clicks.self_training_from": sys.maxsize})
        data = replace(data, config=config)
    if deadline:
        deadline -= EXPORT_S + CALIBRATION_PROBINGS * data.probing_s + SPARE_SHARE * (deadline - time.monotonic())
    keras.utils.set_random_seed(config.seed)
    first = build_unet(config, len(sample.classes), outlines=False)
    labeller = Labeller(sample, data.scan, data.abundance.animals, config)
    if data.is_self_trained:
        log.info("Training the second look.")
        second = build_second_look(config, len(sample.classes), False, data.encoder)
        labeller, window_px = _for_self_training(labeller, data), config.second_look.window_px or LEAST_WINDOW_PX
        until = after_share(config.second_look.time_share, deadline)
        outcome = self_train(second, labeller, window_px, folder, until, callbacks)
        config = with_steps_taken(config, "second", outcome) if deadline else config
        save_look(second, "second", folder)
        finds = network_finds(folder / "second.onnx", sample)
        animals = np.clip((finds[:, LOGIT] > 0).sum(), labeller.rank(FEWEST), labeller.rank(MOST))
        labeller = replace(labeller, animals=int(animals))
    else:
        window_px, finds = config.second_look.window_px or VIEW_PX, data.scan.finds
        save_look(_probe_look(data), "second", folder)
        config = _with_open_gate(config, sample)

    log.info("Training the first look.")
    generator, negatives = labeller.generator(finds, 1, FIRST_LOOK_DOUBTFUL), labeller.known_negatives
    outcome = train_look("first", first, generator, config, config.data.crop_px, folder, negatives, deadline, callbacks)
    config = with_steps_taken(config, "first", outcome) if deadline else config

    as_seen = Model(
        folder=folder,
        classes=sample.classes,
        threshold=0.5,
        gate=LOWEST_GATE,
        gsd_m=data.clicks.gsd_m,
        length_px=sample.length_px,
        window_px=window_px,
        outlines=False,
        precision={"first": "f32", "second": "f32"},
        config=config.model_dump(mode="json"),
        decoding=decoding_for(config).model_copy(update={} if data.is_self_trained else PROBE_TTA),
        gsd_by_height=data.gsd_by_height,
    )
    # The gate, precision and threshold at which a count best gives back the marks and the pseudo-labels.
    calibrator = Calibrator(config, sample.length_px, density=None)
    images = _calibration_images(sample, generator, config.seed)
    as_seen, found = calibrator.calibrate(as_seen, images, generator, run.deadline)
    if not data.is_self_trained:
        as_seen = replace(as_seen, threshold=count_matching_threshold(found.cases))
    checked = self_check(as_seen, sample, found, outcome.total_steps, timed=bool(deadline))
    model = replace(
        as_seen,
        length_px=round(data.clicks.length_px, 1),
        search_scale=data.clicks.search_scale,
        ground=ground,
        validation={"threshold": as_seen.threshold, "composited": False, "few_clicks": _basis(data, labeller.animals)}
        | checked,
    )
    return finish_model(model, None, run)


def _too_short_to_self_train(data: FewClicksData, deadline: float, checkpoints: Path) -> bool:
    """Its searches of the sample would then leave it so few steps that the probe is far better. One begun goes on."""
    begun = (checkpoints / "second.npz").exists()
    return data.is_self_trained and not begun and deadline - time.monotonic() < LEAST_PROBINGS * data.probing_s


def _for_self_training(labeller: Labeller, data: FewClicksData) -> Labeller:
    """With the probe's finds of every size in the animals' range, and its sure ones cut out for pasting."""
    found, config = data.scan, labeller.config
    if sizes := data.clicks.other_sizes:
        found = scan(load_extractor(config.second_look.encoder), data.probe, data.sample, sizes)
    sure = slice(labeller.rank(ROUNDS[0].sure))
    compositor = own_compositor(data.sample, found.finds[sure], found.labels[sure], data.clicks.seen_range_px, config)
    return replace(labeller, scan=found, compositor=compositor)


def _probe_look(data: FewClicksData) -> keras.Model:
    """The probe as the second look, scaled so that as many finds as there seem to be animals have logits above 0."""
    probe = data.probe
    logits = np.append(data.scan.finds[:, LOGIT], probe.finds_floor)
    cut = logits[data.abundance.animals]
    gain = GROUND_LOGIT / (np.median(probe.ground) - cut)
    kernel, bias = probe.kernel.copy(), probe.bias.copy()
    kernel[:, 0], bias[0] = gain * kernel[:, 0], gain * (bias[0] - cut)
    return build_probe_look(data.encoder, kernel, bias, data.sample.length_px)


def _with_open_gate(config: Config, sample: TileSample) -> Config:
    allowed = max(config.predict.false_candidates, round(LEAST_CANDIDATES / sample.megapixels))
    return load_config(config, {"predict.false_candidates": allowed})


def _calibration_images(sample: TileSample, generator: Generator, seed: int) -> list[ValidationImage]:
    """Random tiles, with the generator's labels as their truth."""

    def labelled(tile: Tile, piece: Piece) -> tuple[Pixels, LabelledImage]:
        return tile.pixels, piece.truth

    order = np.random.default_rng(seed).permutation(len(sample.tiles)).tolist()
    # However rare the animals are, some of the tiles hold one.
    order = list(dict.fromkeys([*[n for n in order if len(generator.pieces[n].hulls)][:LEAST_OCCUPIED], *order]))
    images, pixels, animals = [], 0, 0
    for number in order:
        if pixels > CALIBRATION_MEGAPIXELS * 1e6 or animals > CALIBRATION_ANIMALS:
            break
        piece = generator.pieces[number]
        make = partial(labelled, sample.tiles[number], piece)
        images.append(ValidationImage(make, pixels=piece.pixels, animals=len(piece.hulls)))
        pixels, animals = pixels + piece.pixels, animals + len(piece.hulls)
    return images


def _basis(data: FewClicksData, unmarked_animals: int) -> dict[str, Any]:
    """What the threshold rests on. It stands in for validation scores, which need complete labels."""
    sample, is_animal = data.sample, data.sample.labels >= 0
    return {
        "clicks": int((~sample.suggested).sum()),
        "yes": int((sample.suggested & is_animal).sum()),
        "no": int((~is_animal).sum()),
        "sampled_megapixels": round(sample.megapixels / data.clicks.search_scale**2, 1),
        "estimated_unmarked": unmarked_animals,
        "estimated_from": "answers" if data.abundance.from_answers else "clicks",
        "second_look": "self-trained" if data.is_self_trained else "probe",
    }
