"""What the loop asks of a model, and how a plain function, which needs no torch, answers it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from evaluator.attacks import Attack
from evaluator.inference.batches import BatchReader, Size, Variants, WorkItem
from evaluator.measures import MEASURES
from evaluator.measures.measure import Pair, count_pair
from evaluator.results.provenance import RunMetadata, SubmissionInfo
from manifests.benchmark import Benchmark
from manifests.support.errors import InputError

FUNCTION_BATCH_PIXELS = 1 << 20  # a function gets one image, but several are read and kept at once


class Outcome(NamedTuple):
    """A work item, predicted and counted. Its arrays may still be on a device."""

    item: WorkItem
    hashes: list[str]
    counts: list[Any]  # for each measure, (condition, …)
    masks: Any  # uint8 (condition, height, width)


class Predictor(ABC):
    metadata: RunMetadata  # with no key yet
    is_identified = False  # whether `metadata` and `key_inputs` cover all that decides its masks

    def __init__(self, benchmark: Benchmark) -> None:
        self.benchmark = benchmark
        self.attacks: dict[str, Attack] = {}  # by name
        self.declared: dict[str, Any] = {}  # the test settings, by a submission's keys
        self.facts = SubmissionInfo()  # what the model's file or entry declares
        self.key_inputs: dict[str, Any] = {}  # what enters the run's key, besides `metadata`
        self.code: dict[str, str] = {}  # the hash of each file of the user's that it runs

    def on_its_device(self) -> AbstractContextManager[Any]:
        """NCCL gathers the ranks' counts through the current GPU."""
        return nullcontext()

    @abstractmethod
    def capacity(self, size: Size, attack: Attack | None) -> int:
        """How many variants of this size fill a batch."""

    @abstractmethod
    def outcomes(self, batches: Sequence[list[WorkItem]]) -> Iterator[Outcome]:
        """One for each work item, in order."""

    @abstractmethod
    def fetch_checked(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """Bring arrays of one type to the host at once. This is where a NaN is refused."""


class FunctionPredictor(Predictor):
    """Runs a function from an RGB array to a class map."""

    def __init__(self, benchmark: Benchmark, function: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(benchmark)
        self.function = function
        name = getattr(function, "__name__", type(function).__name__)
        self.metadata = RunMetadata(key="", architecture=name)

    def capacity(self, size: Size, attack: Attack | None) -> int:
        return max(1, FUNCTION_BATCH_PIXELS // (size[0] * size[1]))

    def outcomes(self, batches: Sequence[list[WorkItem]]) -> Iterator[Outcome]:
        for batch in map(BatchReader(self.benchmark), batches):
            yield from map(self._outcome, batch)

    def fetch_checked(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        return list(arrays)

    def _outcome(self, variants: Variants) -> Outcome:
        item, images, label, hashes = variants
        counts = []
        masks = np.empty(images.shape[:3], np.uint8)
        for place, condition in enumerate(item.conditions):
            name = f"The model's answer for {condition}/{self.benchmark.ids[item.row]}"
            mask = np.asarray(self.function(images[place]))
            if mask.dtype.kind not in "iu" or mask.shape != label.shape:
                found = f"{mask.dtype} {mask.shape}"
                raise InputError(
                    f"{name} must be integer class ids of shape {label.shape}, not {found}."
                )
            pair = Pair(label, mask, len(self.benchmark.classes), name)
            counts.append(count_pair(MEASURES, pair))
            masks[place] = mask
        return Outcome(item, hashes, list(zip(*counts, strict=True)), masks)
