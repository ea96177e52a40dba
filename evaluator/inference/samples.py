"""What a model is given and what it gives back, apart from the kind of model."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from evaluator.inference.tasks import Task
from evaluator.metrics.confusion import confusion_matrix
from evaluator.provenance import Run
from manifests.benchmark import Benchmark, content_hash
from manifests.imaging.images import check_same_size, decode_image
from manifests.support.errors import InputError
from manifests.support.hashes import pixels_hash


class Labelled(NamedTuple):
    image: np.ndarray
    label: np.ndarray
    hashes: tuple[str, str]  # as they enter the manifest's digests


def read_labelled(benchmark: Benchmark, image_id: str, condition: str) -> Labelled:
    name, data = f"{benchmark.path}: {condition}/{image_id}", benchmark.read(image_id, condition)
    image, label = decode_image(data, name), benchmark.label(image_id)
    check_same_size(image.shape, label.shape, name)
    content = content_hash(data, condition, name, image)
    return Labelled(image, label, (content, pixels_hash(label)))


class Outcome(NamedTuple):
    """A model's answer for some consecutive images of one task."""

    ids: Sequence[str]
    hashes: list[tuple[str, str]]
    matrices: np.ndarray  # (image, true class, predicted class)
    masks: Callable[[], list[np.ndarray]]  # fetched only if they are to be saved


class Runner(Protocol):
    facts: Run  # with no key yet
    is_identified: bool  # whether `facts` cover all that decides its predictions

    def outcomes(self, tasks: Sequence[Task]) -> Iterator[Outcome]: ...


class FunctionRunner:
    """Runs a plain function from an RGB array to a label map. It needs no torch."""

    is_identified = False

    def __init__(self, benchmark: Benchmark, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.benchmark, self.function = benchmark, function
        self.facts = Run(
            key="", architecture=getattr(function, "__name__", type(function).__name__)
        )

    def outcomes(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        return (self._outcome(i, task.condition) for task in tasks for i in self.benchmark.ids)

    def _outcome(self, image_id: str, condition: str) -> Outcome:
        image, label, hashes = read_labelled(self.benchmark, image_id, condition)
        mask, name = (
            np.asarray(self.function(image)),
            f"The model's answer for {condition}/{image_id}",
        )
        if mask.dtype.kind not in "iu" or mask.shape != label.shape:
            found = f"{mask.dtype} {mask.shape}"
            raise InputError(
                f"{name} must be integer class ids of shape {label.shape}, not {found}."
            )
        matrix = confusion_matrix(label, mask, len(self.benchmark.classes), name)
        return Outcome([image_id], [hashes], matrix[None], lambda: [mask.astype(np.uint8)])
