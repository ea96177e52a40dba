"""Integer pixel counts, from which every metric is computed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evaluator.metrics.segmentation import Metric


class ImageCounts(NamedTuple):
    """Each image's true, predicted and correct pixels of each class, as (image, class) arrays.

    Estimating a condition's totals from a sample needs only these, and no confusion matrix.
    """

    true: np.ndarray
    predicted: np.ndarray
    correct: np.ndarray


class Counts(NamedTuple):
    """The pixel counts of one condition. Pixels whose ground truth is 255 are not counted."""

    confusion: np.ndarray  # int64 (true class, predicted class), pooled over the images
    true: np.ndarray  # uint32 (image, class), as are the next two
    predicted: np.ndarray
    correct: np.ndarray

    @classmethod
    def among(cls, arrays: Mapping[str, np.ndarray]) -> "Counts":
        """Pick the four count arrays out of one condition's arrays, which are keyed by name."""
        return cls(*(arrays[name] for name in cls._fields))

    @property
    def totals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The true, predicted and correct pixels of each class, summed over all images."""
        return self.confusion.sum(1), self.confusion.sum(0), self.confusion.diagonal()

    def by_image(self, metric: Metric) -> np.ndarray:
        """Return each image's own score, over the classes in its ground truth or prediction."""
        true, predicted, correct = (part.astype(np.int64) for part in self[1:])
        return replace(metric, absent_classes="skip")(true, predicted, correct)

    def is_consistent(self) -> bool:
        """Tell whether the per-image counts sum to the totals of the pooled confusion matrix."""
        sums = (part.sum(0, dtype=np.int64) for part in self[1:])
        return all(map(np.array_equal, sums, self.totals))
