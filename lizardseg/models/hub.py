"""Pretrained weights from Hugging Face: the one kind of thing that is ever downloaded."""

import logging
from pathlib import Path

import numpy as np
import safetensors.numpy

from lizardseg.errors import ModelError

log = logging.getLogger(__name__)
FILE = "model.safetensors"


def fetch_weights(repository: str, what: str, megabytes: int, way_out: str) -> Path:
    """The repository's weights, downloaded with a notice unless they are cached. Raises ModelError with `way_out`."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(repository, FILE)
    if isinstance(cached, str):
        return Path(cached)
    log.warning("Downloading %s %s (%d MB, once) from huggingface.co.", what, repository, megabytes)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, FILE, token=False))
    except Exception as error:  # the client's errors have no common root
        raise ModelError(f"could not download {repository} ({type(error).__name__}); {way_out}") from None


def load_weights(repository: str, what: str, megabytes: int) -> dict[str, np.ndarray]:
    """The arrays of `fetch_weights`, by name. Raises ModelError."""
    path = fetch_weights(repository, what, megabytes, "copy the Hugging Face cache (HF_HOME) of a machine that has it")
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError):
        raise ModelError(f"{path}: damaged; delete {path.parents[2]} to download it again") from None
