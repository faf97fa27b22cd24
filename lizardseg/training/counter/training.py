"""`train`: a few clicks, labelled images, or photos and empty ground, to a model folder."""

import logging
from collections.abc import Sequence
from contextlib import closing

from lizardseg.config import Config, Settings
from lizardseg.errors import ConfigError, TrainingError
from lizardseg.files import PathLike
from lizardseg.models.folder import Model
from lizardseg.predict.suitability import require_learned
from lizardseg.training.counter.few_clicks.completeness import looks_partial
from lizardseg.training.counter.few_clicks.preparation import prepare_clicks
from lizardseg.training.counter.options import ConfigOptions, LabelOptions, PasteOptions, TrainOptions
from lizardseg.training.counter.preparation import prepare_data
from lizardseg.training.tracking.runs import Run

log = logging.getLogger(__name__)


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
) -> Model:
    """Train a model into the new folder `out`, or resume one that was killed there. The options are the command's.

    `settings` are the `--set` values, as `key=value` strings or a mapping. `partial` is True for `--partial`, False
    for `--complete`, and None to find out. Raises a LizardsegError for bad input, and a TrainingError, once the
    folder is written, if the model learned nothing.
    """
    if out is None:
        raise ConfigError("give `out`, the folder for the new model")
    run = Run(out, minutes, comet)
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
    model = _train_from_clicks(options, run) if partial or searched else _train_from_labels(options, run)
    require_learned(model, TrainingError)
    return model


def _train_from_labels(options: TrainOptions, run: Run) -> Model:
    data = prepare_data(options, downloading=run.unclocked)
    with closing(data.corpus.cache), run.working(data.config, *data.identity()) as started:
        from lizardseg.training.counter.fitting import fit

        return fit(data, started, run)


def _train_from_clicks(options: TrainOptions, run: Run) -> Model:
    data = prepare_clicks(options, downloading=run.unclocked)
    with run.working(data.config, data.sample.digest()) as started:
        from lizardseg.training.counter.few_clicks.fitting import fit

        return fit(data, started, run)
