"""Run a torch parser. From uint8 pixels to counts, all work is on its device, and none waits."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from evaluator.attacks import Attack
from evaluator.inference.attacking import NOT_FINITE, attacked
from evaluator.inference.batches import BatchReader, Size, Variants, WorkItem, halves
from evaluator.inference.model_info import ModelInfo
from evaluator.inference.options import Inference
from evaluator.inference.predictor import Outcome, Predictor
from evaluator.inference.truth import Truth
from evaluator.measures.measure import Measure, Pair, Pairs
from evaluator.results.provenance import NetworkTime
from human_parsers.parser import Parser, PredictionOptions
from human_parsers.probe import NO_GRADIENT, Probe
from human_parsers.runtime.devices import (
    as_current,
    explaining_device_errors,
    is_out_of_memory,
    to_device,
    without_inference_mode,
)
from human_parsers.runtime.loaders import data_loader
from human_parsers.timing import network_milliseconds
from manifests.benchmark import Benchmark
from manifests.support.console import note_once
from manifests.support.errors import InputError

# Input pixels in a batch, by default. A CPU is fastest while a batch's maps stay in its cache.
GPU_BATCH_PIXELS = 32 * 512 * 512
CPU_BATCH_PIXELS = 512 * 512
LARGEST_BATCH = 128
FEWEST_CLASSES_COUNTED = 32
NETWORK_CHANNELS = 64  # a network takes about the memory of so many maps of its input's size
ATTACK_MEMORY_FACTOR = 8  # an attack keeps every view's activations for its gradient
BATCHES_WORTH_WORKERS = 8
MEMORY_HINT = "Even one image is too much: choose a smaller size or window, or --precision bf16."


class _Load(NamedTuple):
    """What decides how much memory a batch takes."""

    images: int
    largest_area: int
    is_attacked: bool

    @classmethod
    def of(cls, batch: Sequence[Variants]) -> "_Load":
        return cls(
            images=sum(len(variants.pixels) for variants in batch),
            largest_area=max(math.prod(variants.pixels.shape[1:3]) for variants in batch),
            is_attacked=batch[0].item.attack is not None,
        )

    def is_at_least(self, other: "_Load") -> bool:
        return all(ours >= theirs for ours, theirs in zip(self, other, strict=True))


@contextmanager
def on_device_of(parser: Parser) -> Iterator[None]:
    """Make the parser's device the current one, and leave any inference mode of the caller's."""
    with as_current(parser.device), without_inference_mode():
        yield


class ParserPredictor(Predictor):
    """Runs a network over a benchmark, in batches. `ParserModel.predictor` makes one."""

    memory_hint = MEMORY_HINT

    def __init__(
        self,
        parser: Parser,
        benchmark: Benchmark,
        info: ModelInfo,
        *,
        options: PredictionOptions,
        inference: Inference,
        probe: Probe | None,
    ) -> None:
        self.parser = parser
        self.benchmark = benchmark
        self.info = info
        self.options = options
        self.batch_size = inference.batch_size
        self.jobs = inference.jobs
        self._probe = probe
        # Flags on the device that must be True, each with a function that makes its error.
        self._checks: list[tuple[Tensor, Callable[[], InputError]]] = []
        self._too_large: list[_Load] = []  # batches that did not fit in memory

    def on_its_device(self) -> AbstractContextManager[None]:
        return on_device_of(self.parser)

    def check_unchanged(self) -> None:
        if self._probe:
            self._probe.check_unchanged()

    def network_time(self, seconds: float) -> NetworkTime | None:
        # A batch of one would be compiled anew, or be padded to the model's fixed batch.
        if self.parser.model.is_compiled or (self.parser.model.fixed_batch or 1) > 1:
            return None
        image = torch.from_numpy(self.benchmark.image(self.benchmark.ids[0]))
        try:
            milliseconds = network_milliseconds(self.parser, image, seconds)
        except InputError:  # a model that fails on a batch of one still has its scores
            return None
        device = self.parser.model.device_name
        threads = torch.get_num_threads() if device == "CPU" else None
        return NetworkTime(milliseconds=milliseconds, device=device, threads=threads)

    def capacity(self, size: Size, attack: Attack | None) -> int:
        if self.batch_size:
            return self.batch_size
        settings = self.parser.preprocessing
        tta, mapping, *_ = self.options
        height, width = self.parser.model.input_size(*size)
        areas = [height * width * scale**2 for scale in tta.scales]
        if attack:
            cost = ATTACK_MEMORY_FACTOR * sum(areas) * tta.view_count / len(areas)
        else:
            cost = min(max(areas), math.prod(settings.window or [math.inf]))
        classes = max(mapping.classes or 0, FEWEST_CLASSES_COUNTED)
        scores = max(*areas, size[0] * size[1]) * classes / NETWORK_CHANNELS
        budget = CPU_BATCH_PIXELS if self.parser.device.type == "cpu" else GPU_BATCH_PIXELS
        return int(min(max(budget // max(cost, scores), 1), LARGEST_BATCH))

    def outcomes(
        self, batches: Sequence[list[WorkItem]], measures: Sequence[Measure], truth: Truth
    ) -> Iterator[Outcome]:
        jobs = 0 if self.jobs is None and len(batches) < BATCHES_WORTH_WORKERS else self.jobs
        read = _TensorReader(self.benchmark)
        with explaining_device_errors(self.memory_hint):
            for batch in data_loader(read, batches, self.parser.device, jobs):
                yield from self._within_memory(batch, measures, truth)

    def _within_memory(
        self, batch: Sequence[Variants], measures: Sequence[Measure], truth: Truth
    ) -> list[Outcome]:
        """A batch that does not fit is halved, and so is a later one of images as large."""
        load = _Load.of(batch)
        count = load.images
        if not any(map(load.is_at_least, self._too_large)):
            try:
                return self.outcomes_of(batch, measures, truth)
            except Exception as error:
                if count == 1 or not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback holds the failed call's tensors.
            self._too_large.append(load)
            note_once(f"A batch of {count} does not fit the device's memory, and is halved.")
        first, second = (self._within_memory(half, measures, truth) for half in halves(batch))
        return first + second

    def outcomes_of(
        self, batch: Sequence[Variants], measures: Sequence[Measure], truth: Truth
    ) -> list[Outcome]:
        """Predict and count one decoded batch."""
        device = self.parser.device
        groups = [to_device(variants.pixels, device) for variants in batch]
        labels: list[Any] = [
            v.label if v.label is None else to_device(v.label, device) for v in batch
        ]
        if attack := batch[0].item.attack:
            ids = [self.benchmark.ids[variants.item.row] for variants in batch]
            groups, is_finite, has_gradients = attacked(
                self.parser, self.options, attack, ids, groups, labels
            )
            self._checks.append((is_finite, partial(InputError, NOT_FINITE)))
            self._checks.append((has_gradients, partial(InputError, NO_GRADIENT)))
        is_needed = any(measure.needs_confidences for measure in measures)
        prediction = self.parser.predict(groups, self.options._replace(with_confidences=is_needed))
        self._checks.append((prediction.is_valid, self.parser.model.invalid_output_error))
        outcomes = []
        classes = len(self.benchmark.classes)
        for variants, label, masks, confidences in zip(
            batch, labels, prediction.maps, prediction.confidences, strict=True
        ):
            true = truth.of(variants._replace(label=label), masks, self._uploaded)
            pairs = Pairs(true, masks, classes, confidences)
            counts = [self._count(measure, pairs) for measure in measures]
            outcomes.append(Outcome(variants.item, variants.hashes, counts, masks))
        return outcomes

    def _uploaded(self, mask: np.ndarray) -> Tensor:
        return to_device(torch.from_numpy(mask), self.parser.device)

    def _count(self, measure: Measure, pairs: Pairs) -> Tensor:
        if (counts := measure.count_on_device(pairs)) is not None:
            return counts
        label, masks = self.fetch_checked([pairs.label, pairs.masks])
        on_host = (Pair(label, mask, pairs.classes, "The model") for mask in masks)
        return torch.from_numpy(np.array([measure.count(pair) for pair in on_host]))

    def fetch_checked(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        checks, self._checks = self._checks, []
        if checks and not torch.stack([flag for flag, _ in checks]).all():
            raise next(error() for flag, error in checks if not flag)
        flat = torch.cat([array.flatten() for array in arrays]).cpu().numpy()
        parts = np.split(flat, np.cumsum([array.numel() for array in arrays[:-1]], dtype=int))
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


class _TensorReader(BatchReader):
    def __call__(self, batch: Sequence[WorkItem]) -> list[Variants]:
        return [
            found._replace(
                pixels=torch.from_numpy(found.pixels),
                label=None if found.label is None else torch.from_numpy(found.label),
            )
            for found in super().__call__(batch)
        ]
