"""The confusion-matrix measure, which every result has.

`evaluator.metrics` derives mIoU and the related metrics from its counts.
"""

from typing import TYPE_CHECKING

import numpy as np

from evaluator.measures.measure import Arrays, Measure, Pair, Pairs, histograms

if TYPE_CHECKING:
    from torch import Tensor


class Confusion(Measure):
    """The measure that counts pixels by true and predicted class, as a confusion matrix."""

    name = "confusion"
    is_pooled = True

    def count(self, pair: Pair) -> np.ndarray:
        """Return the confusion matrix of one image, as (true class, predicted class)."""
        from evaluator.metrics.confusion import confusion_matrix  # reports must not load numba

        return confusion_matrix(*pair)

    def count_on_device(self, pairs: Pairs) -> "Tensor":
        """Return the confusion matrix of each of one image's masks, as (mask, true, predicted).

        Ignored pixels (label 255) are counted in an extra row, which is dropped.
        """
        label, masks, classes, _ = pairs
        places = (label.clamp(max=classes).long() * classes + masks).flatten(1)
        counts = histograms(places, (classes + 1) * classes)
        return counts.view(-1, classes + 1, classes)[:, :classes]

    def arrays(self, counts: np.ndarray) -> Arrays:
        """Reduce per-image confusion matrices to the arrays that a result stores.

        Full matrices are large, so only their sum over the images is kept. Each image keeps its
        true, predicted and correct pixel counts for each class. The keys are the fields of
        `Counts`.
        """
        return {
            "confusion": counts.sum(1, dtype=np.int64),
            "true": counts[0].sum(-1).astype(np.uint32),
            "predicted": counts.sum(-2).astype(np.uint32),
            "correct": counts.diagonal(axis1=-2, axis2=-1).astype(np.uint32),
        }
