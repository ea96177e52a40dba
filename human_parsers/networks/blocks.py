"""The building blocks that the networks share."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Callable[[], nn.Module]

RELU: Activation = partial(nn.ReLU, inplace=True)
LEAKY: Activation = partial(nn.LeakyReLU, 0.01, inplace=True)
LINEAR: Activation = nn.Identity
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
DROPOUT = 0.1
PYRAMID_BINS = (1, 2, 3, 6)


class Stages(nn.Module):
    """The base class of backbones, whose `forward` returns a list with one feature map per stage.

    `channels` gives the channel count of each of those feature maps.
    """

    channels: list[int]


class ConvNormAct(nn.Sequential):
    """A convolution, batch norm and activation in sequence, called a "unit" in this package.

    By default, a kernel given as one integer is padded to keep the size, and a tuple is not padded.
    """

    conv: nn.Conv2d
    norm: nn.Module

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int] = 1,
        activation: Activation = RELU,
        *,
        stride: int = 1,
        dilation: int = 1,
        padding: int | None = None,
        groups: int = 1,
        bias: bool = False,
    ) -> None:
        if padding is None:
            padding = dilation * (kernel // 2) if isinstance(kernel, int) else 0
        conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias)
        super().__init__(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), act=activation()))


def separable(
    inputs: int, outputs: int, dilation: int = 1, *, stride: int = 1, activation: Activation = RELU
) -> nn.Sequential:
    """Return a depthwise separable convolution: a depthwise 3×3 `ConvNormAct`, then a 1×1 one."""
    depthwise = ConvNormAct(
        inputs, inputs, 3, activation, stride=stride, dilation=dilation, groups=inputs
    )
    return nn.Sequential(depthwise, ConvNormAct(inputs, outputs, 1, activation))


def attend(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Apply single-head dot-product attention to feature maps.

    Each query gets the mean of the values, weighted by softmax(scale × query · key). All three
    tensors are (batch, channel, ...), with their positions on the remaining axes. The result has
    the values' channels and the queries' positions.
    """
    query, key, value = (
        maps.flatten(2).mT[:, None].contiguous() for maps in (queries, keys, values)
    )
    attended = functional.scaled_dot_product_attention(query, key, value, scale=scale)
    return attended[:, 0].mT.unflatten(2, queries.shape[2:])


def resized(maps: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """Resize (batch, channel, height, width) maps bilinearly, unless they already have `size`."""
    if tuple(maps.shape[2:]) == tuple(size):
        return maps
    return functional.interpolate(maps, tuple(size), mode="bilinear", align_corners=align_corners)


class ConcatConv(ConvNormAct):
    """A `ConvNormAct` whose input is several feature maps, resized to one size and concatenated.

    `widths` gives the channel count of each input map.
    """

    def __init__(
        self,
        widths: Sequence[int],
        outputs: int,
        kernel: int,
        activation: Activation,
        *,
        align_corners: bool,
        bias: bool = False,
    ) -> None:
        super().__init__(sum(widths), outputs, kernel, activation, bias=bias)
        self.widths = widths
        self.align_corners = align_corners

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:  # type: ignore[override]
        """Resize and concatenate the maps, and apply convolution, batch norm and activation."""
        return super().forward(torch.cat([resized(m, size, self.align_corners) for m in maps], 1))


class Classifier(nn.Module):
    """A segmentation classifier: a `body` module, dropout, and a 1×1 convolution to logits."""

    def __init__(
        self, body: nn.Module, channels: int, classes: int, dropout: float = DROPOUT
    ) -> None:
        super().__init__()
        self.body = body
        self.dropout = nn.Dropout2d(dropout)
        self.out = nn.Conv2d(channels, classes, 1)

    def forward(self, *features: Any) -> Tensor:
        """Run the body module on the given features, and return per-pixel class logits."""
        return self.out(self.dropout(self.body(*features)))


def pooled_by_products(features: Tensor, bins: int) -> Tensor:
    """Compute adaptive average pooling to `bins` × `bins` as two matrix products.

    This is for Apple GPUs (MPS), where torch's own pooling needs `bins` to divide both sides.
    """

    def means(side: int) -> Tensor:
        ends = torch.arange(bins + 1, device=features.device)[:, None] * side
        places = torch.arange(side, device=features.device)
        inside = (places >= ends[:-1] // bins) & (places * bins < ends[1:])
        return (inside / inside.sum(1, keepdim=True)).to(features.dtype)

    return means(features.shape[2]) @ features @ means(features.shape[3]).T


class PyramidPooling(nn.Module):
    """PSPNet's pyramid pooling module.

    `as_in_ce2p` chooses CE2P's version instead of mmsegmentation's. The two differ in their
    activation, their corner alignment and the order in which they concatenate the maps.
    """

    def __init__(self, inputs: int, outputs: int, *, as_in_ce2p: bool) -> None:
        super().__init__()
        activation = LEAKY if as_in_ce2p else RELU
        self.as_in_ce2p = as_in_ce2p
        self.pools = nn.ModuleList(
            ConvNormAct(inputs, outputs, 1, activation) for _ in PYRAMID_BINS
        )
        widths = self._in_order(inputs, [outputs] * len(PYRAMID_BINS))
        self.merge = ConcatConv(widths, outputs, 3, activation, align_corners=as_in_ce2p)

    def forward(self, features: Tensor) -> Tensor:
        """Pool the features at each pyramid scale, and merge the pooled maps with the input."""
        pool = pooled_by_products if features.is_mps else functional.adaptive_avg_pool2d
        pooled = [
            unit(pool(features, bins)) for unit, bins in zip(self.pools, PYRAMID_BINS, strict=True)
        ]
        return self.merge(self._in_order(features, pooled), features.shape[2:])

    def _in_order(self, own: Any, pooled: list[Any]) -> list[Any]:
        return [*pooled, own] if self.as_in_ce2p else [own, *pooled]
