"""Choosing a trained model's gate, precision and threshold on held-out data, through the search that counts."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import cv2
import numpy as np
from tqdm import tqdm

from lizardseg.compose.append import Compositor
from lizardseg.config import Config
from lizardseg.data.augment import recompress
from lizardseg.data.cache import Cache
from lizardseg.data.generator import Generator
from lizardseg.data.pieces import Piece
from lizardseg.errors import ConfigError
from lizardseg.imagery import Pixels
from lizardseg.labels import Annotation, LabelledImage
from lizardseg.labels.parsing.shapes import from_mask
from lizardseg.metrics.scores import Tally, best_threshold, false_rate, object_scores, pool
from lizardseg.models.folder import Model
from lizardseg.predict.cascade import Searcher
from lizardseg.predict.evaluation import Case, score_cases
from lizardseg.predict.objects import logit, sigmoid
from lizardseg.predict.quantization import quantize
from lizardseg.predict.runtime import cores, cpu_precisions
from lizardseg.training.corpus import Part

T = TypeVar("T")
LOWEST_GATE, HIGHEST_GATE = 0.04, 0.4
ALLOWED_LOSS = 0.06  # for coarser arithmetic, of what F1 lacks of 1; or 1.5 animals' worth where there are few
DEFAULT_PER_100_MEGAPIXELS = 100.0  # generous: a review can reject a false detection, but never sees a miss
GROUND_ZOOMS = (0.8, 1.25)
RENDERED_LEAD = 0.6  # logits by which a network that saw only rendered animals scores them above real ones


@dataclass(frozen=True)
class Exam:
    """One held-out picture, made on demand so that memory does not grow with their number."""

    make: Callable[[], tuple[Pixels, LabelledImage]]
    empty: bool = False
    composited: bool = False


@dataclass(frozen=True)
class Marks:
    """The cases of one search of the exams: those with animals, and those of ground known to be empty."""

    cases: list[Case]
    ground: list[Case]
    composited: bool


def expected_density(config: Config, gsd_m: float | None, sparse: bool) -> float | None:
    """Animals a megapixel in the survey to come; None takes the validation set's own density."""
    validation = config.validation
    if validation.expected_per_ha:
        if not gsd_m:
            raise ConfigError("--expected-per-ha needs a ground resolution: pass --gsd-mm, or use georeferenced images")
        return validation.expected_per_ha * gsd_m**2 * 100
    per_100 = validation.expected_per_100_megapixels or (DEFAULT_PER_100_MEGAPIXELS if sparse else None)
    return per_100 and per_100 / 100


def set_exams(part: Part, cache: Cache, compositor: Compositor | None, config: Config) -> list[Exam]:
    """Held-out pieces as they are; and for ground, also at other scales and with held-out cut-outs pasted on."""
    rng = np.random.default_rng(config.seed)
    room, exams = config.validation.max_megapixels * 1e6, list[Exam]()
    mixed = [part.pieces[i] for i in rng.permutation(len(part.pieces))]
    # However little room there is, the exams hold an animal and some ground.
    mixed.insert(0, mixed.pop(next((i for i, piece in enumerate(mixed) if len(piece.hulls)), 0)))
    for piece in mixed:
        if room > 0 or (piece.ground and not any(exam.empty for exam in exams)):
            zooms = (1, *GROUND_ZOOMS) if piece.ground else (1,)
            exams += [Exam(partial(_plain, cache, piece, zoom), empty=piece.ground) for zoom in zooms]
            room -= piece.pixels * len(zooms)
    if compositor:
        ground, left = [piece for piece in mixed if piece.ground], config.validation.composites
        while left > 0:
            piece = ground[len(exams) % len(ground)]
            cell = 1.5 * compositor.lengths(0)[1]
            columns, rows = (max(int(side / cell), 1) for side in (piece.truth.width, piece.truth.height))
            grid = (np.mgrid[:columns, :rows].reshape(2, -1).T + 0.5) * (
                piece.truth.width / columns,
                piece.truth.height / rows,
            )
            places = rng.permutation(grid + rng.uniform(-0.1, 0.1, grid.shape) * cell)[: 2 * min(left, 30)]
            exams.append(
                Exam(partial(_pasted, cache, piece, compositor, places, int(rng.integers(2**31))), composited=True)
            )
            left -= len(places[::2])
    return exams


