"""Compiled networks: OpenVINO on the CPU or an Intel GPU, ONNX Runtime on an NVIDIA GPU."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from lizardseg.errors import ModelError
from lizardseg.machine import cores
from lizardseg.models.folder import Look, Model

Maps = dict[str, np.ndarray]
Network = Callable[[np.ndarray], Maps]
"""(N, H, W, 3) uint8 pictures, H and W multiples of 16, to named (N, h, w, C) float32 logits. Safe across threads."""


@cache
def import_openvino() -> Any:
    # OpenVINO and NNCF send usage reports unless this module fails to import.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    # Its first use of NumPy deadlocks if two threads make it together.
    openvino.Tensor(np.zeros(1, np.uint8), shared_memory=True).data.sum()
    return openvino


@cache
def _core() -> Any:
    return import_openvino().Core()


def cpu_precisions() -> list[str]:
    """The arithmetic that this CPU has, fastest first."""
    offered = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [name for name in ("int8", "bf16") if name.upper() in offered] + ["f32"]


def fastest_float() -> str:
    return "bf16" if "bf16" in cpu_precisions() else "f32"


def read_graph(path: Path) -> Any:
    try:
        return _core().read_model(path)
    except RuntimeError:
        raise ModelError(f"{path}: damaged; copy the model folder again") from None


def openvino_network(
    path: Path, precision: str = "f32", only: str | None = None, usual_px: int | None = None, on: str = "CPU"
) -> Network:
    """Compile a graph so that each calling thread runs it on one core.

    `only` drops the work of the other outputs. Single pictures of side `usual_px` get a build of their own: with a
    fixed shape, OpenVINO reads the pixels in place, which saves a quarter of the first look's time.
    """
    graph = read_graph(path)
    if only:
        graph = import_openvino().Model([graph.output(only).get_node()], graph.get_parameters())
    names = [output.get_node().get_friendly_name().partition("/")[0] for output in graph.outputs]
    options: dict[str, Any] = {"INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32"}
    if on == "CPU":
        options |= {"NUM_STREAMS": cores(), "INFERENCE_NUM_THREADS": cores(), "ENABLE_CPU_PINNING": False}
    lock, local = threading.Lock(), threading.local()

    @cache
    def build(usual: bool) -> Any:
        shaped = graph.clone()
        if usual:
            shaped.reshape([1, usual_px, usual_px, 3])
        return _core().compile_model(shaped, on, options)

    def run(pictures: np.ndarray) -> Maps:
        usual, requests = pictures.shape == (1, usual_px, usual_px, 3), vars(local).setdefault("requests", {})
        if usual not in requests:
            with lock:
                requests[usual] = build(usual).create_infer_request()
        outputs = requests[usual].infer(np.require(pictures, requirements=["C", "W"]), share_inputs=True)
        return dict(zip(names, outputs.to_tuple(), strict=True))

    return run


def onnxruntime_network(path: Path, provider: str, only: str | None = None) -> Network:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=[provider])
    names = [only] if only else [output.name for output in session.get_outputs()]
    return lambda pictures: dict(zip(names, session.run(names, {"picture": pictures}), strict=True))


@cache
def device() -> str:
    """`cuda`, `GPU` (an Intel card) or `CPU`. The LIZARDSEG_DEVICE environment variable overrides the choice."""
    if chosen := os.environ.get("LIZARDSEG_DEVICE"):
        return {"cuda": "cuda", "gpu": "GPU"}.get(chosen.lower(), "CPU")
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not hidden and Path("/dev/nvidiactl").exists() and find_spec("onnxruntime"):
        import onnxruntime

        if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            return "cuda"
    if Path("/dev/dri").exists():
        for name in _core().available_devices:
            kind, maker = (str(_core().get_property(name, key)) for key in ("DEVICE_TYPE", "FULL_DEVICE_NAME"))
            if name.startswith("GPU") and "DISCRETE" in kind and "Intel" in maker:
                return name
    return "CPU"


def load_network(
    model: Model, look: Look, only: str | None = None, usual_px: int | None = None, on: str | None = None
) -> Network:
    """One of a model's networks on the best device, at the precision that was validated if the CPU has it."""
    on = on or device()
    if on == "cuda":
        return onnxruntime_network(model.graph(look), "CUDAExecutionProvider", only)
    precision = model.precision[look] if on == "CPU" and model.precision[look] in cpu_precisions() else "f32"
    return openvino_network(model.graph(look, precision == "int8"), precision, only, usual_px, on)
