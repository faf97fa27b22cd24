"""Pretrained encoder weights."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from lizardseg.errors import ModelError
from lizardseg.models.hub import FILE, fetch_weights

REPOSITORY = "timm/resnet18.a1_in1k"
Weights = dict[str, np.ndarray]


def encoder_weights(source: str | None) -> Weights | None:
    """ResNet-18 weights under torchvision's names, from `imagenet` (downloaded on first use), a folder or a file."""
    if source is None:
        return None
    if source == "imagenet":
        path = fetch_weights(REPOSITORY, "the ImageNet encoder", 47, "pass --encoder FOLDER, or --encoder none")
    else:
        path = Path(source)
    path = path / FILE if path.is_dir() else path
    try:
        weights = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelError(f"{path}: not an encoder ({error}); give a folder with {FILE} of {REPOSITORY}") from None
    if "layer4.1.conv2.weight" not in weights or {"layer1.2.conv1.weight", "layer1.0.conv3.weight"} & set(weights):
        raise ModelError(f"{path}: not ResNet-18 weights; use {FILE} of {REPOSITORY}")
    return weights
