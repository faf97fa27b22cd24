"""Pretrained encoder weights: the one thing that is ever downloaded."""

import logging
from pathlib import Path

import numpy as np
import safetensors.numpy

from lizardseg.errors import ModelError

log = logging.getLogger(__name__)
REPOSITORY, FILE = "timm/resnet18.a1_in1k", "model.safetensors"
Weights = dict[str, np.ndarray]


def encoder_weights(source: str | None) -> Weights | None:
    """ResNet-18 weights under torchvision's names, from `imagenet` (downloaded on first use), a folder or a file."""
    if source is None:
        return None
    path = _fetch() if source == "imagenet" else Path(source)
    path = path / FILE if path.is_dir() else path
    try:
        weights = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelError(f"{path}: not an encoder ({error}); give a folder with {FILE} of {REPOSITORY}") from None
    if "layer4.1.conv2.weight" not in weights or {"layer1.2.conv1.weight", "layer1.0.conv3.weight"} & set(weights):
        raise ModelError(f"{path}: not ResNet-18 weights; use {FILE} of {REPOSITORY}")
    return weights


def _fetch() -> Path:
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(REPOSITORY, FILE)
    if isinstance(cached, str):
        return Path(cached)
    log.warning("Downloading the ImageNet encoder %s (47 MB, once) from huggingface.co.", REPOSITORY)
    try:
        return Path(huggingface_hub.hf_hub_download(REPOSITORY, FILE, token=False))
    except Exception as error:  # the client's errors have no common root
        raise ModelError(
            f"could not download {REPOSITORY} ({type(error).__name__}); pass --encoder FOLDER, or --encoder none"
        ) from None
