"""95% intervals, by resampling whole images."""

import functools

import numpy as np

from evaluator.counts import Counts
from evaluator.metrics import compute

RESAMPLES = 1000
SEED = 0
FEWEST_IMAGES_OF_A_CLASS = 10

Interval = tuple[float, float]


@functools.lru_cache(maxsize=1)
def _weights(images: int) -> np.ndarray:
    """How often each resample holds each image. Every model and condition gets the same ones."""
    random = np.random.RandomState(SEED)  # NumPy keeps this generator's stream frozen
    draws = (random.randint(images, size=images, dtype=np.int32) for _ in range(RESAMPLES))
    return np.array([np.bincount(draw, minlength=images) for draw in draws], np.float64)


def resampled(counts: Counts, metric: str, absent_classes: str) -> np.ndarray:
    """The metric in each resample. The sums are whole numbers under 2**53, so they are exact."""
    totals = _weights(len(counts.true)) @ np.hstack(counts[1:], dtype=np.float64)
    true, predicted, correct = np.split(totals, 3, axis=1)
    return compute(metric, true, predicted, correct, absent_classes)


def interval(values: np.ndarray) -> Interval:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
