"""The starting point of a training, which decides how its network is built, saved and reloaded."""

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
    """The base class for where a training's network comes from: a recipe, or an existing model.

    Attributes:
        recipe: The recipe, with every value filled in.
        dataset: The dataset to train on. For unlabelled photographs, it has the model's classes.
        card: The metadata to save with the model, before this training's own details are added.
        hashes: The hash of each file that the network comes from, keyed by its path.
        parent_method: The hash of the recipe that trained the initial model, if its file has one.
        ignored_classes: The ids of the dataset's classes that the network cannot predict.
    """

    recipe: Recipe
    dataset: Dataset
    card: Card
    hashes: dict[str, str]
    parent_method: str | None = None
    ignored_classes: tuple[int, ...] = ()

    @abstractmethod
    def check_benchmark(self, benchmark: Benchmark) -> None:
        """Raise `InputError` if the model could not be scored on the benchmark after training."""

    @abstractmethod
    def network(self, *, is_resumed: bool) -> nn.Module:
        """Return the network to train. A resumed run then loads its checkpoint into it."""

    @abstractmethod
    def write(self, network: nn.Module, card: Card, path: Path) -> None:
        """Save the network's current weights to `path`, with `card` as their metadata."""

    @abstractmethod
    def trained_model(self, checkpoint: Path) -> dict[str, Any]:
        """Return the arguments with which `evaluator.run` loads the trained model."""

    def initial_model(self) -> dict[str, Any] | None:
        """Return the `evaluator.run` arguments for the model before training, or None.

        None means that there is no initial model to score, as with a newly built network.
        """
        return None


class NewNetwork(Start):
    """A network that is built from the recipe's `architecture`, as the start of a training.

    Its initial weights come from a pretrained backbone, or from the parser in `network.init`.
    """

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
        """Raise `InputError` unless the benchmark has labels with the training classes."""
        require_labels(benchmark, "A training's evaluation")
        if benchmark.classes != self.dataset.classes:
            raise InputError(
                f"The recipe trains on {self.dataset.name}, but {benchmark.path} has the classes "
                f"of {benchmark.dataset.name}. Choose another recipe, or --set dataset=…"
            )

    def network(self, *, is_resumed: bool) -> nn.Module:
        """Build the recipe's network, and load its initial weights unless the run is resumed."""
        return initial_network(self.recipe, self.card, pretrained=not is_resumed)

    def write(self, network: nn.Module, card: Card, path: Path) -> None:
        """Save the network's weights as a safetensors file, with `card` as its metadata."""
        write_checkpoint(network, card, path)

    def trained_model(self, checkpoint: Path) -> dict[str, Any]:
        """Return the `evaluator.run` arguments that load the checkpoint, and any factory."""
        if self.recipe.network.is_factory:
            return {"model": self.recipe.network.architecture, "weights": checkpoint}
        return {"model": checkpoint}
