"""Batch norm helpers: synchronising the layers across GPUs, and recomputing their statistics."""

import sys
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from manifests.support.errors import warn


def synchronised(module: nn.Module) -> nn.Module:
    """Return the module with its batch norm layers converted to synchronise across GPUs.

    A subclass with its own `forward` is kept, with a warning, unless it is timm's `BatchNormAct2d`.
    torch's converter would replace such a subclass, and so drop the behaviour that it adds.
    """
    timm_layers = sys.modules.get("timm.layers")
    if timm_layers and isinstance(module, timm_layers.BatchNormAct2d):
        return timm_layers.convert_sync_batchnorm(module)
    if _is_batch_norm(module) and not isinstance(module, nn.SyncBatchNorm):
        if type(module).forward is nn.BatchNorm2d.forward:
            return nn.SyncBatchNorm.convert_sync_batchnorm(module)
        warn(
            f"{type(module).__name__} has its own forward, so each GPU keeps its own batch "
            "norm statistics."
        )
    for name, child in module.named_children():
        module.add_module(name, synchronised(child))
    return module


def update_norms(network: nn.Module, batches: Iterable[Tensor]) -> None:
    """Recompute, from `batches`, the running statistics of the batch norms in training mode.

    torch's `update_bn` is not used, because it would also reset the statistics of frozen layers.
    """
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
    """Return whether a module derives from the base class of torch's 1D, 2D and 3D batch norms."""
    return isinstance(module, nn.BatchNorm2d.__bases__)
