"""A linear probe on frozen features: the marked animals against unmarked ground, fitted in seconds.

Marks and ground get the same augmentation. Otherwise the probe learns to recognise the augmentation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from lizardseg.config import Augment, Config
from lizardseg.data.generator import Generator
from lizardseg.errors import LabelError
from lizardseg.predict.objects import peaks
from lizardseg.predict.runtime import Network
from lizardseg.training.counter.few_clicks.features import (
    CELL_PX,
    cells_under,
    extract,
    extract_whole,
    load_extractor,
    on_all_cores,
)
from lizardseg.training.counter.few_clicks.finds import non_max_suppressed, on_searched_ground, ranked, unmarked
from lizardseg.training.counter.few_clicks.pseudo_labels import pseudo_labelled
from lizardseg.training.counter.few_clicks.stand_ins import with_stand_ins
from lizardseg.training.counter.few_clicks.tiles import TileSample
from lizardseg.training.engine import backend

VIEW_PX, VIEWS_IN_A_BATCH = 96, 16
INNER_CELLS = np.arange(3, 9)  # of a view's twelve along each axis, those that are far enough from its edges
AUGMENT = Augment(shift=0, shear_deg=0, sharp_share=0.25, motion_blur_share=0)
MOST_VIEWS, LEAST_VIEWS, VIEWS_IN_ALL = 96, 3, 480
GROUND_VIEWS = 400
# The weight of each side in the fit, beside 1 for the animals; and the L2 penalty.
GROUND_WEIGHT, REJECTED_WEIGHT, PENALTY = 4.0, 0.5, 1.0
# Ground that scores above this share of the held-out views is probably animal, up to a share of all ground.
ANIMAL_LIKE_QUANTILE, MOST_ANIMAL_LIKE = 0.25, 0.1
LEAST_RANK = 0.8  # held-out marks outscore at least this share of the ground on average; random places, half of it
FINDS_FLOOR_QUANTILE = 0.9  # of the ground's scores
CENTRING = 0.25  # in lengths: how far from a mark its animal's peak may lie
_View = tuple[np.ndarray, np.ndarray]  # a picture, and which of its cells to take


@dataclass(frozen=True)
class Probe:
    """Features times `kernel`, plus `bias`, give the logit of an animal and then one for each class.

    `held_out` has, for each mark, the first column of a probe fitted without that mark, with its bias last.
    `ground` holds the logits of random ground.
    """

    kernel: np.ndarray
    bias: np.ndarray
    held_out: np.ndarray
    ground: np.ndarray

    @cached_property
    def finds_floor(self) -> float:
        return float(np.quantile(self.ground, FINDS_FLOOR_QUANTILE))


@dataclass(frozen=True)
class Scan:
    """A probe's `finds` on unknown ground with their class numbers, and its `false` ones on searched ground.

    `held_out` has each mark's logit, as a find there would score, by the probe that was fitted without it.
    """

    finds: np.ndarray
    labels: np.ndarray
    false: np.ndarray
    held_out: np.ndarray


def probe_sample(
    sample: TileSample, config: Config, rng: np.random.Generator, stand_in: str | None = None
) -> tuple[Probe, Scan]:
    """Start Keras, fit a probe to a sample's marks and scan its tiles. Raises as `fit_probe` does.

    With `stand_in`, rendered animals of that kind are added to the marks.
    """
    backend.start(config)
    extractor = load_extractor(config.second_look.encoder)
    probe = fit_probe(extractor, with_stand_ins(sample, stand_in, rng) if stand_in else sample, rng)
    return probe, scan(extractor, probe, sample)


def fit_probe(extractor: Network, sample: TileSample, rng: np.random.Generator, effort: float = 1) -> Probe:
    """`effort` scales the views. Raises LabelError if the marks are no more like each other than like the ground."""
    generator, is_animal = pseudo_labelled(sample, AUGMENT), sample.labels >= 0
    views = int(np.clip(effort * VIEWS_IN_ALL // len(sample.marks), LEAST_VIEWS, effort * MOST_VIEWS))
    marks = _features(extractor, partial(_mark_view, generator), sample.marks.repeat(views, axis=0), rng)
    sites = np.array([generator.anywhere(rng) for _ in range(int(effort * GROUND_VIEWS))])
    ground = _features(extractor, partial(_ground_view, generator), sites, rng)
    if len(ground) < GROUND_VIEWS:
        raise LabelError("the imagery has too little unmarked ground to learn from; add more with --images DIR")

    # A floor under the spread keeps features that are nearly always zero from being blown up.
    mean, spread = ground.mean(0), ground.std(0) + 0.3 * ground.std(0).mean() + 1e-6
    marks, ground = ((marks - mean) / spread).reshape(len(is_animal), views, -1), (ground - mean) / spread
    weights, held_out = fit_logistic(marks, is_animal, ground)
    held_logits = np.einsum("mvf,mf->mv", _with_ones(marks), held_out)[is_animal]
    ground_logits = _with_ones(ground) @ weights
    _require_likeness(held_logits, ground_logits)
    animal_like = max(np.quantile(held_logits, ANIMAL_LIKE_QUANTILE), np.quantile(ground_logits, 1 - MOST_ANIMAL_LIKE))
    weights, held_out = fit_logistic(marks, is_animal, ground[ground_logits < animal_like])

    def on_raw_features(rows: np.ndarray) -> np.ndarray:
        slopes = rows[:, :-1] / spread
        return np.column_stack([slopes, rows[:, -1] - slopes @ mean]).astype(np.float32)

    columns = on_raw_features(np.vstack([weights, _class_weights(marks, sample.labels, len(sample.classes))])).T
    return Probe(columns[:-1], columns[-1], on_raw_features(held_out), _with_ones(ground) @ weights)


def _mark_view(generator: Generator, site: np.ndarray, rng: np.random.Generator) -> _View:
    """The mark lies on any of the inner cells: a cell's features show how far it is from the view's edge."""
    side_px = VIEW_PX + len(INNER_CELLS) * CELL_PX
    rgb, chosen = generator.sample_at(rng, site, side_px).rgb, np.zeros((VIEW_PX // CELL_PX,) * 2, bool)
    row, column = rng.choice(INNER_CELLS, 2)
    top, left = side_px // 2 - row * CELL_PX, side_px // 2 - column * CELL_PX
    chosen[row, column] = True
    return rgb[top : top + VIEW_PX, left : left + VIEW_PX], chosen


def _ground_view(generator: Generator, site: np.ndarray, rng: np.random.Generator) -> _View:
    """The inner cells on which nothing is marked."""
    view = generator.sample_at(rng, site, VIEW_PX)
    inner = np.isin(np.arange(VIEW_PX // CELL_PX), INNER_CELLS)
    return view.rgb, np.outer(inner, inner) & (view.kinds[::CELL_PX, ::CELL_PX] == 0)


def _features(
    extractor: Network,
    make_view: Callable[[np.ndarray, np.random.Generator], _View],
    sites: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A row of features for each chosen cell in an augmented view of each site."""

    def batch(job: tuple[np.ndarray, np.random.Generator]) -> np.ndarray:
        some_sites, own_rng = job
        pictures, chosen = zip(*(make_view(site, own_rng) for site in some_sites), strict=True)
        return np.stack(extract(extractor, np.stack(pictures)))[np.stack(chosen)]

    batches = np.split(sites, range(VIEWS_IN_A_BATCH, len(sites), VIEWS_IN_A_BATCH))
    return np.concatenate(on_all_cores(batch, zip(batches, rng.spawn(len(batches)), strict=True)))


