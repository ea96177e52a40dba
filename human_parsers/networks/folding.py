"""Rewrite one of our networks for inference: the same function, in fewer operations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from human_parsers.networks.blocks import ConcatConv, ConvNormAct, resized


def fold(network: nn.Module) -> None:
    """Merge each batch norm into the convolution before it, and convolve before enlarging."""
    for name, unit in list(network.eval().named_modules()):
        if isinstance(unit, ConvNormAct) and isinstance(unit.norm, nn.BatchNorm2d):
            unit.conv = nn.utils.fuse_conv_bn_eval(unit.conv, unit.norm)
            unit.norm = nn.Identity()
        if isinstance(unit, ConcatConv):
            network.set_submodule(name, _SplitConcatConv(unit))


class _SplitConcatConv(nn.Module):
    """Convolving and resizing are both linear, so each map can be convolved at its own size.

    For SCHP that saves a seventh of the multiplications, and the largest tensors.
    """

    def __init__(self, unit: ConcatConv) -> None:
        super().__init__()
        parts = unit.conv.weight.detach().split(list(unit.widths), 1)
        self.weights = nn.ParameterList(part.clone() for part in parts)
        self.bias = unit.conv.bias
        self.act = unit[-1]
        self.align_corners = unit.align_corners
        self.kernel = unit.conv.kernel_size[0]

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        bias = self.bias  # the first convolution adds the bias
        total = None
        for part, weight in zip(maps, self.weights, strict=True):
            if self.kernel == 1 or tuple(part.shape[2:]) == tuple(size):
                convolved = functional.conv2d(part, weight, bias, padding=self.kernel // 2)
                term = resized(convolved, size, self.align_corners)
                bias = None
            else:
                term = self._enlarged_taps(part, weight, size)
            total = term if total is None else term.add_(total)
        assert total is not None and bias is None, "one of the maps has the full size"
        return self.act(total.contiguous(memory_format=torch.channels_last))

    def _enlarged_taps(self, part: Tensor, weight: Tensor, size: Sequence[int]) -> Tensor:
        """Each tap (i, j) of the kernel gives a small map, which is enlarged and shifted."""
        taps = torch.einsum("oijc,bchw->boijhw", weight.permute(0, 2, 3, 1), part)
        rows, columns = (
            self._spread(part, *sides) for sides in zip(part.shape[2:], size, strict=True)
        )
        widened = torch.einsum("boijhw,jxw->bihxo", taps, columns)
        return torch.einsum("iyh,bihxo->byxo", rows, widened).permute(0, 3, 1, 2)

    def _spread(self, like: Tensor, side: int, enlarged: int) -> Tensor:
        """(tap, enlarged, side): how much of each small position a tap reads at each large one."""
        identity = torch.eye(side, device=like.device, dtype=like.dtype)[None, None]
        shares = resized(identity, (enlarged, side), self.align_corners)[0, 0]
        padded = functional.pad(shares, (0, 0, self.kernel // 2, self.kernel // 2))
        return torch.stack([padded[tap : tap + enlarged] for tap in range(self.kernel)])
