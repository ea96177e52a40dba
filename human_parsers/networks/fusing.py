"""On CUDA, let cuDNN add a convolution's bias and residual, and apply its ReLU, in one pass."""

from typing import Any

import torch
from torch import Tensor, nn

from human_parsers.networks.blocks import ConvNormAct
from human_parsers.networks.resnet import Residual

TOLERANCE = 0.05  # of the output's largest value, which allows for bf16


def fuse(network: nn.Module) -> None:
    """For a folded network. Each block is replaced only if that gives the same output.

    cuDNN's ReLU turns NaN into 0, which would hide it from the check of the logits. So a network
    with a weight that is not finite stays as it is, and so does one in fp16, which can overflow.
    """
    if any(w.dtype == torch.float16 or not w.isfinite().all() for w in network.parameters()):
        return
    for name, block in list(network.named_modules()):
        if isinstance(block, Residual) and _agrees(fused := FusedResidual(block), block):
            network.set_submodule(name, fused)


class FusedResidual(nn.Module):
    def __init__(self, block: Residual) -> None:
        super().__init__()
        self.block = block
        self.convs = [unit.conv for unit in block.units if isinstance(unit, ConvNormAct)]

    def forward(self, features: Tensor) -> Tensor:
        if features.requires_grad:  # the fused calls have no gradient
            return self.block(features)
        *first, last = self.convs
        shortcut = self.block.shortcut(features)
        for conv in first:
            features = torch.cudnn_convolution_relu(
                features, conv.weight, conv.bias, *_geometry(conv)
            )
        return torch.cudnn_convolution_add_relu(
            features, last.weight, shortcut, 1, last.bias, *_geometry(last)
        )


def _geometry(conv: nn.Conv2d) -> tuple[Any, Any, Any, int]:
    return conv.stride, conv.padding, conv.dilation, conv.groups


@torch.no_grad()
def _agrees(fused: FusedResidual, block: Residual) -> bool:
    weight = fused.convs[0].weight
    values = torch.arange(2 * weight.shape[1] * 81, device=weight.device).sin()
    features = values.view(2, 9, 9, -1).permute(0, 3, 1, 2).to(weight.dtype)
    expected = block(features)
    try:
        return bool((fused(features) - expected).abs().max() <= TOLERANCE * expected.abs().max())
    except RuntimeError:  # this cuDNN has no such kernel for this type
        return False
