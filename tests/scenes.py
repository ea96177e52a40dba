"""Noisy pictures of three coloured boxes, and parsers that find the boxes by their colours."""

import numpy as np
import torch
from torch import nn

import benchmark_builder
import evaluator
from tests.support import save

PALETTE = np.array([[30, 30, 30], [210, 50, 50], [50, 210, 50], [50, 50, 210]])
UNIT = {"resize": "native", "channels": "rgb", "mean": 0, "std": 1}


def scene(seed, noise=20):
    """Return an image and its label."""
    random = np.random.RandomState(seed)
    label = np.zeros((36, 44), np.uint8)
    for box in range(3):
        top, height = random.randint(2, 12), random.randint(12, 22)
        label[top : top + height, 2 + 14 * box : 13 + 14 * box] = box + 1
    image = PALETTE[label] + noise * random.randn(*label.shape, 3)
    return image.clip(0, 255).astype(np.uint8), label


def labelled(root, count=4, classes=4, noise=20, **options):
    for seed in range(count):
        for folder, pixels in zip(("img", "gt"), scene(seed, noise), strict=True):
            save(root / folder / f"{seed:02}.png", pixels)
    names = [f"class {n}" for n in range(classes)]
    definition = root / "boxes.toml"
    definition.write_text(
        f'name = "boxes"\nclasses = {names}\n[benchmark]\nimages = "img"\nlabels = "gt"\n'
    )
    options = {"container": "on-demand", "jobs": 1} | options
    return benchmark_builder.build(definition, source=root, out=root / "bench", **options)


def unlabelled(root, count=4):
    for seed in range(count):
        save(root / f"photos/{seed:02}.png", scene(seed)[0])
    options = {"container": "on-demand", "jobs": 1}
    return benchmark_builder.build("photos", source=root / "photos", out=root / "bench", **options)


def by_colour(image):
    return np.linalg.norm(image[:, :, None] - PALETTE, axis=-1).argmin(-1)


class ByColour(nn.Module):
    """`by_colour` as a network, after an optional function of its input."""

    def __init__(self, before=None, bias=0.0):
        super().__init__()
        self.before = before or (lambda inputs: inputs)
        self.head = nn.Conv2d(3, 4, 1)
        colours = torch.tensor(PALETTE / 255, dtype=torch.float32)
        self.head.weight.data = 16 * colours[:, :, None, None]
        self.head.bias.data = -8 * colours.square().sum(1) + torch.tensor([bias, 0, 0, 0])

    def forward(self, inputs):
        return self.head(self.before(inputs))


def run(bench, network, **options):
    return evaluator.run(bench, network, **{"preprocessing": UNIT, "corruptions": []} | options)
