"""A user's own Keras network as a counter's first look: checked before training, and exported after it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from lizardseg.errors import ModelError
from lizardseg.models.blocks import picture_input
from lizardseg.models.onnx_graph import UnwritableError, write_onnx, write_onnx_by_keras
from lizardseg.predict.runtime import openvino_network
from lizardseg.training.engine.trainer import has_graph

STRIDES = {"mask": 1, "centres": 8}
MULTIPLES_PX = (16, 32, 64)  # of which a network may need a picture's sides to be
TOLERANCE = 2e-3  # of the largest logit, or of 1, by which an export may differ


@dataclass(frozen=True)
class OwnNetwork:
    """`network` shares the user's layers, takes sides that are any `multiple_px` and gives a dict of logits."""

    network: keras.Model
    multiple_px: int
    starting_weights: list[np.ndarray]

    def restarted(self) -> keras.Model:
        """With the weights that it came with, so that no fold has seen another's validation data."""
        self.network.set_weights(self.starting_weights)
        return self.network

    def export(self, path: Path) -> None:
        """Write the quickest graph that agrees with Keras. Raises ModelError if none does."""
        if self.multiple_px == MULTIPLES_PX[0]:
            # A KeyError is from an operation that is no layer, or a layer that is used twice.
            with suppress(UnwritableError, KeyError, ModelError, RuntimeError, ValueError):
                write_onnx(self.network, path)
                if self._agrees(path):
                    return
        try:
            write_onnx_by_keras(self.network, path, STRIDES, self.multiple_px)
            agrees = self._agrees(path)
        except Exception as error:  # the converters' errors have no common root
            raise ModelError(f"network: cannot be exported to ONNX ({_gist(error)}); use other layers") from error
        if not agrees:
            raise ModelError("network: its ONNX export gives other logits than Keras does; use other layers")

    def _agrees(self, path: Path) -> bool:
        pictures = np.random.default_rng(0).integers(0, 256, _odd_shape(self.multiple_px), np.uint8)
        found = openvino_network(path)(pictures)
        for name, tensor in self.network(pictures.astype(np.float32)).items():
            expected = keras.ops.convert_to_numpy(tensor)
            most = TOLERANCE * max(np.abs(expected).max(), 1)
            if found[name].shape != expected.shape or not np.abs(found[name] - expected).max() <= most:
                return False
        return True


def adopt_network(network: keras.Model, classes: tuple[str, ...], outlines: bool, crop_px: int) -> OwnNetwork:
    """Raises ModelError unless `network` maps RGB of any size to a mask's logits for `classes`, or to `centres` too."""
    if not isinstance(network, keras.Model):
        raise ModelError(f"network must be a keras.Model, got {type(network).__name__}")
    if _ends_in_probabilities(network):
        raise ModelError("network: it must give logits; leave out the sigmoid or softmax of its last layer")
    try:
        picture, outputs = _of_any_size(network)
    except Exception as error:  # whatever the user's layers raise
        raise ModelError(f"network: it must take (N, H, W, 3) pictures of any size ({_gist(error)})") from error
    named = dict(outputs) if isinstance(outputs, dict) else {"mask": outputs}
    if not named.keys() <= STRIDES.keys() or not all(isinstance(x, keras.KerasTensor) for x in named.values()):
        raise ModelError("network: it must give one tensor of mask logits, or a dict of `mask` and `centres`")
    if "centres" in named and not outlines:
        named.pop("mask", None)
    adopted = keras.Model(picture, named, name="first")
    multiple_px = _multiple_px(adopted, classes)
    if crop_px % multiple_px:
        raise ModelError(f"network: its sides must be multiples of {multiple_px} px; set data.crop_px to one")
    return OwnNetwork(adopted, multiple_px, adopted.get_weights())


def _ends_in_probabilities(network: keras.Model) -> bool:
    if not has_graph(network):
        return False
    last = network.layers[-1]
    if isinstance(last, keras.Model):
        return _ends_in_probabilities(last)
    squashing = (keras.activations.sigmoid, keras.activations.softmax)
    return isinstance(last, keras.layers.Softmax) or getattr(last, "activation", None) in squashing


def _of_any_size(network: keras.Model) -> tuple[keras.KerasTensor, object]:
    """An input of free size, and what the network's layers make of it."""
    picture = picture_input()
    if not (has_graph(network) and network.built):
        return picture, network(picture)
    (own,) = network.inputs
    if own.shape != picture.shape:
        network = keras.models.clone_model(network, picture, lambda layer: layer)
    return network.inputs[0], network.output if isinstance(network, keras.Function) else network.outputs[0]


def _odd_shape(multiple_px: int) -> tuple[int, int, int, int]:
    """A batch whose sides are no multiples of anything larger."""
    return 1, 3 * multiple_px, 5 * multiple_px, 3


def _multiple_px(network: keras.Model, classes: tuple[str, ...]) -> int:
    """The least of `MULTIPLES_PX` at which the outputs have the right shapes."""
    channels = {"centres": 3 + len(classes), "mask": 1 if "centres" in network.output else len(classes)}
    problem = ""
    for multiple_px in MULTIPLES_PX:
        _, height, width, _ = shape = _odd_shape(multiple_px)
        wanted = {name: (1, height // STRIDES[name], width // STRIDES[name], channels[name]) for name in network.output}
        try:
            found = {name: tuple(x.shape) for name, x in network(np.zeros(shape, np.float32)).items()}
        except Exception as error:  # whatever the user's layers raise
            problem = f"it must take pictures of any size that is a multiple of {multiple_px} px ({_gist(error)})"
            continue
        if found == wanted:
            return multiple_px
        problem = f"for pictures of shape {shape} and the classes {list(classes)} it must give {wanted}, not {found}"
    raise ModelError(f"network: {problem}")


def _gist(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
