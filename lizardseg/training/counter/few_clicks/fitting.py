"""Fitting a counter to a few marks: the probe, the second look, the first look on the second's finds, calibration."""

import logging
import time
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from scipy.special import expit

from lizardseg.config import Config
from lizardseg.data.generator import Generator
from lizardseg.data.pieces import Piece
from lizardseg.imagery import Pixels
from lizardseg.labels import LabelledImage
from lizardseg.models.encoder import Weights
from lizardseg.models.folder import Model
from lizardseg.models.probe import build_probe_look
from lizardseg.models.unet import build_second_look, build_unet
from lizardseg.training.counter.calibration import LOWEST_GATE, Calibrator
from lizardseg.training.counter.few_clicks.abundance import Abundance, estimate_abundance
from lizardseg.training.counter.few_clicks.features import load_extractor
from lizardseg.training.counter.few_clicks.preparation import FewClicksData
from lizardseg.training.counter.few_clicks.probe import VIEW_PX, Probe, Scan, fit_probe, scan
from lizardseg.training.counter.few_clicks.self_training import Labeller, network_finds, self_train
from lizardseg.training.counter.few_clicks.tiles import Tile, TileSample
from lizardseg.training.counter.fitting import finish_model
from lizardseg.training.counter.looks import LEAST_WINDOW_PX, save_look, train_look, with_steps_taken
from lizardseg.training.counter.validation import ValidationImage
from lizardseg.training.engine.checkpoints import SPARE_SHARE, after_share
from lizardseg.training.tracking.runs import Run

log = logging.getLogger(__name__)
GROUND_LOGIT = -6.0  # of typical ground in a probe that serves as the second look, whose threshold is about 0
FIRST_LOOK_DOUBTFUL = 1.5  # in multiples of the estimated animals, the rank down to which the first look is not taught
CALIBRATION_MEGAPIXELS, CALIBRATION_ANIMALS = 8, 500
CALIBRATION_PROBE_TIMES = 3  # calibration takes about this many times as long as the probe's scan, after exporting
EXPORT_S = 7


def fit(data: FewClicksData, config: Config, run: Run) -> Model:
    """Within `run.working`, which gives `config`, train and calibrate a model and save it in the run's folder."""
    sample, folder, callbacks = data.sample, run.checkpoints, [run.epoch_logger()]
    log.info("Looking for animals like the marked ones in %.0f megapixels.", sample.megapixels)
    extractor = load_extractor(config.second_look.encoder)
    began = time.monotonic()
    probe = fit_probe(extractor, sample, np.random.default_rng(config.seed))
    found = scan(extractor, probe, sample)
    reserved_s = EXPORT_S + CALIBRATION_PROBE_TIMES * (time.monotonic() - began)
    deadline = run.deadline and run.deadline - reserved_s - SPARE_SHARE * (run.deadline - began)
    abundance = estimate_abundance(found, sample)
    log.info("About %d more animals seem to be there.", abundance.animals)
    labeller = Labeller(sample, found, abundance.animals, config)

    keras.utils.set_random_seed(config.seed)
    first, marked = build_unet(config, len(sample.classes), outlines=False), int((sample.labels >= 0).sum())
    if self_trained := marked + abundance.animals >= config.few_clicks.self_training_from:
        log.info("Training the second look.")
        second = build_second_look(config, len(sample.classes), False, data.encoder)
        window_px = config.second_look.window_px or LEAST_WINDOW_PX
        until = after_share(config.second_look.time_share, deadline)
        outcome = self_train(second, labeller, window_px, folder, until, callbacks)
        config = with_steps_taken(config, "second", outcome) if deadline else config
        save_look(second, "second", folder)
        finds = network_finds(folder / "second.onnx", sample)
    else:
        window_px, finds = config.second_look.window_px or VIEW_PX, found.finds
        save_look(_probe_look(probe, found, abundance, sample, data.encoder), "second", folder)

    log.info("Training the first look.")
    generator = labeller.generator(finds, 1, FIRST_LOOK_DOUBTFUL)
    negatives = labeller.known_negatives
    outcome = train_look("first", first, generator, config, config.data.crop_px, folder, negatives, deadline, callbacks)
    config = with_steps_taken(config, "first", outcome) if deadline else config

    model = Model(
        folder=folder,
        classes=sample.classes,
        threshold=0.5,
        gate=LOWEST_GATE,
        gsd_m=data.clicks.gsd_m,
        length_px=round(data.clicks.length_px, 1),
        window_px=window_px,
        outlines=False,
        precision={"first": "f32", "second": "f32"},
        config=config.model_dump(mode="json"),
        gsd_by_height=data.gsd_by_height,
        search_scale=data.clicks.search_scale,
    )
    model = _calibrated(model, config, sample, generator)
    return finish_model(replace(model, validation=_basis(model, sample, abundance, self_trained)), None, run)


def _probe_look(probe: Probe, found: Scan, abundance: Abundance, sample: TileSample, encoder: Weights) -> keras.Model:
    """The probe as the second look, scaled so that as many finds as there seem to be animals have logits above 0."""
    logits = np.append(found.finds[:, 3], np.quantile(probe.ground, 0.99))
    cut = logits[min(abundance.animals, len(logits) - 1)]
    gain = GROUND_LOGIT / (np.median(probe.ground) - cut)
    kernel, bias = probe.kernel.copy(), probe.bias.copy()
    kernel[:, 0], bias[0] = gain * kernel[:, 0], gain * (bias[0] - cut)
    return build_probe_look(encoder, kernel, bias, sample.length_px)


def _calibrated(model: Model, config: Config, sample: TileSample, generator: Generator) -> Model:
    """With the gate, precision and threshold at which a count best gives back the marks and the pseudo-labels."""
    images, pixels, animals = [], 0, 0
    for number in np.random.default_rng(config.seed).permutation(len(sample.tiles)):
        if pixels > CALIBRATION_MEGAPIXELS * 1e6 or animals > CALIBRATION_ANIMALS:
            break
        piece = generator.pieces[number]
        images.append(ValidationImage(partial(_pseudo_truth, sample.tiles[number], piece)))
        pixels, animals = pixels + piece.pixels, animals + len(piece.hulls)
    as_seen = replace(model, length_px=sample.length_px, search_scale=1)
    as_seen, _ = Calibrator(config, sample.length_px, density=None).calibrate(as_seen, images, generator)
    log.info("CAL %s %s", as_seen.threshold, expit(0))
    return replace(as_seen, length_px=model.length_px, search_scale=model.search_scale)


def _pseudo_truth(tile: Tile, piece: Piece) -> tuple[Pixels, LabelledImage]:
    return tile.pixels, piece.truth


def _basis(model: Model, sample: TileSample, abundance: Abundance, self_trained: bool) -> dict[str, Any]:
    """What the threshold rests on. It stands in for validation scores, which need complete labels."""
    is_animal = sample.labels >= 0
    return {
        "threshold": model.threshold,
        "composited": False,
        "few_clicks": {
            "clicks": int((~sample.suggested).sum()),
            "yes": int((sample.suggested & is_animal).sum()),
            "no": int((~is_animal).sum()),
            "sampled_megapixels": round(sample.megapixels / model.search_scale**2, 1),
            "estimated_unmarked": abundance.animals,
            "estimated_from": "answers" if abundance.from_answers else "clicks",
            "second_look": "self-trained" if self_trained else "probe",
        },
    }
