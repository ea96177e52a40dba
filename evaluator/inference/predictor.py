"""What the loop asks of a model, and the answer of a plain function, which needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from evaluator.inference.batches import BatchReader, Piece, Size, Variants
from evaluator.inference.tasks import Task
from evaluator.metrics.confusion import confusion_matrix
from evaluator.results.provenance import Run
from manifests.benchmark import Benchmark
from manifests.support.errors import InputError


class Counted(NamedTuple):
    """A piece's answer, whose arrays may still be on a device."""

    piece: Piece
    hashes: list[str]
    matrices: Any  # (task, true class, predicted class)
    masks: Any = None  # uint8 (task, height, width)


class Predictor(ABC):
    facts: Run  # with no key yet
    is_identified = False  # whether `facts` and `deciding` cover all that decides its predictions

    def __init__(self, benchmark: Benchmark) -> None:
        self.benchmark = benchmark
        self.declared: dict[str, Any] = {}  # what it knows of a submission's keys
        self.deciding: dict[str, Any] = {}
        self.code: dict[str, str] = {}  # the hash of each file of the user's that it runs

    @abstractmethod
    def capacity(self, size: Size, task: Task) -> int:
        """How many variants of this size fill a batch."""

    @abstractmethod
    def answers(self, batches: Sequence[list[Piece]]) -> Iterator[list[Counted]]:
        """For each batch, in order."""

    @abstractmethod
    def fetch(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """Bring arrays of one type to the host at once. This is where a NaN is refused."""


class FunctionPredictor(Predictor):
    """Runs a function from an RGB array to a class map."""

    def __init__(self, benchmark: Benchmark, function: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(benchmark)
        self.function = function
        self.facts = Run(
            key="", architecture=getattr(function, "__name__", type(function).__name__)
        )

    def capacity(self, size: Size, task: Task) -> int:
        return 1

    def answers(self, batches: Sequence[list[Piece]]) -> Iterator[list[Counted]]:
        return (
            list(map(self._count, batch)) for batch in map(BatchReader(self.benchmark), batches)
        )

    def fetch(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        return list(arrays)

    def _count(self, variants: Variants) -> Counted:
        piece, (image,), label, hashes = variants
        name = f"The model's answer for {piece.tasks[0].name}/{self.benchmark.ids[piece.row]}"
        mask = np.asarray(self.function(image))
        if mask.dtype.kind not in "iu" or mask.shape != label.shape:
            found = f"{mask.dtype} {mask.shape}"
            raise InputError(
                f"{name} must be integer class ids of shape {label.shape}, not {found}."
            )
        matrix = confusion_matrix(label, mask, len(self.benchmark.classes), name)
        return Counted(piece, hashes, matrix[None], mask.astype(np.uint8)[None])
