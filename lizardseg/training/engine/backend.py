"""Starting Keras, quietly, repeatably and within a GPU memory cap; and opening its files safely."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import cv2

from lizardseg.config import AnyConfig, load_config
from lizardseg.errors import ConfigError, ModelError
from lizardseg.machine import cores, cpu_flags

if TYPE_CHECKING:
    import keras

# oneDNN trains in bfloat16 only with AVX-512. CPUs that have it through AVX2, such as Core Ultra, only infer with it.
_BFLOAT16_FLAG = "avx512_bf16"
_BFLOAT16_ISA_CAPS = ("", "ALL", "DEFAULT", "AVX512_CORE_BF16", "AVX512_CORE_FP16", "AVX512_CORE_AMX")


@contextmanager
def _muffled() -> Iterator[None]:
    """TensorFlow's C++ writes to stderr while it loads, before any setting can stop it."""
    sys.stderr.flush()
    kept = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Keras's import makes objects that last, and searching them for garbage takes a seventh of its time."""
    pausing = gc.isenabled() and "keras" not in sys.modules
    if pausing:
        gc.disable()
    try:
        yield
    finally:
        if pausing:
            gc.freeze()
            gc.enable()


def start(config: AnyConfig) -> AnyConfig:
    """Import and set up Keras. Returns the config with `mixed_precision` decided."""
    pays = _set_up(config.gpu_memory_mb)
    return load_config(config, schema=type(config), mixed_precision=pays if config.mixed_precision is None else None)


def load_keras(path: Path) -> "keras.Model":
    """A stored network. No code in the file is run. Raises ModelError."""
    import keras

    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # a damaged archive fails in many ways
        raise ModelError(f"{path}: cannot be loaded ({type(error).__name__}); copy the model folder again") from None


def _set_up(gpu_memory_mb: int | None) -> bool:
    """Returns whether bfloat16 training would pay here."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # On two cores, running two operations side by side beats splitting each, by a fifth.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(cores() if cores() > 2 else 1))
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", str(cores()))
    cv2.setNumThreads(0)  # samples are too small to share out, and its idle threads would spin on the trainer's cores
    with _muffled(), _uncollected():
        import keras

        if keras.backend.backend() != "tensorflow":
            return False
        import tensorflow as tf

        gpus = tf.config.list_physical_devices("GPU")
    tf.get_logger().setLevel("ERROR")
    tf.config.experimental.enable_op_determinism()
    try:
        for gpu in gpus:
            if gpu_memory_mb:
                tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(gpu_memory_mb)])
            elif not tf.config.get_logical_device_configuration(gpu):
                tf.config.experimental.set_memory_growth(gpu, True)
    except (RuntimeError, ValueError):
        if gpu_memory_mb:
            raise ConfigError("gpu_memory_mb cannot change once the GPU is in use; start a new process") from None
    return not gpus and cpu_trains_in_bfloat16()


def cpu_trains_in_bfloat16() -> bool:
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return _BFLOAT16_FLAG in cpu_flags() and cap.upper() in _BFLOAT16_ISA_CAPS
