"""A network compiled for training, once for all its stages, and without changing the network's own settings."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from lizardseg.config import Stage
from lizardseg.models.dropout import StagedDropout, noise_shape_of
from lizardseg.training.engine.optimizers import StagedOptimizer


class _Wrapper(keras.Model):
    """What is compiled in place of a subclassed model, which cannot be cloned."""

    def __init__(self, network: keras.Model) -> None:
        super().__init__(name=network.name)
        self.network, self.built = network, True

    def call(self, inputs: Any, training: bool = False) -> Any:
        return self.network(inputs, training=training)


def has_graph(network: keras.Model) -> bool:
    """Whether a model is functional or sequential, and not a subclass with a `call` of its own."""
    return isinstance(network, keras.Function) or type(network) is keras.Sequential


class Trainer:
    """Trains a built network through `compiled`, a twin that has the stage's dropout.

    The twin shares the network's layers, unless they are to compute in bfloat16: then `publish` hands the weights back.
    `losses` and `metrics` are as for `keras.Model.compile`.
    """

    def __init__(
        self,
        network: keras.Model,
        stages: Sequence[Stage],
        losses: Any,
        metrics: Any = None,
        seed: Sequence[int] = (0,),
        mixed_precision: bool = False,
    ) -> None:
        self.network, self._mixed_precision, self._has_stepped = network, mixed_precision, False
        self._seeds = np.random.default_rng(seed)
        self._dropouts: list[StagedDropout] = []
        self._copied: list[tuple[keras.Layer, keras.Layer]] = []
        if has_graph(network):
            self.compiled = keras.models.clone_model(network, clone_function=self._twin, recursive=True)
        else:
            self.compiled = _Wrapper(network)
        self.adopt()
        self.optimizer = StagedOptimizer(stages, self.compiled.trainable_variables, mixed_precision)
        if isinstance(losses, dict) and isinstance(getattr(network, "output", None), dict):
            losses = {name: losses[name] for name in network.output}
        # TensorFlow's own graphs beat XLA on a CPU, but JAX without it runs one operation at a time.
        with_xla = keras.backend.backend() == "jax"
        self.compiled.compile(self.optimizer, losses, metrics=metrics, jit_compile=with_xla, auto_scale_loss=False)

    def _twin(self, layer: keras.Operation) -> keras.Operation:
        dtype = "mixed_bfloat16" if self._mixed_precision else "float32"
        if isinstance(layer, keras.layers.Dropout):
            seed = int(self._seeds.integers(2**31))
            self._dropouts.append(StagedDropout(noise_shape_of(layer), seed, name=layer.name, dtype=dtype))
            return self._dropouts[-1]
        is_built_in = isinstance(layer, keras.Layer) and type(layer).__module__.startswith("keras.")
        if not (self._mixed_precision and is_built_in) or isinstance(layer, keras.layers.Lambda):
            return layer
        config = layer.get_config() | {"dtype": dtype}
        if "kernel_initializer" in config:
            config["kernel_initializer"] = "zeros"
        self._copied.append((layer, type(layer).from_config(config)))
        return self._copied[-1][1]

    @property
    def state(self) -> list[keras.Variable]:
        """All that a checkpoint must hold: weights, random state and the optimizer's."""
        return [*self.compiled.variables, *self.optimizer.variables]

    @property
    def predictor(self) -> keras.Model:
        """The quickest model that has the present weights."""
        return self.compiled if self._copied else self.network

    def begin(self, stage: Stage) -> None:
        self.optimizer.begin(stage)
        for dropout in self._dropouts:
            dropout.share.assign(stage.dropout)

    def step(self, inputs: Any, targets: Any) -> dict[str, float]:
        """Train on one batch. Returns its loss and metrics."""
        if not self._has_stepped and keras.backend.backend() == "tensorflow":
            self._build_metrics(inputs, targets)
        self._has_stepped = True
        return self.compiled.train_on_batch(inputs, targets, return_dict=True)

    def _build_metrics(self, inputs: Any, targets: Any) -> None:
        """Keras makes their variables at first use, and TensorFlow traces a function twice if it makes any."""
        x, y = keras.tree.map_structure(lambda batch: keras.ops.convert_to_tensor(batch[:1]), (inputs, targets))
        outputs = self.compiled(x)
        self.compiled.compute_loss(x, y, outputs)
        self.compiled.compute_metrics(x, y, outputs)

    def publish(self) -> None:
        """Give the network the present weights."""
        for layer, twin in self._copied:
            layer.set_weights(twin.get_weights())

    def adopt(self) -> None:
        """Go on from the network's weights, which a callback may have changed."""
        for layer, twin in self._copied:
            twin.set_weights(layer.get_weights())
