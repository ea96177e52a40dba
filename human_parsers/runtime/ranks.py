"""The processes that torchrun starts. A single process needs no torch here."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar

Item = TypeVar("Item")

LONGEST_WAIT = timedelta(days=7)  # one rank may finish its conditions hours before another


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
