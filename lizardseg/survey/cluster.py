"""Where blocks are searched: on this process's threads, or on a Dask cluster."""

import logging
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from lizardseg.errors import ConfigError
from lizardseg.predict.runtime import cores

log = logging.getLogger(__name__)

_CONNECT_S = 10


def check_cluster(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise ConfigError("--workers starts a cluster and --scheduler joins one; give only one of them")
    if workers is not None and not 1 <= workers <= 4 * cores():
        raise ConfigError(f"--workers must be from 1 to {4 * cores()} on this machine, not {workers}")
    if (workers is not None or scheduler is not None) and not find_spec("distributed"):
        raise ConfigError("--workers and --scheduler need Dask; install it with: pip install 'lizardseg[cluster]'")


@contextmanager
def executor(workers: int | None, scheduler: str | None) -> Iterator[Executor]:
    """Tasks that have not started when the context ends are dropped."""
    with ExitStack() as stack:
        if workers is None and scheduler is None:
            threads = ThreadPoolExecutor(cores())
            stack.callback(threads.shutdown, cancel_futures=True)
            yield threads
            return
        from distributed import Client, LocalCluster

        address: object = scheduler
        if workers:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=max(cores() // workers, 1),
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            address = stack.enter_context(cluster)
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_S, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ConfigError(f"--scheduler {scheduler}: cannot join it ({error}); check the address") from None
        if not client.nthreads():
            log.info("Waiting for the cluster's first worker")
        yield client.get_executor(pure=False)
