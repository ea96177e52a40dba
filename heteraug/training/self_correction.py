"""SCHP's running average of weights, which teaches the model and is the final one."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


@torch.no_grad()
def join_average(average: nn.Module, model: nn.Module, members: int) -> None:
    """Add the model to an average that so far has `members` members."""
    for ours, theirs in zip(average.parameters(), model.parameters(), strict=True):
        ours.lerp_(theirs, 1 / (members + 1))


@torch.no_grad()
def reestimate_norms(network: nn.Module, batches: Iterable[Tensor]) -> None:
    """Set each batch norm's statistics to their plain mean over the batches."""
    norms = [m for m in network.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.reset_running_stats()
    for seen, inputs in enumerate(batches):
        for norm in norms:
            norm.momentum = 1 / (seen + 1)
        network(inputs)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
