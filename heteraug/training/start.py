"""What a training starts from, and so how its network is built, saved and scored."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from torch import nn

from heteraug.recipe import Recipe
from heteraug.training.initial_network import card_of, init_file, initial_network
from human_parsers.models.cards import Card, read_card, write_checkpoint
from human_parsers.weights.checkpoints import read_checkpoint
from manifests.benchmark import Benchmark, require_labels
from manifests.sources.datasets import Dataset, load_dataset
from manifests.support.errors import InputError
from manifests.support.hashes import file_sha256
from manifests.support.user_code import code_hash


class Start(ABC):
    """The origin of the network that is trained: a description in the recipe, or a loaded model.

    Attributes:
        recipe: The recipe, with every value filled in.
        dataset: The dataset to train on. For photographs, it has the model's classes.
        card: What the trained model's file will say of it, before this training is added.
        hashes: The hash of each file that the network comes from, by its path.
        parent_method: The hash of the recipe that trained the initial model, if we trained it.
        ignored_classes: The dataset's classes that the network cannot predict.
    """

    recipe: Recipe
    dataset: Dataset
    card: Card
    hashes: dict[str, str]
    parent_method: str | None = None
    ignored_classes: tuple[int, ...] = ()

    @abstractmethod
    def check_benchmark(self, benchmark: Benchmark) -> None:
        """Refuse, before the training, a benchmark on which the model could not be scored."""

    @abstractmethod
    def network(self, *, is_resumed: bool) -> nn.Module:
        """Return the network to train. A resumed run replaces its weights afterwards."""

    @abstractmethod
    def write(self, network: nn.Module, card: Card, path: Path) -> None:
        """Write the network's present weights as a checkpoint."""

    @abstractmethod
    def trained_model(self, checkpoint: Path) -> dict[str, Any]:
        """Return the options with which `evaluator.run` loads the trained model."""

    def initial_model(self) -> dict[str, Any] | None:
        """Return those options for the model as it was, if that can be scored."""
        return None


class NewNetwork(Start):
    """A network that the recipe describes, with ImageNet's weights or those of `network.init`."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.dataset = load_dataset(recipe.dataset)
        self.card = card_of(recipe, self.dataset)
        settings = recipe.network
        self.hashes = {}
        if settings.is_factory:
            self.hashes[settings.architecture] = code_hash(settings.architecture)
        if settings.init:
            self.hashes[settings.init] = file_sha256(init_file(recipe))
            parent = read_card(read_checkpoint(init_file(recipe)))
            self.parent_method = parent.recipe_sha256 if parent else None

    def check_benchmark(self, benchmark: Benchmark) -> None:
        require_labels(benchmark, "A training's evaluation")
        if benchmark.classes != self.dataset.classes:
            raise InputError(
                f"The recipe trains on {self.dataset.name}, and {benchmark.path} has the classes "
                f"of {benchmark.dataset.name}. Choose another recipe, or --set dataset=…"
            )

    def network(self, *, is_resumed: bool) -> nn.Module:
        return initial_network(self.recipe, self.card, pretrained=not is_resumed)

    def write(self, network: nn.Module, card: Card, path: Path) -> None:
        write_checkpoint(network, card, path)

    def trained_model(self, checkpoint: Path) -> dict[str, Any]:
        if self.recipe.network.is_factory:
            return {"model": self.recipe.network.architecture, "weights": checkpoint}
        return {"model": checkpoint}
