"""A whole training run: each fold's networks and their tuning, the refit, and the time that each may take."""

import logging
import math
import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import keras
import numpy as np
import shapely

from lizardseg.config import Config, Precision, load_config
from lizardseg.data.generator import Generator
from lizardseg.metrics.scores import pool
from lizardseg.models.encoder import Weights
from lizardseg.models.folder import Look, Model
from lizardseg.models.onnx_graph import write_onnx
from lizardseg.training.corpus import Corpus, Part
from lizardseg.training.counter.calibration import GROUND_ZOOMS, LOWEST_GATE, Exam, Marks, Tuner, set_exams
from lizardseg.training.counter.looks import build_networks, make_compositor, train_look
from lizardseg.training.engine.checkpoints import SPARE_SHARE
from lizardseg.training.tracking.figures import Sample
from lizardseg.training.tracking.runs import Run

log = logging.getLogger(__name__)
TUNING_SHARE = 0.2  # the most of a time budget that validation may take
PROBE_SHARE = 1 / 3  # of the deciding network's epochs, after which a sweep sees a score
PROBE_MEGAPIXELS, PROBE_COMPOSITES = 10, 150
SCORES = ("precision", "recall", "f1", "count_error", "jaccard", "accuracy")


def window_side(config: Config, corpus: Corpus) -> int:
    """Large enough for nearly every animal. A network that looks again at its own candidates gets its crop size."""
    if config.second_look.window_px or not config.second_look.enabled:
        return config.second_look.window_px or config.data.crop_px
    return int(np.clip(np.ceil(corpus.longest_px / 16) * 16, 80, 320))


