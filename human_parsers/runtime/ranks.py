"""The processes that torchrun starts. A single process needs no torch for this."""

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

LONGEST_WAIT = timedelta(days=7)  # the others wait while rank 0 checks a source or validates


_is_alone = ContextVar("is_alone", default=False)


def rank() -> int:
    return 0 if _is_alone.get() else int(os.environ.get("RANK", 0))


def world_size() -> int:
    return 1 if _is_alone.get() else int(os.environ.get("WORLD_SIZE", 1))


def ranks_on_machine() -> int:
    """How many processes share this machine's cores, whether or not they work together."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@contextmanager
def alone() -> Iterator[None]:
    """Work as if there were no other ranks."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


@contextmanager
def process_group(*, cuda: bool = False) -> Iterator[None]:
    """Join the other ranks, unless there are none or the caller already has."""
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
    """Every rank's item, by rank. It waits for them all."""
    if world_size() == 1:
        return [item]
    import torch.distributed as dist

    items: list[Any] = [None] * world_size()
    dist.all_gather_object(items, item)
    return items


def barrier() -> None:
    """Wait until every rank is at this call."""
    gathered(None)


def from_first(work: Callable[[], Item]) -> Item:
    """Rank 0 does the work, and every rank gets its outcome or its refusal."""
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
def held_by_first(out: Path | None) -> Iterator[None]:
    """Rank 0 locks `out`, for all ranks."""
    with ExitStack() as stack:
        if out is not None:
            from_first(lambda: stack.enter_context(exclusive(out)))
        yield
