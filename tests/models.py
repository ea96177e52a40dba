"""Tiny networks whose answers a test can work out by hand. Also usable as file.py:factory."""

import torch
from torch import nn

from human_parsers.models.cards import Card, write_checkpoint
from human_parsers.network_config import NetworkConfig

PLAIN = {"resize": "native", "channels": "rgb", "pixel_range": 255, "mean": 0, "std": 1}
LEVELS_PER_CLASS = 13


def by_redness(image):
    return image[..., 0] // LEVELS_PER_CLASS


def redness(classes=20):
    """`by_redness` as a network: the class whose level is nearest the first channel wins."""
    levels = LEVELS_PER_CLASS * torch.arange(classes) + 6.0
    network = nn.Conv2d(3, classes, 1)
    network.weight.data.zero_()[:, 0, 0, 0] = levels / 128
    network.bias.data = -(levels**2) / 256
    return network


def small(classes):
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, classes, 1)
    )


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = redness()

    def forward(self, images):
        return [[-self.head(images), self.head(images)]]


def config(head, classes, *, depth=18, width=1.0, size=473):
    """One of our networks, on a ResNet."""
    return NetworkConfig(
        backbone={"name": "resnet", "depth": depth},
        head={"name": head, "head_width": width},
        classes=classes,
        input_size=size if isinstance(size, tuple) else (size, size),
    )


def save(network, config, names, path, settings=None):
    """As a checkpoint of ours, by default with its head's published preprocessing."""
    settings = settings or config.head.PREPROCESSING
    card = Card(network=config, class_names=tuple(names), preprocessing=settings)
    write_checkpoint(network, card, path)


@torch.no_grad()
def logits_of(parser, inputs):
    """Run a parser's network alone, on a batch that is already resized and normalised."""
    with parser.model.computing():
        output = parser.model(inputs.to(parser.device))
    return parser.model.form.logits(output)
