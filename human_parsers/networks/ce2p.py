"""The CE2P, SCHP and PGECNet networks, which fuse a parsing decoder with an edge branch.

SCHP has the same architecture as CE2P.
"""

import torch
from torch import Tensor, nn

from human_parsers.networks.blocks import (
    DROPOUT,
    LEAKY,
    RELU,
    Activation,
    Classifier,
    ConcatConv,
    ConvNormAct,
    PyramidPooling,
    Stages,
    resized,
)
from human_parsers.networks.pgec import GatherExcite

EDGE_STAGES = 3


class EdgeParser(nn.Module):
    """The network that CE2P, SCHP and PGECNet share: a parsing decoder fused with an edge branch.

    `context` is the module applied to the backbone's last stage. `width` scales the published
    channel counts.
    """

    def __init__(
        self,
        backbone: Stages,
        classes: int,
        width: float,
        context: nn.Module,
        activation: Activation,
        dropout: float,
        auxiliary: nn.Module | None = None,
    ) -> None:
        super().__init__()
        wide = round(256 * width)
        narrow = round(48 * width)
        self.backbone = backbone
        self.context = context
        self.auxiliary = auxiliary
        self.coarse = ConvNormAct(round(512 * width), wide, 1, activation)
        self.fine = ConvNormAct(backbone.channels[0], narrow, 1, activation)
        joining = ConcatConv([wide, narrow], wide, 1, activation, align_corners=True)
        self.decoder = nn.ModuleList([joining, ConvNormAct(wide, wide, 1, activation)])
        self.decoder_out = nn.Conv2d(wide, classes, 1)
        self.edges = nn.ModuleList(
            ConvNormAct(c, wide, 1, activation) for c in backbone.channels[:EDGE_STAGES]
        )
        self.edge_side = nn.Conv2d(wide, 2, 3, padding=1)
        self.edge_out = nn.Conv2d(2 * EDGE_STAGES, 2, 1)
        fusion = ConcatConv([wide] * (1 + EDGE_STAGES), wide, 1, activation, align_corners=True)
        self.fusion = Classifier(fusion, wide, classes, dropout)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Return a dict with the fused `logits`, at the size of the backbone's first stage.

        In training mode the dict also has the outputs `decoder` and `edge`, and `auxiliary` if the
        network has an auxiliary classifier.
        """
        stages = self.backbone(images)
        size = stages[0].shape[2:]
        join, refine = self.decoder
        decoded = refine(join([self.coarse(self.context(stages[3])), self.fine(stages[0])], size))
        edges = [unit(stage) for unit, stage in zip(self.edges, stages, strict=False)]
        heads = {"logits": self.fusion([decoded, *edges], size)}
        if self.training:
            heads["decoder"] = self.decoder_out(decoded)
            sides = [resized(self.edge_side(edge), size, align_corners=True) for edge in edges]
            heads["edge"] = self.edge_out(torch.cat(sides, 1))
            if self.auxiliary is not None:
                heads["auxiliary"] = self.auxiliary(stages[2])
        return heads


def ce2p(backbone: Stages, classes: int, width: float) -> nn.Module:
    """Build the CE2P network, which is also SCHP's, with pyramid pooling as its context module."""
    context = PyramidPooling(backbone.channels[3], round(512 * width), as_in_ce2p=True)
    return EdgeParser(backbone, classes, width, context, LEAKY, DROPOUT)


def pgecnet(backbone: Stages, classes: int, width: float, input_size: tuple[int, int]) -> nn.Module:
    """Build PGECNet, with a gather-excite context module and an auxiliary classifier."""
    wide = round(256 * width)
    context = GatherExcite(backbone.channels[3], round(512 * width), input_size)
    auxiliary = Classifier(
        ConvNormAct(backbone.channels[2], wide, 3, bias=True), wide, classes, 0.0
    )
    return EdgeParser(backbone, classes, width, context, RELU, 0.0, auxiliary)
