"""Time a training step of SCHP (ResNet-101, 473 px), and the cost of each augmentation."""

import itertools
import statistics
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import click
import torch

from heteraug.recipes import load_recipe
from heteraug.training.hooks import Hooks
from heteraug.training.initial_network import card_of, initial_network
from heteraug.training.inputs import Inputs
from heteraug.training.learner import Learner
from heteraug.training.optimizers import training_precision
from human_parsers.runtime.devices import PRECISIONS, choose_device, computing_on, device_name
from manifests.sources.datasets import load_dataset
from speed.measuring import Targets, alternating, median_ratio, seconds

AUGMENTATIONS = {
    "HeterAug": {"image_aware": 1.0, "model_aware": 0.25},
    "PRIME on every image": {"prime": 1.0},
    "Fourier waves on every image": {"waves": 1.0},
    "GridMask": {"grid_mask": 0.7},
}
DRAWS = 10  # timings to average, because an augmentation's cost depends on its random choices


def measure_training(
    device: torch.device, rounds: int, settings: Mapping[str, Any], targets: Targets
) -> None:
    recipe = load_recipe("schp-lip-heteraug", settings)
    card = card_of(recipe, load_dataset(recipe.dataset))
    network = initial_network(recipe, card, pretrained=False)
    learner = Learner(recipe, network, len(card.class_names), device)
    size, precision = recipe.batch_size, training_precision(recipe, device)
    images = torch.randint(256, (size, *recipe.frame, 3), dtype=torch.uint8, device=device)
    patches = torch.randint(len(card.class_names), (size, 1, 11, 11), device=device).float()
    labels = torch.nn.functional.interpolate(patches, recipe.frame)[:, 0].byte()
    inputs = learner.inputs.plain(images, labels, 0)[0].contiguous(memory_format=learner.layout)

    def waited_for(work: Callable[[], object]) -> None:
        work()
        torch.get_device_module(device).synchronize()

    def passes() -> None:
        is_mixed = precision != "fp32"
        with torch.autocast(device.type, PRECISIONS[precision] if is_mixed else None, is_mixed):
            heads = learner.network(inputs)
        torch.stack([head.float().mean() for head in heads.values()]).sum().backward()
        learner.network.zero_grad()

    step = partial(learner.step, itertools.repeat((images, labels)), 1e-4)
    with computing_on(device, fixed_shapes=True):  # as in the trainer
        times = alternating(
            rounds, step=partial(waited_for, step), passes=partial(waited_for, passes)
        )
    whole, alone = (statistics.median(times[key]) for key in ("step", "passes"))
    print(
        f"{device_name(device)}, {precision}, batch {size}: a step with HeterAug takes "
        f"{whole:.3f} s, and the forward and backward passes alone {alone:.3f} s"
    )
    if device.type == "cuda":
        above = median_ratio(times["step"], times["passes"])
        targets.at_most("time of a step, relative to the passes alone", above, 1.25)
    for name, shares in AUGMENTATIONS.items():
        arm = load_recipe("schp-lip-baseline", {**settings, "augment": shares})
        maker = Inputs(arm, Hooks(), device)
        spent = [
            seconds(partial(waited_for, partial(maker.augment, inputs.clone(), number)))
            for number in range(1 + DRAWS)
        ]
        targets.at_most(
            f"time of {name}, in per cent of the passes", 100 * sum(spent[1:]) / DRAWS / alone, 10
        )


@click.command(help=__doc__)
@click.option("--rounds", default=3)
def main(rounds: int) -> None:
    device, targets = choose_device(), Targets()
    measure_training(device, rounds, {"batch_size": 28 if device.type == "cuda" else 2}, targets)
    targets.exit()


if __name__ == "__main__":
    main()
