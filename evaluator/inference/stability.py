"""A run on photographs with no labels: the model's classes, and its clean mask as the truth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evaluator.inference.batches import WorkItem
from evaluator.inference.saved_predictions import SavedPredictions
from evaluator.results.result import Result
from manifests.benchmark import Benchmark
from manifests.conditions import CLEAN
from manifests.sources.datasets import Dataset, plain_name
from manifests.support.errors import InputError
from manifests.support.records import validated


def with_classes(benchmark: Benchmark, names: Sequence[str]) -> Benchmark:
    """The same photographs, seen with a model's classes."""
    description = benchmark.manifest.description
    table = description.dataset.model_dump() | {"classes": names, "left_right": _pairs(names)}
    dataset = validated(Dataset, table, "The model's classes")
    description = description.model_copy(update={"dataset": dataset})
    manifest = benchmark.manifest.model_copy(update={"description": description})
    return Benchmark(benchmark.path, manifest)


def _pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    by_plain = {plain_name(name): name for name in names}
    return [
        (name, by_plain[other])
        for plain, name in by_plain.items()
        if "left" in plain and (other := plain.replace("left", "right")) in by_plain
    ]


@dataclass
class CleanMasks:
    """An image's work items follow one another, clean first. A run that adds to an earlier one
    does not predict that again, but reads its saved mask.
    """

    benchmark: Benchmark
    saved: SavedPredictions | None = None
    _row: int | None = None
    _mask: Any = None

    def of(self, item: WorkItem, masks: Any, upload: Callable[[np.ndarray], Any]) -> Any:
        """The truth for that item, of which `masks` are the predictions, on their device."""
        if item.conditions[0] == CLEAN.name:
            self._mask = masks[0]
        elif item.row != self._row:
            assert self.saved is not None, "only a run that saves its masks can be added to"
            mask = self.saved.read(CLEAN.name, item.row)
            if mask.shape != masks.shape[1:] or mask.max() >= len(self.benchmark.classes):
                raise changed_masks(self.saved)
            self._mask = upload(mask)
        self._row = item.row
        return self._mask


def has_one_truth(result: Result) -> bool:
    """Whether every condition was counted against the same clean masks."""
    clean = result.counts[CLEAN.name]
    return all(
        counts.add_up() and np.array_equal(counts.true, clean.true[result.rows(name)])
        for name, counts in result.counts.items()
    )


def changed_masks(saved: SavedPredictions) -> InputError:
    return InputError(
        f"The clean masks in {saved.folder} are not those that the earlier counts were made with. "
        "Remove that folder and its result, and run the same command again."
    )
