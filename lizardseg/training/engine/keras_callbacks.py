"""Keras's callbacks, told of a staged training as `keras.Model.fit` would tell them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from lizardseg.training.engine.trainer import Trainer


class KerasCallbacks:
    """Their `model` is the network, with the trainer's optimizer. Epochs count from 0 over all the stages.

    A learning rate that they set before an epoch holds for it. A change after one scales all the later rates.
    `validation` is data for `keras.Model.evaluate`, which gives their logs its `val_` entries.
    """

    def __init__(
        self, callbacks: Sequence[keras.callbacks.Callback], trainer: Trainer, epochs: int, validation: Any = None
    ) -> None:
        self._trainer, self._validation = trainer, validation if callbacks else None
        self._list = keras.callbacks.CallbackList(
            list(callbacks), model=trainer.network, epochs=epochs, steps=None, verbose=0
        )
        self._rate_scale, self._logs = 1.0, dict[str, float]()

    @contextmanager
    def training(self) -> Iterator[None]:
        network = self._trainer.network
        own_optimizer = getattr(network, "optimizer", None)
        network.optimizer, network.stop_training = self._trainer.optimizer, False
        try:
            self._list.on_train_begin()
            yield
            self._list.on_train_end(self._logs)
            self._trainer.adopt()
        finally:
            network.optimizer = own_optimizer

    @property
    def stopped(self) -> bool:
        return bool(self._trainer.network.stop_training)

    def begin_epoch(self, epoch: int, planned_rate: float) -> float:
        """The epoch's learning rate."""
        rate = self._trainer.optimizer.learning_rate = planned_rate * self._rate_scale
        self._list.on_epoch_begin(epoch)
        return self._changed(rate)

    def begin_step(self, step: int) -> None:
        self._list.on_train_batch_begin(step)

    def end_step(self, step: int, logs: dict[str, float]) -> None:
        self._list.on_train_batch_end(step, dict(logs))

    def end_epoch(self, epoch: int, rate: float, logs: dict[str, float]) -> None:
        self._logs = {**logs, "learning_rate": rate}
        if self._validation is not None:
            scores = self._trainer.compiled.evaluate(self._validation, verbose=0, return_dict=True)
            self._logs |= {f"val_{name}": value for name, value in scores.items()}
        self._trainer.optimizer.learning_rate = rate  # it may still be warming up
        self._list.on_epoch_end(epoch, self._logs)
        self._rate_scale *= self._changed(rate) / rate if rate else 1
        self._trainer.adopt()

    def _changed(self, rate: float) -> float:
        """The optimizer's rate, which was set to `rate` and has only 32 bits."""
        present = keras.ops.convert_to_numpy(self._trainer.optimizer.learning_rate)
        return rate if present == np.float32(rate) else float(present)
