"""From the options of `train --partial` to a checked sample of the imagery, and what the probe finds in it."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lizardseg.config import Config
from lizardseg.errors import ConfigError
from lizardseg.models.encoder import Weights, encoder_weights
from lizardseg.training.corpus import gsd_by_height
from lizardseg.training.counter.few_clicks.abundance import Abundance, estimate_abundance
from lizardseg.training.counter.few_clicks.clicks import Clicks, read_clicks
from lizardseg.training.counter.few_clicks.probe import Probe, Scan, probe_sample
from lizardseg.training.counter.few_clicks.thinning import thinned
from lizardseg.training.counter.few_clicks.tiles import TileSample, sample_tiles
from lizardseg.training.counter.options import TrainOptions
from lizardseg.training.counter.preparation import merged_config
from lizardseg.training.engine import backend

log = logging.getLogger(__name__)

# These replace the config's defaults. One stage, since pseudo-labels change as it goes. Stronger augmentation and
# pastes, since sure finds are the easy animals. No clutter, which can look like an animal without a telling outline.
# And a first look that only proposes, since it knows no more than the second look taught it.
DEFAULTS: dict[str, Any] = {
    "stages": [
        {"name": "self-training", "weight_decay": 0.01, "epochs": 12, "repeats": 1, "min_steps": 2400},
    ],
    "second_look": {"time_share": 0.72},
    "augment": {"zoom": 0.3, "colour_cast": 0.15, "brightness": 0.4},
    "compose": {"clutter": 0, "crowd_share": 0.5, "tone_match": 0.8, "shadow": 0.6},
    "data": {"crop_px": 128},
    "predict": {"first_weight": 0, "false_candidates": 15},
}


@dataclass(frozen=True)
class FewClicksData:
    """All that fitting a counter to partial labels needs. `probing_s`: how long the probe and its scan took."""

    clicks: Clicks
    sample: TileSample
    config: Config
    encoder: Weights
    gsd_by_height: bool
    probe: Probe
    scan: Scan
    abundance: Abundance
    probing_s: float

    @property
    def is_self_trained(self) -> bool:
        """Whether there are enough animals to train a network on. From fewer, the probe carries over better."""
        return (
            int((self.sample.labels >= 0).sum()) + self.abundance.animals >= self.config.few_clicks.self_training_from
        )


def prepare_clicks(options: TrainOptions, downloading: Callable[[], AbstractContextManager[None]]) -> FewClicksData:
    """Raises a LizardsegError for bad input. The encoder is fetched within `downloading()`."""
    if not options.labelled.sources:
        raise ConfigError("--partial and --searched need LABELS: a few marked animals")
    config = merged_config(options, DEFAULTS)
    if unusable := _unusable_option(options, config):
        raise ConfigError(f"--partial cannot be used with {unusable}")
    clicks = read_clicks(options.labelled, options.pasted, config)
    rng = np.random.default_rng(config.seed)
    sample = sample_tiles(clicks, config.few_clicks.megapixels, rng)
    with downloading():
        encoder = encoder_weights(config.second_look.encoder)
    assert encoder
    log.info("Looking for animals like the marked ones.")
    backend.start(config)  # now, so that its time is not counted as the probe's
    began = time.monotonic()
    probe, found = probe_sample(sample, config, rng)
    probing_s, abundance = time.monotonic() - began, estimate_abundance(found, sample)
    sample, found, animals = thinned(sample, found, abundance.animals, rng)
    abundance = replace(abundance, animals=animals)
    log.info("About %d more seem to be in a sample of the imagery.", animals)
    by_height = bool(clicks.gsd_m) and gsd_by_height(clicks.marked, config, None)
    return FewClicksData(clicks, sample, config, encoder, by_height, probe, found, abundance, probing_s)


def _unusable_option(options: TrainOptions, config: Config) -> str | None:
    """The first option that needs complete labels or another network, with what to do instead."""
    validation = config.validation
    remedies = {
        "--valid; score the model afterwards with `lizardseg evaluate`": options.labelled.valid,
        "--photos or --animal; leave them out": options.pasted.has_animals,
        "--init; train a new model from the clicks and answers together": options.configured.init,
        "--expected-per-ha; leave it out, as the density is estimated from the imagery": (
            validation.expected_per_ha or validation.expected_per_100_megapixels
        ),
        "--preset paper or without a second look; use the default": (
            config.preset == "paper" or not config.second_look.enabled
        ),
        "--folds; leave it out": config.folds > 1,
        "--encoder none, as its features are what carries over; leave it out": not config.second_look.encoder,
    }
    return next((remedy for remedy, given in remedies.items() if given), None)
