"""`datasets`: what `train` learns from, for a training loop of one's own."""

from collections.abc import Sequence
from typing import Any

from lizardseg.config import merged_settings
from lizardseg.data.dataset import CropDataset
from lizardseg.errors import ConfigError
from lizardseg.files import PathLike
from lizardseg.training.counter.looks import held_out_dataset, make_generator, output_strides
from lizardseg.training.counter.options import TrainOptions
from lizardseg.training.counter.preparation import prepare_data


def datasets(
    labels: PathLike | Sequence[PathLike] = (),
    *,
    crop_px: int | None = None,
    batch_size: int | None = None,
    min_content: float | None = None,
    max_content: float | None = None,
    positive_share: float | None = None,
    fold: int = 0,
    seed: int | None = None,
    centres: bool = False,
    workers: int = 1,
    **options: Any,
) -> tuple[CropDataset, CropDataset]:
    """Training and validation `PyDataset`s, read, cached, split and augmented as `train` does it.

    A sample's share of animal pixels lies between `min_content` and `max_content`, and `positive_share` of the samples
    are placed on an animal. `fold` counts from 0 among the `folds`; without those, a fifth of the groups is held out.
    Validation samples are not augmented, and are the same in every epoch. With `centres` the targets are a dict, for
    `unet(centres=True)`. `options` are those of `train` that say what to learn from, `folds`, `config` and `settings`,
    whose last stage gives the defaults. Raises a LizardsegError for bad input.
    """
    if workers < 1:
        raise ConfigError(f"workers must be 1 or more, got {workers}")
    given = {
        "seed": seed,
        "data.crop_px": crop_px,
        "data.batch_size": batch_size,
        "stages.*.min_content": min_content,
        "stages.*.max_content": max_content,
        "stages.*.positive_share": positive_share,
        "second_look.enabled": False,  # or its encoder would be fetched
    }
    settings = merged_settings(options.pop("settings", ()), {key: v for key, v in given.items() if v is not None})
    data = prepare_data(TrainOptions.from_keywords(labels=labels, settings=settings, **options))
    corpus, config = data.corpus, data.config
    if fold not in range(len(corpus.folds)):
        corpus.cache.close()
        raise ConfigError(
            f"fold must be from 0 to {len(corpus.folds) - 1}, got {fold!r}; `folds` is how many there are"
        )
    train, valid = corpus.folds[fold]
    strides = output_strides("first", ["centres", "mask"] if centres else ["mask"], config)
    shape, generator = (config.data.batch_size, config.data.crop_px), make_generator(train, corpus, config)
    return (
        CropDataset(generator, config.stages[-1], shape, strides, config.seed, named=centres, workers=workers),
        held_out_dataset(valid, corpus, config, shape, strides, named=centres, workers=workers),
    )
