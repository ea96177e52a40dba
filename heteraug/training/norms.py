"""Batch norms: sharing their statistics among GPUs, and finding them anew."""

import sys
from collections.abc import Iterable

from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from manifests.support.errors import warn

PLAIN_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def synchronised(module: nn.Module) -> nn.Module:
    """torch's own conversion would also replace a subclass, and drop what that adds."""
    timm_layers = sys.modules.get("timm.layers")
    if timm_layers and isinstance(module, timm_layers.BatchNormAct2d):
        return timm_layers.convert_sync_batchnorm(module)
    if isinstance(module, PLAIN_NORMS):
        if type(module).forward is nn.BatchNorm2d.forward:
            return nn.SyncBatchNorm.convert_sync_batchnorm(module)
        warn(f"{type(module).__name__} has its own forward, so each GPU keeps its own statistics.")
    for name, child in module.named_children():
        module.add_module(name, synchronised(child))
    return module


def update_norms(network: nn.Module, batches: Iterable[Tensor]) -> None:
    """Find the running statistics anew, but for a frozen part's."""
    update_bn(batches, _LearningParts(network))


class _LearningParts(nn.Module):
    """It calls the whole network, and has only those of its layers that are in training mode."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            layer for layer in network.modules() if layer.training and _keeps_statistics(layer)
        )
        self.forward = network.__call__


def _keeps_statistics(layer: nn.Module) -> bool:
    return isinstance(layer, (*PLAIN_NORMS, nn.SyncBatchNorm))
