import ctypes
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from lizardseg.errors import ModelError
from lizardseg.predict import compiled_cache, cuda, runtime
from tests.standin import make_model, scene

PICTURES = scene(64, 64, [(28, 36)])[None]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("LIZARDSEG_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("LIZARDSEG_DEVICE", raising=False)
    return make_model(tmp_path / "model")


def heat(model, **options):
    return runtime.load_network(model, "first", **options)(PICTURES)["centres"]


@pytest.mark.parametrize(("error", "is_used"), [(0.05, True), (3, False), (np.nan, False)])
def test_int8_is_used_only_where_it_agrees_with_float32(model, caplog, error, is_used):
    openvino, graph = runtime.import_openvino(), runtime.read_graph(model.graph("first"))
    result = graph.output("centres").get_node()
    wrong = openvino.opset13.add(result.input_value(0), np.float32(error))
    result.input(0).replace_source_output(wrong.output(0))
    wrong.output(0).set_names({"centres"})
    openvino.save_model(graph, model.graph("first", int8=True), compress_to_fp16=False)
    for _ in range(2):  # the second time by the stored verdict
        found = heat(replace(model, precision={"first": "int8"}), on="CPU") - heat(model, on="CPU")
        np.testing.assert_allclose(found, error if is_used else 0, atol=1e-5)
    assert ("not sound" in caplog.text) != is_used


def test_a_compiled_network_is_kept_and_made_again_if_damaged(model, tmp_path, monkeypatch):
    first = heat(model, on="CPU")
    (kept,) = (tmp_path / "cache" / "compiled").iterdir()
    kept.write_bytes(kept.read_bytes()[:-50])
    assert (heat(model, on="CPU") == first).all()
    monkeypatch.setattr(type(runtime._core()), "compile_model", lambda *_: pytest.fail("compiled again"))
    assert (heat(model, on="CPU") == first).all()


def test_a_cache_that_cannot_be_written_is_done_without(model, tmp_path):
    (tmp_path / "cache").touch()
    assert heat(model, on="CPU").max() > 3


def test_the_cache_keeps_only_its_newest_files(model, tmp_path, monkeypatch):
    monkeypatch.setattr(compiled_cache, "MOST_FILES", 3)
    assert [compiled_cache.cached(n, lambda n=n: bytes([n])) for n in range(5)] == [bytes([n]) for n in range(5)]
    assert len(list((tmp_path / "cache" / "compiled").iterdir())) == 3


@pytest.mark.parametrize(("gpus", "installed", "chosen"), [(1, True, True), (0, True, False), (1, False, False)])
def test_a_gpu_is_found_through_its_driver(model, monkeypatch, gpus, installed, chosen):
    def count(pointer):
        ctypes.cast(pointer, ctypes.POINTER(ctypes.c_int))[0] = gpus
        return 0

    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(cuInit=lambda _: 0, cuDeviceGetCount=count))
    monkeypatch.setattr(cuda, "is_installed", lambda: installed)
    assert (runtime.device.__wrapped__() == "cuda") == chosen


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_runtime_never_moves_to_the_cpu_in_silence(model, monkeypatch, caplog):
    if cuda.is_installed():
        pytest.skip("needs ONNX Runtime without CUDA")
    assert (heat(model, on="cuda") == heat(model, on="CPU")).all()
    assert "cannot use the GPU" in caplog.text
    monkeypatch.setenv("LIZARDSEG_DEVICE", "cuda")
    with pytest.raises(ModelError, match="cannot use the GPU"):
        heat(model, on="cuda")
