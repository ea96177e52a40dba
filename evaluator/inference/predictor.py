"""The interfaces through which `run` and `predict` use a model, whether function or network."""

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
    """The predicted masks and pixel counts of one image in some of its conditions.

    The arrays may still be on the model's device.
    """

    item: WorkItem
    hashes: list[str]
    counts: list[Any]  # one array (condition, …) for each measure
    masks: Any  # uint8 (condition, height, width)


class Predictor(ABC):
    """A model prepared for one benchmark, which turns batches of images into pixel counts."""

    benchmark: Benchmark  # if it has no labels, its classes are set to the model's
    info: ModelInfo

    def on_its_device(self) -> AbstractContextManager[Any]:
        """Return a context manager in which the model's GPU, if any, is the current device.

        NCCL uses the current device to gather the counts of all ranks.
        """
        return nullcontext()

    def order(self) -> Order:
        """Return the order in which the model must be given the images."""
        return ImageByImage(self.benchmark, self.capacity)

    def network_time(self, seconds: float) -> NetworkTime | None:
        """Time the network alone for about `seconds` seconds. A plain function returns None."""
        return None

    @abstractmethod
    def capacity(self, size: Size, attack: Attack | None) -> int:
        """Return how many images of this size fill a batch, under the given attack if any."""

    @abstractmethod
    def outcomes(
        self, batches: Sequence[list[WorkItem]], measures: Sequence[Measure], truth: Truth
    ) -> Iterator[Outcome]:
        """Predict the batches in order, and yield the masks and counts of each work item."""

    @abstractmethod
    def check_unchanged(self) -> None:
        """Raise `InputError` if the model's prediction for the same image has changed.

        This catches a model that is random, or that keeps state from one call to the next.
        """

    @abstractmethod
    def fetch_checked(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """Copy arrays of one dtype from the model's device to NumPy, in a single transfer.

        Deferred checks run here, so this is where a NaN in the model's output raises `InputError`.
        """


class Model(ABC):
    """A loaded model, which is a plain function or a parser. It is created by `load_model`."""

    info: ModelInfo

    @abstractmethod
    def parse(self, image: np.ndarray) -> np.ndarray:
        """Return the class ids of one RGB image, as uint8 (height, width)."""

    @abstractmethod
    def class_names(self, image: np.ndarray) -> tuple[str, ...]:
        """Return the model's class names. The model may be run on `image` to count its classes."""

    @abstractmethod
    def predictor(self, benchmark: Benchmark, request: Request, inference: Inference) -> Predictor:
        """Return a predictor that runs this model on the benchmark.

        Raises `InputError` if the model cannot support the requested options on that benchmark.
        """


def check_measures(request: Request, benchmark: Benchmark, *, has_confidences: bool) -> None:
    """Raise `InputError` if a requested optional measure cannot be computed.

    Every optional measure needs labels, and some also need the model's confidences.
    """
    for measure in optional_among(request.measures):
        require_labels(benchmark, f"The measure {measure.name}")
        if measure.needs_confidences and not has_confidences:
            raise InputError(NO_CONFIDENCE)
