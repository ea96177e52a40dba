"""Training that starts from a complete model, keeping its network, classes and preprocessing."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from evaluator.inference.truth import expected_class_counts
from heteraug.recipe import PHOTOGRAPHS, Recipe
from heteraug.training.hooks import IN_MEMORY
from heteraug.training.start import Start
from heteraug.training.trainable import Trainable, mapping_to
from human_parsers.class_mapping import ClassMapping
from human_parsers.class_names import class_names_of
from human_parsers.loading import open_model
from human_parsers.models.adapter import Adapter, UntrainableError
from human_parsers.models.cards import Card
from human_parsers.models.history import History, origin_of
from human_parsers.models.modules import TorchAdapter
from human_parsers.models.saving import form_of, original_weights, write_model
from human_parsers.networks.blocks import BATCH_NORMS
from human_parsers.transforms.preprocessing import Preprocessing
from manifests.benchmark import Benchmark
from manifests.sources.datasets import Dataset, load_dataset
from manifests.sources.photographs import PHOTOS
from manifests.support.console import note
from manifests.support.errors import InputError
from manifests.support.formats import RawRecord
from manifests.support.hashes import pairs_digest
from manifests.support.records import merged, validated

# A transformer needs a lower learning rate than a CNN, or it forgets its earlier training.
CONVOLUTIONAL_RATE = 1e-4
TRANSFORMER_RATE = 1e-5
FRAME_FOR_ANY_SIZE = (473, 473)


class LoadedModel(Start):
    """An existing model as the starting point of a training.

    It is used when a recipe has `network.init` but no `network.architecture`.

    Args:
        table: The recipe's values before validation. Its `preprocessing` overrides the model's own.
        origin: The name of the recipe in error messages.
        module: An in-memory model to use in place of `network.init`.
        benchmark: The benchmark, if any. Without training labels, its number of classes is passed
            to a factory.
        device: The device to train on.
    """

    def __init__(
        self,
        table: RawRecord,
        origin: str,
        *,
        module: nn.Module | None,
        benchmark: Benchmark | None,
        device: torch.device,
    ) -> None:
        settings = table["network"]
        self._model = {
            "model": settings["init"] if module is None else module,
            "weights": settings.get("weights") or None,
            "weights_key": settings.get("weights_key") or None,
            "preprocessing": table.get("preprocessing"),
        }
        has_labels = table.get("dataset", PHOTOGRAPHS) != PHOTOGRAPHS
        labelled = load_dataset(table["dataset"]) if has_labels else None
        scored = labelled or (benchmark.dataset if benchmark else PHOTOS)
        counts = expected_class_counts(scored)
        adapter = self._adapter = _opened(self._model, counts, device)
        filled = merged(_defaults_for(adapter), table)
        filled["preprocessing"] = adapter.plain_preprocessing.model_dump(mode="json")
        self.recipe = validated(Recipe, filled, origin)
        self._count = _class_count(adapter, self.recipe.frame, counts)
        self.dataset = labelled or _with_classes(adapter, self._count)
        self._mapping = self._mapping_to(labelled) if labelled else ClassMapping()
        self.ignored_classes = _unreachable(self._mapping, len(self.dataset.classes))
        self.card = self._card(labelled)
        self._original = original_weights(adapter)
        self.hashes = {
            self.recipe.network.init: model_hash(adapter) if module is None else IN_MEMORY
        }
        self.parent_method = adapter.card.recipe_sha256 if adapter.card else None
        note(f"Starting from {adapter}.")

    def _mapping_to(self, dataset: Dataset) -> ClassMapping:
        return mapping_to(dataset, self._adapter, self._count, self._adapter.class_names)

    def _card(self, labelled: Dataset | None) -> Card:
        adapter = self._adapter
        has_its_classes = labelled and not (self._mapping.class_map or self._mapping.merged_classes)
        origin = origin_of(adapter)
        datasets = (labelled.name,) if labelled else ()
        keeps_backbone = adapter.card and self.recipe.network.frozen
        return Card(
            class_names=adapter.class_names or (self.dataset.classes if has_its_classes else ()),
            preprocessing=adapter.preprocessing.model_copy(update={"postprocess": None}),
            needs_postprocess=adapter.preprocessing.postprocess is not None,
            tuned_from=origin.name if origin else None,
            backbone_sha256=adapter.card.backbone_sha256
            if adapter.card and keeps_backbone
            else None,
            **History.of(adapter).plus(History(tuned_on_datasets=datasets))._asdict(),
            **form_of(adapter),
        )

    def check_benchmark(self, benchmark: Benchmark) -> None:
        """Raise `InputError` if the model's classes cannot be mapped to the benchmark's classes."""
        if benchmark.dataset.has_labels and benchmark.classes != self.dataset.classes:
            self._mapping_to(benchmark.dataset)

    def network(self, *, is_resumed: bool) -> nn.Module:
        """Return the loaded model, wrapped so that it outputs logits for the training classes."""
        frozen_norms = self.recipe.network.frozen_norms
        return Trainable(self._adapter, self._mapping, frozen_norms=frozen_norms)

    def write(self, network: nn.Module, card: Card, path: Path) -> None:
        """Save the fine-tuned model to `path`, with `card` as its metadata."""
        assert isinstance(network, Trainable)
        write_model(network.adapter, card, path, self._original)

    def trained_model(self, checkpoint: Path) -> dict[str, Any]:
        """Return the arguments with which `evaluator.run` loads the fine-tuned model."""
        postprocess = self._adapter.preprocessing.postprocess
        code = {"preprocessing": {"postprocess": postprocess}} if postprocess else {}
        if self.card.factory:
            return {"model": self._model["model"], "weights": checkpoint, **code}
        return {"model": checkpoint.parent, **code}

    def initial_model(self) -> dict[str, Any] | None:
        """Return the arguments with which `evaluator.run` loads the model before fine-tuning."""
        return self._model


def model_hash(adapter: Adapter) -> str:
    """Return one hash that covers a loaded model's weights and any user code files that it runs."""
    weights = adapter.sha256 or adapter.weights_sha256 or ""
    return pairs_digest([("weights", weights), *adapter.code.items()])


