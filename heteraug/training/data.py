"""Training batches. Each is a pure function of the seed and its number, so a resume is exact."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from heteraug.recipe import Recipe
from heteraug.training.geometry import training_pair
from human_parsers.runtime.loaders import data_loader
from human_parsers.runtime.ranks import rank, world_size
from manifests import datasets
from manifests.imaging.images import ExifRule, decode_image, decode_label, read_file
from manifests.sources.splits import Sample

Batch = tuple[Tensor, Tensor]  # uint8: RGB images (batch, height, width, 3), and their labels


class TrainingBatches:
    """This rank's batches, `recipe.accumulate` of them for each step.

    The images that do not fill an epoch's last step wait for the next shuffle.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        dataset: datasets.Dataset,
        recipe: Recipe,
        exif: ExifRule | None,
    ) -> None:
        self.samples, self.recipe, self.exif = samples, recipe, exif
        self.mirrored = dataset.mirrored_classes
        self.size = recipe.batch_size // (recipe.accumulate * world_size())
        self.steps_per_epoch = len(samples) // recipe.batch_size

    def batch(self, number: int) -> Batch:
        epoch, place = divmod(number, self.steps_per_epoch * self.recipe.accumulate)
        order = np.random.default_rng([self.recipe.seed, epoch]).permutation(len(self.samples))
        start = (place * world_size() + rank()) * self.size
        pairs = [self._pair(epoch, int(index)) for index in order[start : start + self.size]]
        images, labels = (torch.from_numpy(np.stack(part)) for part in zip(*pairs, strict=True))
        return images, labels

    def _pair(self, epoch: int, index: int) -> tuple[np.ndarray, np.ndarray]:
        sample = self.samples[index]
        image = decode_image(read_file(sample.image), sample.image, self.exif)
        label = decode_label(read_file(sample.label), sample.label, len(self.mirrored))
        random = np.random.default_rng([self.recipe.seed, epoch, 1 + index])
        return training_pair(image, label, self.recipe, self.mirrored, random)

    def load(self, steps: range, device: torch.device, jobs: int | None) -> Iterator[Batch]:
        numbers = range(steps.start * self.recipe.accumulate, steps.stop * self.recipe.accumulate)
        for batch in data_loader(self.batch, numbers, device, jobs):
            yield batch[0].to(device, non_blocking=True), batch[1].to(device, non_blocking=True)
