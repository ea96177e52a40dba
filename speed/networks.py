"""SCHP with generated weights, to time."""

from pathlib import Path

import torch
from torch import nn

from human_parsers.backbones import ResNetBackbone
from human_parsers.heads import SCHP
from human_parsers.models.cards import Card, write_checkpoint
from human_parsers.network_config import NetworkConfig
from manifests.sources.datasets import load_dataset


def random_network(path: Path, dataset: str = "lip", *, small: bool = False) -> nn.Module:
    """Write its checkpoint, and return it as it is trained: not folded, no ReLU in place."""
    torch.manual_seed(0)
    names = load_dataset(dataset).classes
    backbone = ResNetBackbone(depth=18, output_stride=32) if small else ResNetBackbone()
    head = SCHP(name="schp", head_width=0.125 if small else 1)
    config = NetworkConfig(backbone=backbone, head=head, classes=len(names))
    network = config.build()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
        elif isinstance(module, nn.ReLU):
            module.inplace = False
    with torch.no_grad():
        network(torch.randn(2, 3, 129, 129))  # gives the norms fitting statistics
    card = Card(network=config, class_names=names, preprocessing=SCHP.PREPROCESSING)
    write_checkpoint(network, card, path)
    return network.eval()
