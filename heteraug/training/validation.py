"""Validation mIoU on clean images during training. It is only logged, and selects no checkpoint."""

from pathlib import Path

import numpy as np
from torch import nn

import human_parsers
from evaluator.accumulator import Accumulator
from evaluator.measures.confusion import Confusion
from evaluator.measures.measure import Pair, count_pair
from evaluator.metrics.counts import Counts
from evaluator.metrics.segmentation import Metric
from evaluator.plan import Plan
from heteraug.recipe import Recipe
from manifests.benchmark import Benchmark
from manifests.conditions import CLEAN
from manifests.imaging.images import read_file
from manifests.sources.datasets import Dataset
from manifests.sources.splits import find_examples
from manifests.sources.survey import LoadOptions, survey
from manifests.support.errors import Problems


class Validation:
    """The clean images and labels on which a network's mIoU is measured during training.

    They come from the benchmark or, if there is none, from the dataset's evaluation split.
    """

    def __init__(
        self,
        recipe: Recipe,
        dataset: Dataset,
        images: Benchmark | Path,
        load_options: LoadOptions,
        jobs: int | None,
    ) -> None:
        self.recipe = recipe
        self.classes = len(dataset.classes)
        if isinstance(images, Benchmark):
            self.benchmark = images
            self.source = None
            count = len(images.ids[: recipe.validation.images])
        else:
            examples = find_examples(dataset, images, limit=recipe.validation.images)
            self.source = survey(examples, dataset, load_options, jobs, Problems())
            count = len(self.source.files)
        self.plan = Plan.whole([CLEAN.name], range(count))

    def miou(self, network: nn.Module, device: str) -> float:
        """Run the network on the validation images, and return its mIoU."""
        modes = {module: module.training for module in network.modules()}
        try:
            return self._miou(network.eval(), device)
        finally:
            for module, was_training in modes.items():
                module.training = was_training

    def _miou(self, network: nn.Module, device: str) -> float:
        settings = self.recipe.preprocessing.model_dump()
        if self.recipe.network.is_loaded_model:
            # The `Trainable` wrapper already applies these steps.
            settings |= {"class_map": None, "output": (), "postprocess": None}
        parser = human_parsers.load(network, preprocessing=settings, device=device)
        total = Accumulator(self.plan, [Confusion()])
        for row, conditions in self.plan.by_image():
            image, label = self._read(row)
            counts = count_pair(
                total.measures, Pair(label, parser(image), self.classes, "validation")
            )
            total.add_counts(Plan.whole(conditions, [row]), [[found] for found in counts])
        return float(Metric("miou")(*Counts.among(total.of(CLEAN.name)).totals))

    def _read(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        if self.source is None:
            image_id = self.benchmark.ids[row]
            return self.benchmark.image(image_id), self.benchmark.label(image_id)
        file = self.source.files[row]
        return file.image(read_file(file.example.image)), file.label(self.source.labels)
