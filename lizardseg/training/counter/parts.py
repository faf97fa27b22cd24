"""The network, the losses and the callbacks of a training: the product's own, or those given to `train`."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras

from lizardseg.config import Config, load_config
from lizardseg.errors import ConfigError, ModelError
from lizardseg.models.folder import Model
from lizardseg.models.losses import LOSSES, Loss, masked_loss
from lizardseg.training.corpus import Corpus, Part
from lizardseg.training.counter.options import OwnParts
from lizardseg.training.counter.own_network import OwnNetwork, adopt_network
from lizardseg.training.engine.backend import load_keras


@dataclass(frozen=True)
class Parts:
    """`first` replaces the config's first look. The `callbacks` get their `val_loss` from what is `held_out`."""

    first: OwnNetwork | None = None
    losses: Mapping[str, Loss] = field(default_factory=lambda: LOSSES)
    callbacks: Sequence[keras.callbacks.Callback] = ()
    held_out: tuple[Part, Corpus] | None = None

    def identity(self) -> tuple[object, ...]:
        """What a killed training must be given again. Starting weights may differ, as a checkpoint replaces them."""
        shapes = self.first and [weights.shape for weights in self.first.starting_weights]
        return shapes, [loss is LOSSES[name] for name, loss in self.losses.items()]


def checked_parts(own: OwnParts, config: Config, corpus: Corpus, parent: Model | None) -> tuple[Parts, Config]:
    """Also gives the config with `model.own` set. Raises a LizardsegError if a part does not suit the data."""
    first = None
    if config.model.own:
        first = adopt_network(_given_network(own, corpus, parent), corpus.classes, corpus.outlines, config.data.crop_px)
        config = load_config(config, {"model.own": "centres" if "centres" in first.network.output else "mask"})
        with tempfile.TemporaryDirectory() as folder:  # to fail now, and not after the training
            first.export(Path(folder, "first.onnx"))
            first.network.save(Path(folder, "first.keras"))
    losses = _losses(own.loss, has_mask=corpus.outlines or config.masks_only)
    return Parts(first, losses, checked_callbacks(own.callbacks)), config


def checked_callbacks(callbacks: Sequence[Any]) -> tuple[keras.callbacks.Callback, ...]:
    for callback in callbacks:
        if not isinstance(callback, keras.callbacks.Callback):
            raise ConfigError(f"callbacks must be keras.callbacks.Callback objects, got {callback!r:.80}")
    return tuple(callbacks)


def _given_network(own: OwnParts, corpus: Corpus, parent: Model | None) -> keras.Model:
    if own.network is not None:
        if parent:
            raise ConfigError("`init` and `network` both give the starting weights; leave out one")
        return own.network
    if not (parent and parent.settings.model.own):
        raise ConfigError("config model.own: this config was made with `train(network=...)`; pass the network again")
    if parent.classes != corpus.classes:
        raise ModelError(f"{parent.folder}: has a network of your own, so --init needs its classes {parent.classes}")
    return load_keras(parent.folder / "first.keras")


def _losses(loss: Any, has_mask: bool) -> Mapping[str, Loss]:
    given = {} if loss is None else dict(loss) if isinstance(loss, Mapping) else {"mask": loss}
    if strange := given.keys() - LOSSES.keys():
        raise ConfigError(f"loss: there is no output {min(strange)!r}; the keys are {', '.join(LOSSES)}")
    if "mask" in given:
        if not has_mask:
            raise ConfigError("loss: boxes and points train no mask here; pass `network` too, or loss={'centres': ...}")
        try:
            given["mask"] = masked_loss(given["mask"])
        except ValueError as error:
            raise ConfigError(f"loss: {error}") from None
    return {**LOSSES, **given}
