"""What looks like the marked animals in one window: a probe is fitted once, and then follows a person's view."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lizardseg.config import Config
from lizardseg.imagery import Window
from lizardseg.predict.runtime import Network
from lizardseg.training.counter.few_clicks.asking import Suggestion, suggestion_from
from lizardseg.training.counter.few_clicks.clicks import read_clicks
from lizardseg.training.counter.few_clicks.features import extract, load_extractor
from lizardseg.training.counter.few_clicks.finds import LOGIT
from lizardseg.training.counter.few_clicks.probe import fit_probe, scan
from lizardseg.training.counter.few_clicks.tiles import TileSample, sample_tiles, tiles_over
from lizardseg.training.counter.options import TrainOptions
from lizardseg.training.engine import backend

MOST_MARKS = 12
# The ground to draw from. Of many files, each tile costs the decoding of a whole photo.
GROUND_MEGAPIXELS, FEW_FILES, MANY_FILES_MEGAPIXELS = 6, 4, 1
EFFORT = 0.2  # of a full probe's, since a person is waiting
WINDOW_MEGAPIXELS = 2.5  # as the networks see them; of a larger window, only the middle is searched
LEAST_LIKENESS = 0.5  # a look-alike outscores this share of the marks, each as scored without it
MOST_IN_A_WINDOW = 60


def warm_up(config: Config) -> Network:
    """Load and compile the encoder, which takes longer than any search. Raises ModelError if it cannot be fetched."""
    backend.start(config)
    extractor = load_extractor(config.second_look.encoder)
    extract(extractor, np.zeros((1, 32, 32, 3), np.uint8))
    return extractor


def _marked_tiles(sample: TileSample) -> TileSample:
    numbers, renumbered = np.unique(sample.marks[:, 0].astype(int), return_inverse=True)
    marks = np.column_stack([renumbered, sample.marks[:, 1:]])
    return replace(sample, tiles=tuple(sample.tiles[number] for number in numbers), marks=marks)


class LookAlikes:
    """`options` are the labels and lengths, as `train` takes them. Raises LabelError if the marks teach nothing."""

    def __init__(self, config: Config, **options: Any) -> None:
        given, rng = TrainOptions.from_keywords(**options), np.random.default_rng(config.seed)
        clicks = read_clicks(given.labelled, given.pasted, config)
        megapixels = GROUND_MEGAPIXELS if len(clicks.imagery) <= FEW_FILES else MANY_FILES_MEGAPIXELS
        self._clicks, self._sample = clicks, sample_tiles(clicks, megapixels, rng, MOST_MARKS)
        self._extractor = warm_up(config)
        self._probe = fit_probe(self._extractor, self._sample, rng, EFFORT)
        held_out = scan(self._extractor, self._probe, _marked_tiles(self._sample)).held_out
        self._least_logit = np.quantile(held_out[self._sample.labels >= 0], LEAST_LIKENESS)

    def within(self, image: Path, window: Window) -> Sequence[Suggestion]:
        """The unmarked look-alikes in a window that lies inside an image, likeliest first."""
        seen_megapixels = window.width * window.height * self._clicks.search_scale**2 / 1e6
        trim = (1 - min(math.sqrt(WINDOW_MEGAPIXELS / seen_megapixels), 1)) / 2
        dx, dy = int(trim * window.width), int(trim * window.height)
        middle = Window(window.x0 + dx, window.y0 + dy, window.x1 - dx, window.y1 - dy)
        sample = replace(self._sample, tiles=tiles_over(self._clicks, image, middle), marks=np.empty((0, 3)))
        found = scan(self._extractor, self._probe, sample)
        alike = np.flatnonzero(found.finds[:, LOGIT] >= self._least_logit)[:MOST_IN_A_WINDOW]
        return [suggestion_from(sample, found, rank) for rank in alike]
