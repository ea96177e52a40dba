"""A condition's pixel counts on all images, estimated from some of them and from all clean ones.

A class's correct pixels, and its false positives, are each estimated by a ratio:

    total = seen + (base of the unseen images) × (seen + m × prior) / (base of the seen images + m)

An image's base is what its clean counts foretell for an average condition. The prior is the class's
ratio over all conditions, times the condition's over all classes. It weighs m, half a typical
image, and so matters for rare classes.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from evaluator.metrics.counts import Counts, ImageCounts
from manifests.conditions import CONDITIONS_BY_NAME

PRIOR_IMAGES = 0.5

AnyCounts = Counts | ImageCounts

# From some images' places and their counts (image, class), to the sums of those (…, class).
Summing = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Sampled(NamedTuple):
    """One condition's counts on some of the images."""

    rows: np.ndarray
    counts: AnyCounts


def plain_sum(_: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values.sum(0, dtype=float)


def estimated_totals(
    clean: AnyCounts, sampled: Mapping[str, Sampled], summed: Summing = plain_sum
) -> dict[str, np.ndarray]:
    """By condition, each class's true, predicted and correct pixels, as (3, …, class).

    The jackknife's `summed` leaves images out, and its axis passes through. The paper's conditions
    are pooled apart from extra ones, which must not move mIoU_c.
    """
    totals: dict[str, np.ndarray] = {}
    for is_extra in (False, True):
        if pool := {n: s for n, s in sampled.items() if (n not in CONDITIONS_BY_NAME) == is_extra}:
            totals |= _totals_of_pool(clean, pool, summed)
    return totals


def _totals_of_pool(
    clean: AnyCounts, sampled: Mapping[str, Sampled], summed: Summing
) -> dict[str, np.ndarray]:
    rows = [found.rows for found in sampled.values()]
    counts = [found.counts for found in sampled.values()]
    true = summed(np.arange(len(clean.true)), clean.true)

    def total(count: Callable[[AnyCounts], np.ndarray], extent: np.ndarray) -> np.ndarray:
        seen = list(map(count, counts))
        return _by_ratio(seen, rows, _base(seen, rows, count(clean), extent), summed)

    correct = np.minimum(total(lambda found: found.correct, clean.true), true)
    predicted = correct + total(_false, 1.0 + clean.true + _false(clean))
    # Some metrics skip a class that is in neither truth nor prediction: no prior may bring it in.
    is_in_clean = clean.true.any(0) | clean.predicted.any(0)
    return {
        name: np.stack([true, predicted[place], correct[place]])
        * (is_in_clean | counts[place].predicted.any(0))
        for place, name in enumerate(sampled)
    }


def _false(counts: AnyCounts) -> np.ndarray:
    return counts.predicted - counts.correct


def _base(
    seen: list[np.ndarray], rows: list[np.ndarray], clean: np.ndarray, extent: np.ndarray
) -> np.ndarray:
    """a × clean + b × extent, with each class's a, b ≥ 0 fitted to all seen pairs.

    It is least squares with weights 1 / extent. A ratio to the clean counts alone would fail where
    those say little, or are 0.
    """
    images = np.concatenate(rows)
    counts, own, sizes = np.concatenate(seen), clean[images], extent[images]
    counts_sum, own_sum, sizes_sum = (part.sum(0, dtype=float) for part in (counts, own, sizes))
    shares = _ratio(own, sizes) - _ratio(own_sum, sizes_sum)
    slope = _ratio((shares * counts).sum(0), (shares * shares * sizes).sum(0))
    slope = slope.clip(0, _ratio(counts_sum, own_sum))
    fitted = slope * clean + _ratio(counts_sum - slope * own_sum, sizes_sum).clip(0) * extent
    kept = _ratio(counts_sum.sum(), own_sum.sum(), undefined=1)
    return np.where(sizes_sum > 0, fitted, kept * clean)  # a class that no seen image has


def _by_ratio(
    seen: list[np.ndarray], rows: list[np.ndarray], base: np.ndarray, summed: Summing
) -> np.ndarray:
    """(condition, …, class)."""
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
