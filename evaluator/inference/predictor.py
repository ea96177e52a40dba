"""What `run`, `predict` and the loop ask of a model, whether it is a function or a network."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from evaluator.attacks import Attack
from evaluator.inference.batches import Size, WorkItem
from evaluator.inference.model_info import ModelInfo
from evaluator.inference.options import Inference, Request
from evaluator.inference.orders import ImageByImage, Order
from evaluator.inference.truth import Truth
from evaluator.measures import optional_among
from evaluator.measures.confidence import NO_CONFIDENCE
from evaluator.measures.measure import Measure
from evaluator.results.provenance import NetworkTime
from manifests.benchmark import Benchmark, require_labels
from manifests.support.errors import InputError


class Outcome(NamedTuple):
    """A work item, predicted and counted. Its arrays may still be on a device."""

    item: WorkItem
    hashes: list[str]
    counts: list[Any]  # for each measure, (condition, …)
    masks: Any  # uint8 (condition, height, width)


class Predictor(ABC):
    """A model that is paired with a benchmark. The loop gives it batches, and gets counts back."""

    benchmark: Benchmark  # with the classes that are counted
    info: ModelInfo

    def on_its_device(self) -> AbstractContextManager[Any]:
        """Make the model's GPU the current one, through which NCCL gathers the ranks' counts."""
        return nullcontext()

    def order(self) -> Order:
        """Return the order in which the model must be given the images."""
        return ImageByImage(self.benchmark, self.capacity)

    def network_time(self, seconds: float) -> NetworkTime | None:
        """Spend about so long timing the network alone. A plain function has no network."""
        return None

    @abstractmethod
    def capacity(self, size: Size, attack: Attack | None) -> int:
        """Return how many variants of an image of this size fill a batch."""

    @abstractmethod
    def outcomes(
        self, batches: Sequence[list[WorkItem]], measures: Sequence[Measure], truth: Truth
    ) -> Iterator[Outcome]:
        """Predict and count each work item, in order."""

    @abstractmethod
    def check_unchanged(self) -> None:
        """Refuse a model that now answers its first image otherwise than it did."""

    @abstractmethod
    def fetch_checked(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """Bring arrays of one type to the host at once. This is where a NaN is refused."""


class Model(ABC):
    """A loaded model. `load_model` makes one."""

    info: ModelInfo

    @abstractmethod
    def parse(self, image: np.ndarray) -> np.ndarray:
        """Return the class ids of one RGB image, as uint8 (height, width)."""

    @abstractmethod
    def class_names(self, image: np.ndarray) -> tuple[str, ...]:
        """Return the names of the model's classes. It may be tried on `image` to count them."""

    @abstractmethod
    def predictor(self, benchmark: Benchmark, request: Request, inference: Inference) -> Predictor:
        """Pair the model with a benchmark, or refuse what it cannot do there."""


def check_measures(request: Request, benchmark: Benchmark, *, has_confidences: bool) -> None:
    """Refuse an optional metric that this model or this benchmark cannot have."""
    for measure in optional_among(request.measures):
        require_labels(benchmark, f"The measure {measure.name}")
        if measure.needs_confidences and not has_confidences:
            raise InputError(NO_CONFIDENCE)
