"""Loading of training batches.

A batch depends only on the seed and its batch number, so a resumed training sees the same data.
"""

from collections.abc import Collection, Iterator

import numpy as np
import torch
from torch import Tensor

from heteraug.recipe import Recipe
from heteraug.training.corruptions import TrainingCorruptions
from heteraug.training.geometry import training_pair
from human_parsers.runtime.devices import to_device
from human_parsers.runtime.loaders import data_loader
from human_parsers.runtime.ranks import rank, ranks_on_machine, world_size
from manifests.imaging.images import IGNORE, read_file
from manifests.sources.datasets import Dataset
from manifests.sources.survey import Survey

# A batch is uint8 tensors: RGB images (batch, height, width, 3) and their labels. If the recipe
# corrupts images, a third tensor holds the uncorrupted images. An unlabelled photograph gets the
# label 0 on the image, and IGNORE on the padding.
Batch = tuple[Tensor, ...]
CACHE_BYTES = 1_500_000_000  # the memory for caching decoded images, per machine


class TrainingBatches:
    """The training batches of this process, of which each step uses `recipe.accumulate`.

    The images are shuffled for each epoch. Any that do not fill a last step are skipped that epoch.
    """

    def __init__(
        self,
        source: Survey,
        dataset: Dataset,
        recipe: Recipe,
        ignored_classes: Collection[int] = (),
    ) -> None:
        self.corruptions = TrainingCorruptions(recipe.augment)
        self._ignored_classes = list(ignored_classes)
        self.examples = source.files
        self.labels = source.labels
        self.recipe = recipe
        self.mirrored = dataset.mirrored_classes
        self.size = recipe.batch_size // (recipe.accumulate * world_size())
        self.steps_per_epoch = len(self.examples) // recipe.batch_size
        self._cache: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._free_bytes = CACHE_BYTES // ranks_on_machine()

    def numbers(self, steps: range) -> range:
        """Return the numbers of the batches that the given optimiser steps consume."""
        return range(steps.start * self.recipe.accumulate, steps.stop * self.recipe.accumulate)

    def members(self, number: int) -> tuple[int, list[int]]:
        """Return the epoch of the batch with this number, and the dataset indices of its images."""
        epoch, place = divmod(number, self.steps_per_epoch * self.recipe.accumulate)
        order = np.random.default_rng([self.recipe.seed, epoch]).permutation(len(self.examples))
        start = (place * world_size() + rank()) * self.size
        return epoch, order[start : start + self.size].tolist()

    def batch(self, number: int) -> Batch:
        """Load and randomly transform the images and labels of the batch with this number."""
        return self.pairs(self.members(number))

    def pairs(self, members: tuple[int, list[int]]) -> Batch:
        """Load a batch of images and labels, given as an epoch and a list of dataset indices.

        The epoch seeds each image's random geometric transform and corruption.
        """
        epoch, places = members
        pairs = [self._pair(epoch, index) for index in places]
        return tuple(torch.from_numpy(np.stack(part)) for part in zip(*pairs, strict=True))

    def _pair(self, epoch: int, index: int) -> tuple[np.ndarray, ...]:
        image, label = self._decoded(index)
        entropy = [self.recipe.seed, epoch, 1 + index]

        def warped(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            random = np.random.default_rng(entropy)
            return training_pair(pixels, label, self.recipe, self.mirrored, random)

        clean, target = warped(image)
        if not self.corruptions.are_used:
            return clean, target
        corrupted = self.corruptions(image, np.random.default_rng([*entropy, 1]))
        return clean if corrupted is image else warped(corrupted)[0], target, clean

    def _decoded(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Read an image and its label, and cache them if there is room and this is not a worker."""
        if index in self._cache:
            return self._cache[index]
        file = self.examples[index]
        image = file.image(read_file(file.example.image))
        label = file.label(self.labels) if file.example.label else np.zeros_like(image[..., 0])
        if self._ignored_classes:
            label = np.where(np.isin(label, self._ignored_classes), np.uint8(IGNORE), label)
        size = image.nbytes + label.nbytes
        if size <= self._free_bytes and not torch.utils.data.get_worker_info():
            self._cache[index] = image, label
            self._free_bytes -= size
        return image, label

    def load(self, steps: range, device: torch.device, jobs: int | None) -> Iterator[Batch]:
        """Yield the batches of the given steps on `device`, using `jobs` data-loading processes."""
        for batch in data_loader(self.batch, self.numbers(steps), device, jobs):
            yield tuple(to_device(part, device) for part in batch)
