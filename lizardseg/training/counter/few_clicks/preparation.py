"""From the options of `train --partial` to a checked sample of the imagery. Keras is not imported."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from lizardseg.config import Config
from lizardseg.errors import ConfigError
from lizardseg.models.encoder import Weights, encoder_weights
from lizardseg.training.corpus import gsd_by_height
from lizardseg.training.counter.few_clicks.clicks import Clicks, read_clicks
from lizardseg.training.counter.few_clicks.tiles import TileSample, sample_tiles
from lizardseg.training.counter.options import TrainOptions
from lizardseg.training.counter.preparation import merged_config

# These replace the config's defaults. One stage, since pseudo-labels change as it goes; and a first look that only
# proposes, since it knows no more than the second look taught it.
DEFAULTS: dict[str, Any] = {
    "stages": [
        {"name": "self-training", "weight_decay": 0.01, "epochs": 12, "repeats": 1, "min_steps": 2400},
    ],
    "second_look": {"time_share": 0.72},
    "data": {"crop_px": 128},
    "predict": {"first_weight": 0, "false_candidates": 15},
}


@dataclass(frozen=True)
class FewClicksData:
    """All that fitting a counter to partial labels needs."""

    clicks: Clicks
    sample: TileSample
    config: Config
    encoder: Weights
    gsd_by_height: bool


def prepare_clicks(options: TrainOptions, downloading: Callable[[], AbstractContextManager[None]]) -> FewClicksData:
    """Raises a LizardsegError for bad input. The encoder is fetched within `downloading()`."""
    if not options.labelled.sources:
        raise ConfigError("--partial and --searched need LABELS: a few marked animals")
    config = merged_config(options, DEFAULTS)
    if unusable := _unusable_option(options, config):
        raise ConfigError(f"partial labels cannot be trained with {unusable}")
    clicks = read_clicks(options.labelled, options.pasted, config)
    sample = sample_tiles(clicks, config.few_clicks.megapixels, np.random.default_rng(config.seed))
    with downloading():
        encoder = encoder_weights(config.second_look.encoder)
    assert encoder
    by_height = bool(clicks.gsd_m) and gsd_by_height(clicks.marked, config, None)
    return FewClicksData(clicks, sample, config, encoder, by_height)


def _unusable_option(options: TrainOptions, config: Config) -> str | None:
    """The first option that needs complete labels or another network, with what to do instead."""
    validation = config.validation
    remedies = {
        "--valid; score the model afterwards with `lizardseg evaluate`": options.labelled.valid,
        "--folds; leave it out": config.folds > 1,
        "--photos or --animal; leave them out": options.pasted.has_animals,
        "--init; train a new model from the clicks and answers together": options.configured.init,
        "--expected-per-ha; leave it out, as the density is estimated from the imagery": (
            validation.expected_per_ha or validation.expected_per_100_megapixels
        ),
        "--preset paper or without a second look; use the default": (
            config.preset == "paper" or not config.second_look.enabled
        ),
        "--encoder none, as its features are what carries over; leave it out": not config.second_look.encoder,
    }
    return next((remedy for remedy, given in remedies.items() if given), None)
