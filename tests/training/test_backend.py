import pytest

from lizardseg import machine
from lizardseg.training.engine.backend import cpu_trains_in_bfloat16


@pytest.mark.parametrize(
    ("flags", "cap", "trains"),
    [
        ("avx2 avx512f avx512_bf16", "", True),
        ("avx2 avx512f avx512_bf16", "avx2_vnni_2", False),
        ("avx2 avx_vnni avx_ne_convert", "", False),  # Core Ultra 200
    ],
)
def test_bfloat16_is_chosen_only_where_it_has_a_backward_pass(tmp_path, monkeypatch, flags, cap, trains):
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: fpu {flags}\n")
    monkeypatch.setattr(machine, "CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert cpu_trains_in_bfloat16() == trains
