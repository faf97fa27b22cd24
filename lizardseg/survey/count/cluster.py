"""Where blocks are searched: on this process's threads, or on a Dask cluster."""

import logging
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from typing import Any

from lizardseg.errors import ConfigError, ImageError, IncompleteError
from lizardseg.machine import cores, memory_limit
from lizardseg.survey.count.blocks import SearchedBlock, SearchSettings, Task, run_task

log = logging.getLogger(__name__)

CONNECT_S = 10
# What a process takes before it searches, and what each thread adds, with room to spare.
PROCESS_BYTES, THREAD_BYTES = 400 << 20, 400 << 20
_LEAVE_CTRL_C_TO_CLIENT = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
Outcomes = Generator[tuple[Task, SearchedBlock | ImageError], None, None]


def search_threads(processes: int = 1) -> int:
    """How many blocks each of so many processes may search at once, within the cores and any limit on memory."""
    threads = cores() // processes
    if limit := memory_limit():
        threads = min(threads, (limit // processes - PROCESS_BYTES) // THREAD_BYTES)
    return max(threads, 1)


class Cluster:
    """Runs tasks. A Dask cluster is started or joined when it is first needed, and then kept until `close`."""

    def __init__(self, workers: int | None, scheduler: str | None) -> None:
        """Raises ConfigError for a bad option."""
        if workers is not None and scheduler is not None:
            raise ConfigError("--workers starts a cluster and --scheduler joins one; give only one of them")
        if workers is not None and not 1 <= workers <= 4 * cores():
            raise ConfigError(f"--workers must be from 1 to {4 * cores()} on this machine, not {workers}")
        self._uses_dask = workers is not None or scheduler is not None
        if self._uses_dask and not find_spec("distributed"):
            raise ConfigError("--workers and --scheduler need Dask; install it with: pip install 'lizardseg[cluster]'")
        self._workers, self._scheduler, self._open = workers, scheduler, ExitStack()
        self._client: Any = None

    def run(self, search: SearchSettings, tasks: Sequence[Task]) -> Outcomes:
        """Yield each task as it ends, with what it found or why it could not be read. Closing drops those not begun."""
        if not self._uses_dask:
            yield from _on_threads(search, tasks)
            return
        try:
            self._client = self._client or self._connect()
            yield from _on_dask(search, tasks, self._client)
        except BaseException:
            self.close()  # Its tasks go with it, and the next survey connects afresh.
            raise

    def close(self) -> None:
        self._client = None
        self._open.close()

    def _connect(self) -> Any:
        import distributed

        self._open.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL))
        address: Any = self._scheduler
        if self._workers:
            cluster = distributed.LocalCluster(
                n_workers=self._workers,
                threads_per_worker=search_threads(self._workers),
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",  # Even without a dashboard, Dask answers HTTP, by default to anyone.
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                preload=_LEAVE_CTRL_C_TO_CLIENT,
                silence_logs=logging.CRITICAL,
            )
            address = self._open.enter_context(cluster)
        try:
            client = self._open.enter_context(distributed.Client(address, timeout=CONNECT_S, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ConfigError(f"--scheduler {self._scheduler}: cannot join it ({error}); check the address") from None
        if not client.nthreads():
            log.info("Waiting for the cluster's first worker")
        return client


def _attempt(search: SearchSettings, task: Task) -> SearchedBlock | ImageError:
    try:
        return run_task(search, task)
    except ImageError as error:
        return ImageError(str(error))  # Its traceback would keep the block's pixels alive.


def _on_threads(search: SearchSettings, tasks: Sequence[Task]) -> Outcomes:
    threads = ThreadPoolExecutor(search_threads())
    try:
        futures = {threads.submit(_attempt, search, task): task for task in tasks}
        for future in as_completed(futures):
            yield futures.pop(future), future.result()
    finally:
        threads.shutdown(cancel_futures=True)


def _on_dask(search: SearchSettings, tasks: Sequence[Task], client: Any) -> Outcomes:
    import distributed

    futures = dict(zip(client.map(partial(_attempt, search), tasks, key="block", pure=False), tasks, strict=True))
    # A result that is lost with its worker is computed again, and `result` waits for that.
    for future in distributed.as_completed(list(futures), loop=client.loop):
        task = futures.pop(future)
        try:
            outcome = future.result()
        except distributed.KilledWorker:
            outcome = ImageError(f"{task.path}: each worker that searched one of its blocks died; check their memory")
        except (CancelledError, OSError):
            raise IncompleteError("lost the connection to the cluster; run the same command to resume") from None
        future.release()
        yield task, outcome
