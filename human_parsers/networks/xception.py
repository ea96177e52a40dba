"""DeepLabv3+ on an aligned Xception, without its classifier. Graphonomy and Grapy-ML share it."""

import itertools

import torch
from torch import Tensor, nn

from human_parsers.networks.blocks import (
    LINEAR,
    RELU,
    ConcatConv,
    ConvNormAct,
    resized,
    separable,
)
from human_parsers.networks.published_names import Names, numbered_names, unit_names

CHANNELS = 256  # the channel count of the output features
DETAIL_CHANNELS = 48
ATROUS_RATES = (6, 12, 18)
# Each block's channels before and after each of its three convolutions, and its stride.
BLOCKS = (
    ((64, 128, 128, 128), 2),
    ((128, 256, 256, 256), 2),
    ((256, 728, 728, 728), 2),
    *[((728, 728, 728, 728), 1)] * 16,
    ((728, 728, 1024, 1024), 1),
)
DETAIL_BLOCK = 1  # the decoder reads this block's features, before the block halves them
EXIT_CHANNELS = (1024, 1536, 1536, 2048)


class Block(nn.Module):
    """An Xception block: three separable convolutions, each after a ReLU, and a shortcut.

    The original's first ReLU works in place, so the shortcut also receives that ReLU's output.
    """

    def __init__(self, channels: tuple[int, ...], stride: int) -> None:
        super().__init__()
        inputs, first, second, outputs = channels
        self.first = separable(inputs, first, activation=LINEAR)
        self.second = separable(first, second, activation=LINEAR)
        self.third = separable(second, outputs, stride=stride, activation=LINEAR)
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs:
            self.shortcut = ConvNormAct(inputs, outputs, 1, LINEAR, stride=stride)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the block's output and the output of its second separable convolution."""
        features = features.relu()
        middle = self.second(self.first(features).relu_())
        return self.third(middle.relu()).add_(self.shortcut(features)), middle


class XceptionDeepLab(nn.Module):
    """The DeepLabv3+ encoder and decoder on an Xception backbone, without the final classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(ConvNormAct(3, 32, 3, stride=2), ConvNormAct(32, 64, 3))
        self.blocks = nn.ModuleList(Block(*layout) for layout in BLOCKS)
        self.exit = nn.Sequential(
            *(separable(*pair, dilation=2) for pair in itertools.pairwise(EXIT_CHANNELS))
        )
        deepest = EXIT_CHANNELS[-1]
        atrous = [separable(deepest, CHANNELS, rate) for rate in ATROUS_RATES]
        self.branches = nn.ModuleList([ConvNormAct(deepest, CHANNELS), *atrous])
        self.pool = ConvNormAct(deepest, CHANNELS)
        widths = [CHANNELS] * (len(self.branches) + 1)
        self.merge = ConcatConv(widths, CHANNELS, 1, RELU, align_corners=True)
        self.fine = ConvNormAct(BLOCKS[DETAIL_BLOCK][0][2], DETAIL_CHANNELS)
        self.decoder = nn.Sequential(
            separable(CHANNELS + DETAIL_CHANNELS, CHANNELS), separable(CHANNELS, CHANNELS)
        )

    def forward(self, images: Tensor) -> Tensor:
        """Return the decoder's feature map, which has 256 channels and stride 4."""
        features = self.stem(images)
        for index, block in enumerate(self.blocks):
            features, middle = block(features)
            if index == DETAIL_BLOCK:
                detail = self.fine(middle)
        features = self.exit(features)
        maps = [branch(features) for branch in self.branches]
        maps.append(self.pool(features.mean((2, 3), keepdim=True)))
        context = resized(self.merge(maps, features.shape[2:]), detail.shape[2:], True)
        return self.decoder(torch.cat([context, detail], 1))


def backbone_names() -> Names:
    """Yield (layer name, name in the published checkpoints) pairs for an `XceptionDeepLab`.

    The names assume that the module is the `backbone` attribute of its network.
    """
    units = {
        "stem.0": ("xception_features.conv1", "xception_features.bn1"),
        "stem.1": ("xception_features.conv2", "xception_features.bn2"),
        "branches.0": ("aspp1.atrous_convolution", "aspp1.bn"),
        "merge": ("concat_projection_conv1", "concat_projection_bn1"),
        "fine": ("feature_projection_conv1", "feature_projection_bn1"),
    }
    separables = {f"exit.{index}": f"xception_features.conv{index + 3}" for index in range(3)}
    separables |= {f"branches.{i}": f"aspp{i + 1}.atrous_convolution" for i in (1, 2, 3)}
    separables |= {f"decoder.{i}": f"decoder.{i}.atrous_convolution" for i in (0, 1)}
    # In the original, the first block's `rep` list has no leading ReLU, and the second block
    # stores its last convolution outside that list.
    irregular = {0: ("rep.0", "rep.2", "rep.4"), 1: ("rep.1", "rep.3", "block2_lastconv.1")}
    for index in range(len(BLOCKS)):
        block = f"xception_features.block{index + 1}"
        places = irregular.get(index, ("rep.1", "rep.3", "rep.5"))
        for ours, theirs in zip(("first", "second", "third"), places, strict=True):
            separables[f"blocks.{index}.{ours}"] = f"{block}.{theirs}"
        units[f"blocks.{index}.shortcut"] = f"{block}.skip", f"{block}.skipbn"
    for ours, theirs in separables.items():
        units[f"{ours}.0"] = f"{theirs}.depthwise", f"{theirs}.depthwise_bn"
        units[f"{ours}.1"] = f"{theirs}.pointwise", f"{theirs}.pointwise_bn"
    for ours, (conv, norm) in units.items():
        yield from unit_names(f"backbone.{ours}", conv, norm)
    yield from numbered_names("backbone.pool", "global_avg_pool", 1)
