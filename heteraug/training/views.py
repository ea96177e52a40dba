"""A disk cache of a frozen backbone's features, so that a training step runs only the head."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.lib.format import open_memmap
from torch import Tensor

from heteraug.training.data import Batch, TrainingBatches
from heteraug.training.learner import Learner
from human_parsers.networks.patch_parser import SUBPIXELS
from human_parsers.runtime.devices import to_device
from human_parsers.runtime.loaders import data_loader
from human_parsers.transforms.letterbox import nearest_indices
from human_parsers.transforms.warping import picked
from manifests.support.atomic import replacing
from manifests.support.console import progress
from manifests.support.errors import InputError
from manifests.support.parallel import in_blocks


class Views:
    """Training batches of backbone features that are precomputed and cached on disk.

    A view is one randomly warped and augmented copy of the entire training set. Successive epochs
    cycle through the recipe's views. Each view is a file in `folder`, so the folder's name must
    identify every setting that affects the features.
    """

    def __init__(self, data: TrainingBatches, folder: Path) -> None:
        assert data.recipe.views
        self.data = data
        self.steps_per_epoch = data.steps_per_epoch
        self.paths = [folder / f"{view}.npy" for view in range(data.recipe.views)]

    def compute(self, learner: Learner, jobs: int | None) -> None:
        """Compute and save the backbone features of each view that is not on disk yet."""
        missing = [view for view, path in enumerate(self.paths) if not path.exists()]
        with progress("Computing features", len(missing) * len(self.data.examples)) as advance:
            for place, view in enumerate(missing):
                with replacing(self.paths[view]) as draft:
                    stored = None
                    for rows, features, labels in self._batches(view, learner, jobs):
                        if stored is None:
                            stored = self._create(
                                Path(draft), features, labels, len(missing) - place
                            )
                        stored["features"][rows] = features
                        stored["labels"][rows] = labels
                        advance(len(rows))
                    assert stored is not None
                    stored.flush()

    def _batches(
        self, view: int, learner: Learner, jobs: int | None
    ) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
        """Yield each batch's dataset indices, channels-last features, and labels at logit size."""
        blocks = [list(rows) for rows in in_blocks(range(len(self.data.examples)), self.data.size)]
        keys = [(view, rows) for rows in blocks]
        loaded = data_loader(self.data.pairs, keys, learner.device, jobs)
        for number, (rows, batch) in enumerate(
            zip(blocks, loaded, strict=True), view * len(blocks)
        ):
            images, labels = (to_device(part, learner.device) for part in batch[:2])
            features, labels = learner.features((images, labels), number)
            size = [SUBPIXELS * side for side in features.shape[2:]]
            labels = picked(labels, *map(nearest_indices, labels.shape[1:], size))
            yield rows, features.permute(0, 2, 3, 1).half().cpu().numpy(), labels.cpu().numpy()

    def _create(
        self, path: Path, features: np.ndarray, labels: np.ndarray, views: int
    ) -> np.memmap:
        """Create a view's memory-mapped file, after checking that all missing views fit on disk.

        A full disk would kill a process that writes to mapped memory.
        """
        row = np.dtype([("features", "f2", features.shape[1:]), ("labels", "u1", labels.shape[1:])])
        needed = views * len(self.data.examples) * row.itemsize
        if needed > shutil.disk_usage(path.parent).free:
            raise InputError(
                f"The cached features need {needed / 1e9:.1f} GB in {path.parent}. Make room, or "
                "lower the recipe's `views`."
            )
        return open_memmap(path, "w+", row, (len(self.data.examples),))

    def load(self, steps: range, device: torch.device, jobs: int | None) -> Iterator[Batch]:
        """Yield the cached features and the labels of each batch in the given steps, on `device`.

        This replaces `TrainingBatches.load`, with features (batch, channel, height, width) in place
        of the images.
        """
        views = [np.load(path, mmap_mode="r") for path in self.paths]
        for number in self.data.numbers(steps):
            epoch, rows = self.data.members(number)
            chosen = views[epoch % len(views)][rows]
            features = _on(device, chosen["features"]).permute(0, 3, 1, 2)
            yield features, _on(device, chosen["labels"])


def _on(device: torch.device, values: np.ndarray) -> Tensor:
    return to_device(torch.from_numpy(np.ascontiguousarray(values)), device)
