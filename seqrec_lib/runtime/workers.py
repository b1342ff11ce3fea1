"""Runs independent tasks in this process, in local processes, or on a Dask cluster."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, as_completed
from dataclasses import dataclass
from functools import cache
from multiprocessing import current_process
from typing import Any

import torch

from seqrec_lib.runtime.device import use_one_thread
from seqrec_lib.runtime.progress import MODE_VARIABLE

IDLE_TIMEOUT_SECONDS = 300  # for which a local worker waits for more
CONNECT_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Workers:
    """Where independent runs go. Each gets one thread, so its result does not depend on where it ran.

    Args:
        jobs: The number of local processes, which are assigned to the GPUs in turn.
        cluster: The address of a Dask scheduler, in place of local processes.
    """

    jobs: int = 1
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.jobs < 1:
            raise ValueError(f"jobs must be at least 1, not {self.jobs}.")

    def map_unordered[K, T](self, tasks: Mapping[K, Callable[[], T]]) -> Iterator[tuple[K, T]]:
        """Yield each task's key and result as soon as it finishes."""
        if not tasks or (not self.cluster and 1 in (self.jobs, len(tasks))):
            yield from ((key, _run_task(task)) for key, task in tasks.items())
            return
        pool = (
            _get_client(self.cluster).get_executor(pure=False) if self.cluster else _get_local_pool(self.jobs)
        )
        futures = {pool.submit(_run_task, task): key for key, task in tasks.items()}
        try:
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BrokenExecutor:
            raise ChildProcessError("A worker died, perhaps for lack of memory. Use fewer jobs.") from None
        finally:
            if unfinished := [future for future in futures if not future.done()]:
                if self.cluster:
                    for future in unfinished:
                        future.cancel()
                else:
                    pool.shutdown(kill_workers=True)

    @property
    def concurrency(self) -> int:
        """How many tasks can run at the same time."""
        return max(1, sum(_get_client(self.cluster).nthreads().values())) if self.cluster else self.jobs


SERIAL = Workers()


def _run_task[T](task: Callable[[], T]) -> T:
    with use_one_thread():
        return task()


def _get_local_pool(jobs: int) -> Any:
    from loky import get_reusable_executor

    # Loky restarts a worker that has grown by 300 MB, which any large run causes, and calls that a leak.
    warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
    environment = {MODE_VARIABLE: "off", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return get_reusable_executor(
        jobs,
        timeout=IDLE_TIMEOUT_SECONDS,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env=environment,
    )


def _initialize_worker(parent_pid: int) -> None:
    """Select the next GPU, and exit when the parent process does, even if that is killed."""
    if gpu_count := torch.cuda.device_count():
        torch.cuda.set_device(int(current_process().name.rpartition("-")[2]) % gpu_count)

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


@cache
def _get_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("A cluster needs Dask: install this project with its `cluster` extra.") from None
    return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
