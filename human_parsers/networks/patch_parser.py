"""A small segmentation head for a vision transformer's patch tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from human_parsers.networks import FINAL_OUTPUT
from human_parsers.networks.blocks import LINEAR, ConvNormAct, Stages, resized

SUBPIXELS = 4  # the number of logits along each side of a patch
KERNEL = 5


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        depthwise = ConvNormAct(channels, channels, KERNEL, nn.GELU, groups=channels)
        super().__init__(depthwise, ConvNormAct(channels, channels, 1, LINEAR))

    def forward(self, features: Tensor) -> Tensor:
        return functional.gelu(features + super().forward(features))


class PatchParser(nn.Module):
    """A segmentation network with a small convolutional head on a transformer's patch features.

    The head applies a 1×1 convolution to the concatenated backbone stages, and then depthwise
    separable residual blocks. It predicts a 4 × 4 grid of logits for each patch.
    """

    def __init__(self, backbone: Stages, classes: int, channels: int, depth: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Sequential()
        self.head.add_module("entry", ConvNormAct(sum(backbone.channels), channels, 1, nn.GELU))
        self.head.add_module("blocks", nn.Sequential(*(_Residual(channels) for _ in range(depth))))
        self.head.add_module("out", nn.Conv2d(channels, classes * SUBPIXELS**2, 1))
        self.head.add_module("spread", nn.PixelShuffle(SUBPIXELS))

    def features(self, images: Tensor) -> Tensor:
        """Return the head's input: all backbone stages, concatenated at the last one's size."""
        stages = self.backbone(images)
        return torch.cat([resized(stage, stages[-1].shape[2:], False) for stage in stages], 1)

    def forward(self, inputs: Tensor, *, are_features: bool = False) -> dict[str, Tensor]:
        """Return a dict with the `logits` for a batch of images.

        With `are_features`, `inputs` are cached results of `features`, and the backbone is skipped.
        """
        return {FINAL_OUTPUT: self.head(inputs if are_features else self.features(inputs))}
