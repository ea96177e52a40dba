"""Make batches in worker processes, ahead of the device that uses them."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, TypeVar

import joblib
import torch
from torch.utils.data import DataLoader

from human_parsers.runtime.ranks import ranks_on_machine
from manifests.support.errors import InputError
from manifests.support.parallel import end_with_parent

Key = TypeVar("Key")
Batch = TypeVar("Batch")
MOST_JOBS = 12


class _Made(torch.utils.data.Dataset, Generic[Key, Batch]):
    def __init__(self, make: Callable[[Key], Batch]) -> None:
        self.make = make

    def __getitem__(self, key: Key) -> Batch | InputError:
        try:
            return self.make(key)
        except InputError as error:
            return error  # raised here, it would reach the user wrapped in a traceback


def _unchanged(batch: Batch) -> Batch:
    return batch


def _watch(parent: int, _: int) -> None:
    end_with_parent(parent)


def default_jobs(device: torch.device) -> int:
    """This rank's share of the cores, or none where the network has use for them all."""
    return 0 if device.type == "cpu" else min(MOST_JOBS, joblib.cpu_count() // ranks_on_machine())


def data_loader(
    make: Callable[[Key], Batch], keys: Sequence[Key], device: torch.device, jobs: int | None
) -> Iterator[Batch]:
    """`make(key)` for each key, in order. For a CUDA device its tensors are pinned."""
    loader = DataLoader(
        _Made(make),
        batch_size=None,
        sampler=keys,
        collate_fn=_unchanged,
        num_workers=default_jobs(device) if jobs is None else jobs,
        worker_init_fn=partial(_watch, os.getpid()),
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or starting it would draw from dropout's generator
    )
    for batch in loader:
        if isinstance(batch, InputError):
            raise batch
        yield batch
