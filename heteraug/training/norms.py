"""Batch norms: sharing their statistics among GPUs, and finding them anew."""

import sys
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from manifests.support.errors import warn


def synchronised(module: nn.Module) -> nn.Module:
    """torch's own conversion would also replace a subclass, and drop what that adds."""
    timm_layers = sys.modules.get("timm.layers")
    if timm_layers and isinstance(module, timm_layers.BatchNormAct2d):
        return timm_layers.convert_sync_batchnorm(module)
    if _is_batch_norm(module) and not isinstance(module, nn.SyncBatchNorm):
        if type(module).forward is nn.BatchNorm2d.forward:
            return nn.SyncBatchNorm.convert_sync_batchnorm(module)
        warn(f"{type(module).__name__} has its own forward, so each GPU keeps its own statistics.")
    for name, child in module.named_children():
        module.add_module(name, synchronised(child))
    return module


def update_norms(network: nn.Module, batches: Iterable[Tensor]) -> None:
    """Find the running statistics anew. torch's `update_bn` would also reset a frozen part's."""
    norms: list[Any] = [m for m in network.modules() if m.training and _is_batch_norm(m)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None  # a plain mean over the batches
    for batch in batches if norms else ():
        network(batch)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum


def _is_batch_norm(module: nn.Module) -> bool:
    """Of any dimension, and also another library's subclass of their common base."""
    return isinstance(module, nn.BatchNorm2d.__bases__)