def _plain(cache: Cache, piece: Piece, zoom: float) -> tuple[Pixels, LabelledImage]:
    rgb, valid = pixels = cache.pixels(piece)
    if zoom == 1:
        return pixels, piece.truth
    size = (round(piece.truth.height * zoom), round(piece.truth.width * zoom))
    rgb = cv2.resize(cv2.transpose(rgb), size, interpolation=cv2.INTER_CUBIC)
    valid = None if valid is None else cv2.resize(valid.T.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST) > 0
    return Pixels(rgb, valid), LabelledImage(piece.truth.path, *size)


def _pasted(
    cache: Cache, piece: Piece, compositor: Compositor, places: np.ndarray, seed: int
) -> tuple[Pixels, LabelledImage]:
    rng, (rgb, valid) = np.random.default_rng(seed), cache.pixels(piece)
    places = (
        places
        if valid is None
        else places[valid[tuple(places.astype(int).clip(0, np.array(valid.shape[::-1]) - 1).T[::-1])]]
    )
    scene = compositor.compose(rng, rgb, places[::2].tolist(), places[1::2].tolist())
    notes = []
    for number, animal in enumerate(scene.animals, 1):
        (x0, y0), (x1, y1) = animal.hull.min(0).astype(int).clip(0), animal.hull.max(0).astype(int) + 1
        if mark := from_mask(animal.label, scene.instances[y0:y1, x0:x1] == number, (x0, y0)):
            notes.append(Annotation(animal.label, "outline", mark.shape))
    return Pixels(recompress(rng, scene.rgb), valid), replace(piece.truth, annotations=tuple(notes))


def _each(exams: Sequence[Exam], job: Callable[[Pixels, LabelledImage], T], doing: str) -> list[T]:
    with ThreadPoolExecutor(cores()) as threads:
        return list(
            tqdm(threads.map(lambda exam: job(*exam.make()), exams), doing, len(exams), leave=False, disable=None)
        )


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


