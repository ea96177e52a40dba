"""Coordinate the processes (ranks) that torchrun starts.

With a single process, this module does not import torch.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from manifests.support.errors import InputError
from manifests.support.locks import exclusive

Item = TypeVar("Item")

# The timeout is long because the other ranks wait while rank 0 checks a dataset or validates.
LONGEST_WAIT = timedelta(days=7)


_is_alone = ContextVar("is_alone", default=False)


def rank() -> int:
    """Return this process's global rank under torchrun, or 0 if it is working alone."""
    return 0 if _is_alone.get() else int(os.environ.get("RANK", 0))


def world_size() -> int:
    """Return the number of processes that torchrun started, or 1 if this one is working alone."""
    return 1 if _is_alone.get() else int(os.environ.get("WORLD_SIZE", 1))


def ranks_on_machine() -> int:
    """Return how many torchrun processes share this machine's cores, even if each works alone."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@contextmanager
def alone() -> Iterator[None]:
    """Make this process act as the only rank inside the block, even under torchrun."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


@contextmanager
def process_group(*, cuda: bool = False) -> Iterator[None]:
    """Initialise the `torch.distributed` process group for the block, and destroy it afterwards.

    Do nothing if there is only one rank, or if the caller has already initialised a group.
    """
    if world_size() == 1:
        yield
        return
    import torch.distributed as dist

    if dist.is_initialized():
        yield
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if cuda else "gloo", timeout=LONGEST_WAIT)
    try:
        yield
    finally:
        dist.destroy_process_group()


def gathered(item: Item) -> list[Item]:
    """Wait for all ranks, and return the `item` that each one passed, in order of rank."""
    if world_size() == 1:
        return [item]
    import torch.distributed as dist

    items: list[Any] = [None] * world_size()
    dist.all_gather_object(items, item)
    return items


def barrier() -> None:
    """Wait until every rank has reached this call."""
    gathered(None)


def run_on_rank_zero(work: Callable[[], Item]) -> Item:
    """Call `work` on rank 0 only, and return its result on every rank.

    If `work` raises an `InputError`, every rank raises that error.
    """
    outcome: Any = None
    if rank() == 0:
        try:
            outcome = work()
        except InputError as error:
            outcome = error
    outcome = gathered(outcome)[0]
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


@contextmanager
def locked_by_rank_zero(out: Path | None) -> Iterator[None]:
    """Lock the output path `out` for the block, if one is given. Rank 0 locks it for all ranks."""
    with ExitStack() as stack:
        if out is not None:
            run_on_rank_zero(lambda: stack.enter_context(exclusive(out)))
        yield
