"""Integer pixel counts, from which every metric is computed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evaluator.metrics.segmentation import Metric


class ImageCounts(NamedTuple):
    """Some pixels of each class, as (image, class). An estimate needs no more."""

    true: np.ndarray
    predicted: np.ndarray
    correct: np.ndarray


class Counts(NamedTuple):
    """One condition's counts, over the pixels whose truth is not 255."""

    confusion: np.ndarray  # int64 (true class, predicted class), pooled over the images
    true: np.ndarray  # uint32 (image, class), as are the next two
    predicted: np.ndarray
    correct: np.ndarray

    @classmethod
    def among(cls, arrays: Mapping[str, np.ndarray]) -> "Counts":
        """From one condition's named arrays."""
        return cls(*(arrays[name] for name in cls._fields))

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
