"""SCHP with generated weights, to time."""

from pathlib import Path

import torch
from torch import nn

from human_parsers.models.checkpoints import Card, write_checkpoint
from human_parsers.network_config import NetworkConfig
from human_parsers.networks import ARCHITECTURES
from manifests.sources.datasets import load_dataset

SCHP = ARCHITECTURES["schp"]


def random_network(path: Path, dataset: str = "lip", *, small: bool = False) -> nn.Module:
    """Write its checkpoint, and return it as it is trained: not folded, no ReLU in place."""
    torch.manual_seed(0)
    names = load_dataset(dataset).classes
    shape = NetworkConfig(classes=len(names))
    if small:
        shape = NetworkConfig(classes=len(names), depth=18, head_width=0.125, output_stride=32)
    network = SCHP.build(shape)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
        elif isinstance(module, nn.ReLU):
            module.inplace = False
    with torch.no_grad():
        network(torch.randn(2, 3, 129, 129))  # gives the norms fitting statistics
    card = Card(
        architecture="schp", shape=shape, class_names=names, preprocessing=SCHP.preprocessing
    )
    write_checkpoint(network, card, path)
    return network.eval()
