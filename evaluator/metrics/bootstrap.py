"""95% intervals, by the Bayesian bootstrap: each draw gives every image a random weight.

A resample of whole images could miss a rare class, and would then count it 0. A weight is never 0.
"""

import functools
from collections.abc import Mapping

import numpy as np

from evaluator.metrics.counts import Counts
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric
from manifests.support.parallel import in_blocks

RESAMPLES = 1000
SEED = 0
MEAN_WEIGHT = 256
VALUES_AT_ONCE = 1 << 22
FEWEST_IMAGES_OF_A_CLASS = 10

Interval = tuple[float, float]


@functools.lru_cache(maxsize=1)
def _weights(images: int) -> np.ndarray:
    """Each draw's weights, as whole numbers. Every model and condition gets the same ones."""
    random = np.random.RandomState(SEED)  # NumPy keeps this generator's stream frozen
    return np.ceil(MEAN_WEIGHT * random.standard_exponential((RESAMPLES, images)))


def resampled(counts: Mapping[str, Counts], metric: Metric) -> Scores:
    """The metric's resamples in each of these conditions, which have the same labels.

    The sums are whole numbers under 2**53, so they are exact.
    """
    conditions = list(counts.values())
    weights = _weights(len(conditions[0].true))
    true = (weights @ conditions[0].true)[:, None]
    scores: list[np.ndarray] = []
    # One wide product is far faster than many narrow ones.
    at_once = max(1, VALUES_AT_ONCE // (max(len(weights.T), RESAMPLES) * true.shape[-1]))
    for block in in_blocks(conditions, at_once):
        columns = np.hstack([part for c in block for part in (c.predicted, c.correct)], dtype=float)
        totals = (weights @ columns).reshape(RESAMPLES, len(block), 2, -1)
        scores.extend(metric(true, totals[:, :, 0], totals[:, :, 1]).T)
    return Scores(dict(zip(counts, scores, strict=True)))


def intervals(values: np.ndarray) -> np.ndarray:
    """The low and the high ends, for resamples on the last axis."""
    return np.percentile(values, [2.5, 97.5], axis=-1)


def interval(values: np.ndarray) -> Interval:
    low, high = intervals(values.ravel())
    return float(low), float(high)
