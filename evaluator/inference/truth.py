"""The truth that masks are counted against: the labels or, with none, the model's clean masks.

A run asks this module wherever those two cases differ.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from evaluator.inference.batches import Variants
from evaluator.inference.saved_predictions import SavedPredictions, masks_beside
from evaluator.results.data import ResultData
from manifests.benchmark import Benchmark
from manifests.conditions import CLEAN
from manifests.sources.datasets import Dataset, plain_name
from manifests.support.errors import InputError, warn_about_scores
from manifests.support.records import validated


def expected_class_counts(dataset: Dataset) -> tuple[int, ...]:
    """Return the numbers of classes that a model may have, the likeliest first.

    On a merged label set, a model may have the merged classes or the unmerged ones. With no labels
    it may have any number, and nothing is returned.
    """
    return (len(dataset.classes), len(dataset.stored_classes)) if dataset.has_labels else ()


def default_masks_folder(dataset: Dataset, out: Path | None) -> Path | None:
    """Return where masks are saved unless the user says. They are kept if they are the truth."""
    return masks_beside(out) if out and not dataset.has_labels else None


def with_classes_of_truth(benchmark: Benchmark, own: Callable[[], Sequence[str]]) -> Benchmark:
    """Return the benchmark with the truth's classes: its labels', or else the model's `own`."""
    if benchmark.dataset.has_labels:
        return benchmark
    names = own()
    description = benchmark.manifest.description
    table = description.dataset.model_dump() | {"classes": names, "left_right": _pairs(names)}
    dataset = validated(Dataset, table, "The model's classes")
    description = description.model_copy(update={"dataset": dataset})
    manifest = benchmark.manifest.model_copy(update={"description": description})
    return Benchmark(benchmark.path, manifest)


def check_network_options(
    dataset: Dataset, title: str, *, attacks: bool, flip: bool, names_classes: bool
) -> None:
    """Refuse an attack or a flip that this truth cannot support.

    `title` is the model's, and `names_classes` says whether the model has names for its classes.
    """
    if dataset.has_labels:
        return
    if attacks:
        raise InputError("An attack needs labels, and these photographs have none.")
    if flip and not names_classes:
        raise InputError(
            f"The classes of {title} have only numbers, and no dataset names them here, so flip "
            "cannot tell which are left and right. Leave it out."
        )
    if flip and not dataset.pairs:
        warn_about_scores(
            f"No two classes of {title} are named left and right, so flip exchanges none. If some "
            "have a side, rename them with a class_map."
        )


def _pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    by_plain = {plain_name(name): name for name in names}
    return [
        (name, by_plain[other])
        for plain, name in by_plain.items()
        if "left" in plain and (other := plain.replace("left", "right")) in by_plain
    ]


@dataclass
class Truth:
    """Gives each image's truth: its label or, if it has none, the model's mask of the clean image.

    An image is predicted clean before it is predicted in any other condition. A run that adds to an
    earlier one does not predict the clean mask again, but reads the saved one.
    """

    benchmark: Benchmark
    saved: SavedPredictions | None = None
    remembers_all: bool = False  # for a run that comes back to its images, and saves no masks
    _masks: dict[int, Any] = field(default_factory=dict)  # the clean ones, by their images' rows

    def of(self, variants: Variants, masks: Any, upload: Callable[[np.ndarray], Any]) -> Any:
        """Return the truth for an image's predicted `masks`. `upload` moves a mask beside those."""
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


def check_one_truth(result: ResultData, saved: SavedPredictions) -> None:
    """Refuse a result whose conditions were not all counted against the same clean masks."""
    if result.dataset.has_labels:
        return
    clean = result.counts[CLEAN.name]
    for name, counts in result.counts.items():
        if not (counts.add_up() and np.array_equal(counts.true, clean.true[result.rows(name)])):
            raise _changed_masks(saved)


def _changed_masks(saved: SavedPredictions) -> InputError:
    return InputError(
        f"The clean masks in {saved.folder} are not those that the earlier counts were made with. "
        "Remove that folder and its result, and run the same command again."
    )
