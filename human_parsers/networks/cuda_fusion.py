"""Fuse convolutions with their biases, shortcuts and ReLUs, for faster inference on a CUDA GPU.

The network's batch norms must already be folded into its convolutions, by `folding.fold`. In half
precision a convolution is so quick that adding its bias and applying its ReLU, as separate passes
over memory, take several times as long as the convolution itself.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from human_parsers.networks.blocks import ConvNormAct
from human_parsers.networks.resnet import Residual


def can_fuse(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether cuDNN's fused convolutions are available and faster for a device and dtype.

    That needs an NVIDIA GPU and half precision. AMD GPUs are excluded, although torch also calls
    them `cuda`.
    """
    has_cudnn = torch.backends.cudnn.is_available() and torch.backends.cudnn.enabled
    return device.type == "cuda" and dtype != torch.float32 and has_cudnn and not torch.version.hip


def fuse(network: nn.Module) -> None:
    """Replace a network's convolutions and residual blocks with fused equivalents, in place.

    The network must be in channels-last format, with its batch norms already folded.
    """
    if isinstance(network, _ConvRelu):
        return
    for name, child in network.named_children():
        if isinstance(child, Residual):
            fused: nn.Module = _FusedResidual(child)
        elif _is_plain_unit(child) and isinstance(child.act, nn.ReLU):
            fused = _ConvRelu(child.get_submodule("conv"))
        elif _is_pointwise(child):
            fused = _Pointwise(child)
        else:
            fused = child
        fuse(fused)
        network.add_module(name, fused)


def _is_plain_unit(module: nn.Module) -> bool:
    if type(module) is not ConvNormAct:
        return False
    return isinstance(module.norm, nn.Identity) and module.conv.groups == 1


def _is_pointwise(module: nn.Module) -> bool:
    return (
        type(module) is nn.Conv2d
        and module.kernel_size == module.stride == (1, 1)
        and module.padding == (0, 0)
        and module.groups == 1
    )


class _ConvRelu(nn.Module):
    """A layer that computes relu(conv(features) + shortcut) in a single cuDNN kernel.

    That kernel has no backward pass, so separate operations are used when the input needs a
    gradient, as in an adversarial attack.
    """

    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        assert isinstance(conv, nn.Conv2d)
        self.conv = conv

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        conv = self.conv
        if features.requires_grad:
            convolved = conv(features)
            return (convolved if shortcut is None else convolved + shortcut).relu()
        assert not isinstance(conv.padding, str)
        settings = conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups
        if shortcut is None:
            return torch.cudnn_convolution_relu(features, conv.weight, *settings)
        return torch.cudnn_convolution_add_relu(features, conv.weight, shortcut, 1, *settings)


class _FusedResidual(nn.Module):
    """A residual block whose last convolution also adds the shortcut and applies the ReLU."""

    def __init__(self, block: Residual) -> None:
        super().__init__()
        *earlier, last = block.units
        self.units = nn.Sequential(*earlier)
        self.last = _ConvRelu(last.get_submodule("conv"))
        self.shortcut = block.shortcut

    def forward(self, features: Tensor) -> Tensor:
        return self.last(self.units(features), self.shortcut(features))


class _Pointwise(nn.Module):
    """A 1×1 convolution computed as a matrix product, which adds the bias at no extra cost."""

    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        assert isinstance(conv, nn.Conv2d)
        self.weight = conv.weight
        self.bias = conv.bias

    def forward(self, features: Tensor) -> Tensor:
        pixels = features.permute(0, 2, 3, 1)
        return functional.linear(pixels, self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)
