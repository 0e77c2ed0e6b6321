"""Spreads independent jobs over the processor's cores."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import TypeVar

MAX_PROCESSES = 8

Job = TypeVar("Job")
Result = TypeVar("Result")


def in_processes(
    work: Callable[[Job], Result], jobs: Sequence[Job], reuse: bool = True
) -> Iterator[tuple[Job, Result]]:
    """Each job with its result, as it ends. Without `reuse`, each has a process of its own."""
    # Spawned, since a forked process could not use CUDA.
    context = multiprocessing.get_context("spawn")
    workers = max(1, min(MAX_PROCESSES, _cores(), len(jobs)))
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, context, _end_with_parent, max_tasks_per_child=None if reuse else 1) as pool:
        try:
            futures = {pool.submit(work, job): job for job in jobs}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            for child in set(multiprocessing.active_children()) - others:
                child.kill()
            raise


def _cores() -> int:
    """Those that this process may use, which in a container are often few of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _end_with_parent() -> None:
    """An interrupt is the parent's to handle, and a parent that is killed must leave no worker behind."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
