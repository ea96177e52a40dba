"""An SCHP network with random weights, for timing."""

from pathlib import Path

import torch
from torch import nn

from human_parsers.backbones import ResNetBackbone
from human_parsers.heads import SCHP
from human_parsers.models.cards import Card, write_checkpoint
from human_parsers.network_config import NetworkConfig
from human_parsers.networks.resnet import Residual
from manifests.sources.datasets import load_dataset

# Scale the residual branches down, as in a trained network. Otherwise activations overflow fp16.
RESIDUAL_SCALE = 0.1


def _varied_images() -> torch.Tensor:
    """Return images of patches that differ in brightness, so no batch norm sees a tiny variance."""
    patches = torch.randn(8, 3, 6, 6) + torch.randn(8, 1, 1, 1)
    return nn.functional.interpolate(patches, 129) + 0.2 * torch.randn(8, 3, 129, 129)


def random_network(path: Path, dataset: str = "lip", *, small: bool = False) -> nn.Module:
    """Write a checkpoint of SCHP with random weights to `path`, and return the network.

    The returned network has its training form: batch norm is not folded, and no ReLU is in place.
    """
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
        elif isinstance(module, Residual):
            nn.init.constant_(module.units[-1].get_parameter("norm.weight"), RESIDUAL_SCALE)
    with torch.no_grad():
        network(_varied_images())  # gives the batch norm layers realistic statistics
    card = Card(network=config, class_names=names, preprocessing=SCHP.PREPROCESSING)
    write_checkpoint(network, card, path)
    return network.eval()
