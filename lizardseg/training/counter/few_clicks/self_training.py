"""Self-training the second look: its own sure finds become its labels, round by round, and its doubts are ignored."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from scipy.spatial import KDTree

from lizardseg.compose.append import Compositor
from lizardseg.config import Config, Stage
from lizardseg.data.generator import Generator
from lizardseg.models.folder import SIZE_UNIT_PX
from lizardseg.models.losses import LOSSES
from lizardseg.models.onnx_graph import write_onnx
from lizardseg.models.probe import CENTRES_STRIDE
from lizardseg.predict.objects import peaks
from lizardseg.predict.runtime import fastest_float, openvino_network
from lizardseg.training.counter.few_clicks.features import cells_under, on_all_cores, padded
from lizardseg.training.counter.few_clicks.finds import SITE, non_max_suppressed, on_searched_ground, ranked, unmarked
from lizardseg.training.counter.few_clicks.probe import Scan
from lizardseg.training.counter.few_clicks.pseudo_labels import pseudo_labelled
from lizardseg.training.counter.few_clicks.tiles import Tile, TileSample
from lizardseg.training.engine.callbacks import Callback
from lizardseg.training.engine.stages import Batch, Outcome, Task, planned_steps, train_stages


@dataclass(frozen=True)
class Round:
    """It begins after the share `start` of the epochs. In multiples of the estimated animals, finds are animals down
    to the rank `sure`, then unknown down to `doubtful`, and then hard negatives down to `HARD_RANK`."""

    start: float
    sure: float
    doubtful: float


# Few are sure at first: a network learns to repeat a wrong label, but makes up for a missing one.
ROUNDS = (Round(0, 0.35, 2.0), Round(0.25, 0.5, 2.0), Round(0.5, 0.65, 1.7), Round(0.75, 0.8, 1.5))
HARD_RANK = 4
MARKED_SHARE = 0.25  # of the samples on a real animal, those on one that a person marked, if they are not more already
REJECTED_WEIGHT = 5  # a place that a person rejected is drawn this many times as often as another hard negative
FINDS_FLOOR = -3.5  # a logit
SHORTEST, LONGEST = 0.5, 3  # in typical lengths, the sizes that a find may be given
FAR_PX = 1e5  # between tiles, so that one tree holds the places of all


@dataclass(frozen=True)
class Labeller:
    """Turns ranked finds into pseudo-labels, given the probe's `scan` and the estimated unmarked `animals`."""

    sample: TileSample
    scan: Scan
    animals: int
    config: Config
    compositor: Compositor | None = None

    def rank(self, multiple: float) -> int:
        return round(multiple * self.animals)

    def generator(self, finds: np.ndarray, sure: float, doubtful: float) -> Generator:
        """`sure` and `doubtful` are as in a `Round`."""
        animals, doubts = finds[: self.rank(sure)], finds[self.rank(sure) : self.rank(doubtful)]
        labels = self._classes(animals)
        return pseudo_labelled(self.sample, self.config.augment, animals, labels, doubts, self.compositor)

    def _classes(self, finds: np.ndarray) -> np.ndarray:
        """The probe's, at its nearest find: the network's own would only echo these."""
        if len(self.sample.classes) == 1 or not len(finds):
            return np.zeros(len(finds), int)
        apart = (FAR_PX, 1, 1)
        _, nearest = KDTree(self.scan.finds[:, SITE] * apart).query(finds[:, SITE] * apart)
        return self.scan.labels[nearest]

    @property
    def known_negatives(self) -> np.ndarray:
        """Sites that a person rejected, and as many of the probe's surest on searched ground as there are marks."""
        return np.vstack([self.sample.marks[self.sample.labels < 0], self.scan.false[: len(self.sample.marks), SITE]])


def network_finds(graph: Path, sample: TileSample) -> np.ndarray:
    """A second look's finds on the unknown ground of all the tiles."""
    network = openvino_network(graph, fastest_float(), "centres")

    def search(tile: Tile) -> np.ndarray:
        (centres,) = network(padded(tile.pixels.rgb)[None])["centres"]
        found = peaks(np.ascontiguousarray(centres[..., 0]), FINDS_FLOOR, CENTRES_STRIDE)
        log_sides = cells_under(centres, found[:, :2] / CENTRES_STRIDE)[:, 1:3]
        lengths = (SIZE_UNIT_PX * np.exp(log_sides.mean(1))).clip(
            SHORTEST * sample.length_px, LONGEST * sample.length_px
        )
        return unmarked(tile, non_max_suppressed(np.column_stack([found, lengths])), sample.length_px)

    finds = ranked(on_all_cores(search, sample.tiles))
    return finds[~on_searched_ground(sample.tiles, finds)]


class _Rounds:
    """Makes the batches of the present round, and begins the next when its epoch comes."""

    def __init__(self, labeller: Labeller, window_px: int, graph: Path) -> None:
        self._labeller, self._graph = labeller, graph
        self._shape = (labeller.config.second_look.batch_size, window_px)
        epochs = sum(stage.epochs for stage in labeller.config.stages)
        self._by_first_epoch = {round(one.start * epochs): one for one in reversed(ROUNDS)}
        self._present: Round | None = None

    def before_epoch(self, _: np.random.Generator, network: keras.Model, epoch: int, finds: np.ndarray) -> np.ndarray:
        """The round's finds. They take the place of a task's hard negatives, so that a checkpoint keeps them."""
        if epoch == 0:
            finds = self._labeller.scan.finds
        elif epoch in self._by_first_epoch:
            write_onnx(network, self._graph)
            finds = network_finds(self._graph, self._labeller.sample)
        finds = finds[: self._labeller.rank(HARD_RANK)]
        due = self._by_first_epoch[max(first for first in self._by_first_epoch if first <= epoch)]
        if due != self._present:
            self._begin(due, finds)
        return finds

    def _begin(self, due: Round, finds: np.ndarray) -> None:
        labeller, sample = self._labeller, self._labeller.sample
        self._present, self._generator = due, labeller.generator(finds, due.sure, due.doubtful)
        marked, animals = sample.marks[sample.labels >= 0], self._generator.animals
        repeats = int(MARKED_SHARE / (1 - MARKED_SHARE) * len(animals) / len(marked))
        self._generator.animals = np.vstack([animals, *[marked] * repeats])
        unlikely = finds[labeller.rank(due.doubtful) :, SITE]
        self._hard_negatives = np.vstack([unlikely, *[labeller.known_negatives] * REJECTED_WEIGHT])

    def batch(self, rng: np.random.Generator, stage: Stage, _: np.ndarray) -> Batch:
        return self._generator.batch(rng, stage, self._shape, {"centres": CENTRES_STRIDE}, self._hard_negatives)


def self_train(
    network: keras.Model,
    labeller: Labeller,
    window_px: int,
    folder: Path,
    deadline: float | None,
    callbacks: Sequence[Callback],
) -> Outcome:
    """Train the second look in place, with its checkpoint in `folder`."""
    config, rounds = labeller.config, _Rounds(labeller, window_px, folder / "second.onnx")
    batches = (labeller.animals + len(labeller.sample.marks)) / config.second_look.batch_size
    task = Task(
        name="second look",
        losses=LOSSES,
        batch=rounds.batch,
        steps=[planned_steps(stage, stage.second_steps or stage.steps, batches) for stage in config.stages],
        seed=(config.seed, 1),
        mixed_precision=bool(config.mixed_precision),
        mine=rounds.before_epoch,
    )
    return train_stages(network, task, config.stages, folder / "second.npz", deadline, callbacks)
