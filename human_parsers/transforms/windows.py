"""Sliding-window inference, as in mmsegmentation's `slide` mode."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from human_parsers.transforms.preprocessing import Preprocessing


def starts(side: int, window: int, stride: int) -> list[int]:
    """Return the start offsets of sliding windows along one axis of length `side`.

    The last window is moved back so that it ends at the edge.
    """
    last = max(side - window, 0)
    return [*range(0, last, stride), last]


def slide(logits_of: Callable[[Tensor], Tensor], inputs: Tensor, settings: Preprocessing) -> Tensor:
    """Run sliding-window inference, and return the logits averaged where windows overlap.

    `logits_of` runs the network on one window, and must return logits of that window's size.
    """
    assert settings.window is not None
    height, width = settings.window
    corners = map(starts, inputs.shape[2:], settings.window, settings.strides)
    total = None
    covers = inputs.new_zeros(inputs.shape[2:])
    for top, left in itertools.product(*corners):
        region = ..., slice(top, top + height), slice(left, left + width)
        logits = logits_of(inputs[region])
        if total is None:
            total = torch.zeros(*logits.shape[:2], *inputs.shape[2:], device=inputs.device)
        total[region] += logits
        covers[region] += 1
    assert total is not None, "there is at least one window"
    return total.div_(covers)
