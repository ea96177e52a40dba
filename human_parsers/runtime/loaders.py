"""Prepare batches in worker processes, so that they are ready when the device needs them."""

import errno
import itertools
import multiprocessing
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import joblib
import torch
from torch.utils.data import DataLoader

from human_parsers.runtime.ranks import ranks_on_machine
from manifests.support.errors import InputError
from manifests.support.parallel import end_with_parent, worker_killed

Key = TypeVar("Key")
Batch = TypeVar("Batch")
MOST_JOBS = 12
SHARED_MEMORY_FULL = "The loading processes found /dev/shm full. Enlarge it, or pass --jobs 0."
NO_MAIN_GUARD = (
    "A loading process ended as it started. On this system each one imports your script again, so "
    'put the script\'s work under `if __name__ == "__main__":`, or pass jobs=0.'
)


class _BatchDataset(torch.utils.data.Dataset, Generic[Key, Batch]):
    def __init__(self, make: Callable[[Key], Batch]) -> None:
        self.make = make

    def __getitem__(self, key: Key) -> Batch | InputError:
        try:
            batch = self.make(key)
        except InputError as error:
            return error  # if raised here, it would reach the user wrapped in a traceback
        return _sendable(batch) if torch.utils.data.get_worker_info() else batch


class _ThroughPipe:
    """A wrapper that pickles a tensor by value, without shared memory. It unpickles as a tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.values = tensor.numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.from_numpy, (self.values,)


def _sendable(batch: Any) -> Any:
    """Move a batch's tensors to shared memory, and wrap any that do not fit for sending by pipe.

    By default torch moves them in a background thread. If `/dev/shm` is full, that thread drops the
    batch, and the main process waits for it for ever.
    """
    if isinstance(batch, torch.Tensor):
        try:
            return batch.share_memory_()
        except RuntimeError as error:
            _remove_unused_segment(error)
            return _ThroughPipe(batch)
    if isinstance(batch, list | tuple):
        parts = map(_sendable, batch)
        return batch._make(parts) if hasattr(batch, "_make") else type(batch)(parts)
    return batch


def _remove_unused_segment(error: RuntimeError) -> None:
    """Delete the empty file that torch leaves in `/dev/shm` when it cannot allocate shared memory.

    The file's name is taken from torch's error message.
    """
    if segment := re.search(r"</(torch_\w+)>", str(error)):
        Path("/dev/shm", segment[1]).unlink(missing_ok=True)


def _unchanged(batch: Batch) -> Batch:
    return batch


def _watch(parent: int, _: int) -> None:
    end_with_parent(parent)


def default_jobs(device: torch.device) -> int:
    """Return the default number of data loader workers for this process.

    The machine's cores are divided among its ranks, up to `MOST_JOBS` workers each. On the CPU
    there are no workers, because the network uses all the cores.
    """
    return 0 if device.type == "cpu" else min(MOST_JOBS, joblib.cpu_count() // ranks_on_machine())


def data_loader(
    make: Callable[[Key], Batch], keys: Sequence[Key], device: torch.device, jobs: int | None
) -> Iterator[Batch]:
    """Yield the batch `make(key)` for each key, in order, computed in `jobs` worker processes.

    If `jobs` is None, `default_jobs` chooses the number. For a CUDA device, the batches' tensors
    are in pinned memory.
    """
    loader = DataLoader(
        _BatchDataset(make),
        batch_size=None,
        sampler=keys,
        collate_fn=_unchanged,
        num_workers=default_jobs(device) if jobs is None else jobs,
        worker_init_fn=partial(_watch, os.getpid()),
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # otherwise the loader would advance dropout's generator
    )
    try:
        batches = iter(loader)
        first = list(itertools.islice(batches, 1))
    except (RuntimeError, OSError, EOFError) as error:
        if loader.num_workers and (explained := _starting_error(error)):
            raise explained from error
        raise
    for batch in itertools.chain(first, batches):
        if isinstance(batch, InputError):
            raise batch
        yield batch


def _starting_error(error: Exception) -> InputError | None:
    """Return an `InputError` that says why the workers failed to start, or None if unknown."""
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:  # no room for a semaphore
        return InputError(SHARED_MEMORY_FULL)
    has_exited = "exited unexpectedly" in str(error) or isinstance(
        error, ConnectionError | EOFError
    )
    imports_the_script = multiprocessing.get_start_method() != "fork"
    if has_exited and imports_the_script and "killed" not in str(error.__cause__):
        return InputError(NO_MAIN_GUARD)
    return None


def worker_error(error: Exception) -> InputError | None:
    """Return an `InputError` that explains a data loader worker's death.

    Return None if `error` is not torch's report that a worker died.
    """
    report = f"{error} {error.__cause__}"
    if not re.search(r"DataLoader worker \(pid.*(killed|exited)", report):
        return None
    return InputError(SHARED_MEMORY_FULL) if "shared memory" in report else worker_killed()
