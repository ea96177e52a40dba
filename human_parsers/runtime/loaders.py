"""Make batches in worker processes, ahead of the device that uses them."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import joblib
import torch
from torch.utils.data import DataLoader

from human_parsers.runtime.ranks import ranks_on_machine
from manifests.support.errors import InputError

Batch = TypeVar("Batch")
MOST_JOBS = 12


class _Numbered(torch.utils.data.Dataset, Generic[Batch]):
    def __init__(self, make: Callable[[int], Batch]) -> None:
        self.make = make

    def __getitem__(self, number: int) -> Batch | InputError:
        try:
            return self.make(number)
        except InputError as error:
            return error  # raised here, it would reach the user wrapped in a traceback


def default_jobs(device: torch.device) -> int:
    """This rank's share of the cores, or none where the network has use for them all."""
    return 0 if device.type == "cpu" else min(MOST_JOBS, joblib.cpu_count() // ranks_on_machine())


def data_loader(
    make: Callable[[int], Batch], numbers: range, device: torch.device, jobs: int | None
) -> Iterator[Batch]:
    """`make(number)` for each number, in order. For a CUDA device its tensors are pinned."""
    loader = DataLoader(
        _Numbered(make),
        batch_size=None,
        sampler=numbers,
        num_workers=default_jobs(device) if jobs is None else jobs,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or starting it would draw from dropout's generator
    )
    for batch in loader:
        if isinstance(batch, InputError):
            raise batch
        yield batch
