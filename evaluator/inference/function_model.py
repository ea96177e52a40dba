"""Support for a model that is a plain function from an RGB array to class ids, without torch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evaluator.attacks import Attack
from evaluator.inference.batches import BatchReader, Size, Variants, WorkItem
from evaluator.inference.model_info import ModelInfo
from evaluator.inference.options import Inference, Request
from evaluator.inference.predictor import Model, Outcome, Predictor, check_measures
from evaluator.inference.truth import Truth, with_classes_of_truth
from evaluator.measures.measure import Measure, Pair, count_pair
from evaluator.results.replacing import are_same_masks
from human_parsers.adaptation import NO_ADAPTATION
from human_parsers.class_names import numbered
from manifests.benchmark import Benchmark
from manifests.imaging.images import IGNORE
from manifests.support.errors import InputError

# The function is called on one image at a time, but images are read in batches of this many pixels.
FUNCTION_BATCH_PIXELS = 1 << 20

Function = Callable[[np.ndarray], np.ndarray]


@dataclass
class FunctionModel(Model):
    """A model that is a plain function from an image to a mask, and does its own preprocessing."""

    function: Function
    info: ModelInfo

    def parse(self, image: np.ndarray) -> np.ndarray:
        """Call the function on one RGB image, and return its validated class ids as uint8."""
        mask = _checked_answer(self.function(image), image, "The model's answer")
        _check_class_ids(mask, "The model's answer")
        return mask.astype(np.uint8)

    def class_names(self, image: np.ndarray) -> tuple[str, ...]:
        """Return numbered placeholder class names, because a function does not name its classes."""
        return numbered()

    def predictor(self, benchmark: Benchmark, request: Request, inference: Inference) -> Predictor:
        """Return a predictor that runs the function on the benchmark.

        Options that need a network, such as flips, scales and attacks, raise `InputError`.
        """
        refuse_options_of_networks(
            flip=inference.flip,
            scales=inference.distinct_scales != (1,),
            geometry=inference.geometry != "exact",
            attack=request.attacks,
            online=inference.online,
        )
        check_measures(request, benchmark, has_confidences=False)
        benchmark = with_classes_of_truth(benchmark, numbered)
        return FunctionPredictor(self.function, benchmark, self.info)


@dataclass
class FunctionPredictor(Predictor):
    """Runs a plain function over a benchmark, one image at a time."""

    function: Function
    benchmark: Benchmark
    info: ModelInfo
    _first: tuple[np.ndarray, np.ndarray] | None = None  # the first image and its mask

    def capacity(self, size: Size, attack: Attack | None) -> int:
        """Return how many images of this size to read at once, which is at least one."""
        return max(1, FUNCTION_BATCH_PIXELS // (size[0] * size[1]))

    def outcomes(
        self, batches: Sequence[list[WorkItem]], measures: Sequence[Measure], truth: Truth
    ) -> Iterator[Outcome]:
        """Call the function on each image of the batches, and yield each work item's counts."""
        for batch in map(BatchReader(self.benchmark), batches):
            yield from (self._outcome(variants, measures, truth) for variants in batch)

    def fetch_checked(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """Return the arrays unchanged, because a function's outputs are already on the CPU."""
        return list(arrays)

    def check_unchanged(self) -> None:
        """Predict the first image again, and raise `InputError` if the function's mask differs."""
        assert self._first is not None
        image, answer = self._first
        again = _checked_answer(self.function(image.copy()), image, "The model's answer")
        if not are_same_masks(again, answer):
            raise InputError(
                f"{self.info.architecture} gives two answers for one image, so it is random or "
                f"its state changes from call to call. {NO_ADAPTATION}"
            )

    def _outcome(self, variants: Variants, measures: Sequence[Measure], truth: Truth) -> Outcome:
        item, images, label, hashes = variants
        classes = len(self.benchmark.classes)
        image_id = self.benchmark.ids[item.row]
        names = [f"The model's answer for {condition}/{image_id}" for condition in item.conditions]
        first_image = None if self._first else images[0].copy()  # the function may modify its input
        answers = [
            _checked_answer(self.function(image), image, name)
            for image, name in zip(images, names, strict=True)
        ]
        if first_image is not None:
            self._first = first_image, answers[0]
        masks = np.array(answers).astype(np.uint8)
        if label is None:
            for answer, name in zip(answers, names, strict=True):
                _check_class_ids(answer, name)
        true = truth.of(variants, masks, np.asarray)
        pairs = (Pair(true, mask, classes, name) for mask, name in zip(answers, names, strict=True))
        counts = [count_pair(measures, pair) for pair in pairs]
        return Outcome(item, hashes, list(zip(*counts, strict=True)), masks)


def _checked_answer(answer: Any, image: np.ndarray, name: str) -> np.ndarray:
    """Check the dtype and shape of a function's mask, and return a copy of it.

    The copy is needed because the function may reuse its output array.
    """
    mask = np.array(answer)
    size = image.shape[:2]
    if mask.dtype.kind not in "iu" or mask.shape != size:
        found = f"{mask.dtype} {mask.shape}"
        raise InputError(f"{name} must be integer class ids of shape {size}, not {found}.")
    return mask


def _check_class_ids(mask: np.ndarray, name: str) -> None:
    """Raise `InputError` unless every class id in the mask is from 0 to 254.

    Without a label, no pixel is ignored, so every pixel needs a valid class.
    """
    if not 0 <= mask.min() <= mask.max() < IGNORE:
        raise InputError(f"{name} has class ids outside 0 to {IGNORE - 1}.")


def refuse_options_of_networks(**given: object) -> None:
    """Raise `InputError` if any given option is set, because a plain function supports none."""
    if names := [name for name, value in given.items() if value]:
        raise InputError(
            "A plain function does its own preprocessing and inference, and gives no gradients. "
            f"Leave out {', '.join(names)}, or give the network as a torch module."
        )
