"""The pretrained encoders on offer, and their weights."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from lizardseg.errors import ModelError
from lizardseg.models.hub import FILE, fetch_weights

Weights = dict[str, np.ndarray]  # under the names that timm and torchvision give them


@dataclass(frozen=True)
class Source:
    """Where an encoder's ImageNet weights are, and one `kernel` with its `shape` by which they are known."""

    repository: str
    megabytes: int
    kernel: str
    shape: tuple[int, ...]


RESNET18 = "resnet18"
ENCODERS = {
    RESNET18: Source("timm/resnet18.a1_in1k", 47, "layer4.1.conv2.weight", (512, 512, 3, 3)),
    "resnet50": Source("timm/resnet50.a1_in1k", 102, "layer3.5.conv3.weight", (1024, 256, 1, 1)),
    "mobilenetv3_small": Source(
        "timm/mobilenetv3_small_100.lamb_in1k", 10, "blocks.3.1.conv_pwl.weight", (48, 144, 1, 1)
    ),
    "mobilenetv3_large": Source(
        "timm/mobilenetv3_large_100.ra_in1k", 22, "blocks.3.3.conv_pwl.weight", (80, 184, 1, 1)
    ),
    "efficientnet_b0": Source("timm/efficientnet_b0.ra_in1k", 21, "blocks.4.2.conv_pwl.weight", (112, 672, 1, 1)),
}
# Deeper relatives, such as ResNet-34, ResNet-101 and EfficientNet-B1, have the kernels above and one of these.
_OF_DEEPER = {
    RESNET18: "layer1.2.conv1.weight",
    "resnet50": "layer3.6.conv1.weight",
    "efficientnet_b0": "blocks.0.1.conv_dw.weight",
}


def encoder_of(weights: Weights) -> str | None:
    """Which of the `ENCODERS` these weights are for."""
    for name, source in ENCODERS.items():
        if np.shape(weights.get(source.kernel, 0)) == source.shape and _OF_DEEPER.get(name) not in weights:
            return name
    return None


def encoder_weights(source: str | None, allowed: Collection[str] = (RESNET18,)) -> Weights | None:
    """The weights of one of the `allowed` encoders, from its name (downloaded on first use), a folder or a file.

    `imagenet` is ResNet-18. Raises ModelError.
    """
    if source is None:
        return None
    name = RESNET18 if source.lower() == "imagenet" else source.lower()
    choice = f"give {', '.join(allowed)}, or a folder with the {FILE} that timm publishes for it"
    if name in allowed:
        known = ENCODERS[name]
        way_out = "pass --encoder FOLDER, or --encoder none"
        path = fetch_weights(known.repository, "the ImageNet encoder", known.megabytes, way_out)
    elif name in ENCODERS:
        raise ModelError(f"the encoder {name} serves only for training a counter on complete labels; {choice}")
    else:
        path = Path(source) / FILE if Path(source).is_dir() else Path(source)
    try:
        weights = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelError(f"{path}: not an encoder ({error}); {choice}") from None
    if encoder_of(weights) not in allowed:
        raise ModelError(f"{path}: not the weights of an encoder that serves here; {choice}")
    return weights
