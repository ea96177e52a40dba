"""Runs a parser over a benchmark in batches.

Everything from the uint8 pixels to the counts is computed on the parser's device, without
synchronising with it.
"""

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

# Default input pixels in a batch. A CPU is fastest while a batch's feature maps fit in its cache.
GPU_BATCH_PIXELS = 32 * 512 * 512
CPU_BATCH_PIXELS = 512 * 512
LARGEST_BATCH = 128
FEWEST_CLASSES_COUNTED = 32  # the memory estimate assumes at least this many classes
NETWORK_CHANNELS = 64  # a network needs about as much memory as this many input-sized maps
ATTACK_MEMORY_FACTOR = 8  # an attack keeps the activations of every flip and scale for backprop
BATCHES_WORTH_WORKERS = 8
MEMORY_HINT = (
    "Even one image does not fit. Choose a smaller input size or window, or --precision bf16."
)


class _BatchDemand(NamedTuple):
    """The properties of a batch that determine how much memory it needs."""

    images: int
    largest_area: int
    is_attacked: bool

    @classmethod
    def of(cls, batch: Sequence[Variants]) -> "_BatchDemand":
        """Return a batch's image count, its largest image area, and whether it is attacked."""
        return cls(
            images=sum(len(variants.pixels) for variants in batch),
            largest_area=max(math.prod(variants.pixels.shape[1:3]) for variants in batch),
            is_attacked=batch[0].item.attack is not None,
        )

    def is_at_least(self, other: "_BatchDemand") -> bool:
        """Return whether this batch is at least as demanding as `other` in every property."""
        return all(ours >= theirs for ours, theirs in zip(self, other, strict=True))


@contextmanager
def on_device_of(parser: Parser) -> Iterator[None]:
    """Make the parser's device the current one, and suspend any `torch.inference_mode`."""
    with as_current(parser.device), without_inference_mode():
        yield


class ParserPredictor(Predictor):
    """Runs a network over a benchmark in batches. It is created by `ParserModel.predictor`."""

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
        self._too_large: list[_BatchDemand] = []  # batches that did not fit in memory

    def on_its_device(self) -> AbstractContextManager[None]:
        """Return a context manager in which the parser's device is torch's current device."""
        return on_device_of(self.parser)

    def check_unchanged(self) -> None:
        """Raise `InputError` if the network's output has changed since its first trial run.

        A network that needed no trial run is not checked.
        """
        if self._probe:
            self._probe.check_unchanged()

    def network_time(self, seconds: float) -> NetworkTime | None:
        """Time the network alone on one image, for about `seconds` seconds.

        Returns None if the network is compiled, has a fixed batch size above 1, or fails on a
        single image.
        """
        # A batch of one would trigger a recompilation, or be padded to the fixed batch size.
        if self.parser.model.is_compiled or (self.parser.model.fixed_batch or 1) > 1:
            return None
        image = torch.from_numpy(self.benchmark.image(self.benchmark.ids[0]))
        try:
            milliseconds = network_milliseconds(self.parser, image, seconds)
        except InputError:  # a failure to time the model must not lose the run's scores
            return None
        device = self.parser.model.device_name
        threads = torch.get_num_threads() if device == "CPU" else None
        return NetworkTime(milliseconds=milliseconds, device=device, threads=threads)

    def capacity(self, size: Size, attack: Attack | None) -> int:
        """Return the user's batch size, or else estimate how many images of this size fit."""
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
        """Load the batches with a data loader, predict them, and yield each work item's counts."""
        jobs = 0 if self.jobs is None and len(batches) < BATCHES_WORTH_WORKERS else self.jobs
        read = _TensorReader(self.benchmark)
        with explaining_device_errors(self.memory_hint):
            for batch in data_loader(read, batches, self.parser.device, jobs):
                yield from self._within_memory(batch, measures, truth)

    def _within_memory(
        self, batch: Sequence[Variants], measures: Sequence[Measure], truth: Truth
    ) -> list[Outcome]:
        """Predict and count a batch, splitting it in half if the device runs out of memory.

        A later batch that is at least as large is split without being tried first.
        """
        demand = _BatchDemand.of(batch)
        count = demand.images
        if not any(map(demand.is_at_least, self._too_large)):
            try:
                return self.outcomes_of(batch, measures, truth)
            except Exception as error:
                if count == 1 or not is_out_of_memory(error):
                    raise
            # Retry outside the handler, whose traceback keeps the failed call's tensors alive.
            self._too_large.append(demand)
            note_once(f"A batch of {count} does not fit the device's memory, and is halved.")
        first, second = (self._within_memory(half, measures, truth) for half in halves(batch))
        return first + second

    def outcomes_of(
        self, batch: Sequence[Variants], measures: Sequence[Measure], truth: Truth
    ) -> list[Outcome]:
        """Predict one decoded batch, attacking it first if required, and count its pixels."""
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
        """Copy tensors of one dtype to NumPy arrays in a single transfer.

        First, it raises `InputError` if any deferred check has failed, such as for NaN outputs or
        missing gradients.
        """
        checks, self._checks = self._checks, []
        if checks and not torch.stack([flag for flag, _ in checks]).all():
            raise next(error() for flag, error in checks if not flag)
        flat = torch.cat([array.flatten() for array in arrays]).cpu().numpy()
        parts = np.split(flat, np.cumsum([array.numel() for array in arrays[:-1]], dtype=int))
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


class _TensorReader(BatchReader):
    """A batch reader that returns torch tensors instead of NumPy arrays."""

    def __call__(self, batch: Sequence[WorkItem]) -> list[Variants]:
        return [
            found._replace(
                pixels=torch.from_numpy(found.pixels),
                label=None if found.label is None else torch.from_numpy(found.label),
            )
            for found in super().__call__(batch)
        ]
