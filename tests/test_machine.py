import os

import pytest

from lizardseg import machine
from lizardseg.errors import ConfigError


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Describes the control groups of a machine with 64 processors."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")

    def describe(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return describe


V1 = "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n1:name=systemd:/x"
V1_PERIOD = {"cpu/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("own", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, None),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": 2**30}, 3, 2**30),
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/memory.max": 5, "job/step/memory.max": 9}, 1, 5),
        (V1, {"cpu/cpu.cfs_quota_us": 400000, "memory/memory.limit_in_bytes": 7} | V1_PERIOD, 4, 7),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 2**63 - 4096} | V1_PERIOD, 64, None),
    ],
)
def test_a_containers_limits_are_read(container, own, files, cores, memory):
    container(own, files)
    assert (machine.cores(), machine.memory_limit()) == (cores, memory)


def test_threads_can_lower_the_cores_but_not_raise_them(container):
    assert (machine.cores(), machine.memory_limit()) == (64, None)
    machine.limit_threads(3)
    assert (machine.cores(), os.environ["OPENBLAS_NUM_THREADS"]) == (3, "3")
    machine.limit_threads(100)
    assert machine.cores() == 64
    with pytest.raises(ConfigError, match="--threads must be a whole number from 1 up, not '0'"):
        machine.limit_threads(0)
