"""Fitting a counter to prepared data: each fold's networks and their calibration, then the refit."""

import logging
import math
import shutil
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import numpy as np

from lizardseg.config import Config, load_config
from lizardseg.data.generator import Generator
from lizardseg.models.folder import Look, Model, save_model
from lizardseg.models.onnx_graph import write_onnx
from lizardseg.predict.familiarity import describe_images
from lizardseg.training.corpus import Part
from lizardseg.training.counter.calibration import PRECISIONS
from lizardseg.training.counter.diagnosis import SWAMPED, cause_of_failure
from lizardseg.training.counter.hard_negatives import sites_of
from lizardseg.training.counter.looks import (
    build_networks,
    make_compositor,
    make_generator,
    train_look,
    uncalibrated_model,
    with_steps_taken,
)
from lizardseg.training.counter.parts import Parts
from lizardseg.training.counter.preparation import TrainingData
from lizardseg.training.counter.time_budget import CalibrationCost, estimate_calibration, fold_deadlines
from lizardseg.training.counter.validation import (
    Predictions,
    ValidationImage,
    first_images,
    plain_image,
    previews,
    validation_set,
)
from lizardseg.training.engine.callbacks import Epoch
from lizardseg.training.engine.checkpoints import after_share
from lizardseg.training.engine.stages import Outcome
from lizardseg.training.tracking.runs import Run

log = logging.getLogger(__name__)
PROBE_SHARE = 1 / 3  # of the deciding network's epochs, after which `on_scores` first hears
PROBE_MEGAPIXELS, PROBE_COMPOSITES = 10, 150
DIAGNOSIS_ANIMALS, DIAGNOSIS_MEGAPIXELS = 40, 4
SCORES = ("precision", "recall", "f1", "count_error", "jaccard", "accuracy")

ScoresCallback = Callable[[int, dict[str, Any]], None]
"""Is given the number of folds done and the validation scores so far, and may raise to stop the training."""


def fit(
    data: TrainingData, config: Config, run: Run, on_scores: ScoresCallback | None = None, parts: Parts | None = None
) -> Model:
    """Within `run.working`, which gives `config`, train and calibrate a model and save it in the run's folder.

    `on_scores` is called part-way through the first fold, and after each fold but the last. A model that learned
    nothing is saved too, with the cause, so that a sweep can rank it; `require_learned` refuses it.
    """
    pieces, cache = data.corpus.everything.pieces, data.corpus.cache
    ground = describe_images([piece.pixels for piece in pieces], lambda number: cache.pixels(pieces[number]))
    model, predictions = _Fitter(data, config, run, on_scores, parts or Parts()).fit()
    trained_on = data.corpus.everything if len(data.corpus.folds) > 1 else data.corpus.folds[0][0]
    model = replace(model, training=trained_on.describe(fine_tuned=data.parent is not None))
    return finish_model(replace(model, ground=ground), predictions, run)


def finish_model(model: Model, predictions: Predictions | None, run: Run) -> Model:
    """Copy a calibrated, scored model from among the checkpoints into the run's folder, with the run's record."""
    for look, precision in model.precision.items():
        quantized = model.folder.glob(f"{look}-int8.*") if precision == "int8" else ()
        for path in (model.folder / f"{look}.keras", model.graph(look), *quantized):
            shutil.copyfile(path, run.out / path.name)
    tally = predictions.tally(model.validation["border_px"]) if predictions else None
    run.finish(model.config, model.validation, tally)
    model = replace(model, folder=run.out)
    save_model(model)
    return model


def held_out_images(data: TrainingData, valid: Part, config: Config) -> list[ValidationImage]:
    config, cache = load_config(config, data.validation_settings), data.corpus.cache
    return validation_set(valid, cache, make_compositor(valid, cache, config, for_training=False), config)


@dataclass(frozen=True)
class _Fold:
    """A fold's calibrated model, with its scores, and what it found in the fold's validation set."""

    model: Model
    predictions: Predictions


