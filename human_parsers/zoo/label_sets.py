"""Class maps from named models to datasets, and a check for training on test images."""

from collections.abc import Iterable

from human_parsers.zoo import ModelEntry
from manifests.sources.datasets import Dataset, builtin_datasets, load_dataset

PERSON = ("Background", "Person")


def class_map_of(entry: ModelEntry, dataset: Dataset) -> dict[str, str] | None:
    """Return a map from a named model's class names to the dataset's class names.

    Return None if the model needs no map, or if none is known.
    """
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
    """Tell whether any dataset named in `seen` shares its test images with `dataset`.

    Datasets that put different label sets on the same images count as sharing them.
    """
    scored = dataset.benchmark
    return any(
        scored.standard
        and other.standard
        and scored.standard.digest == other.standard.digest
        and not {*scored.images}.isdisjoint(other.images)
        for other in (load_dataset(name).benchmark for name in seen)
    )
