"""What the loop asks of a model, and how a plain function, which needs no torch, answers it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from evaluator.attacks import Attack
from evaluator.inference.batches import BatchReader, Size, Variants, WorkItem
from evaluator.inference.stability import CleanMasks, with_classes
from evaluator.measures import chosen_measures
from evaluator.measures.confidence import NO_CONFIDENCE
from evaluator.measures.measure import Measure, Pair, count_pair
from evaluator.results.provenance import RunMetadata, SubmissionInfo
from evaluator.results.replacing import are_same_masks
from human_parsers.adaptation import NO_ADAPTATION
from human_parsers.class_names import numbered
from manifests.benchmark import Benchmark, require_labels
from manifests.imaging.images import IGNORE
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
        self.clean_masks = CleanMasks(benchmark)  # the truth, where there are no labels
        self.measures = chosen_measures()
        self.attacks: dict[str, Attack] = {}  # by name
        self.declared: dict[str, Any] = {}  # the test settings, by a submission's keys
        self.models_own = SubmissionInfo()  # what its file or entry declares
        self.key_inputs: dict[str, Any] = {}  # what enters the run's key, besides `metadata`
        self.code: dict[str, str] = {}  # the hash of each file of the user's that it runs
        self.warnings: list[str] = []  # those that bear on its scores

    @property
    def has_confidences(self) -> bool:
        return False

    def count_with(self, measures: list[Measure]) -> None:
        """Choose the measures, or refuse one that this model or benchmark cannot have."""
        if measures[1:]:
            require_labels(self.benchmark, f"The measure {measures[1].name}")
        if any(measure.needs_confidences for measure in measures) and not self.has_confidences:
            raise InputError(NO_CONFIDENCE)
        self.measures = measures

    def take_weights_of_first_rank(self) -> None:  # noqa: B027
        """Make all ranks run one model, where each has built or trained its own copy."""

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
    def check_unchanged(self) -> None:
        """Refuse a model that now answers its first image otherwise than it did."""

    @abstractmethod
    def fetch_checked(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """Bring arrays of one type to the host at once. This is where a NaN is refused."""


class FunctionPredictor(Predictor):
    """Runs a function from an RGB array to a class map."""

    def __init__(self, benchmark: Benchmark, function: Callable[[np.ndarray], np.ndarray]) -> None:
        has_labels = benchmark.dataset.has_labels
        super().__init__(benchmark if has_labels else with_classes(benchmark, numbered()))
        self.function = function
        name = getattr(function, "__name__", type(function).__name__)
        self.metadata = RunMetadata(key="", architecture=name)
        self._first: tuple[np.ndarray, np.ndarray] | None = None  # an image, and its answer

    def capacity(self, size: Size, attack: Attack | None) -> int:
        return max(1, FUNCTION_BATCH_PIXELS // (size[0] * size[1]))

    def outcomes(self, batches: Sequence[list[WorkItem]]) -> Iterator[Outcome]:
        for batch in map(BatchReader(self.benchmark), batches):
            yield from map(self._outcome, batch)

    def fetch_checked(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        return list(arrays)

    def check_unchanged(self) -> None:
        assert self._first is not None
        image, answer = self._first
        again = checked_answer(self.function(image.copy()), image, "The model's answer")
        if not are_same_masks(again, answer):
            raise InputError(
                f"{self.metadata.architecture} gives two answers for one image, so it is random or "
                f"its state changes from call to call. {NO_ADAPTATION}"
            )

    def _outcome(self, variants: Variants) -> Outcome:
        item, images, label, hashes = variants
        classes = len(self.benchmark.classes)
        image_id = self.benchmark.ids[item.row]
        names = [f"The model's answer for {condition}/{image_id}" for condition in item.conditions]
        first_image = None if self._first else images[0].copy()  # a function may draw on its input
        answers = [
            checked_answer(self.function(image), image, name)
            for image, name in zip(images, names, strict=True)
        ]
        if first_image is not None:
            self._first = first_image, answers[0]
        masks = np.array(answers).astype(np.uint8)
        if label is None:
            label = self.clean_masks.of(item, masks, np.asarray)
            for answer, name in zip(answers, names, strict=True):
                check_class_ids(answer, name)
        pairs = (
            Pair(label, mask, classes, name) for mask, name in zip(answers, names, strict=True)
        )
        counts = [count_pair(self.measures, pair) for pair in pairs]
        return Outcome(item, hashes, list(zip(*counts, strict=True)), masks)


def checked_answer(answer: Any, image: np.ndarray, name: str) -> np.ndarray:
    """A copy of a function's class ids, since it may use its array again."""
    mask = np.array(answer)
    size = image.shape[:2]
    if mask.dtype.kind not in "iu" or mask.shape != size:
        found = f"{mask.dtype} {mask.shape}"
        raise InputError(f"{name} must be integer class ids of shape {size}, not {found}.")
    return mask


def check_class_ids(mask: np.ndarray, name: str) -> None:
    """Where no label says which pixels are ignored, all must have a class."""
    if not 0 <= mask.min() <= mask.max() < IGNORE:
        raise InputError(f"{name} has class ids outside 0 to {IGNORE - 1}.")
