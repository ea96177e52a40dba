"""The measure that every result has. mIoU and its kin follow from it, in `evaluator.metrics`."""

from typing import TYPE_CHECKING

import numpy as np

from evaluator.measures.measure import Arrays, Measure, Pair, Pairs, histograms

if TYPE_CHECKING:
    from torch import Tensor


class Confusion(Measure):
    """Pixels by true and predicted class."""

    name = "confusion"
    is_pooled = True

    def count(self, pair: Pair) -> np.ndarray:
        from evaluator.metrics.confusion import confusion_matrix  # reports need no numba

        return confusion_matrix(*pair)

    def count_on_device(self, pairs: Pairs) -> "Tensor":
        """Truth 255 goes to an extra row, which is dropped."""
        label, masks, classes, _ = pairs
        places = (label.clamp(max=classes).long() * classes + masks).flatten(1)
        counts = histograms(places, (classes + 1) * classes)
        return counts.view(-1, classes + 1, classes)[:, :classes]

    def arrays(self, counts: np.ndarray) -> Arrays:
        """The fields of `Counts`. Matrices are large, so of each image only the margins stay."""
        return {
            "confusion": counts.sum(1, dtype=np.int64),
            "true": counts[0].sum(-1).astype(np.uint32),
            "predicted": counts.sum(-2).astype(np.uint32),
            "correct": counts.diagonal(axis1=-2, axis2=-1).astype(np.uint32),
        }
