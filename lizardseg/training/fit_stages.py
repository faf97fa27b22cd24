"""`fit_stages`: the rough and subtle schedule, for any Keras model."""

import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Any

import keras
import numpy as np

from lizardseg.config import Config, Settings, Stage, load_config
from lizardseg.data.dataset import CropDataset
from lizardseg.errors import ConfigError
from lizardseg.files import PathLike
from lizardseg.models.losses import LOSSES, mask_loss
from lizardseg.training.engine.checkpoints import deadline_of
from lizardseg.training.engine.stages import Batch, Task, planned_steps, train_stages


def fit_stages(
    network: keras.Model,
    data: Iterable[Batch],
    *,
    validation_data: Any = None,
    loss: Any = None,
    metrics: Any = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    config: Config | PathLike | None = None,
    settings: Settings = (),
    minutes: float | None = None,
    checkpoint: PathLike | None = None,
) -> keras.callbacks.History:
    """Train `network` in place through the config's `stages`, each with its optimizer, rate, dropout and weight decay.

    `data` is from `datasets`, and then each stage also chooses its samples; or it is any iterable of (inputs, targets).
    `loss` and `metrics` are as for `compile`; the default is `mask_loss`, with `centre_loss` for `centres`. With
    `minutes`, the epochs share that time. Training resumes from the file `checkpoint`, which is written after each
    epoch. Raises ConfigError for a bad setting, or if the loss is not finite.
    """
    deadline, chosen = deadline_of(time.monotonic(), minutes), load_config(config, settings)
    source = _Crops(data) if isinstance(data, CropDataset) else _Cycle(data)
    inputs, targets = source.batch(np.random.default_rng(chosen.seed), chosen.stages[0], np.empty(0))
    if not network.built:
        network(keras.tree.map_structure(lambda x: keras.ops.cast(x, "float32"), inputs))
    if loss is None:
        loss = {name: LOSSES[name] for name in targets} if isinstance(targets, dict) else mask_loss
    task = Task(
        name=network.name,
        losses=loss,
        batch=source.batch,
        steps=[planned_steps(stage, stage.steps, source.batches_in_a_copy(stage)) for stage in chosen.stages],
        seed=[chosen.seed],
        mixed_precision=bool(chosen.mixed_precision),
        metrics=metrics,
        validation=validation_data,
    )
    history = keras.callbacks.History()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(checkpoint or Path(folder, "checkpoint.npz"))
        train_stages(network, task, chosen.stages, path, deadline, [*callbacks, history])
    return history


class _Crops:
    """A data set's samples as a stage chooses them, within the data set's own content filter."""

    def __init__(self, data: CropDataset) -> None:
        self._data, self.batches_in_a_copy = data, data.batches_in_a_copy

    def batch(self, rng: np.random.Generator, stage: Stage, _: np.ndarray) -> Batch:
        own = self._data.stage
        least, most = max(stage.min_content, own.min_content), min(stage.max_content, own.max_content)
        return self._data.batch(rng, stage.model_copy(update={"min_content": least, "max_content": most}))


class _Cycle:
    """Any iterable's batches, over and over, to one thread at a time."""

    def __init__(self, data: Iterable[Batch]) -> None:
        self._data, self._lock, self._batches = data, threading.Lock(), self._forever(data)

    @staticmethod
    def _forever(data: Iterable[Batch]) -> Iterator[Batch]:
        while True:
            batch = None
            for batch in data:
                if not isinstance(batch, tuple | list) or len(batch) != 2:
                    raise ConfigError(f"data must give pairs of (inputs, targets), got {type(batch).__name__}")
                yield batch
            if batch is None:
                raise ConfigError("data gave no batch; a generator must be endless")
            if isinstance(data, keras.utils.PyDataset):
                data.on_epoch_end()

    def batches_in_a_copy(self, _: Stage) -> float:
        """0 if that is not known, which leaves a stage its `min_steps`."""
        try:
            return len(self._data) if isinstance(self._data, Sized) else 0
        except TypeError:  # an endless tf.data.Dataset
            return 0

    def batch(self, *_: object) -> Batch:
        with self._lock:
            return next(self._batches)
