"""The ground truth of a run: the labels or, if there are none, the model's own clean masks.

The logic that differs between labelled and unlabelled benchmarks is collected in this module.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from evaluator.inference.batches import Variants
from evaluator.inference.saved_predictions import SavedPredictions, masks_folder_of
from evaluator.results.data import ResultData
from manifests.benchmark import Benchmark
from manifests.conditions import CLEAN
from manifests.sources.datasets import Dataset, plain_name
from manifests.support.errors import InputError, warn_about_scores
from manifests.support.records import validated


def expected_class_counts(dataset: Dataset) -> tuple[int, ...]:
    """Return the numbers of classes that a model for this dataset may have, most likely first.

    If the dataset merges classes, a model may predict the merged or the original classes. If it has
    no labels, any number is allowed, and the tuple is empty.
    """
    return (len(dataset.classes), len(dataset.stored_classes)) if dataset.has_labels else ()


def default_masks_folder(dataset: Dataset, out: Path | None) -> Path | None:
    """Return the folder in which masks are saved by default, or None if they are not saved.

    They are saved next to the result only for unlabelled photographs, where the clean masks are the
    ground truth.
    """
    return masks_folder_of(out) if out and not dataset.has_labels else None


def with_classes_of_truth(benchmark: Benchmark, own: Callable[[], Sequence[str]]) -> Benchmark:
    """Return the benchmark, with the model's class names as its classes if it has no labels.

    `own` is a function that returns the model's class names. A labelled benchmark is returned
    unchanged.
    """
    if benchmark.dataset.has_labels:
        return benchmark
    names = own()
    description = benchmark.manifest.description
    table = description.dataset.model_dump() | {
        "classes": names,
        "left_right": _left_right_pairs(names),
    }
    dataset = validated(Dataset, table, "The model's classes")
    description = description.model_copy(update={"dataset": dataset})
    manifest = benchmark.manifest.model_copy(update={"description": description})
    return Benchmark(benchmark.path, manifest)


def check_network_options(
    dataset: Dataset, title: str, *, attacks: bool, flip: bool, names_classes: bool
) -> None:
    """Raise `InputError` if an attack or a flip cannot work on a dataset without labels.

    An attack needs labels, and a flip needs class names to swap left and right. `title` names the
    model in messages, and `names_classes` says whether the model has class names.
    """
    if dataset.has_labels:
        return
    if attacks:
        raise InputError("An attack needs labels, and these photographs have none.")
    if flip and not names_classes:
        raise InputError(
            f"The classes of {title} have only numbers, and these photographs have no labels to "
            "name them. So flip cannot tell which classes are left and right. Leave out flip."
        )
    if flip and not dataset.pairs:
        warn_about_scores(
            f"No two classes of {title} are named left and right, so flip exchanges none. If the "
            "model does have left and right classes, rename them with a class_map."
        )


def _left_right_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the (left, right) pairs among the class names."""
    by_plain = {plain_name(name): name for name in names}
    return [
        (name, by_plain[other])
        for plain, name in by_plain.items()
        if "left" in plain and (other := plain.replace("left", "right")) in by_plain
    ]


@dataclass
class Truth:
    """Provides each image's ground truth: its label, or else the model's mask of the clean image.

    An image's clean version is always predicted before its corrupted versions. A run that extends
    an earlier one reads the saved clean mask instead of predicting it again.
    """

    benchmark: Benchmark
    saved: SavedPredictions | None = None
    remembers_all: bool = False  # set if the run revisits its images and saves no masks
    _masks: dict[int, Any] = field(default_factory=dict)  # clean masks by image index

    def of(self, variants: Variants, masks: Any, upload: Callable[[np.ndarray], Any]) -> Any:
        """Return the ground truth against which one image's predicted `masks` are counted.

        `upload` moves a clean mask that was read from disk to the device that `masks` are on.
        """
        if variants.label is not None:
            return variants.label
        item = variants.item
        if not (self.remembers_all or item.row in self._masks):
            self._masks.clear()
        if item.conditions[0] == CLEAN.name:
            self._masks[item.row] = masks[0]
        elif item.row not in self._masks:
            assert self.saved is not None, "only a run that saves its masks can be added to"
            mask = self.saved.read(CLEAN.name, item.row)
            if mask.shape != masks.shape[1:] or mask.max() >= len(self.benchmark.classes):
                raise _changed_masks(self.saved)
            self._masks[item.row] = upload(mask)
        return self._masks[item.row]


def check_same_clean_masks(result: ResultData, saved: SavedPredictions) -> None:
    """Raise `InputError` if a result's conditions were counted against different clean masks.

    This applies only to unlabelled photographs, where the clean masks are the ground truth.
    """
    if result.dataset.has_labels:
        return
    clean = result.counts[CLEAN.name]
    for name, counts in result.counts.items():
        if not (
            counts.is_consistent() and np.array_equal(counts.true, clean.true[result.rows(name)])
        ):
            raise _changed_masks(saved)


def _changed_masks(saved: SavedPredictions) -> InputError:
    return InputError(
        f"The clean masks in {saved.folder} are not those that the earlier counts were made with. "
        "Remove that folder and its result, and run the same command again."
    )
