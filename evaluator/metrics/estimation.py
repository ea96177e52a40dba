"""Estimates of a condition's pixel counts on all images, for a run that saw only a sample of them.

A sampled run has counts for every clean image, but for only some of the images (the "seen" ones) in
each corrupted condition. Each class's correct pixels and its false positives are scaled up
separately, with a ratio estimator:

    total = seen + (base of the unseen images) × (seen + m × prior) / (base of the seen images + m)

An image's base is the count that its clean counts predict for an average condition. The prior is
the class's ratio over all conditions, times the condition's ratio over all classes. The prior's
weight m is half the base of a typical image, so it matters only for rare classes.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from evaluator.metrics.counts import Counts, ImageCounts
from manifests.conditions import CONDITIONS_BY_NAME

PRIOR_IMAGES = 0.5

AnyCounts = Counts | ImageCounts

# A function that takes image indices and their counts (image, class), and returns sums (…, class).
Summing = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Sampled(NamedTuple):
    """One condition's counts on a sample of the images, with the indices of those images."""

    rows: np.ndarray
    counts: AnyCounts


def plain_sum(_: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum counts (image, class) over all of the given images, leaving none out."""
    return values.sum(0, dtype=float)


def estimated_totals(
    clean: AnyCounts, sampled: Mapping[str, Sampled], summed: Summing = plain_sum
) -> dict[str, np.ndarray]:
    """Estimate each sampled condition's true, predicted and correct pixels on all images.

    The totals are returned by condition name, with shape (3, …, class). The jackknife passes a
    `summed` that leaves images out, and its replicate axis becomes the middle one. The paper's 80
    conditions are estimated separately from extra ones, so that adding an extra corruption cannot
    change mIoU_c.
    """
    totals: dict[str, np.ndarray] = {}
    for is_extra in (False, True):
        if pool := {n: s for n, s in sampled.items() if (n not in CONDITIONS_BY_NAME) == is_extra}:
            totals |= _totals_of_pool(clean, pool, summed)
    return totals


def _totals_of_pool(
    clean: AnyCounts, sampled: Mapping[str, Sampled], summed: Summing
) -> dict[str, np.ndarray]:
    """Estimate the totals of a set of conditions that share one fitted base and one prior."""
    rows = [found.rows for found in sampled.values()]
    counts = [found.counts for found in sampled.values()]
    true = summed(np.arange(len(clean.true)), clean.true)

    def total(count: Callable[[AnyCounts], np.ndarray], extent: np.ndarray) -> np.ndarray:
        seen = list(map(count, counts))
        return _by_ratio(seen, rows, _base(seen, rows, count(clean), extent), summed)

    correct = np.minimum(total(lambda found: found.correct, clean.true), true)
    predicted = correct + total(_false_positives, 1.0 + clean.true + _false_positives(clean))
    # Some metrics skip a class that is in neither the ground truth nor the prediction, so the prior
    # must not give such a class any pixels.
    is_in_clean = clean.true.any(0) | clean.predicted.any(0)
    return {
        name: np.stack([true, predicted[place], correct[place]])
        * (is_in_clean | counts[place].predicted.any(0))
        for place, name in enumerate(sampled)
    }


def _false_positives(counts: AnyCounts) -> np.ndarray:
    return counts.predicted - counts.correct


def _base(
    seen: list[np.ndarray], rows: list[np.ndarray], clean: np.ndarray, extent: np.ndarray
) -> np.ndarray:
    """Predict each image's count in an average condition as a × clean + b × extent.

    `extent` measures the class's size in the image. Each class's a, b ≥ 0 are fitted to all seen
    (image, condition) pairs, by least squares with weights 1 / extent. A ratio to the clean counts
    alone would fail where the clean counts are uninformative or 0.
    """
    images = np.concatenate(rows)
    counts, own, sizes = np.concatenate(seen), clean[images], extent[images]
    counts_sum, own_sum, sizes_sum = (part.sum(0, dtype=float) for part in (counts, own, sizes))
    shares = _ratio(own, sizes) - _ratio(own_sum, sizes_sum)
    slope = _ratio((shares * counts).sum(0), (shares * shares * sizes).sum(0))
    slope = slope.clip(0, _ratio(counts_sum, own_sum))
    fitted = slope * clean + _ratio(counts_sum - slope * own_sum, sizes_sum).clip(0) * extent
    kept = _ratio(counts_sum.sum(), own_sum.sum(), undefined=1)
    # A class that is in no seen image cannot be fitted, so it gets the ratio over all classes.
    return np.where(sizes_sum > 0, fitted, kept * clean)


def _by_ratio(
    seen: list[np.ndarray], rows: list[np.ndarray], base: np.ndarray, summed: Summing
) -> np.ndarray:
    """Apply the module's ratio estimator, and return totals of shape (condition, …, class)."""
    counted = np.stack([summed(*part) for part in zip(rows, seen, strict=True)])
    seen_base = np.stack([summed(part, base[part]) for part in rows])
    unseen_base = summed(np.arange(len(base)), base) - seen_base
    counted_sum, base_sum = counted.sum(0), seen_base.sum(0)
    of_class = _ratio(counted_sum, base_sum, undefined=1)
    of_condition = _ratio(
        _ratio(counted, counted_sum).sum(-1, keepdims=True),
        _ratio(seen_base * (counted_sum > 0), base_sum).sum(-1, keepdims=True),
        undefined=1,
    )
    weight = PRIOR_IMAGES * _ratio(np.square(base).sum(0), base.sum(0))
    ratio = _ratio(counted + weight * of_class * of_condition, seen_base + weight)
    return counted + unseen_base * ratio


def _ratio(part: np.ndarray, whole: np.ndarray, undefined: float = 0) -> np.ndarray:
    out = np.full(np.broadcast_shapes(part.shape, whole.shape), undefined, float)
    return np.divide(part, whole, out=out, where=whole > 0)
