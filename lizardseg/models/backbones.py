"""Any of the encoders, by its name."""

import keras
from keras import KerasTensor as Tensor

from lizardseg.models.encoder import ENCODERS, RESNET18, Weights
from lizardseg.models.mobilenet import LAYOUTS, inverted_residuals
from lizardseg.models.pretrained import standardised
from lizardseg.models.resnet import PRETRAINED_FILTERS, resnet, resnet50


def encode(picture: Tensor, name: str, weights: Weights | None, filters: int = PRETRAINED_FILTERS) -> list[Tensor]:
    """Features at strides 2, 4, 8 and 16. `weights` are as for `resnet`, and `filters` is for it alone."""
    if name == RESNET18:
        return resnet(picture, weights, filters)
    standard = standardised(picture, name)  # by which a stored network says what it is built on
    return inverted_residuals(standard, LAYOUTS[name], weights) if name in LAYOUTS else resnet50(standard, weights)


def encoder_in(network: keras.Model) -> str:
    """The name of the encoder that a network was built on."""
    return next((layer.name for layer in network.layers if layer.name in ENCODERS), RESNET18)
