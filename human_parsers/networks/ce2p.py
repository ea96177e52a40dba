"""CE2P and its kin: a decoder and an edge branch, fused. SCHP is the same network as CE2P."""

import torch
from torch import Tensor, nn

from human_parsers.network_config import NetworkConfig
from human_parsers.networks.backbones import TimmBackbone, build_backbone
from human_parsers.networks.blocks import (
    DROPOUT,
    LEAKY,
    RELU,
    Activation,
    Classifier,
    ConcatConv,
    ConvNormAct,
    PyramidPooling,
    resized,
)
from human_parsers.networks.pgec import GatherExcite
from human_parsers.networks.resnet import ResNet
from manifests.support.errors import InputError

EDGE_STAGES = 3


class EdgeParser(nn.Module):
    """Training also gives the heads `decoder`, `edge` and, if there is one, `auxiliary`."""

    def __init__(
        self,
        config: NetworkConfig,
        backbone: ResNet | TimmBackbone,
        context: nn.Module,
        activation: Activation,
        dropout: float,
        auxiliary: nn.Module | None = None,
    ) -> None:
        super().__init__()
        wide, narrow = config.channels(256), config.channels(48)
        self.backbone, self.context, self.auxiliary = backbone, context, auxiliary
        self.coarse = ConvNormAct(config.channels(512), wide, 1, activation)
        self.fine = ConvNormAct(backbone.channels[0], narrow, 1, activation)
        joining = ConcatConv([wide, narrow], wide, 1, activation, align_corners=True)
        self.decoder = nn.ModuleList([joining, ConvNormAct(wide, wide, 1, activation)])
        self.decoder_out = nn.Conv2d(wide, config.classes, 1)
        self.edges = nn.ModuleList(
            ConvNormAct(c, wide, 1, activation) for c in backbone.channels[:EDGE_STAGES]
        )
        self.edge_side = nn.Conv2d(wide, 2, 3, padding=1)
        self.edge_out = nn.Conv2d(2 * EDGE_STAGES, 2, 1)
        fusion = ConcatConv([wide] * (1 + EDGE_STAGES), wide, 1, activation, align_corners=True)
        self.fusion = Classifier(fusion, wide, config.classes, dropout)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        stages = self.backbone(images)
        size, (join, refine) = stages[0].shape[2:], self.decoder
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


def ce2p(config: NetworkConfig) -> nn.Module:
    backbone = build_backbone(config, "deep-64", 16)
    context = PyramidPooling(backbone.channels[3], config.channels(512), as_in_ce2p=True)
    return EdgeParser(config, backbone, context, LEAKY, DROPOUT)


def pgecnet(config: NetworkConfig) -> nn.Module:
    if config.output_stride not in (None, 16) or config.backbone != "resnet":
        raise InputError("PGECNet's global kernel is sized for a ResNet of output_stride 16.")
    backbone, wide = (
        ResNet(config.depth, config.stem or "7x7", ceil_mode=True),
        config.channels(256),
    )
    context = GatherExcite(backbone.channels[3], config.channels(512), config.input_size)
    auxiliary = Classifier(
        ConvNormAct(backbone.channels[2], wide, 3, bias=True), wide, config.classes, 0.0
    )
    return EdgeParser(config, backbone, context, RELU, 0.0, auxiliary)
