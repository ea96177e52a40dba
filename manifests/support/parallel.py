"""Run tasks on worker processes through joblib or Dask, and report their progress."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from typing import TypeVar

from manifests.support.console import progress
from manifests.support.errors import InputError, advice

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

SECONDS_BETWEEN_PARENT_CHECKS = 0.5
SECONDS_FOR_FIRST_WORKER = 600


def worker_killed() -> InputError:
    """Return the error to raise when a worker process dies before returning its result."""
    return InputError(
        "A worker process was killed, most likely for lack of memory. Run the same command again"
        f"{advice(' with fewer --jobs')}; finished work is kept."
    )


def in_blocks(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    """Split a sequence into consecutive chunks of `size` items. The last chunk may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def run_tasks(
    function: Callable[[Item], Outcome],
    tasks: Sequence[Item],
    description: str,
    *,
    jobs: int | None,
    scheduler: str | None = None,
    steps: Callable[[Item], int] = lambda _: 1,
) -> Iterator[Outcome]:
    """Run `function` on each task in worker processes, and yield the results in task order.

    `jobs=None` uses every core that CPU affinity and cgroups allow. `scheduler` is the address of a
    Dask cluster to use instead of local workers. `steps(task)` returns how far a finished task
    advances the progress bar.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs must be 1 or more, not {jobs}.")
    if not tasks:
        return
    outcomes = (
        _on_dask(function, tasks, scheduler)
        if scheduler
        else _on_local_workers(function, tasks, jobs)
    )
    with progress(description, sum(map(steps, tasks))) as advance:
        for task, outcome in zip(tasks, outcomes, strict=True):
            advance(steps(task))
            yield outcome


def end_with_parent(parent: int) -> None:
    """Make the calling worker process exit when the process with the id `parent` ends.

    A background thread polls the parent, so this works even if the parent is killed outright.
    """

    def watch(first: int) -> None:
        while os.getppid() == first and _is_running(parent):
            time.sleep(SECONDS_BETWEEN_PARENT_CHECKS)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()


def _is_running(process: int) -> bool:
    import psutil

    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _on_local_workers(
    function: Callable[[Item], Outcome], tasks: Sequence[Item], jobs: int | None
) -> Iterator[Outcome]:
    import joblib

    workers = 1 if len(tasks) == 1 else jobs or joblib.cpu_count()
    watching = {"initializer": end_with_parent, "initargs": (os.getpid(),)}
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        parallel = joblib.Parallel(
            workers, return_as="generator", batch_size=1, max_nbytes=None, **watching
        )
    try:
        yield from parallel(joblib.delayed(function)(task) for task in tasks)
    except BrokenExecutor as error:
        raise worker_killed() from error


def _on_dask(
    function: Callable[[Item], Outcome], tasks: Sequence[Item], scheduler: str
) -> Iterator[Outcome]:
    """Run the tasks on a Dask cluster, and yield the results in task order.

    All tasks are submitted at once, so that the scheduler can give some to workers that join later.
    """
    from distributed import Client, KilledWorker

    try:
        client = Client(scheduler, timeout=15)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=SECONDS_FOR_FIRST_WORKER)
        except TimeoutError as error:
            raise InputError(f"No worker has joined the Dask scheduler at {scheduler}.") from error
        # Bind each task with `partial`, or Dask would unpack the lists and tuples inside it.
        futures = [client.submit(partial(function, task), pure=False) for task in tasks]
        for future in futures:
            try:
                yield future.result()
            except KilledWorker as error:
                raise worker_killed() from error
