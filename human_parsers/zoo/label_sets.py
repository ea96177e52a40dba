"""What a model by name is to a dataset: how its classes go in, and if it has seen the test."""

from collections.abc import Iterable

from human_parsers.zoo import ModelEntry
from manifests.sources.datasets import Dataset, builtin_datasets, load_dataset

PERSON = ("Background", "Person")


def class_map_of(entry: ModelEntry, dataset: Dataset) -> dict[str, str] | None:
    """From its classes' names to the dataset's, if it needs a map and one is known."""
    names = entry.class_names
    if names in (dataset.classes, dataset.stored_classes):
        return None
    if dataset.classes == PERSON:
        return {name: PERSON[bool(index)] for index, name in enumerate(names)}
    for other in map(load_dataset, builtin_datasets()):
        if other.classes != dataset.classes:
            continue
        if table := entry.class_maps.get(other.name):
            return {name: target for target, own in table.items() for name in own}
        if other.stored_classes == names:
            targets = other.class_of_predicted
            return {name: other.classes[targets[index]] for index, name in enumerate(names)}
    return None


def has_seen(seen: Iterable[str], dataset: Dataset) -> bool:
    """Tell whether one of the `seen` datasets has these test images, under any label set."""
    ours = dataset.benchmark
    return any(
        ours.standard
        and theirs.standard
        and ours.standard.digest == theirs.standard.digest
        and not {*ours.images}.isdisjoint(theirs.images)
        for theirs in (load_dataset(name).benchmark for name in seen)
    )