def _with_ones(features: np.ndarray) -> np.ndarray:
    return np.concatenate([features, np.ones_like(features[..., :1])], axis=-1)


def fit_logistic(marks: np.ndarray, is_animal: np.ndarray, ground: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression's weights with the bias last, and for each mark those that it would have without it.

    `marks` is (marks, views, features). Leaving a mark out is one Newton step from the full fit.
    """
    count, views, width = marks.shape
    each_rejected = min(REJECTED_WEIGHT / max((~is_animal).sum(), 1), 1 / is_animal.sum())
    mark_weights = np.where(is_animal, 1 / is_animal.sum(), each_rejected).repeat(views) / views
    weight = np.append(mark_weights, np.full(len(ground), GROUND_WEIGHT / len(ground))).astype(np.float32)
    features = np.vstack([marks.reshape(-1, width), ground])
    target = np.append(is_animal.repeat(views), np.zeros(len(ground), bool))
    fitted = LogisticRegression(C=1 / PENALTY, tol=1e-3, max_iter=500).fit(features, target, weight)
    weights = np.append(fitted.coef_, fitted.intercept_).astype(np.float32)

    rows = _with_ones(features)
    probability = expit(rows @ weights)
    gradient, curvature = weight * (probability - target), weight * probability * (1 - probability)
    hessian = (rows.T * curvature) @ rows + np.diag([PENALTY] * width + [1e-6])
    own = rows[: count * views].reshape(count, views, -1)
    moved = own @ np.linalg.inv(hessian)
    # Woodbury's identity takes a mark's own curvature out of the Hessian, in a system as small as its views.
    leverage = curvature[: count * views].reshape(count, views, 1) * (moved @ own.transpose(0, 2, 1))
    pull = np.linalg.solve(np.eye(views) - leverage, gradient[: count * views].reshape(count, views, 1))
    return weights, weights + (pull * moved).sum(1)


def _require_likeness(held_logits: np.ndarray, ground_logits: np.ndarray) -> None:
    rank = np.searchsorted(np.sort(ground_logits), held_logits).mean() / len(ground_logits)
    if rank < LEAST_RANK:
        raise LabelError(
            f"the {len(held_logits)} marks have too little in common: by the others, each outscores only {rank:.0%} of "
            "random ground; see with `lizardseg inspect LABELS --out DIR` that they lie on the middles of animals, "
            "and check the lengths"
        )


def _class_weights(marks: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """A row for each class, with the bias last."""
    weights, animals = np.zeros((classes, marks.shape[-1] + 1)), labels >= 0
    if len(present := np.unique(labels[animals])) > 1:
        fitted = LogisticRegression(C=0.01, max_iter=500)
        fitted.fit(marks[animals].reshape(-1, marks.shape[-1]), labels[animals].repeat(marks.shape[1]))
        # For two classes there is one row: the second's lead over the first.
        weights[present[-len(fitted.coef_) :]] = np.column_stack([fitted.coef_, fitted.intercept_])
    return weights


def scan(extractor: Network, probe: Probe, sample: TileSample, other_sizes: Sequence[float] = ()) -> Scan:
    """Search the tiles for animals of the typical length, and of `other_sizes` times that."""
    held_out, reach = np.zeros(len(sample.marks)), max(round(CENTRING * sample.length_px / CELL_PX), 1)

    def peaks_of(features: np.ndarray, size: float) -> np.ndarray:
        """Rows of x, y, logit, length and class, from the features of a tile that was shrunk by `size`."""
        logits = features @ probe.kernel + probe.bias
        found = peaks(np.ascontiguousarray(logits[..., 0]), probe.finds_floor, 1)
        xy = ((found[:, :2] - 0.5) * CELL_PX + 0.5) * size
        lengths = np.full(len(found), size * sample.length_px)
        return np.column_stack([xy, found[:, 2], lengths, cells_under(logits, found[:, :2])[:, 1:].argmax(-1)])

    def scan_tile(number: int) -> np.ndarray:
        tile = sample.tiles[number]
        features = extract_whole(extractor, tile.pixels.rgb)
        for mark in np.flatnonzero(sample.marks[:, 0] == number):
            column, row = (sample.marks[mark, 1:] // CELL_PX).astype(int) + 1
            around = features[max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach]
            held_out[mark] = (_with_ones(around) @ probe.held_out[mark]).max()
        found = [peaks_of(features, 1)]
        for size in other_sizes:
            resized = cv2.resize(tile.pixels.rgb, None, fx=1 / size, fy=1 / size, interpolation=cv2.INTER_LINEAR)
            found.append(peaks_of(extract_whole(extractor, resized), size))
        return unmarked(tile, non_max_suppressed(np.vstack(found)), sample.length_px)

    rows = ranked(on_all_cores(scan_tile, range(len(sample.tiles))))
    finds, labels, false = rows[:, :-1], rows[:, -1].astype(int), on_searched_ground(sample.tiles, rows)
    return Scan(finds[~false], labels[~false], finds[false], held_out)
