"""Rewrite a built-in network so that inference gives the same output in fewer operations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from human_parsers.networks.blocks import ConcatConv, ConvNormAct, resized


def fold(network: nn.Module) -> None:
    """Optimise a network for inference, in place, without changing what it computes.

    Each `ConvNormAct` has its batch norm folded into its convolution. Each `ConcatConv` is replaced
    by a layer that convolves its input maps before it upsamples them.
    """
    for name, unit in list(network.eval().named_modules()):
        if isinstance(unit, ConvNormAct) and isinstance(unit.norm, nn.BatchNorm2d):
            unit.conv = nn.utils.fuse_conv_bn_eval(unit.conv, unit.norm)
            unit.norm = nn.Identity()
        if isinstance(unit, ConcatConv):
            network.set_submodule(name, _SplitConcatConv(unit))


class _SplitConcatConv(nn.Module):
    """A faster equivalent of `ConcatConv` that convolves each input map before upsampling it.

    The result is the same because convolving and resizing are both linear. For SCHP this saves a
    seventh of the multiplications, and avoids the largest intermediate tensors.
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
        """Return the convolution of `part` upsampled to `size`, without upsampling it first.

        Each tap (kernel position) gives a small map. These maps are upsampled, shifted and summed.
        """
        taps = torch.einsum("oijc,bchw->boijhw", weight.permute(0, 2, 3, 1), part)
        rows, columns = (
            self._spread(part, *sides) for sides in zip(part.shape[2:], size, strict=True)
        )
        widened = torch.einsum("boijhw,jxw->bihxo", taps, columns)
        return torch.einsum("iyh,bihxo->byxo", rows, widened).permute(0, 3, 1, 2)

    def _spread(self, like: Tensor, side: int, enlarged: int) -> Tensor:
        """Return the weights that upsample one axis and shift it for each tap (kernel position).

        The shape is (tap, enlarged, side): the weight of each input position in each output
        position.
        """
        identity = torch.eye(side, device=like.device, dtype=like.dtype)[None, None]
        weights = resized(identity, (enlarged, side), self.align_corners)[0, 0]
        padded = functional.pad(weights, (0, 0, self.kernel // 2, self.kernel // 2))
        return torch.stack([padded[tap : tap + enlarged] for tap in range(self.kernel)])
