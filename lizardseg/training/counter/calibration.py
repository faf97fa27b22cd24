"""Choosing a trained model's gate, precision and threshold on held-out data, through the search that counts."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lizardseg.config import Config, Precision
from lizardseg.data.generator import Generator
from lizardseg.errors import ConfigError
from lizardseg.imagery import Pixels
from lizardseg.labels import LabelledImage
from lizardseg.metrics.scores import Tally, best_threshold, pool
from lizardseg.models.folder import Look, Model
from lizardseg.predict.cascade import Searcher
from lizardseg.predict.evaluation import Case
from lizardseg.predict.first_look import crop_side_px, shrunk
from lizardseg.predict.objects import logit, sigmoid
from lizardseg.predict.quantization import quantize
from lizardseg.predict.runtime import cpu_precisions
from lizardseg.predict.tiles import round_up
from lizardseg.training.counter.diagnosis import has_learned
from lizardseg.training.counter.validation import (
    Predictions,
    ValidationImage,
    first_images,
    map_images,
    predict_validation,
    validation_scores,
)
from lizardseg.training.cross_fitting import ALL_KEPT, cross_fit, ground_tally
from lizardseg.training.engine.checkpoints import after_share

LOWEST_GATE, HIGHEST_GATE = 0.04, 0.4
CANDIDATES_PER_ANIMAL = 3  # its own, and any others about it
# In a colony the second look is most of a count, so fewer candidates and smaller windows are tried.
FEWER_PER_ANIMAL, WINDOW_LENGTHS, SMALLEST_WINDOW_PX = 1.5, 3, 48
ECONOMY_LOSS, ECONOMY_ANIMALS = 0.005, 200  # the F1 that they may lose together, and the animals that it takes to tell
PRECISIONS: tuple[Precision, ...] = ("int8", "bf16", "f32")  # fastest first
# Coarser arithmetic may lose this share of what F1 lacks of 1 or, where there are few, some animals' worth of F1.
ALLOWED_LOSS, ALLOWED_ANIMALS, MOST_FOR_ANIMALS = 0.06, 1.5, 0.02
SAME_LOGITS, AGREEING_SHARE = 0.25, 0.8  # sound int8 moves a logit by about 0.1
TRIAL_ANIMALS, TRIAL_MEGAPIXELS = 1500, 60  # the most on which each arithmetic is tried
# Of the time that is left when each search starts. The last leaves some for scoring what it found.
GATE_SHARE, TRIAL_SHARE, THRESHOLD_SHARE = 0.15, 0.25, 0.85
QUANTIZATION_SAMPLES, QUANTIZATION_BATCHES = 128, 4
# Unless told, a survey is taken to have one animal in a square of so many body lengths, since larger animals live
# further apart. That is on the dense side: a review can reject a false detection, but seldom sees a miss.
DEFAULT_SPACING = 40
RENDERED_LEAD = 0.6  # logits by which a network that saw only rendered animals scores them above real ones


def expected_density(config: Config, gsd_m: float | None, sparse: bool) -> float | None:
    """Animals a megapixel in the survey to come; None takes the validation set's own density.

    Pasted animals are `sparse` and have no density of their own, so their length gives the default.
    """
    validation = config.validation
    if validation.expected_per_ha:
        if not gsd_m:
            raise ConfigError("--expected-per-ha needs a ground resolution: pass --gsd-mm, or use georeferenced images")
        return validation.expected_per_ha * gsd_m**2 * 100
    if validation.expected_per_100_megapixels:
        return validation.expected_per_100_megapixels / 100
    lengths_px = config.compose.length_px
    return 1e6 / (DEFAULT_SPACING * statistics.fmean(lengths_px)) ** 2 if sparse and lengths_px else None


def usual_gate(pictures: Sequence[tuple[np.ndarray, float]]) -> float:
    """The lowest gate that keeps to the allowance, given each picture's candidates' logits and its allowance.

    The third of the pictures that overspend most are left out: one kind of ground that training never saw can raise
    the gate for all the rest, and spending more time on it is better than missing animals everywhere.
    """

    def cut_off(some: Sequence[tuple[np.ndarray, float]]) -> float:
        logits = -np.sort(-np.concatenate([logits for logits, _ in some]))
        allowed = int(sum(allowance for _, allowance in some))
        return float(logits[allowed]) if allowed < len(logits) else -np.inf

    first = cut_off(pictures)
    ranked = sorted(pictures, key=lambda picture: (picture[0] >= first).sum() - picture[1])
    usual = min(cut_off(ranked[: len(ranked) - len(ranked) // 3]), first)
    return round(float(np.clip(sigmoid(usual), LOWEST_GATE, HIGHEST_GATE)), 4)


def faster_precisions(model: Model, config: Config) -> list[dict[Look, Precision]]:
    """Those to try, fastest first. The first look does most of the work, so it keeps int8 longest."""
    allowed = PRECISIONS[PRECISIONS.index(config.predict.precision) :]
    offered = [precision for precision in allowed if precision in cpu_precisions()]
    choices: list[dict[Look, Precision]] = []
    for precision, finer in itertools.pairwise(offered):
        choices.append(dict.fromkeys(model.looks, precision))
        if precision == "int8" and model.has_second_look:
            choices.append({"first": precision, "second": finer})
    return choices


def scores_agree(exact: Predictions, other: Predictions) -> bool:
    """Whether most of the detections of one search are in the other too, with nearly the same logits."""
    errors = []
    for case, twin in zip((*exact.cases, *exact.ground), (*other.cases, *other.ground), strict=True):
        for found in case.found:
            same = (d for d in twin.found if math.dist((d.x, d.y), (found.x, found.y)) < case.length_px / 2)
            errors.append(min((abs(logit(d.score) - logit(found.score)) for d in same), default=math.inf))
    return bool(errors) and sum(error <= SAME_LOGITS for error in errors) >= AGREEING_SHARE * len(errors)


class Calibrator:
    """Calibrates one training's models. `density` is from `expected_density`. `rendered`: no animal in it is real."""

    def __init__(self, config: Config, length_px: float, density: float | None, rendered: bool = False) -> None:
        self._config, self._density, self._rendered = config, density, rendered
        self._border_px = length_px / 2 if config.validation.border_px is None else config.validation.border_px

    def calibrate(
        self, model: Model, images: Sequence[ValidationImage], generator: Generator, deadline: float | None = None
    ) -> tuple[Model, Predictions]:
        """The model with its gate, precision and threshold, and what it finds in the images that there is time for."""
        for precision in faster_precisions(model, self._config):  # first, as this cannot be cut short
            self.quantize(replace(model, precision=precision), generator)
        gate, higher_gate = self.gates(model, images, after_share(GATE_SHARE, deadline))
        trial = first_images(images, TRIAL_ANIMALS, TRIAL_MEGAPIXELS)
        model = self.economise(replace(model, gate=gate), higher_gate, trial, after_share(GATE_SHARE, deadline))
        model, predictions = self.choose_precision(model, trial, after_share(TRIAL_SHARE, deadline))
        # The threshold decides which candidates are averaged, so it is chosen again on a search that uses it.
        model = replace(model, threshold=self.threshold(predictions))
        until = after_share(THRESHOLD_SHARE, deadline)
        predictions = predict_validation(model, images, "choosing the threshold", until)
        return replace(model, threshold=self.threshold(predictions)), predictions

    def gates(self, model: Model, images: Sequence[ValidationImage], deadline: float | None = None) -> list[float]:
        """The lowest at which the first look keeps to its allowance of candidates, and the same for a smaller one."""
        searcher = Searcher(replace(model, gate=LOWEST_GATE), device="CPU")
        false_per_px = self._config.predict.false_candidates / 1e6

        def scan(pixels: Pixels, truth: LabelledImage) -> tuple[np.ndarray, float, int]:
            return searcher.candidates(pixels)[:, 2], false_per_px * truth.width * truth.height, len(truth.annotations)

        plain = [image for image in images if not image.composited]
        scans = map_images(plain, scan, "choosing the gate", deadline)
        return [
            usual_gate([(logits, false + per_animal * animals) for logits, false, animals in scans])
            for per_animal in (CANDIDATES_PER_ANIMAL, FEWER_PER_ANIMAL)
        ]

    def economise(
        self, model: Model, higher_gate: float, images: Sequence[ValidationImage], deadline: float | None = None
    ) -> Model:
        """The model with the higher gate, and with a window fitted to small animals, where each holds its F1."""
        economies: list[dict[str, Any]] = [{"gate": higher_gate}] if higher_gate > model.gate else []
        window_px = max(round_up(WINDOW_LENGTHS * model.length_px), SMALLEST_WINDOW_PX)
        if window_px < model.window_px and model.has_second_look and not self._config.second_look.window_px:
            economies.append({"window_px": window_px})
        if not economies:
            return model
        fastest = replace(model, precision=[*faster_precisions(model, self._config), model.precision][0])
        usual = predict_validation(fastest, images, "trying cheaper searches", deadline)
        if sum(len(case.truth.annotations) for case in usual.cases) < ECONOMY_ANIMALS:
            return model
        images, kept = images[: len(usual.cases) + len(usual.ground)], dict[str, Any]()
        for economy in economies:
            cheaper = predict_validation(replace(fastest, **kept, **economy), images, "trying cheaper searches")
            if self._plain_f1(cheaper) >= self._plain_f1(usual) - ECONOMY_LOSS:
                kept |= economy
        return replace(model, **kept)

    def choose_precision(
        self, model: Model, images: Sequence[ValidationImage], deadline: float | None = None
    ) -> tuple[Model, Predictions]:
        """The quantized model in the fastest arithmetic that holds its F1, and what it then finds.

        The others are tried on the images that float32 has searched by the `deadline`.
        """
        exact = predict_validation(model, images, deadline=deadline)
        images = images[: len(exact.cases) + len(exact.ground)]
        exact_f1, animals = self._plain_f1(exact), sum(len(case.truth.annotations) for case in exact.cases)
        allowed = max(ALLOWED_LOSS * (1 - exact_f1), min(ALLOWED_ANIMALS / max(animals, 1), MOST_FOR_ANIMALS))
        for precision in faster_precisions(model, self._config):
            faster = replace(model, precision=precision)
            predictions = predict_validation(faster, images, "trying " + "/".join(precision.values()))
            # Among few animals, two close scores that change places move the F1 by more than is allowed.
            too_few = animals < ALLOWED_ANIMALS / MOST_FOR_ANIMALS
            if self._plain_f1(predictions) >= exact_f1 - allowed or (too_few and scores_agree(exact, predictions)):
                return faster, predictions
        return model, exact

    def quantize(self, model: Model, generator: Generator) -> None:
        """Write the int8 graphs that the model's precision calls for, with ranges from training samples."""
        for look, precision in model.precision.items():
            if precision == "int8" and not model.graph(look, True).exists():
                rng, stage = np.random.default_rng(self._config.seed), self._config.stages[-1]
                shrink = 1 if look == "second" else model.settings.model.shrink
                side = model.window_px if look == "second" else crop_side_px(self._config.data.crop_px, shrink)
                drawn = (generator.sample(rng, stage, side).rgb for _ in range(QUANTIZATION_SAMPLES))
                samples = np.stack([shrunk(rgb, shrink) for rgb in drawn])
                quantize(model.graph(look), model.graph(look, True), np.split(samples, QUANTIZATION_BATCHES))

    def _plain_f1(self, predictions: Predictions) -> float:
        """The best F1 on the set as it is. One at a survey's density hangs on too few detections to compare by."""
        cases = (*predictions.cases, *predictions.ground)
        _, f1 = best_threshold(pool([case.tally(self._border_px) for case in cases]))
        return f1

    def threshold(self, predictions: Predictions) -> float:
        ground = ground_tally(predictions.ground, self._border_px) if predictions.ground else None
        return self._choose_threshold(predictions.tally(self._border_px), ground)

    def _choose_threshold(self, tally: Tally, ground: Tally | None) -> float:
        if self._rendered:
            tally = replace(tally, hits=sigmoid(np.array([logit(hit) for hit in tally.hits]) - RENDERED_LEAD))
        threshold, _ = best_threshold(tally, ground, self._density)
        return threshold

    def cross_fitted(self, predictions: Predictions) -> Predictions:
        """With only the detections that pass a threshold which the other images chose."""
        cases, ground = cross_fit(predictions.cases, predictions.ground, self._choose_threshold, self._border_px)
        return replace(predictions, cases=cases, ground=ground)

    def scores(self, predictions: Predictions, model: Model) -> dict[str, Any]:
        """The validation scores to save, and whether they show that the model has `learned`."""
        kept = self.cross_fitted(predictions)
        return validation_scores(predictions, kept, model, self._border_px) | {
            "expected_per_100_megapixels": self._density and 100 * self._density,
            "cross_fitted": True,
            "learned": has_learned(kept.cases, ALL_KEPT, self._border_px),
        }

    def finds_animals(self, model: Model, images: Sequence[ValidationImage]) -> bool:
        """Whether any threshold would let the model pass as having learned, on these images."""
        return self.separates(predict_validation(model, images, "looking for the cause").cases)

    def separates(self, cases: Sequence[Case]) -> bool:
        """Whether the best threshold for these cases, at their own density, would pass as having learned."""
        threshold, _ = best_threshold(pool([case.tally(self._border_px) for case in cases]))
        return has_learned(cases, threshold, self._border_px)
