"""How much of this computer a job may use: its cores and memory, within `--threads` and a container's limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from lizardseg.errors import ConfigError

THREADS_VARIABLE = "LIZARDSEG_THREADS"
CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
CPU_INFO = Path("/proc/cpuinfo")
_UNLIMITED_BYTES = 2**62  # cgroup v1 writes "no limit" as a number above this


def cores() -> int:
    """How many threads to work on: the processors that affinity and any CPU quota allow, and at most `--threads`."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get(THREADS_VARIABLE)
    return min([allowed, *_cpu_quotas(), *([_checked(asked, THREADS_VARIABLE)] if asked else [])])


def limit_threads(threads: int) -> None:
    """Cap `cores` for this process and those that it starts, and the pools of libraries that are not yet loaded."""
    os.environ[THREADS_VARIABLE] = str(_checked(str(threads), "--threads"))
    for pool in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ[pool] = str(cores())


def memory_limit() -> int | None:
    """The bytes at which a container or a job scheduler ends this process; None if there is no such limit."""
    limits = []
    for group in _cgroups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((group / name).read_text()))
    return min((limit for limit in limits if limit < _UNLIMITED_BYTES), default=None)


def cpu_flags() -> set[str]:
    """The instruction sets of an x86 processor, as Linux names them. Empty on other systems."""
    lines = CPU_INFO.read_text().splitlines() if CPU_INFO.exists() else []
    return next((set(line.partition(":")[2].split()) for line in lines if line.startswith("flags")), set())


def _checked(threads: str, source: str) -> int:
    if not threads.isdecimal() or int(threads) < 1:
        raise ConfigError(f"{source} must be a whole number from 1 up, not {threads!r}")
    return int(threads)


def _cpu_quotas() -> Iterator[int]:
    for group in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's control groups, v2 or v1, and those above them: a limit on any one applies."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            root, own = CGROUPS / controller if controllers else CGROUPS, PurePosixPath(name.lstrip("/"))
            yield from (root / part for part in (own, *own.parents))
