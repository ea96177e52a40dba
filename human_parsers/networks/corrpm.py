"""The CorrPM network (Zhang et al. 2020), which correlates parsing, edge and pose features."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from human_parsers.networks.blocks import (
    LEAKY,
    LINEAR,
    RELU,
    ConcatConv,
    ConvNormAct,
    attend,
    resized,
)
from human_parsers.networks.published_names import Names, numbered_names, resnet_names
from human_parsers.networks.resnet import ResNet

ATROUS_RATES = (12, 24, 36)
EDGE_STAGES = 3
WIDE = 512
NARROW = 256
# Checkpoint keys to ignore: the heads that are used only in training, and two layers that the
# original code builds but never calls.
UNUSED_KEYS = r"(edge_layer\.conv[45]|pose_layer\.final_layer|layer6\.conv[124])\."
# These layers are ordinary batch norm even in a checkpoint whose others are InPlaceABN.
PLAIN_NORMS = ("pose_layer.deconv_layers.1", "pose_layer.deconv_layers.4")


def _upsampling_unit(inputs: int, outputs: int) -> nn.Module:
    conv = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), act=RELU()))


class AtrousPyramid(nn.Module):
    """Atrous spatial pyramid pooling (ASPP): a global mean merged with dilated convolutions."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.pool = ConvNormAct(inputs, NARROW, 1, LEAKY)
        atrous = [ConvNormAct(inputs, NARROW, 3, LEAKY, dilation=rate) for rate in ATROUS_RATES]
        self.branches = nn.ModuleList([ConvNormAct(inputs, NARROW, 1, LEAKY), *atrous])
        widths = [NARROW] * (1 + len(self.branches))
        self.merge = ConcatConv(widths, WIDE, 1, LEAKY, align_corners=True)

    def forward(self, features: Tensor) -> Tensor:
        """Return multi-scale context features, with the same height and width as the input."""
        pooled = self.pool(features.mean((2, 3), keepdim=True))
        maps = [pooled, *(branch(features) for branch in self.branches)]
        return self.merge(maps, features.shape[2:])


class Correlation(nn.Module):
    """A non-local block, whose queries come from the joint parsing, edge and pose features."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Conv2d(WIDE, NARROW, 1) for _ in range(3))
        self.widen = ConvNormAct(NARROW, WIDE, 1, LINEAR, bias=True)

    def forward(self, parsing: Tensor, joint: Tensor) -> Tensor:
        """Add an attention result to the parsing features.

        The queries come from `joint`, and the keys and values come from `parsing`.
        """
        keys, values = (functional.max_pool2d(conv(parsing), 2) for conv in (self.key, self.value))
        return parsing + self.widen(attend(self.query(joint), keys, values, 1.0))


class CorrPM(nn.Module):
    """The CorrPM human parser, on a ResNet-101. The input's sides must be multiples of 16."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.backbone = ResNet(101, "deep-64")
        channels = self.backbone.channels
        self.context = AtrousPyramid(channels[3])
        self.decoder = ConcatConv([WIDE, channels[0]], WIDE, 1, LEAKY, align_corners=False)
        self.edges = nn.ModuleList(
            ConvNormAct(count, NARROW, 1, LEAKY) for count in channels[:EDGE_STAGES]
        )
        self.edge_merge = nn.Conv2d(EDGE_STAGES * NARROW, WIDE, 1, bias=False)
        self.pose = nn.Sequential(
            _upsampling_unit(channels[3], NARROW), _upsampling_unit(NARROW, WIDE)
        )
        self.joint = ConvNormAct(3 * WIDE, WIDE, 1, LEAKY)
        self.correlation = Correlation()
        self.out = nn.Conv2d(WIDE, classes, 1)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Return a dict whose `logits` are a quarter of the input's height and width."""
        stages = self.backbone(images)
        size = stages[0].shape[2:]
        parsing = self.decoder([self.context(stages[3]), stages[0]], size)
        edges = [
            resized(unit(stage), size, align_corners=True)
            for unit, stage in zip(self.edges, stages, strict=False)
        ]
        features = [parsing, self.edge_merge(torch.cat(edges, 1)), self.pose(stages[3])]
        return {"logits": self.out(self.correlation(parsing, self.joint(torch.cat(features, 1))))}

    def checkpoint_names(self) -> Names:
        """Yield (layer name, name in the checkpoint) pairs for ziwei-zh/CorrPM's weights."""
        yield from resnet_names(self.backbone, (), "backbone.")
        yield from numbered_names("context.pool", "layer5.conv1", 1)
        for index in range(len(self.context.branches)):
            yield from numbered_names(f"context.branches.{index}", f"layer5.conv{index + 2}")
        yield from numbered_names("context.merge", "layer5.bottleneck")
        yield from numbered_names("decoder", "layer6.conv3")
        for index in range(EDGE_STAGES):
            yield from numbered_names(f"edges.{index}", f"edge_layer.conv{index + 1}")
        for index in range(len(self.pose)):
            yield from numbered_names(f"pose.{index}", "pose_layer.deconv_layers", 3 * index)
        yield from numbered_names("joint", "conv_fuse")
        yield from numbered_names("correlation.widen", "nl_SEP.W")
        yield from {
            "edge_merge": "edge_layer.conv6",
            "correlation.query": "nl_SEP.theta",
            "correlation.key": "nl_SEP.phi.0",
            "correlation.value": "nl_SEP.g.0",
            "out": "out_layer",
        }.items()
