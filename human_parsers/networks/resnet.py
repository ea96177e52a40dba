"""The dilated ResNet that the built-in networks use as a backbone."""

from torch import Tensor, nn

from human_parsers.networks.blocks import LINEAR, RELU, ConvNormAct, Stages

BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
WIDTHS = (64, 128, 256, 512)
# For each output stride, each stage's (stride, first block's dilation, other blocks' dilation).
STAGES = {
    32: ((1, 1, 1), (2, 1, 1), (2, 1, 1), (2, 1, 1)),
    16: ((1, 1, 1), (2, 1, 1), (2, 1, 1), (1, 2, 2)),
    8: ((1, 1, 1), (2, 1, 1), (1, 1, 2), (1, 2, 4)),
}


class Residual(nn.Module):
    """A ResNet block: a bottleneck if `outputs` exceeds `width`, and otherwise a basic block."""

    def __init__(self, inputs: int, width: int, outputs: int, stride: int, dilation: int) -> None:
        super().__init__()
        if outputs > width:
            spatial = ConvNormAct(width, width, 3, stride=stride, dilation=dilation)
            units = [ConvNormAct(inputs, width), spatial, ConvNormAct(width, outputs, 1, LINEAR)]
        else:
            spatial = ConvNormAct(inputs, width, 3, stride=stride, dilation=dilation)
            units = [spatial, ConvNormAct(width, outputs, 3, LINEAR, dilation=dilation)]
        self.units = nn.Sequential(*units)
        keeps_shape = stride == 1 and inputs == outputs
        self.shortcut = (
            nn.Identity() if keeps_shape else ConvNormAct(inputs, outputs, 1, LINEAR, stride=stride)
        )
        self.act = RELU()

    def forward(self, features: Tensor) -> Tensor:
        """Add the shortcut to the output of the block's convolutions, and apply ReLU."""
        return self.act(self.units(features).add_(self.shortcut(features)))


class ResNet(Stages):
    """A ResNet-18, -50 or -101 backbone, dilated as needed to give the requested output stride.

    `stem` is `7x7`, or `deep-N` for three 3×3 convolutions of which the first has N channels.
    """

    def __init__(
        self, depth: int, stem: str, *, output_stride: int = 16, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        if stem == "7x7":
            units = [ConvNormAct(3, 64, 7, stride=2)]
        else:
            width = int(stem.removeprefix("deep-"))
            units = [
                ConvNormAct(3, width, 3, stride=2),
                ConvNormAct(width, width, 3),
                ConvNormAct(width, 2 * width, 3),
            ]
        self.stem = nn.Sequential(*units)
        self.pool = nn.MaxPool2d(3, 2, 1, ceil_mode=ceil_mode)
        self.channels = [width * (1 if depth == 18 else 4) for width in WIDTHS]
        self.stages = nn.ModuleList()
        inputs = units[-1].conv.out_channels
        layout = zip(BLOCKS[depth], WIDTHS, self.channels, STAGES[output_stride], strict=True)
        for count, width, outputs, (stride, first_dilation, dilation) in layout:
            blocks = [Residual(inputs, width, outputs, stride, first_dilation)]
            blocks += [Residual(outputs, width, outputs, 1, dilation) for _ in range(count - 1)]
            self.stages.append(nn.Sequential(*blocks))
            inputs = outputs

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the feature maps of the four stages, from the shallowest to the deepest."""
        features = [self.pool(self.stem(images))]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]