def _opened(options: dict[str, Any], counts: tuple[int, ...], device: torch.device) -> TorchAdapter:
    classes = counts[0] if counts else None
    try:
        adapter = open_model(**options, classes=classes, device=device, trainable_for="Fine-tuning")
    except UntrainableError as error:
        raise InputError(
            f"{error} You can still use it as the --teacher of another model."
        ) from error
    assert isinstance(adapter, TorchAdapter)
    return adapter.for_classes(counts)


def _defaults_for(adapter: TorchAdapter) -> RawRecord:
    """Return the default learning rate, crop size and antialiasing for fine-tuning this model."""
    settings = adapter.plain_preprocessing
    modules = list(adapter.network.modules())
    layer_norms, batch_norms = (
        sum(isinstance(module, kind) for module in modules) for kind in (nn.LayerNorm, BATCH_NORMS)
    )
    rate = CONVOLUTIONAL_RATE if batch_norms > layer_norms else TRANSFORMER_RATE
    antialias = settings.interpolation != "linear"
    return {
        "optimizer": {"learning_rate": rate},
        "geometry": {"crop": _frame_for(settings), "antialias": antialias},
    }


def _frame_for(settings: Preprocessing) -> tuple[int, int]:
    """Return the (height, width) of training crops, which are square if any input shape works."""
    if settings.window:
        return settings.window
    size = FRAME_FOR_ANY_SIZE if settings.resize == "native" else settings.size
    assert size is not None
    return settings.input_size(*((min(size), min(size)) if settings.resize == "fit" else size))


@torch.no_grad()
def _class_count(adapter: Adapter, frame: tuple[int, int], likely: tuple[int, ...]) -> int:
    """Return the model's number of classes, found by running it once on a random input."""
    inputs = torch.rand(1, 3, *frame, generator=torch.Generator().manual_seed(0))
    with adapter.computing():
        count = adapter(inputs.to(adapter.device), () if adapter.classes else likely).shape[1]
    adapter.require_logits("Fine-tuning")
    return count


def _with_classes(adapter: Adapter, count: int) -> Dataset:
    """Return the dataset definition for unlabelled photographs, with the model's class names."""
    ClassMapping().check(count)
    return PHOTOS.model_copy(update={"classes": class_names_of(adapter.class_names, None, count)})


def _unreachable(mapping: ClassMapping, classes: int) -> tuple[int, ...]:
    """Return the ids of the dataset's classes to which no class of the model is mapped."""
    if not (mapping.class_map or mapping.merged_classes):
        return ()
    reached = mapping.map_ids(torch.arange(mapping.model_classes or classes)).tolist()
    return tuple(index for index in range(classes) if index not in reached)
