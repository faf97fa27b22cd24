"""Compiled networks: OpenVINO on the CPU or an Intel GPU, ONNX Runtime on an NVIDIA GPU."""

import hashlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lizardseg.errors import ModelError
from lizardseg.machine import cpu_flags
from lizardseg.models.folder import Look, Model
from lizardseg.predict import cuda
from lizardseg.predict.compiled_cache import cached

log = logging.getLogger(__name__)
DEVICE_VARIABLE = "LIZARDSEG_DEVICE"
_TRIAL_PX = 192
# The error that coarser arithmetic may make: these logits, and this share of their spread. Sound int8 makes a quarter.
_ALLOWED_LOGITS, _ALLOWED_SHARE = 0.25, 0.3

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
    """The arithmetic that OpenVINO offers on this CPU, fastest first."""
    offered = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [name for name in ("int8", "bf16") if name.upper() in offered] + ["f32"]


def fastest_float() -> str:
    return "bf16" if "bf16" in cpu_precisions() else "f32"


def read_graph(path: Path) -> Any:
    try:
        return _core().read_model(path)
    except RuntimeError:
        raise ModelError(f"{path}: damaged; copy the model folder again") from None


def _fingerprint(path: Path) -> tuple[object, ...]:
    """All that decides what a graph compiles to on this computer."""
    files = [path, path.with_suffix(".bin")] if path.suffix == ".xml" else [path]
    digests = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    processor = _core().get_property("CPU", "FULL_DEVICE_NAME"), cpu_precisions(), sorted(cpu_flags())
    return digests, processor, os.environ.get("ONEDNN_MAX_CPU_ISA"), import_openvino().__version__


def openvino_network(
    path: Path,
    precision: str = "f32",
    only: str | None = None,
    usual_px: int | None = None,
    on: str = "CPU",
    keep: bool = False,
) -> Network:
    """A graph that each calling thread runs on one core. It is compiled at its first use; `keep` stores that on disk.

    `only` drops the work of the other outputs. Single pictures of side `usual_px` get a build of their own: with a
    fixed shape, OpenVINO reads the pixels in place, which saves up to a quarter of the first look's time.
    """
    graph = read_graph(path)
    if only:
        graph = import_openvino().Model([graph.output(only).get_node()], graph.get_parameters())
    names = [output.get_node().get_friendly_name().partition("/")[0] for output in graph.outputs]
    options: dict[str, Any] = {"INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32"}
    if on == "CPU":
        # Only with one stream does OpenVINO work on the calling thread, so each busy thread gets a copy of the build.
        options |= {"NUM_STREAMS": 1, "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    key = (_fingerprint(path), only, options) if keep and on == "CPU" else None
    builds = {side_px: _Build(graph, side_px, on, options, key) for side_px in {None, usual_px}}

    def run(pictures: np.ndarray) -> Maps:
        outputs = builds[usual_px if pictures.shape == (1, usual_px, usual_px, 3) else None].infer(pictures)
        return dict(zip(names, outputs, strict=True))

    return run


class _Build:
    """A graph compiled for single pictures of `side_px`, or for any. With a `key` it is kept on disk."""

    def __init__(self, graph: Any, side_px: int | None, on: str, options: dict[str, Any], key: object) -> None:
        self._graph, self._side_px, self._on, self._options, self._key = graph, side_px, on, options, key
        self._idle_requests: list[Any] = []
        self._lock, self._exported = threading.Lock(), b""

    def infer(self, pictures: np.ndarray) -> tuple[np.ndarray, ...]:
        with self._lock:
            if not self._exported:
                self._exported = cached((self._key, self._side_px), self._compile) if self._key else self._compile()
            request = self._idle_requests.pop() if self._idle_requests else None
        request = request or _core().import_model(self._exported, self._on, self._options).create_infer_request()
        outputs = request.infer(np.require(pictures, requirements=["C", "W"]), share_inputs=True).to_tuple()
        self._idle_requests.append(request)
        return outputs

    def _compile(self) -> bytes:
        shaped = self._graph.clone()
        if self._side_px:
            shaped.reshape([1, self._side_px, self._side_px, 3])
        compiled = _core().compile_model(shaped, self._on, self._options)
        self._idle_requests.append(compiled.create_infer_request())
        return compiled.export_model().getvalue()


def onnxruntime_network(path: Path, provider: str, only: str | None = None) -> Network:
    """Raises ModelError if `provider` cannot run."""
    session = cuda.open_session(path, provider)
    names = [only] if only else [output.name for output in session.get_outputs()]
    return lambda pictures: dict(zip(names, session.run(names, {"picture": pictures}), strict=True))


@cache
def device() -> str:
    """`cuda`, `GPU` (an Intel card) or `CPU`. The LIZARDSEG_DEVICE environment variable overrides the choice."""
    if chosen := os.environ.get(DEVICE_VARIABLE):
        return {"cuda": "cuda", "gpu": "GPU"}.get(chosen.lower(), "CPU")
    if cuda.has_gpu() and cuda.is_installed():
        return "cuda"
    # Listing the devices loads every plugin. Linux shows any card as one of these, the second under WSL2.
    if sys.platform == "win32" or Path("/dev/dri").exists() or Path("/dev/dxg").exists():
        for name in (name for name in _core().available_devices if name.startswith("GPU")):
            kind, maker = (str(_core().get_property(name, key)) for key in ("DEVICE_TYPE", "FULL_DEVICE_NAME"))
            if "DISCRETE" in kind and "Intel" in maker:
                return name
    return "CPU"


def load_network(
    model: Model, look: Look, only: str | None = None, usual_px: int | None = None, on: str | None = None
) -> Network:
    """One of a model's networks on the best device, at the precision that was validated if that is sound here."""
    on, exact = on or device(), model.graph(look)
    if on == "cuda":
        try:
            return onnxruntime_network(exact, cuda.PROVIDER, only)
        except ModelError as error:
            if os.environ.get(DEVICE_VARIABLE):
                raise
            log.warning("The %s look runs on the CPU: %s", look, error)
            on = "CPU"
    precision = model.precision[look]
    if on == "CPU" and precision != "f32" and precision in cpu_precisions():
        path = model.graph(look, precision == "int8")
        network = openvino_network(path, precision, only, usual_px, keep=True)
        # Once for each graph on each kind of processor.
        if cached((_fingerprint(path), precision, only), lambda: b"sound" * _agrees(network, exact, only)):
            return network
        log.warning("This processor's %s is not sound, so the %s look runs in float32, and slower", precision, look)
    return openvino_network(exact, "f32", only, usual_px, on, keep=True)


def _agrees(network: Network, exact: Path, only: str | None) -> bool:
    """Whether a network answers as its float32 graph does. OpenVINO offers int8 even where it gives nonsense."""
    rng = np.random.default_rng(0)
    blotches = rng.normal(120, 30, (24, 24, 1)) + rng.normal(0, 8, (24, 24, 3))
    ground = cv2.resize(blotches, (_TRIAL_PX, _TRIAL_PX)) + rng.normal(0, 6, (_TRIAL_PX, _TRIAL_PX, 1))
    pictures = ground.clip(0, 255).astype(np.uint8)[None]
    found = network(pictures)
    for name, expected in openvino_network(exact, only=only)(pictures).items():
        error, spread = np.sqrt(np.mean((found[name] - expected) ** 2)), np.sqrt(expected.var((0, 1, 2)).mean())
        if not error <= _ALLOWED_LOGITS + _ALLOWED_SHARE * spread:
            return False
    return True
