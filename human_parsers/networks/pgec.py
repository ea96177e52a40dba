"""PGECNet's context module, which gates features by context gathered at four spatial extents."""

import torch
from torch import Tensor, nn

from human_parsers.networks.blocks import DROPOUT, LEAKY, LINEAR, ConvNormAct, resized
from manifests.support.errors import InputError, advice

HALVINGS = (2, 3, 4)  # how often each local branch halves the map, for extents of 4, 8 and 16


def feature_side(input_side: int) -> int:
    """Return the side length of PGECNet's last backbone stage, for an input of the given side.

    The side is halved four times: by the stem, by max pooling in ceil mode, and by two stages.
    """
    pooled = (input_side + 1) // 2 // 2 + 1
    return (pooled + 3) // 4


class Gated(nn.Module):
    """One gather-excite branch, which gates features by the context that `gather` aggregates."""

    def __init__(self, gather: list[ConvNormAct], inputs: int, outputs: int) -> None:
        super().__init__()
        self.gather = nn.Sequential(*gather)
        self.project = ConvNormAct(inputs, outputs, 1, LINEAR)

    def forward(self, features: Tensor) -> Tensor:
        """Multiply the features by a sigmoid gate from their context, and project the channels."""
        gate = resized(self.gather(features), features.shape[2:], align_corners=True).sigmoid()
        return self.project(features * gate)


class GatherExcite(nn.Module):
    """PGECNet's context module: one plain convolution and four gather-excite branches, merged.

    One branch's kernel covers the entire feature map, so the weights fit only inputs of about
    `input_size`.
    """

    def __init__(self, inputs: int, outputs: int, input_size: tuple[int, int]) -> None:
        super().__init__()
        self.input_size = input_size
        self.extent = feature_side(input_size[0]), feature_side(input_size[1])
        gathers = [[ConvNormAct(inputs, inputs, self.extent, LINEAR, groups=inputs)]]
        for count in HALVINGS:
            activations = [LEAKY] * (count - 1) + [LINEAR]
            gathers.append([
                ConvNormAct(
                    inputs, inputs, 3, act, stride=2, padding=1 if index else 2, groups=inputs
                )
                for index, act in enumerate(activations)
            ])  # fmt: skip
        self.plain = ConvNormAct(inputs, outputs, 3, LINEAR, bias=True)
        self.gated = nn.ModuleList(Gated(gather, inputs, outputs) for gather in gathers)
        self.merge = ConvNormAct((1 + len(gathers)) * outputs, outputs, 1, LEAKY)
        self.dropout = nn.Dropout2d(DROPOUT)

    def forward(self, features: Tensor) -> Tensor:
        """Apply all branches to the backbone's last feature map, and return their merged output.

        Raise `InputError` if the map does not have the size that the module was built for.
        """
        if tuple(features.shape[2:]) != self.extent:
            height, width = self.input_size
            raise InputError(
                f"These PGECNet weights only accept inputs of about {height}×{width}, because "
                "their global convolution has a fixed size. "
                + advice("Leave out --scales, and keep that input size.", "Keep that input size.")
            )
        branches = [self.plain(features), *(branch(features) for branch in self.gated)]
        return self.dropout(self.merge(torch.cat(branches, 1)))
