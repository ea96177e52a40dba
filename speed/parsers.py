"""Time each shipped parser on one core, against the time of its linear layers alone."""

import math
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image
from torch import nn

import human_parsers
from human_parsers.models.modules import TorchAdapter
from human_parsers.networks.dinov2 import PATCH
from manifests.support.commands import EXISTING_FOLDER
from speed.measuring import Targets, alternating, median_ratio, one_core
from speed.sources import lip_samples

MOST_SECONDS = {"dinov2-small-pascal": 0.6}


def linear_layers_alone(parser: human_parsers.Parser) -> Callable[[], None]:
    """Return a function that runs only the parser's linear layers, on the tokens of one image.

    The matrix products inside attention are not included.
    """
    assert isinstance(parser.model, TorchAdapter) and parser.preprocessing.size
    count = 1 + math.prod(side // PATCH for side in parser.preprocessing.size)
    layers = [layer for layer in parser.model.network.modules() if isinstance(layer, nn.Linear)]
    tokens = {layer.in_features: torch.randn(count, layer.in_features) for layer in layers}

    def run() -> None:
        for layer in layers:
            layer(tokens[layer.in_features])

    return run


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
@click.option("--rounds", default=15)
def main(source: Path, rounds: int) -> None:
    targets = Targets()
    torch.set_num_threads(1)
    image = np.array(Image.open(lip_samples(source, 1)[0].image).convert("RGB"))
    for name in (entry.name for entry in human_parsers.list_models() if entry.download is None):
        parser = human_parsers.load(name, device="cpu")
        with one_core():
            times = alternating(
                rounds, whole=partial(parser, image), floor=linear_layers_alone(parser)
            )
        spent = statistics.median(times["whole"])
        print(f"{name}: {spent:.3f} s from an image to its mask")
        above = median_ratio(times["whole"], times["floor"])
        targets.at_most("  time relative to its linear layers alone", above, 1.6)
        if name in MOST_SECONDS:
            targets.at_most("  seconds", spent, MOST_SECONDS[name])
    targets.exit()


if __name__ == "__main__":
    main()
