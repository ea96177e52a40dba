"""Time a training step on one CPU core against the network's forward and backward passes alone.

The step includes loading and warping the images, the augmentation, the loss and the optimiser.
"""

import itertools
import statistics
from pathlib import Path

import click
import torch

from heteraug.recipe import Recipe
from heteraug.recipes import load_recipe
from heteraug.training.data import TrainingBatches
from heteraug.training.initial_network import card_of, initial_network
from heteraug.training.learner import Learner
from human_parsers.runtime.devices import computing_on
from manifests.sources.datasets import load_dataset
from manifests.sources.splits import find_examples
from manifests.sources.survey import LoadOptions, survey
from manifests.support.errors import Problems
from speed.measuring import Targets, alternating, one_core

CPU = torch.device("cpu")
RECIPES = ("resnet18-ccp-baseline", "resnet18-ccp-heteraug", "resnet18-ccp-prime")


def measure_step(recipe: Recipe, source: Path, steps: int, targets: Targets) -> None:
    """Time `steps` steps of the second epoch, alternating with bare forward and backward passes."""
    dataset = load_dataset(recipe.dataset)
    samples = find_examples(dataset, source, training=True, limit=recipe.limit)
    data = TrainingBatches(survey(samples, dataset, LoadOptions(), 1, Problems()), dataset, recipe)
    network = initial_network(recipe, card_of(recipe, dataset), pretrained=False)
    learner = Learner(recipe, network, len(dataset.classes), CPU)
    first_epoch = range(data.steps_per_epoch)
    for number in first_epoch:
        inputs = learner.inputs.plain(*data.batch(number), number)[0]
    inputs = inputs.contiguous(memory_format=learner.layout)
    batches = map(data.batch, itertools.count(first_epoch.stop))

    def passes() -> None:
        torch.stack([head.mean() for head in learner.network(inputs).values()]).sum().backward()
        learner.network.zero_grad()

    with computing_on(CPU, fixed_shapes=True):
        times = alternating(steps, step=lambda: learner.step(batches, 1e-4), passes=passes)
    # Use the mean and not the median, because an augmentation's cost depends on its random choices.
    step, alone = statistics.mean(times["step"]), statistics.mean(times["passes"])
    print(
        f"{recipe.name}: a step takes {step:.3f} s, "
        f"and the forward and backward passes alone {alone:.3f} s"
    )
    targets.at_most("time of a step, relative to the passes alone", step / alone, 1.25)


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--recipe",
    "recipes",
    multiple=True,
    default=RECIPES,
    help="A recipe to time. By default, three ResNet-18 recipes for CCP.",
)
@click.option("--steps", default=40)
def main(source: Path, recipes: tuple[str, ...], steps: int) -> None:
    targets = Targets()
    torch.set_num_threads(1)
    with one_core():
        for recipe in recipes:
            measure_step(load_recipe(recipe), source, steps, targets)
    targets.exit()


if __name__ == "__main__":
    main()
