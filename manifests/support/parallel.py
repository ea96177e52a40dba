"""Run tasks on worker processes through joblib, with progress."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from manifests.support.console import progress
from manifests.support.errors import InputError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def in_blocks(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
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
    """Yield `function(task)` for each task, in order.

    `jobs=None` uses every core that affinity and cgroups allow. `scheduler` is the address of a
    Dask cluster to use instead. `steps` says how far a task moves the progress bar.
    """
    import joblib

    if jobs is not None and jobs < 1:
        raise InputError(f"jobs must be 1 or more, not {jobs}.")
    if not tasks:
        return
    workers = -1 if scheduler else 1 if len(tasks) == 1 else jobs or joblib.cpu_count()
    with _backend(scheduler) as backend, joblib.parallel_config(**backend):
        parallel = joblib.Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
        outcomes = parallel(joblib.delayed(function)(task) for task in tasks)
        with progress(description, sum(map(steps, tasks))) as advance:
            for task, outcome in zip(tasks, outcomes, strict=True):
                advance(steps(task))
                yield outcome


@contextmanager
def _backend(scheduler: str | None) -> Iterator[dict[str, Any]]:
    if scheduler is None:
        yield {"backend": "loky", "inner_max_num_threads": 1}
        return
    from distributed import Client

    try:
        client = Client(scheduler, timeout=15)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from error
    with client:
        yield {"backend": "dask", "wait_for_workers_timeout": 600}