class Tuner:
    """Tunes models of one training run. `density` is from `expected_density`. `rendered`: no animal in it is real."""

    def __init__(self, config: Config, length_px: float, density: float | None, rendered: bool = False) -> None:
        self._config, self._density, self._rendered = config, density, rendered
        self._border = length_px / 2 if config.validation.border_px is None else config.validation.border_px

    def tune(self, model: Model, exams: Sequence[Exam], generator: Generator) -> tuple[Model, Marks]:
        """The model with its gate, precision and threshold, and the marks that it got with them."""
        model = replace(model, gate=self._gate(model, exams))
        # The threshold decides which candidates are averaged, so it stays as it is while precisions are compared.
        marks = self._sit(model, exams, "validating")
        reference = self._plain_f1(marks)
        animals = sum(len(case.truth.annotations) for case in marks.cases)
        least = reference - max(ALLOWED_LOSS * (1 - reference), min(1.5 / max(animals, 1), 0.02))
        for precision in self._trials(model):
            trial = replace(model, precision=precision)
            self.compile(trial, generator)
            tried = self._sit(trial, exams, "trying " + "/".join(precision.values()))
            if self._plain_f1(tried) >= least:
                model, marks = trial, tried
                break
        marks = self._sit(replace(model, threshold=self.threshold(marks)), exams, "choosing the threshold")
        return replace(model, threshold=self.threshold(marks)), marks

    def _trials(self, model: Model) -> list[dict[Any, Any]]:
        """Precisions to try, fastest first. The first look does most of the work, so it keeps int8 longest."""
        order = ["int8", "bf16", "f32"]
        offered = [p for p in order[order.index(self._config.predict.precision) :] if p in cpu_precisions()]
        pairs = [
            (p, q)
            for i, p in enumerate(offered[:-1])
            for q in offered[i : i + 1 + (p == "int8" and len(model.precision) > 1)]
        ]
        return [dict(zip(model.precision, pair, strict=False)) for pair in pairs]

    def compile(self, model: Model, generator: Generator) -> None:
        """Write the int8 graphs that the model's precision calls for, calibrated on training samples."""
        for look, precision in model.precision.items():
            if precision == "int8" and not model.graph(look, True).exists():
                rng, stage = np.random.default_rng(self._config.seed), self._config.stages[-1]
                side = model.window_px if look == "second" else self._config.data.crop_px
                samples = [generator.sample(rng, stage, side).rgb for _ in range(128)]
                quantize(model.graph(look), model.graph(look, True), np.split(np.stack(samples), 4))

    def _gate(self, model: Model, exams: Sequence[Exam]) -> float:
        """As low as it can be while the first look passes on no more than the allowed false candidates."""
        searcher = Searcher(replace(model, gate=LOWEST_GATE), device="CPU")
        plain = [exam for exam in exams if not exam.composited]
        found = _each(plain, lambda pixels, truth: (searcher.candidates(pixels)[:, 2], truth), "choosing the gate")
        rate = self._config.predict.false_candidates / 1e6
        # An animal brings its own candidate, and may bring others about it.
        return usual_gate([(logits, rate * t.width * t.height + 3 * len(t.annotations)) for logits, t in found])

    def _sit(self, model: Model, exams: Sequence[Exam], doing: str) -> Marks:
        searcher = Searcher(model, device="CPU")
        searcher.floor = min(searcher.floor, 0.15)
        cases = _each(
            exams, lambda pixels, truth: Case(truth, searcher.search(pixels).detections, model.length_px), doing
        )
        animals, ground = (
            [c for c, e in zip(cases, exams, strict=True) if e.empty == empty] for empty in (False, True)
        )
        return Marks(animals, ground, any(exam.composited for exam in exams))

    def _empty(self, marks: Marks) -> Tally:
        """Without the borders, where the mirror makes symmetrical shapes that the inside of a mosaic does not have."""
        return pool(
            [replace(c.tally(self._border), megapixels=c.scored(self._border).area / 1e6) for c in marks.ground]
        )

    def _plain_f1(self, marks: Marks) -> float:
        """The best F1 on the exams as they are. One at a survey's density hangs on too few detections to compare by."""
        return best_threshold(pool([case.tally(self._border) for case in (*marks.cases, *marks.ground)]))[1]

    def threshold(self, marks: Marks) -> float:
        ground = self._empty(marks) if marks.ground else None
        tally = pool([case.tally(self._border) for case in marks.cases])
        if self._rendered:
            tally = replace(tally, hits=sigmoid(np.array([logit(hit) for hit in tally.hits]) - RENDERED_LEAD))
        return best_threshold(tally, ground, self._density)[0]

    def scores(self, marks: Marks, model: Model) -> dict[str, Any]:
        """The validation scores to save. Where there is empty ground, the false detections per area are its own."""
        scores = score_cases(marks.cases, model.classes, model.threshold, self._border)
        scores |= {"composited": marks.composited, "border_px": round(self._border, 1)}
        if marks.ground:
            ground = self._empty(marks)
            scores |= {
                "false_per_100_megapixels": object_scores(ground, model.threshold)["false_per_100_megapixels"],
                "extrapolated_false_per_100_megapixels": round(
                    100 * false_rate(ground, np.array([model.threshold])).item(), 2
                ),
                "empty_megapixels": round(ground.megapixels, 1),
            }
        worse = max(scores["false_per_100_megapixels"], scores.get("extrapolated_false_per_100_megapixels", 0))
        per_ha = model.gsd_m and round(worse / (model.gsd_m**2 * 1e4), 1)
        return scores | {"false_per_ha": per_ha, "expected_per_100_megapixels": self._density and 100 * self._density}
