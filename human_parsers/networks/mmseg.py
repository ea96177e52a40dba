"""PSPNet and DeepLabv3+ at output stride 8, as mmsegmentation defines them."""

import torch
from torch import Tensor, nn

from human_parsers.networks.blocks import (
    Classifier,
    ConvNormAct,
    PyramidPooling,
    Stages,
    resized,
    separable,
)

ATROUS_RATES = (12, 24, 36)


class AtrousDecoder(nn.Module):
    """DeepLabv3+'s decoder: atrous pyramid pooling, merged with the backbone's first stage."""

    def __init__(self, channels: list[int], wide: int, narrow: int) -> None:
        super().__init__()
        self.pool = ConvNormAct(channels[3], wide)
        atrous = [separable(channels[3], wide, rate) for rate in ATROUS_RATES]
        self.branches = nn.ModuleList([ConvNormAct(channels[3], wide), *atrous])
        self.merge = ConvNormAct((1 + len(self.branches)) * wide, wide, 3)
        self.fine = ConvNormAct(channels[0], narrow)
        self.refine = nn.Sequential(separable(wide + narrow, wide), separable(wide, wide))

    def forward(self, stages: list[Tensor]) -> Tensor:
        """Decode the backbone's first and last stages into features at the first stage's size."""
        first, last = stages[0], stages[3]
        pooled = resized(self.pool(last.mean((2, 3), keepdim=True)), last.shape[2:], False)
        context = self.merge(torch.cat([pooled, *(branch(last) for branch in self.branches)], 1))
        return self.refine(
            torch.cat([resized(context, first.shape[2:], False), self.fine(first)], 1)
        )


class Segmenter(nn.Module):
    """A PSPNet network, or a DeepLabv3+ if `atrous` is set, with an auxiliary classifier.

    `width` scales the published channel counts.
    """

    def __init__(self, backbone: Stages, classes: int, width: float, *, atrous: bool) -> None:
        super().__init__()
        self.backbone = backbone
        self.atrous = atrous
        channels = backbone.channels
        wide = round(512 * width)
        half = round(256 * width)
        body: nn.Module
        if atrous:
            body = AtrousDecoder(channels, wide, round(48 * width))
        else:
            body = PyramidPooling(channels[3], wide, as_in_ce2p=False)
        self.head = Classifier(body, wide, classes)
        self.auxiliary = Classifier(ConvNormAct(channels[2], half, 3), half, classes)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Return a dict with the `logits` and, in training mode, also the `auxiliary` logits."""
        stages = self.backbone(images)
        heads = {"logits": self.head(stages if self.atrous else stages[3])}
        if self.training:
            heads["auxiliary"] = self.auxiliary(stages[2])
        return heads
