"""Sharing the cores between blocks and their tiles, so that a lone frame uses them all and many blocks use no more."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from lizardseg.machine import cores

T = TypeVar("T")
R = TypeVar("R")
_lock = threading.Lock()


@cache
def _workers(count: int) -> tuple[ThreadPoolExecutor, threading.Semaphore]:
    return ThreadPoolExecutor(count, "tile"), threading.Semaphore(count)


def _shared() -> tuple[ThreadPoolExecutor, threading.Semaphore]:
    with _lock:
        return _workers(cores())


def one_core() -> threading.Semaphore:
    """Hold this while working beside `on_free_cores`, but not while calling it."""
    return _shared()[1]


def on_free_cores(job: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Do `job` for each item, on the process's one pool of threads."""
    if len(items) == 1:
        return [job(items[0])]
    pool, core = _shared()

    def run(item: T) -> R:
        with core:
            return job(item)

    return list(pool.map(run, items))
