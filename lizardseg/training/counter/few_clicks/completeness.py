"""Noticing that labels are partial, when the user has not said."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from lizardseg.config import load_config
from lizardseg.errors import ConfigError, LabelError
from lizardseg.labels import read_labels
from lizardseg.labels.bodies import measured_length
from lizardseg.models.encoder import ENCODERS, RESNET18, encoder_of, encoder_weights
from lizardseg.training.counter.few_clicks.abundance import by_recall
from lizardseg.training.counter.few_clicks.clicks import gather_clicks
from lizardseg.training.counter.few_clicks.finds import LOGIT
from lizardseg.training.counter.few_clicks.probe import probe_sample
from lizardseg.training.counter.few_clicks.tiles import sample_tiles
from lizardseg.training.counter.options import TrainOptions
from lizardseg.training.counter.preparation import merged_config

log = logging.getLogger(__name__)
CHECKED_MEGAPIXELS, CHECKED_MARKS = 4, 30
MOST_UNMARKED = 0.75  # for each marked animal, by the lowest estimate that the marks allow


def looks_partial(options: TrainOptions, downloading: Callable[[], AbstractContextManager[None]]) -> bool:
    """Whether the labelled images hold many unmarked things that are as like the marked animals as those are.

    This takes a few seconds, and needs the pretrained ResNet-18: a training that would not fetch it is not checked.
    """
    given, config = options.labelled, merged_config(options, {})
    encoder = config.second_look.encoder if config.second_look.enabled and not options.configured.init else None
    images = [image for source in given.sources for image in read_labels(source, given.images, given.bands).images]
    if any(note.suggested and note.kind == "point" for image in images for note in image.annotations):
        return True  # answers say nothing of the ground about them
    # A review states where it is complete.
    images = [image for image in images if image.searched is None]
    if not (encoder and images):
        return False
    is_measured = any(measured_length(note) for image in images for note in image.annotations)
    if config.data.point_length_px and not (config.compose.length_px or is_measured):
        config = load_config(config, {"compose.length_px": [max(config.data.point_length_px, 8)] * 2})
    with downloading():
        if encoder_of(encoder_weights(encoder, ENCODERS) or {}) != RESNET18:
            return False
    rng = np.random.default_rng(config.seed)
    try:
        clicks = gather_clicks(images, given.bands, options.pasted, config)
        sample = sample_tiles(clicks, CHECKED_MEGAPIXELS, rng, CHECKED_MARKS)
        _, found = probe_sample(sample, config, rng)
    except (LabelError, ConfigError):  # too few, or too unlike each other, to tell by
        return False
    unmarked = by_recall(found.finds[:, LOGIT], found.held_out[sample.labels >= 0]).min()
    marked = sum(len(tile.truth.annotations) for tile in sample.tiles)
    log.debug("A sample holds %d marked animals, and at least %.0f unmarked.", marked, unmarked)
    return bool(unmarked > MOST_UNMARKED * marked)