class _Fitter:
    """Trains among the run's checkpoints, from where a killed run resumes. The config gains what a budget decided."""

    def __init__(
        self, data: TrainingData, config: Config, run: Run, on_scores: ScoresCallback | None, parts: Parts
    ) -> None:
        self._data, self._config, self._run, self._on_scores = data, config, run, on_scores
        self._calibrator, self._parts = data.calibrator(config), parts
        self._cost: CalibrationCost | None = None
        self._steps: list[int] = []  # of each network so far

    def fit(self) -> tuple[Model, Predictions]:
        count, folds = len(self._data.corpus.folds), list[_Fold]()
        for number in range(count):
            folds.append(self._fit_fold(number))
            if self._on_scores and len(folds) < count:
                self._on_scores(len(folds), _mean_scores(folds))
        model, predictions = (folds[0].model, folds[0].predictions) if count == 1 else self._refit(folds)
        if not model.validation["learned"]:
            model = replace(model, validation={**model.validation, "failure": self._diagnose(model, predictions)})
        return model, predictions

    def _diagnose(self, model: Model, predictions: Predictions) -> str:
        if self._data.density and self._calibrator.separates(predictions.cases):
            return SWAMPED
        corpus = self._data.corpus
        train, _ = corpus.folds[0]
        own = [plain_image(corpus.cache, piece) for piece in train.pieces if len(piece.hulls)]
        own = own or held_out_images(self._data, train, self._config)
        some = first_images(own, DIAGNOSIS_ANIMALS, DIAGNOSIS_MEGAPIXELS)
        finds_its_own = partial(self._calibrator.finds_animals, model, some)
        return cause_of_failure(min(self._steps), bool(self._run.deadline), model.validation["animals"], finds_its_own)

    def _fit_fold(self, number: int) -> _Fold:
        name, (train, valid) = f"fold-{number + 1}", self._data.corpus.folds[number]
        images = held_out_images(self._data, valid, self._config)
        model, generator, deadline = self._train(name, number, train, images)
        model, predictions = self._calibrator.calibrate(model, images, generator, deadline)
        model = replace(model, validation=self._calibrator.scores(predictions, model))
        self._run.log_scores(model.validation, name)
        if number == 0:
            self._run.log_previews(previews(images, predictions, model.threshold))
        return _Fold(model, predictions)

    def _refit(self, folds: Sequence[_Fold]) -> tuple[Model, Predictions]:
        """Train on everything, and calibrate by what the folds found."""
        pooled = Predictions(
            cases=[case for fold in folds for case in fold.predictions.cases],
            ground=[case for fold in folds for case in fold.predictions.ground],
            composited=folds[-1].predictions.composited,
        )
        model, generator, _ = self._train("refit", len(folds), self._data.corpus.everything, ())
        finest = {look: max((f.model.precision[look] for f in folds), key=PRECISIONS.index) for look in model.looks}
        gate = float(np.median([fold.model.gate for fold in folds]))
        model = replace(model, threshold=self._calibrator.threshold(pooled), gate=gate, precision=finest)
        model = replace(model, window_px=max(fold.model.window_px for fold in folds))
        self._calibrator.quantize(model, generator)
        each = [fold.model.validation for fold in folds]
        spread = {name: _spread([scores[name] for scores in each]) for name in _measured(SCORES, each)}
        return replace(model, validation={**self._calibrator.scores(pooled, model), "folds": spread}), pooled

    def _train(
        self, name: str, number: int, train: Part, held_out: Sequence[ValidationImage]
    ) -> tuple[Model, Generator, float | None]:
        """Train each look of a fold, or of the refit, whose `number` follows theirs.

        Also returns when the calibration on the `held_out` images must end.
        """
        corpus, folder = self._data.corpus, self._run.checkpoints / name
        folder.mkdir(exist_ok=True)
        generator = make_generator(train, corpus, self._config)
        networks = build_networks(self._config, corpus, self._data.encoder, self._data.parent, self._parts.first)
        model = uncalibrated_model(folder, corpus, self._config)
        folds, trained_by, calibrated_by = len(corpus.folds), None, None
        if self._run.deadline:
            self._cost = self._cost or estimate_calibration(model, networks, held_out, self._config, self._parts.first)
            trained_by, calibrated_by = fold_deadlines(self._run.deadline, self._cost, folds - number, folds > 1)
        config = _for_fold(self._config, number) if self._is_one_of_several(number) else self._config
        parts = replace(self._parts, held_out=(corpus.folds[number][1], corpus)) if number < folds else self._parts
        negatives = generator.rejected
        for look, network in networks.items():
            log.info("Training the %s look%s.", look, f" ({name})" if folds > 1 else "")
            last = look == model.deciding_look
            callbacks = [self._run.epoch_logger(name)]
            if self._on_scores and number == 0 and last:
                _, valid = corpus.folds[number]
                callbacks.append(partial(self._probe, self._on_scores, model, network, valid, generator))
            until = trained_by if last else after_share(1 - config.second_look.time_share, trained_by)
            side_px = config.data.crop_px if look == "first" else model.window_px
            outcome = train_look(look, network, generator, config, side_px, folder, negatives, until, callbacks, parts)
            negatives = np.vstack([negatives, sites_of(outcome.hard_negatives)])
            self._record_steps(look, number, outcome)
        return replace(model, config=self._config.model_dump(mode="json")), generator, calibrated_by

    def _record_steps(self, look: Look, number: int, outcome: Outcome) -> None:
        """Under a budget they go into the config, which then repeats the training without it."""
        self._steps.append(outcome.total_steps)
        if self._run.deadline:
            if self._is_one_of_several(number):
                self._config = _with_fold_steps(self._config, number, look, outcome)
            else:
                self._config = with_steps_taken(self._config, look, outcome)

    def _is_one_of_several(self, number: int) -> bool:
        """Whether this is a fold of a cross-validation, and not the training whose weights are saved."""
        folds = len(self._data.corpus.folds)
        return folds > 1 and number < folds

    def _probe(
        self,
        on_scores: ScoresCallback,
        model: Model,
        network: keras.Model,
        valid: Part,
        generator: Generator,
        epoch: Epoch,
    ) -> None:
        """Part-way through the last network, score the model quickly. Losses would not compare between configs."""
        total = sum(stage.epochs for stage in self._config.stages)
        if epoch.network is None or epoch.number != math.ceil(PROBE_SHARE * total) or epoch.number == total:
            return
        network.set_weights(epoch.network.get_weights())
        write_onnx(network, model.graph(model.deciding_look))
        quick = {
            "predict.precision": "f32",
            "predict.averaging": "never",
            "validation.max_megapixels": min(self._config.validation.max_megapixels, PROBE_MEGAPIXELS),
            "validation.composites": min(self._config.validation.composites, PROBE_COMPOSITES),
        }
        config = load_config(self._config, quick)
        calibrator, model = self._data.calibrator(config), replace(model, config=config.model_dump(mode="json"))
        model, predictions = calibrator.calibrate(model, held_out_images(self._data, valid, config), generator)
        on_scores(0, calibrator.scores(predictions, model))


