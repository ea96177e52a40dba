"""95% confidence intervals for a score on the population of images, by jackknife and Student's t.

A replicate is the score with one image left out. The same images are left out for every model, so
the differences between two models' replicates give a paired interval.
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

MOST_REPLICATES = 1000  # with more images than this, each replicate leaves out a group of images
FEWEST_IMAGES = 20
FEWEST_IMAGES_OF_A_CLASS = 10
METRICS_WITHOUT_CLASS_MEAN = ("pixel_accuracy", "foreground_accuracy", "foreground_stability")


@dataclass(frozen=True)
class Estimate:
    """A score with its 95% confidence interval. It unpacks as `value, low, high`.

    Every number in a report is an `Estimate`.

    Attributes:
        value: The score. For several runs of one model, it is the mean of their scores.
        low: The interval's lower end, or NaN if no reliable interval can be given.
        high: The interval's upper end, or NaN if no reliable interval can be given.
        margin: Half of the interval's width, before its ends are clipped to the range 0 to 100.
        deviation: The sample standard deviation of several runs' scores, or NaN for one run.
        is_sampled: Whether the score is estimated from a sample of the corrupted images.

    Examples:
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
        """Summarise the scores of one or more runs of a model by their mean and standard deviation.

        Args:
            values: The score of each run.
            is_sampled: Whether the scores are estimated from a sample of the corrupted images.

        Returns:
            An estimate with no interval. Its `deviation` is NaN for a single run.
        """
        deviation = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
        return cls(float(np.mean(values)), deviation=deviation, is_sampled=is_sampled)

    def with_interval(
        self, replicates: np.ndarray, least: float = -np.inf, most: float = np.inf
    ) -> "Estimate":
        """Add the 95% interval that is computed from the score's jackknife replicates.

        Args:
            replicates: The score recomputed with each image, or group of images, left out.
            least: The lowest possible score. The interval is clipped to it.
            most: The highest possible score. The interval is clipped to it.

        Returns:
            A copy of this estimate with `low`, `high` and `margin` set.
        """
        reach = float(margin(replicates))
        low, high = np.clip([self.value - reach, self.value + reach], least, most).tolist()
        return replace(self, low=low, high=high, margin=reach)


def why_no_intervals(true: np.ndarray, classes: Sequence[str], metric: Metric) -> str | None:
    """Return a message saying why intervals cannot be trusted, or None if they can.

    `true` has the ground-truth pixel counts, as (image, class). Intervals are too narrow with few
    images overall or, for a metric that averages over classes, with few images of some class.
    """
    if len(true) < FEWEST_IMAGES:
        return f"No intervals are given, because there are fewer than {FEWEST_IMAGES} images."
    images = np.count_nonzero(true, axis=0)
    is_rare = (images > 0) & (images < FEWEST_IMAGES_OF_A_CLASS)
    if metric.name == "stability":
        is_rare &= stability_weights(true.sum(0)) >= 0.5
    if metric.name in METRICS_WITHOUT_CLASS_MEAN or not is_rare.any():
        return None
    rare = first_few([name for name, flag in zip(classes, is_rare, strict=True) if flag])
    return (
        f"No intervals are given for {metric.in_a_sentence}, because it is a mean over classes, "
        f"and fewer than {FEWEST_IMAGES_OF_A_CLASS} images have {rare}."
        + " For intervals, report with --metric foreground_stability."
        * metric.is_stability
    )


def margin(replicates: np.ndarray) -> np.ndarray:
    """Return the half-width of the 95% interval, given jackknife replicates on the last axis."""
    from scipy.special import stdtrit

    count = replicates.shape[-1]
    return stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * replicates.var(-1))


class _LeavingOut:
    """A summing function that leaves out each group of images in turn, and returns (group, class).

    If a class occurs in only one group, its counts are never left out, because the class would then
    score 0 in that replicate.
    """

    def __init__(self, true: np.ndarray, order: np.ndarray) -> None:
        self.groups = min(len(order), MOST_REPLICATES)
        self.group_of = np.empty_like(order)
        self.group_of[order] = np.arange(len(order)) * self.groups // len(order)
        own = self._by_group(np.arange(len(order)), true)
        self.may_leave = (own < own.sum(0)) | (own == 0)

    def __call__(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        own = self._by_group(rows, values)
        return own.sum(0) - own * (self.may_leave * self._fraction_left_out(len(rows)))

    def _fraction_left_out(self, images: int) -> float:
        """Return the fraction of a left-out image's counts to subtract from a condition's sums.

        A condition that has every image subtracts all of them. In a sampled condition, that would
        overstate the variance of a mean of n images by n / (n − 1), which the fraction `fair`
        corrects. For a ratio of a few images, `fair` understates the variance. Halfway between
        `fair` and 1, the intervals have the right coverage.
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
    """Return the jackknife replicates of the metric's score in each condition.

    `whole` has the conditions that were counted on every image, and `sampled` has the others. When
    images are left out in groups, each group is a run of neighbours in `order`.
    """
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
