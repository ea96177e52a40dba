"""Scores by subject size, which show whether a model fails first on small people.

The images are sorted by their fraction of foreground pixels, and split into three equal groups.
"""

from typing import NamedTuple

import numpy as np

from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric, percent
from evaluator.results.data import ResultData

SIZES = ("small", "medium", "large")


class SizeGroup(NamedTuple):
    """The scores on the third of the images whose subjects are small, medium or large."""

    images: int
    shares: tuple[float, float]  # the lowest and highest percentage of foreground in its images
    absent_classes: list[str]  # classes that only other groups have, which its means leave out
    scores: Scores


def size_groups_of(result: ResultData, metric: Metric) -> dict[str, SizeGroup]:
    """Score the images with small, medium and large subjects separately, a third in each group.

    The dict is empty unless the dataset has a background class and there are at least three
    images. Sampled conditions are left out, because a third of a sample is too small to estimate
    from.
    """
    true = result.true_pixels
    if not result.dataset.background or len(true) < len(SIZES):
        return {}
    shares = np.nan_to_num(percent(true[:, 1:].sum(1), true.sum(1)))
    whole = {name: c for name, c in result.counts.items() if name not in result.samples}
    thirds = {}
    order = np.argsort(shares, kind="stable")
    for size, members in zip(SIZES, np.array_split(order, len(SIZES)), strict=True):
        rows = np.sort(members)
        totals = {
            name: np.array([part[rows].sum(0, dtype=np.int64) for part in counts[1:]])
            for name, counts in whole.items()
        }
        is_absent = (true.sum(0) > 0) & (true[rows].sum(0) == 0)
        is_absent[0] = False  # the metrics expect the background at index 0, so it is never dropped
        values = metric(*np.stack(list(totals.values()), 1)[..., ~is_absent])
        thirds[size] = SizeGroup(
            len(rows),
            (shares[members[0]], shares[members[-1]]),
            [result.classes[place] for place in np.flatnonzero(is_absent)],
            Scores(dict(zip(totals, values, strict=True))),
        )
    return thirds