class Fitter:
    """Trains in the run's workshop, from where a killed run resumes. `config` gains what a time budget decided."""

    def __init__(
        self,
        corpus: Corpus,
        config: Config,
        make_tuner: Callable[[Config], Tuner],
        encoder: Weights | None,
        init: Model | None,
        run: Run,
    ) -> None:
        self.config = config
        self._corpus, self._encoder, self._init, self._run = corpus, encoder, init, run
        self._make_tuner, self._tuner = make_tuner, make_tuner(config)

    def fit(self) -> Model:
        """Fill the run's folder, all but model.json, and return the tuned model."""
        model, marks = self._fit(self._run.deadline)
        for look, precision in model.precision.items():
            for pattern in (f"{look}.keras", f"{look}.onnx", *[f"{look}-int8.*"] * (precision == "int8")):
                for path in model.folder.glob(pattern):
                    shutil.copyfile(path, self._run.out / path.name)
        tally = pool([case.tally(model.validation["border_px"]) for case in marks.cases])
        self._run.finish(model.config, model.validation, tally)
        return replace(model, folder=self._run.out)

    def _fit(self, deadline: float | None) -> tuple[Model, Marks]:
        """The first fold fits the budget; the rest take its steps."""
        folds, tuned, each = self._corpus.folds, [], []
        for number, (train, valid) in enumerate(folds):
            now, runs = time.monotonic(), len(folds) + (len(folds) > 1)
            until = now + (deadline - now) / runs if deadline and number == 0 else None
            model, generator = self._train(f"fold-{number + 1}", train, valid, until)
            exams = self._exams(valid, self.config)
            model, marks = self._tuner.tune(model, exams, generator)
            tuned.append((model, marks))
            each.append(self._tuner.scores(marks, model))
            self._run.score(each[-1], self._run.fold)
            if number == 0:
                self._run.show(_samples(exams, marks, model.threshold))
            if number + 1 < len(folds):
                names = (*SCORES, "false_per_100_megapixels")
                self._run.checkpoint(number + 1, {n: round(statistics.fmean(s[n] for s in each), 6) for n in names})
        if len(folds) == 1:
            return replace(model, validation=each[0]), marks

        marks = Marks([c for _, m in tuned for c in m.cases], [c for _, m in tuned for c in m.ground], marks.composited)
        refit, generator = self._train("refit", self._corpus.everything, None, None)
        finest = {
            look: max((m.precision[look] for m, _ in tuned), key=["int8", "bf16", "f32"].index)
            for look in model.precision
        }
        gate = float(np.median([m.gate for m, _ in tuned]))
        refit = replace(refit, threshold=self._tuner.threshold(marks), gate=gate, precision=finest)
        self._tuner.compile(refit, generator)
        each = [self._tuner.scores(own, refit) for _, own in tuned]
        values = {name: [scores[name] for scores in each] for name in SCORES}
        spread = {
            name: {"mean": round(float(np.mean(v)), 4), "std": round(float(np.std(v, ddof=1)), 4), "each": v}
            for name, v in values.items()
        }
        return replace(refit, validation={**self._tuner.scores(marks, refit), "folds": spread}), marks

    def _train(self, name: str, train: Part, valid: Part | None, deadline: float | None) -> tuple[Model, Generator]:
        corpus, folder = self._corpus, self._run.workshop / name
        self._run.fold = name
        folder.mkdir(exist_ok=True)
        compositor = make_compositor(train, corpus.cache, self.config)
        generator = Generator(corpus.cache, train.pieces, corpus.classes, self.config.augment, compositor)
        networks = build_networks(self.config, corpus, self._encoder, self._init)
        window_px = window_side(self.config, corpus)
        sides: dict[Look, int] = {"first": self.config.data.crop_px, "second": window_px}
        if deadline and valid:
            deadline -= self._plan_tuning(networks, window_px, valid, deadline - time.monotonic())
        precision: dict[Look, Precision] = dict.fromkeys(networks, "f32")
        facts = (corpus.gsd_m, round(corpus.length_px, 1), window_px, corpus.outlines)
        model, hard = Model(folder, corpus.classes, 0.5, LOWEST_GATE, *facts, precision, {}), generator.rejected
        for look, network in networks.items():
            share = 1 - self.config.second_look.time_share if look == "first" and len(networks) > 1 else 1
            until = deadline and deadline - (1 - share) * (deadline - time.monotonic())
            log.info("Training the %s look%s.", look, f" ({name})" if len(corpus.folds) > 1 else "")
            probed = self._run.trial.judge and valid is corpus.folds[0][1] and look == [*networks][-1]
            self._run.after_epoch = partial(self._probe, model, network, valid, generator) if probed and valid else None
            outcome = train_look(look, network, generator, self.config, sides[look], folder, hard, until)
            hard = np.vstack([hard, outcome.notes[:, :3]])
            if deadline:
                key, stages = "steps" if look == "first" else "second_steps", range(len(self.config.stages))
                self.config = load_config(self.config, {f"stages.{i}.{key}": outcome.steps(i) for i in stages})
        return replace(model, config=self.config.model_dump(mode="json")), generator

    def _exams(self, valid: Part, config: Config) -> list[Exam]:
        config, cache = load_config(config, self._run.trial.shared), self._corpus.cache
        return set_exams(valid, cache, make_compositor(valid, cache, config, for_training=False), config)

    def _probe(
        self, model: Model, network: keras.Model, valid: Part, generator: Generator, student: keras.Model, epochs: int
    ) -> None:
        """Part-way through the last network, score the model for a sweep. Losses would not compare between trials."""
        total = sum(stage.epochs for stage in self.config.stages)
        if epochs != math.ceil(PROBE_SHARE * total) or epochs == total:
            return
        network.set_weights(student.get_weights())
        write_onnx(network, model.graph([*model.precision][-1]))
        quick = {
            "predict.precision": "f32",
            "predict.averaging": "never",
            "validation.max_megapixels": min(self.config.validation.max_megapixels, PROBE_MEGAPIXELS),
            "validation.composites": min(self.config.validation.composites, PROBE_COMPOSITES),
        }
        config = load_config(self.config, quick)
        tuner, model = self._make_tuner(config), replace(model, config=config.model_dump(mode="json"))
        model, marks = tuner.tune(model, self._exams(valid, config), generator)
        self._run.checkpoint(0, tuner.scores(marks, model))

    def _plan_tuning(self, networks: dict[Look, keras.Model], window_px: int, valid: Part, budget: float) -> float:
        """The seconds that tuning will need, after cutting the validation set down to its share of the budget."""
        per_pixel = [_seconds_per_pixel(network) for network in (networks["first"], [*networks.values()][-1])]
        validation, views = self.config.validation, {"never": 1, "close": 3, "always": 8}[self.config.predict.averaging]
        pixels = sum(piece.pixels * (1 + len(GROUND_ZOOMS) * piece.ground) for piece in valid.pieces)
        used = min(validation.max_megapixels * 1e6 / pixels, 1)
        pasted = validation.composites * bool(valid.cutouts)
        animals = used * sum(len(piece.hulls) for piece in valid.pieces) + pasted
        area = used * pixels + pasted * 4.5 * self._corpus.longest_px**2
        windows = 2 * animals + self.config.predict.false_candidates * area / 1e6
        seconds = 2.5 * area * per_pixel[0] + windows * ((1.3 + 0.4 * views) * window_px**2 * per_pixel[1] + 0.002)
        if (kept := TUNING_SHARE * budget / seconds) < 1 and budget > 0:
            fewer = {
                "max_megapixels": max(round(kept * used * pixels / 1e6, 2), 0.5),
                "composites": max(int(kept * validation.composites), 30),
            }
            self.config = load_config(self.config, {f"validation.{key}": value for key, value in fewer.items()})
            seconds *= kept
        return 6 + 1.7 * seconds + SPARE_SHARE * budget


def _seconds_per_pixel(network: keras.Model) -> float:
    pictures = np.zeros((4, 256, 256, 3), np.uint8)
    network.predict_on_batch(pictures)
    began = time.monotonic()
    network.predict_on_batch(pictures)
    return (time.monotonic() - began) / pictures[..., 0].size


def _samples(exams: Sequence[Exam], marks: Marks, threshold: float) -> Iterator[Sample]:
    for exam, case in zip((exam for exam in exams if not exam.empty), marks.cases, strict=True):
        found = [shapely.Polygon(d.outline) for d in case.found if d.score >= threshold]
        if found or case.truth.annotations:
            yield Sample(exam.make()[0].rgb, [note.shape for note in case.truth.annotations], found)
