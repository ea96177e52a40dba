"""95% intervals, by resampling whole images."""

import functools
from collections.abc import Sequence

import numpy as np

from evaluator.metrics.counts import Counts
from evaluator.metrics.segmentation import compute
from manifests.support.parallel import in_blocks

RESAMPLES = 1000
SEED = 0
CONDITIONS_AT_ONCE = 16  # one wide product is far faster than many narrow ones
FEWEST_IMAGES_OF_A_CLASS = 10

Interval = tuple[float, float]


@functools.lru_cache(maxsize=1)
def _weights(images: int) -> np.ndarray:
    """How often each resample holds each image. Every model and condition gets the same ones."""
    random = np.random.RandomState(SEED)  # NumPy keeps this generator's stream frozen
    draws = (random.randint(images, size=images, dtype=np.int32) for _ in range(RESAMPLES))
    return np.array([np.bincount(draw, minlength=images) for draw in draws], np.float64)


def resampled(conditions: Sequence[Counts], metric: str, absent_classes: str) -> np.ndarray:
    """The metric as (resample, condition), for conditions with the same labels.

    The sums are whole numbers under 2**53, so they are exact.
    """
    weights, scores = _weights(len(conditions[0].true)), []
    true = (weights @ conditions[0].true)[:, None]
    for block in in_blocks(conditions, CONDITIONS_AT_ONCE):
        columns = np.hstack([part for c in block for part in (c.predicted, c.correct)], dtype=float)
        totals = (weights @ columns).reshape(RESAMPLES, len(block), 2, -1)
        scores.append(compute(metric, true, totals[:, :, 0], totals[:, :, 1], absent_classes))
    return np.hstack(scores)


def interval(values: np.ndarray) -> Interval:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
