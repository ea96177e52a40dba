"""The clean mIoU while a network trains. It is for watching, and chooses nothing."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torch import nn

import human_parsers
from evaluator.metrics.confusion import confusion_matrix
from evaluator.metrics.counts import Counts
from evaluator.metrics.segmentation import Metric
from heteraug.recipe import Recipe
from manifests.benchmark import Benchmark
from manifests.imaging.images import read_file
from manifests.sources.datasets import Dataset
from manifests.sources.splits import find_samples
from manifests.sources.survey import Leniency, survey
from manifests.support.errors import Problems


class Validation:
    """On the benchmark's clean images or, with no benchmark, on its split in the source."""

    def __init__(
        self,
        recipe: Recipe,
        dataset: Dataset,
        images: Benchmark | Path,
        leniency: Leniency,
        jobs: int | None,
    ) -> None:
        self.recipe, self.classes = recipe, len(dataset.classes)
        if isinstance(images, Benchmark):
            self.benchmark, self.source = images, None
        else:
            samples = find_samples(dataset, images, limit=recipe.validation.images)
            self.source = survey(samples, dataset, leniency, jobs, Problems())

    def miou(self, network: nn.Module, device: str) -> float:
        settings = self.recipe.preprocessing.model_dump()
        parser = human_parsers.load(network, preprocessing=settings, device=device)
        matrices = [
            confusion_matrix(label, parser(image), self.classes, "validation")
            for image, label in self._pairs()
        ]
        return float(Metric("miou")(*Counts.of_matrices(np.array(matrices)).totals))

    def _pairs(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if self.source is None:
            for image_id in self.benchmark.ids[: self.recipe.validation.images]:
                yield self.benchmark.image(image_id), self.benchmark.label(image_id)
            return
        for file in self.source.files:
            yield (
                file.image(read_file(file.sample.image)),
                self.source.labels.read(file.sample.label),
            )
