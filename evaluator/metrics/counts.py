"""Integer pixel counts, from which every metric is computed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evaluator.metrics.segmentation import Metric


class Counts(NamedTuple):
    """One condition's counts, over the pixels whose truth is not 255."""

    confusion: np.ndarray  # int64 (true class, predicted class), pooled over the images
    true: np.ndarray  # uint32 (image, class), as are the next two
    predicted: np.ndarray
    correct: np.ndarray

    @classmethod
    def of_matrices(cls, matrices: np.ndarray) -> "Counts":
        """From each image's own confusion matrix: (image, true class, predicted class)."""
        per_image = matrices.sum(2), matrices.sum(1), matrices.diagonal(axis1=1, axis2=2)
        return cls(matrices.sum(0, dtype=np.int64), *(part.astype(np.uint32) for part in per_image))

    @property
    def totals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """True, predicted and correct pixels of each class, over all images."""
        return self.confusion.sum(1), self.confusion.sum(0), self.confusion.diagonal()

    def by_image(self, metric: Metric) -> np.ndarray:
        """Each image's own score, over the classes in its truth or prediction."""
        true, predicted, correct = (part.astype(np.int64) for part in self[1:])
        return replace(metric, absent_classes="skip")(true, predicted, correct)

    def add_up(self) -> bool:
        """Whether the images' counts sum to the pooled matrix."""
        sums = (part.sum(0, dtype=np.int64) for part in self[1:])
        return all(map(np.array_equal, sums, self.totals))
