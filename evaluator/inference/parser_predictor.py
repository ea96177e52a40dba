"""Run a torch parser. From uint8 pixels to counts, all work is on its device, and none waits."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from evaluator.attacks import Attack
from evaluator.inference.attacking import NOT_FINITE, attacked
from evaluator.inference.batches import BatchReader, Size, Variants, WorkItem, halves
from evaluator.inference.predictor import Outcome, Predictor
from evaluator.inference.stability import with_classes
from evaluator.measures.measure import Measure, Pair, Pairs
from evaluator.results.provenance import RunMetadata, SubmissionInfo
from human_parsers.class_mapping import class_mapping
from human_parsers.class_names import background_first, class_names_of
from human_parsers.models.adapter import Adapter
from human_parsers.models.modules import TorchAdapter
from human_parsers.parser import Parser, PredictionOptions
from human_parsers.probe import NO_GRADIENT, Probe, warn_of_unclear_scores
from human_parsers.runtime.devices import (
    as_current,
    explaining_device_faults,
    is_out_of_memory,
    to_device,
    without_inference_mode,
)
from human_parsers.runtime.loaders import data_loader
from human_parsers.runtime.ranks import from_first, gathered
from human_parsers.tta import TestTimeAugmentation
from human_parsers.zoo.label_sets import class_map_of, has_seen
from manifests.benchmark import Benchmark
from manifests.sources.datasets import Dataset
from manifests.support.console import note_once
from manifests.support.errors import InputError, recording_warnings, warn_about_scores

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


class ParserPredictor(Predictor):
    def __init__(
        self,
        benchmark: Benchmark,
        parser: Parser,
        *,
        flip: bool = False,
        scales: Sequence[float] = (1.0,),
        geometry: str = "exact",
        attacks: Sequence[Attack] = (),
        batch_size: int | None = None,
        jobs: int | None = None,
    ) -> None:
        model = parser.model
        settings = parser.preprocessing
        self._probe = _probe_of(parser, benchmark) if model.needs_probe else None
        classes = _classes_after(self._probe) if self._probe else model.classes
        warnings: list[str] = []
        if not benchmark.dataset.has_labels:
            names = class_names_of(model.class_names, settings.class_map, classes)
            benchmark = with_classes(benchmark, background_first(names))
            with recording_warnings() as warnings:
                _check_unlabelled(parser, benchmark.dataset, attacks, flip)
        super().__init__(benchmark)
        self.warnings = [*model.warnings, *warnings]
        dataset = benchmark.dataset
        self.parser = parser
        self.attacks = {attack.name: attack for attack in attacks}
        self.batch_size = batch_size
        self.jobs = jobs
        # Flags on the device that must be True, each with a function that makes its error.
        self._checks: list[tuple[Tensor, Callable[[], InputError]]] = []
        self._too_large: list[_Load] = []  # batches that did not fit in memory
        class_map = settings.class_map
        if model.entry and not class_map:
            class_map = class_map_of(model.entry, dataset)
        mapping = class_mapping(dataset, classes, model.class_names, class_map, flip=flip)
        self.options = PredictionOptions(TestTimeAugmentation(scales, flip), mapping, geometry)
        if attacks:
            model.require_gradients()
            if self._probe:
                with explaining_device_faults(MEMORY_HINT):
                    self._probe.check_gradients()
        if set(scales) != {1}:
            model.require_any_size()

        recorded = settings.model_dump(mode="json", exclude={"format_version"}, exclude_none=True)
        if mapping.class_map:
            recorded["class_map"] = list(mapping.class_map)
        if settings.postprocess:
            recorded["postprocess"] = Path(settings.postprocess).name
        self.metadata = RunMetadata(
            key="",
            architecture=model.title,
            checkpoint_sha256=model.sha256,
            weights_sha256=model.weights_sha256,
            recipe_sha256=model.recipe_sha256,
            preprocessing=recorded,
            geometry=geometry if settings.is_letterbox else None,
            precision=model.precision,
            device=model.device_name,
        )
        self.is_identified = model.is_identified
        self.code = model.code
        self.declared = {"flip": flip, "scales": scales}
        self.models_own = _declarations_of(model, dataset)
        inputs = {
            "weights_key": model.weights_key,
            "merged_classes": mapping.merged_classes,
            "mirrored_classes": mapping.mirrored_classes,
            # Release 0.3.0 resized wrongly with this filter, so its counts must not be added to.
            "resize_version": 2 if settings.interpolation == "opencv-area" else None,
            "code": model.code if model.is_identified else None,
        }
        self.key_inputs = {key: value for key, value in inputs.items() if value}

    @property
    def has_confidences(self) -> bool:
        return not self.parser.model.gives_ids

    def count_with(self, measures: list[Measure]) -> None:
        super().count_with(measures)
        is_needed = any(measure.needs_confidences for measure in measures)
        self.options = self.options._replace(with_confidences=is_needed)
        if is_needed and self.parser.model.needs_probe:
            first = torch.from_numpy(self.benchmark.image(self.benchmark.ids[0]))
            with recording_warnings() as warnings:
                warn_of_unclear_scores(self.parser, first.to(self.parser.device))
            self.warnings += warnings

    @contextmanager
    def on_its_device(self) -> Iterator[None]:
        with as_current(self.parser.device), without_inference_mode():
            yield

    def take_weights_of_first_rank(self) -> None:
        """Under DistributedDataParallel, for example, each rank has its own norm statistics."""
        hashes = gathered(self.metadata.weights_sha256)
        if len(set(hashes)) == 1:
            return
        model = self.parser.model
        if not isinstance(model, TorchAdapter):
            raise InputError(f"The ranks have different weights for {model.title}.")
        state = model.network.state_dict()
        model.network.load_state_dict(from_first(lambda: {k: v.cpu() for k, v in state.items()}))
        model.weights_sha256 = hashes[0]
        self.metadata = self.metadata.model_copy(update={"weights_sha256": hashes[0]})
        if self._probe:
            _classes_after(self._probe)  # its first answer was that of the old weights

    def check_unchanged(self) -> None:
        if self._probe:
            self._probe.check_unchanged()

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

    def outcomes(self, batches: Sequence[list[WorkItem]]) -> Iterator[Outcome]:
        jobs = 0 if self.jobs is None and len(batches) < BATCHES_WORTH_WORKERS else self.jobs
        read = _TensorReader(self.benchmark)
        with explaining_device_faults(MEMORY_HINT):
            for batch in data_loader(read, batches, self.parser.device, jobs):
                yield from self._outcomes_within_memory(batch)

    def _outcomes_within_memory(self, batch: Sequence[Variants]) -> list[Outcome]:
        """A batch that does not fit is halved, and so is a later one of images as large."""
        load = _Load.of(batch)
        count = load.images
        if not any(map(load.is_at_least, self._too_large)):
            try:
                return self.outcomes_of(batch)
            except Exception as error:
                if count == 1 or not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback holds the failed call's tensors.
            self._too_large.append(load)
            note_once(f"A batch of {count} does not fit the device's memory, and is halved.")
        return [found for half in halves(batch) for found in self._outcomes_within_memory(half)]

    def outcomes_of(self, batch: Sequence[Variants]) -> list[Outcome]:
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
        prediction = self.parser.predict(groups, self.options)
        self._checks.append((prediction.is_sound, self.parser.model.unsound_error))
        outcomes = []
        classes = len(self.benchmark.classes)
        for variants, label, masks, confidences in zip(
            batch, labels, prediction.maps, prediction.confidences, strict=True
        ):
            if label is None:
                label = self.clean_masks.of(variants.item, masks, self._uploaded)
            pairs = Pairs(label, masks, classes, confidences)
            counts = [self._count(measure, pairs) for measure in self.measures]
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


def _probe_of(parser: Parser, benchmark: Benchmark) -> Probe:
    dataset = benchmark.dataset
    # On a merged label set, a model may have either its classes or the unmerged ones.
    counts = {len(dataset.classes), len(dataset.stored_classes)} if dataset.has_labels else ()
    return _probe_on(parser, benchmark.image(benchmark.ids[0]), counts)


def _probe_on(parser: Parser, image: np.ndarray, likely: Collection[int] = ()) -> Probe:
    class_map = parser.preprocessing.class_map
    own = class_map if isinstance(class_map, tuple) else parser.model.class_names
    return Probe(parser, torch.from_numpy(image).to(parser.device), {len(own)} if own else likely)


def _classes_after(probe: Probe) -> int | None:
    with explaining_device_faults(MEMORY_HINT):
        return probe.run()


def probed_classes(parser: Parser, image: np.ndarray) -> int | None:
    """Probe the model on an image, and return its class count if it gives logits."""
    return _classes_after(_probe_on(parser, image))


def _check_unlabelled(
    parser: Parser, dataset: Dataset, attacks: Sequence[Attack], flip: bool
) -> None:
    if attacks:
        raise InputError("An attack needs labels, and these photographs have none.")
    title = parser.model.title
    if flip and (not parser.model.class_names or isinstance(parser.preprocessing.class_map, tuple)):
        raise InputError(
            f"The classes of {title} have only numbers, and no data set names them here, so flip "
            "cannot tell which are left and right. Leave it out."
        )
    if flip and not dataset.pairs:
        warn_about_scores(
            f"No two classes of {title} are named left and right, so flip exchanges none. If some "
            "have a side, rename them with a class_map."
        )


def _declarations_of(model: Adapter, dataset: Dataset) -> SubmissionInfo:
    known = {
        "extra_data": model.extra_data,
        "trained_on_test_corruptions": model.trained_on_test_corruptions,
        "trained_on_test_images": model.entry and has_seen(model.entry, dataset),
    }
    stated = model.entry.declared if model.entry else {}
    return SubmissionInfo.model_validate(stated | {key: v for key, v in known.items() if v})


class _TensorReader(BatchReader):
    def __call__(self, batch: Sequence[WorkItem]) -> list[Variants]:
        return [
            found._replace(
                pixels=torch.from_numpy(found.pixels),
                label=None if found.label is None else torch.from_numpy(found.label),
            )
            for found in super().__call__(batch)
        ]