def _with_fold_steps(config: Config, number: int, look: Look, outcome: Outcome) -> Config:
    key = "fold_steps" if look == "first" else "fold_second_steps"
    stages = enumerate(config.stages)
    return load_config(
        config, {f"stages.{i}.{key}": [*getattr(own, key)[:number], outcome.steps(i)] for i, own in stages}
    )


def _for_fold(config: Config, number: int) -> Config:
    """With the steps that are listed for this fold, if any are."""
    listed = {
        f"stages.{i}.{key}": by_fold[number]
        for i, stage in enumerate(config.stages)
        for key, by_fold in (("steps", stage.fold_steps), ("second_steps", stage.fold_second_steps))
        if number < len(by_fold)
    }
    return load_config(config, listed)


def _measured(names: Sequence[str], by_fold: Sequence[dict[str, Any]]) -> list[str]:
    """Points and boxes give no pixel scores."""
    return [name for name in names if all(scores[name] is not None for scores in by_fold)]


def _mean_scores(folds: Sequence[_Fold]) -> dict[str, float]:
    names = _measured((*SCORES, "false_per_100_megapixels"), [fold.model.validation for fold in folds])
    return {name: round(statistics.fmean(fold.model.validation[name] for fold in folds), 6) for name in names}


def _spread(values: list[float]) -> dict[str, Any]:
    return {"mean": round(float(np.mean(values)), 4), "std": round(float(np.std(values, ddof=1)), 4), "each": values}
