"""Networks on an NVIDIA GPU, through ONNX Runtime."""

import ctypes
import sys
from pathlib import Path
from typing import Any

from lizardseg.errors import ModelError

PROVIDER = "CUDAExecutionProvider"
# By default cuDNN times every algorithm for each new shape, and the second look's regions have dozens.
_OPTIONS = {PROVIDER: {"cudnn_conv_algo_search": "HEURISTIC"}}


def has_gpu() -> bool:
    """Whether NVIDIA's driver shows this process a GPU, on Linux, WSL2 or Windows."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def is_installed() -> bool:
    """Whether ONNX Runtime is here in its build for CUDA. That does not say that CUDA's own libraries are."""
    try:
        import onnxruntime
    except ImportError:
        return False
    return PROVIDER in onnxruntime.get_available_providers()


def open_session(path: Path, provider: str = PROVIDER) -> Any:
    """A session on `provider` and no other. Left alone, ONNX Runtime moves to the CPU when that one fails."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    if provider == PROVIDER:
        getattr(onnxruntime, "preload_dlls", lambda: None)()  # finds CUDA and cuDNN where pip puts them
    session = onnxruntime.InferenceSession(path, providers=[(provider, _OPTIONS.get(provider, {}))])
    if provider not in session.get_providers():
        raise ModelError(
            "ONNX Runtime cannot use the GPU; install CUDA and cuDNN with: pip install 'onnxruntime-gpu[cuda,cudnn]'"
        )
    session.disable_fallback()
    return session
