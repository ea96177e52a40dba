"""Run a torch parser. From uint8 pixels to counts, all work is on its device, and none waits."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evaluator.inference.attacking import attacked
from evaluator.inference.batches import BatchReader, Piece, Size, Variants
from evaluator.inference.predictor import Counted, Predictor
from evaluator.inference.tasks import Task
from evaluator.results.provenance import Run
from human_parsers.class_mapping import class_mapping
from human_parsers.parser import Parser, PredictionOptions
from human_parsers.probe import probe
from human_parsers.runtime.devices import explaining_memory
from human_parsers.runtime.loaders import data_loader
from human_parsers.tta import TestTimeAugmentation
from manifests.benchmark import Benchmark

# Input pixels in a batch, by default. A CPU is fastest while a batch's maps stay in its cache.
GPU_BATCH_PIXELS, CPU_BATCH_PIXELS = 32 * 512 * 512, 512 * 512
LARGEST_BATCH = 128
FEWEST_CLASSES_COUNTED, CLASSES_AS_DEAR_AS_A_NETWORK = 32, 64  # in memory, for each pixel
ATTACK_MEMORY_FACTOR = 8  # an attack keeps every view's activations for its gradient
BATCHES_WORTH_WORKERS = 8
WAY_OUT = "Pass a smaller --batch-size, or --precision bf16; finished blocks are kept."


class ParserPredictor(Predictor):
    def __init__(
        self,
        benchmark: Benchmark,
        parser: Parser,
        *,
        flip: bool = False,
        scales: Sequence[float] = (1.0,),
        geometry: str = "exact",
        batch_size: int | None = None,
        jobs: int | None = None,
    ) -> None:
        super().__init__(benchmark)
        model, settings, dataset = parser.model, parser.preprocessing, benchmark.dataset
        self.parser = parser
        self.batch_size = batch_size
        self.jobs = jobs
        self._checks: list[Tensor] = []
        classes = self._probed_classes()
        mapping = class_mapping(dataset, classes, model.class_names, settings.class_map, flip=flip)
        self.options = PredictionOptions(TestTimeAugmentation(scales, flip), mapping, geometry)

        recorded = settings.model_dump(mode="json", exclude={"format_version"}, exclude_none=True)
        if mapping.class_map:
            recorded["class_map"] = list(mapping.class_map)
        if settings.postprocess:
            recorded["postprocess"] = Path(settings.postprocess).name
        self.facts = Run(
            key="",
            architecture=model.title,
            checkpoint_sha256=model.sha256,
            preprocessing=recorded,
            geometry=geometry if settings.is_letterbox else None,
            precision=model.precision,
            device=model.device_name,
        )
        self.is_identified = model.is_identified
        self.code = model.code
        self.declared = {"flip": flip, "scales": scales}
        if model.trained_on_test_corruptions:
            self.declared["trained_on_test_corruptions"] = True
        deciding = {
            "weights_key": model.weights_key,
            "merged_classes": mapping.merged_classes,
            "mirrored_classes": mapping.mirrored_classes,
            "code": model.code if model.is_identified else None,
        }
        self.deciding = {key: value for key, value in deciding.items() if value}

    def _probed_classes(self) -> int | None:
        """The model's class count, if it gives logits."""
        model, class_map = self.parser.model, self.parser.preprocessing.class_map
        if not model.needs_probe:
            return model.classes
        image = torch.from_numpy(self.benchmark.image(self.benchmark.ids[0]))
        expected = len(
            class_map
            if isinstance(class_map, tuple)
            else model.class_names or self.benchmark.classes
        )
        with explaining_memory("Choose a smaller size, or --precision bf16."):
            return probe(self.parser, image.to(self.parser.device), expected)

    def capacity(self, size: Size, task: Task) -> int:
        if self.batch_size:
            return self.batch_size
        settings, (tta, mapping, *_) = self.parser.preprocessing, self.options
        height, width = settings.input_size(*size)
        areas = [height * width * scale**2 for scale in tta.scales]
        if task.attack:
            cost = ATTACK_MEMORY_FACTOR * sum(areas) * tta.view_count / len(areas)
        else:
            cost = min(max(areas), math.prod(settings.window or [math.inf]))
        classes = max(mapping.classes or 0, FEWEST_CLASSES_COUNTED)
        scores = max(*areas, size[0] * size[1]) * classes / CLASSES_AS_DEAR_AS_A_NETWORK
        budget = CPU_BATCH_PIXELS if self.parser.device.type == "cpu" else GPU_BATCH_PIXELS
        return int(min(max(budget // max(cost, scores), 1), LARGEST_BATCH))

    def answers(self, batches: Sequence[list[Piece]]) -> Iterator[list[Counted]]:
        jobs = 0 if self.jobs is None and len(batches) < BATCHES_WORTH_WORKERS else self.jobs
        read = _TensorReader(self.benchmark)
        with explaining_memory(WAY_OUT):
            yield from map(self.count, data_loader(read, batches, self.parser.device, jobs))

    def count(self, batch: Sequence[Variants]) -> list[Counted]:
        device, attack = self.parser.device, batch[0].piece.tasks[0].attack
        groups = [variants.pixels.to(device, non_blocking=True) for variants in batch]
        labels = [variants.label.to(device, non_blocking=True) for variants in batch]
        if attack:
            ids = [self.benchmark.ids[variants.piece.row] for variants in batch]
            groups = attacked(self.parser, self.options, attack, ids, groups, labels)
        answer = self.parser.predict(groups, self.options)
        self._checks.append(answer.is_sound)
        classes = len(self.benchmark.classes)
        return [
            Counted(variants.piece, variants.hashes, _matrices(label, masks, classes), masks)
            for variants, label, masks in zip(batch, labels, answer.maps, strict=True)
        ]

    def fetch(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        checks, self._checks = self._checks, []
        if checks and not torch.stack(checks).all():
            raise self.parser.model.unsound_error()
        flat = torch.cat([array.flatten() for array in arrays]).cpu().numpy()
        parts = np.split(flat, np.cumsum([array.numel() for array in arrays[:-1]], dtype=int))
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


class _TensorReader(BatchReader):
    def __call__(self, batch: Sequence[Piece]) -> list[Variants]:
        return [
            found._replace(
                pixels=torch.from_numpy(found.pixels), label=torch.from_numpy(found.label)
            )
            for found in super().__call__(batch)
        ]


def _matrices(label: Tensor, masks: Tensor, classes: int) -> Tensor:
    """Each mask's confusion matrix. Truth 255 goes to an extra row, which is dropped."""
    places = (label.clamp(max=classes).long() * classes + masks).flatten(1)
    counts = torch.zeros(
        len(masks), (classes + 1) * classes, dtype=torch.int32, device=masks.device
    )
    counts.scatter_add_(1, places, counts.new_ones(1).expand_as(places))
    return counts.view(-1, classes + 1, classes)[:, :classes]
