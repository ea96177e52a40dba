"""The processes that torchrun starts. A single process needs no torch here."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

Item = TypeVar("Item")

LONGEST_WAIT = timedelta(days=7)  # one rank may finish its conditions hours before another


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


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
