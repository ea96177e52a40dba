"""What HeterAug adds to a training step of SCHP (ResNet-101, 473 px), on a GPU if there is one."""

import itertools
import statistics
from functools import partial

import click
import torch

from heteraug.recipes import load_recipe
from heteraug.training.initial_network import card_of, initial_network
from heteraug.training.learner import Learner, training_precision
from human_parsers.runtime.devices import choose_device, device_name
from manifests.sources.datasets import load_dataset
from speed.measuring import Targets, alternating, median_ratio


@click.command(help=__doc__)
@click.option("--rounds", default=7)
def main(rounds: int) -> None:
    device, targets, steps = choose_device(), Targets(), {}
    size = 28 if device.type == "cuda" else 4
    images = torch.randint(256, (size, 473, 473, 3), dtype=torch.uint8, device=device)
    labels = torch.randint(20, (size, 11, 11), dtype=torch.uint8, device=device)
    batches = itertools.repeat((images, labels.repeat_interleave(43, 1).repeat_interleave(43, 2)))

    def step(learner: Learner) -> float:
        return float(learner.step(batches, 1e-4)["loss"])  # waits for the device

    for arm in ("baseline", "heteraug"):
        recipe = load_recipe(f"schp-lip-{arm}", {"batch_size": size})
        card = card_of(recipe, load_dataset(recipe.dataset))
        network = initial_network(recipe, card, pretrained=False)
        steps[arm] = partial(step, Learner(recipe, network, card.shape.classes, device))
    times = alternating(rounds, **steps)
    medians = (f"{arm} {statistics.median(spent):.3f}" for arm, spent in times.items())
    precision = training_precision(recipe, device)
    print(f"{device_name(device)}, {precision}, batch {size}; seconds a step:", *medians)
    targets.at_most(
        "per cent that HeterAug adds",
        100 * (median_ratio(times["heteraug"], times["baseline"]) - 1),
        10,
    )
    targets.exit()


if __name__ == "__main__":
    main()
