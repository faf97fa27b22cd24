"""Self-training the second look: its own sure finds become its labels, round by round, and its doubts are ignored."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from scipy.spatial import KDTree

from lizardseg.config import Config, Stage
from lizardseg.data.generator import NO_SITES, Generator
from lizardseg.models.losses import LOSSES
from lizardseg.models.onnx_graph import write_onnx
from lizardseg.predict.runtime import fastest_float, openvino_network
from lizardseg.training.counter.few_clicks.features import on_all_cores, padded
from lizardseg.training.counter.few_clicks.finds import on_searched_ground, ranked, tile_peaks, unmarked
from lizardseg.training.counter.few_clicks.probe import Scan
from lizardseg.training.counter.few_clicks.pseudo_labels import pseudo_labelled
from lizardseg.training.counter.few_clicks.tiles import Tile, TileSample
from lizardseg.training.engine.callbacks import EpochCallback
from lizardseg.training.engine.stages import Batch, Outcome, Task, planned_steps, train_stages

STRIDE_PX = 4
FINDS_FLOOR = -3.5  # a logit
RELABEL_AFTER = (0.25, 0.5, 0.75)  # shares of the epochs
# By round, in multiples of the estimated animals: the ranks down to which finds are sure, and then doubtful.
SURE, DOUBTFUL = (0.35, 0.5, 0.6, 0.7), (2.0, 2.0, 1.7, 1.5)
MARKED_SHARE = 0.25  # of the samples on an animal, those on one that a person marked, if they are not more already
FAR_PX = 1e5  # between tiles, so that one tree holds the places of all


@dataclass(frozen=True)
class Labeller:
    """Turns ranked finds into pseudo-labels, given the probe's scan and the estimated unmarked `animals`."""

    sample: TileSample
    scan: Scan
    animals: int
    config: Config

    def generator(self, finds: np.ndarray, sure_share: float, doubtful_share: float) -> Generator:
        sure, doubtful = (round(share * self.animals) for share in (sure_share, doubtful_share))
        finds = finds[~on_searched_ground(self.sample.tiles, finds)]
        labels = self._classes(finds[:sure])
        return pseudo_labelled(self.sample, self.config.augment, finds[:sure], finds[sure:doubtful], labels)

    def _classes(self, finds: np.ndarray) -> np.ndarray:
        """The probe's, at its nearest find: the network's own would only echo these."""
        if len(self.sample.classes) == 1 or not len(finds):
            return np.zeros(len(finds), int)
        apart = (FAR_PX, 1, 1)
        _, nearest = KDTree(self.scan.finds[:, :3] * apart).query(finds[:, :3] * apart)
        return self.scan.labels[nearest]

    @property
    def known_negatives(self) -> np.ndarray:
        """Sites that a person rejected, and as many of the probe's surest on searched ground as there are marks."""
        return np.vstack([self.sample.marks[self.sample.labels < 0], self.scan.false[: len(self.sample.marks), :3]])


def network_finds(graph: Path, sample: TileSample) -> np.ndarray:
    """A second look's finds in one pass over all the tiles."""
    network = openvino_network(graph, fastest_float(), "centres")

    def search(tile: Tile) -> np.ndarray:
        logits = np.ascontiguousarray(network(padded(tile.pixels.rgb)[None])["centres"][0, ..., 0])
        return unmarked(tile, tile_peaks(logits, FINDS_FLOOR, STRIDE_PX, sample.length_px), sample.length_px)

    return ranked(on_all_cores(search, sample.tiles))


def self_train(
    network: keras.Model,
    labeller: Labeller,
    window_px: int,
    folder: Path,
    deadline: float | None,
    callbacks: Sequence[EpochCallback],
) -> Outcome:
    """Train in place. The finds of the round take the place of hard negatives, so a checkpoint keeps them."""
    config, sample = labeller.config, labeller.sample
    epochs = sum(stage.epochs for stage in config.stages)
    relabel_at = [round(share * epochs) for share in RELABEL_AFTER]
    marked, negatives = sample.marks[sample.labels >= 0], np.vstack([NO_SITES, labeller.known_negatives])
    generators: dict[int, Generator] = {}  # only the present round's

    def relabel(rng: np.random.Generator, training_copy: keras.Model, epoch: int, finds: np.ndarray) -> np.ndarray:
        if epoch == 0:
            finds = labeller.scan.finds
        elif epoch in relabel_at:
            write_onnx(training_copy, folder / "second.onnx")
            finds = network_finds(folder / "second.onnx", sample)
        number = sum(0 < first <= epoch for first in relabel_at)
        if number not in generators:
            generators.clear()
            generators[number] = generator = labeller.generator(finds, SURE[number], DOUBTFUL[number])
            repeats = int(MARKED_SHARE / (1 - MARKED_SHARE) * len(generator.animals) / len(marked))
            generator.animals = np.vstack([generator.animals, *[marked] * repeats])
        return finds[: round(DOUBTFUL[0] * labeller.animals) + len(labeller.scan.false)]

    def batch(rng: np.random.Generator, stage: Stage, _: np.ndarray) -> Batch:
        (generator,) = generators.values()
        # A few rejected places must not fill the batches.
        hard = negatives if rng.random() < len(negatives) / 100 else NO_SITES
        return generator.batch(rng, stage, (config.second_look.batch_size, window_px), {"centres": STRIDE_PX}, hard)

    batches = (labeller.animals + len(marked)) / config.second_look.batch_size
    task = Task(
        name="second look",
        losses=LOSSES,
        batch=batch,
        steps=[planned_steps(stage, stage.second_steps or stage.steps, batches) for stage in config.stages],
        seed=(config.seed, 1),
        mixed_precision=bool(config.mixed_precision),
        mine=relabel,
    )
    return train_stages(network, task, config.stages, folder / "second.npz", deadline, callbacks)
