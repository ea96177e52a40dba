"""95% intervals about the population of images, by the jackknife and Student's t.

A replicate is the score with one image left out. Every model leaves out the same ones, so the
differences of two models' replicates give a paired interval.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evaluator.metrics.counts import Counts
from evaluator.metrics.estimation import Sampled, estimated_totals
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric, stability_weights
from manifests.conditions import CLEAN
from manifests.support.errors import first_few

MOST_REPLICATES = 1000  # more images than this are left out in so many groups
FEWEST_IMAGES = 20
FEWEST_IMAGES_OF_A_CLASS = 10
METRICS_OF_PIXELS = ("pixel_accuracy", "foreground_accuracy", "foreground_stability")


@dataclass(frozen=True)
class Estimate:
    """A score with its 95% interval. Every number in a report is one. It unpacks into three.

    Attributes:
        value: The score. For several runs of one model, it is the mean of their scores.
        low: The interval's lower end, or NaN if there is no interval that can be trusted.
        high: The interval's upper end, likewise.
        margin: Half of the interval's width, before its ends are kept within 0 to 100.
        deviation: The sample standard deviation of several runs, or NaN for one run.
        is_sampled: Whether the score rests on a sample of the corrupted images.

    Example:
        >>> value, low, high = result.estimate()
    """

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    margin: float = math.nan
    deviation: float = math.nan
    is_sampled: bool = False

    def __iter__(self) -> Iterator[float]:
        return iter((self.value, self.low, self.high))

    @classmethod
    def of_runs(cls, values: Sequence[float], *, is_sampled: bool) -> "Estimate":
        """Return the mean and the deviation of some runs' scores, with no interval."""
        deviation = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
        return cls(float(np.mean(values)), deviation=deviation, is_sampled=is_sampled)

    def with_interval(
        self, replicates: np.ndarray, least: float = -np.inf, most: float = np.inf
    ) -> "Estimate":
        """Return the score with the interval that its jackknife replicates give."""
        reach = float(margin(replicates))
        low, high = np.clip([self.value - reach, self.value + reach], least, most).tolist()
        return replace(self, low=low, high=high, margin=reach)


def why_no_intervals(true: np.ndarray, classes: Sequence[str], metric: Metric) -> str | None:
    """Say why intervals would be too narrow to trust, given the labelled pixels (image, class)."""
    if len(true) < FEWEST_IMAGES:
        return f"No intervals are given, because there are fewer than {FEWEST_IMAGES} images."
    images = np.count_nonzero(true, axis=0)
    is_rare = (images > 0) & (images < FEWEST_IMAGES_OF_A_CLASS)
    if metric.name == "stability":
        is_rare &= stability_weights(true.sum(0)) >= 0.5
    if metric.name in METRICS_OF_PIXELS or not is_rare.any():
        return None
    rare = first_few([name for name, flag in zip(classes, is_rare, strict=True) if flag])
    return (
        f"No intervals are given for {metric.in_a_sentence}, because it is a mean over classes, "
        f"and fewer than {FEWEST_IMAGES_OF_A_CLASS} images have {rare}."
        + " The metric foreground_stability has them."
        * metric.is_stability
    )


def margin(replicates: np.ndarray) -> np.ndarray:
    """Half of the interval, for replicates on the last axis."""
    from scipy.special import stdtrit

    count = replicates.shape[-1]
    return stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * replicates.var(-1))


class _LeavingOut:
    """Sums without each group of images in turn, as (group, class).

    A class that only one group has stays whole, since without it the class would count 0.
    """

    def __init__(self, true: np.ndarray, order: np.ndarray) -> None:
        self.groups = min(len(order), MOST_REPLICATES)
        self.group_of = np.empty_like(order)
        self.group_of[order] = np.arange(len(order)) * self.groups // len(order)
        own = self._by_group(np.arange(len(order)), true)
        self.may_leave = (own < own.sum(0)) | (own == 0)

    def __call__(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        own = self._by_group(rows, values)
        return own.sum(0) - own * (self.may_leave * self._share(len(rows)))

    def _share(self, images: int) -> float:
        """How much of an image leaves a sampled condition.

        All of it overstates the variance of a mean of n images by n / (n − 1), and `fair` mends
        that. For a ratio of a few images `fair` is too little: halfway, the intervals hold.
        """
        if images == len(self.group_of):
            return 1
        fair = images / (1 + math.sqrt(images * (images - 1)))
        return (1 + fair) / 2

    def _by_group(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        classes = values.shape[1]
        places = self.group_of[rows, None] * classes + np.arange(classes)
        sums = np.bincount(places.ravel(), values.ravel(), self.groups * classes)
        return sums.reshape(self.groups, classes)


def jackknife(
    whole: Mapping[str, Counts], sampled: Mapping[str, Sampled], metric: Metric, order: np.ndarray
) -> Scores:
    """The metric's replicates in each condition. Neighbours in `order` are left out together."""
    true = next(iter(whole.values())).true
    summed = _LeavingOut(true, order)
    rows = np.arange(len(true))
    true_sums = summed(rows, true)
    scores = {
        name: metric(true_sums, summed(rows, counts.predicted), summed(rows, counts.correct))
        for name, counts in whole.items()
    }
    if sampled:
        totals = estimated_totals(whole[CLEAN.name], sampled, summed)
        scores |= {name: metric(*found) for name, found in totals.items()}
    return Scores(scores)
