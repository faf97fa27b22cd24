"""`train`: a few clicks, labelled images, or photos and empty ground, to a model folder."""

import logging
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from lizardseg.config import Config, Settings, merged_settings
from lizardseg.errors import ConfigError, TrainingError
from lizardseg.files import PathLike
from lizardseg.models.folder import Model
from lizardseg.predict.suitability import require_learned
from lizardseg.training.counter.few_clicks.completeness import looks_partial
from lizardseg.training.counter.few_clicks.preparation import prepare_clicks
from lizardseg.training.counter.options import ConfigOptions, LabelOptions, OwnParts, PasteOptions, TrainOptions
from lizardseg.training.counter.preparation import prepare_data
from lizardseg.training.engine import backend
from lizardseg.training.tracking.runs import Run

if TYPE_CHECKING:
    import keras

log = logging.getLogger(__name__)
OWN_NETWORK_DEFAULTS = {"model.own": "mask", "second_look.enabled": False, "mixed_precision": False}


def train(
    labels: PathLike | Sequence[PathLike] = (),
    out: PathLike | None = None,
    *,
    valid: PathLike | None = None,
    images: PathLike | None = None,
    partial: bool | None = None,
    searched: PathLike | None = None,
    photos: PathLike | None = None,
    animal: str | None = None,
    ground: PathLike | None = None,
    length_px: tuple[float, float] | None = None,
    length_cm: tuple[float, float] | None = None,
    expected_per_ha: float | None = None,
    preset: str | None = None,
    config: Config | PathLike | None = None,
    settings: Settings = (),
    minutes: float | None = None,
    folds: int | None = None,
    gsd_mm: float | None = None,
    encoder: PathLike | None = None,
    init: PathLike | Model | None = None,
    bands: Sequence[int] | None = None,
    comet: str | None = None,
    network: "keras.Model | None" = None,
    loss: Any = None,
    callbacks: "Sequence[keras.callbacks.Callback]" = (),
) -> Model:
    """Train a model into the new folder `out`, or resume one that was killed there. The options are the command's.

    `settings` are the `--set` values, as `key=value` strings or a mapping. `partial` is True for `--partial`, False
    for `--complete`, and None to find out. Raises a LizardsegError for bad input, and a TrainingError, once the
    folder is written, if the model learned nothing.

    `network` takes the place of both looks, and is trained in place. It maps RGB of any size, from 0 to 255, to a
    mask's logits for the classes in sorted order. `loss(masks, logits)` replaces `mask_loss`. Keras's `callbacks` see
    one training for each network.
    """
    if out is None:
        raise ConfigError("give `out`, the folder for the new model")
    run = Run(out, minutes, comet)
    own = OwnParts(network, loss, callbacks or ())
    if network is not None:
        settings = merged_settings(OWN_NETWORK_DEFAULTS, settings)
    options = TrainOptions(
        LabelOptions(labels, valid, images, bands, searched),
        PasteOptions(photos, animal, ground, length_px, length_cm),
        ConfigOptions(preset, init, config, settings, folds, gsd_mm, expected_per_ha, encoder),
    )
    if partial is False and searched:
        raise ConfigError("--searched says that the labels are complete only in places; leave out --complete")
    if partial is None and not searched and looks_partial(options, run.unclocked):
        log.warning("Many animals seem to be unmarked, so this trains as with --partial. If none is, pass --complete.")
        partial = True
    model = (_train_from_clicks if partial or searched else _train_from_labels)(options, own, run)
    require_learned(model, TrainingError)
    return model


def _train_from_labels(options: TrainOptions, own: OwnParts, run: Run) -> Model:
    data = prepare_data(options, downloading=run.unclocked)
    with closing(data.corpus.cache):
        backend.start(data.config)
        from lizardseg.training.counter.fitting import fit
        from lizardseg.training.counter.parts import checked_parts

        parts, config = checked_parts(own, data.config, data.corpus, data.parent)
        with run.working(config, *data.identity(), parts.identity()) as started:
            return fit(data, started, run, parts=parts)


def _train_from_clicks(options: TrainOptions, own: OwnParts, run: Run) -> Model:
    if own.network is not None or own.loss is not None:
        raise ConfigError("`network` and `loss` need complete labels; leave them out, or pass partial=False")
    data = prepare_clicks(options, downloading=run.unclocked)
    with run.working(data.config, data.sample.digest()) as started:
        from lizardseg.training.counter.few_clicks.fitting import fit
        from lizardseg.training.counter.parts import checked_callbacks

        return fit(data, started, run, checked_callbacks(own.callbacks))
