"""Do small people fail first? Any result's scores on each third of the images, by subject size."""

from typing import NamedTuple

import numpy as np

from evaluator.metrics.counts import Counts, ImageCounts
from evaluator.metrics.estimation import Sampled, estimated_totals
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric, percent
from evaluator.results.result import Result
from manifests.conditions import CLEAN

SIZES = ("small", "medium", "large")


class Third(NamedTuple):
    images: int
    shares: tuple[float, float]  # the least and the most per cent of an image that is foreground
    absent_classes: list[str]  # that other images' labels have, and its means leave out
    scores: Scores


def thirds_of(result: Result, metric: Metric) -> dict[str, Third]:
    """By size. There are none without a background class, or with fewer than three images."""
    true = next(iter(result.counts.values())).true
    if not result.description.dataset.background or len(true) < len(SIZES):
        return {}
    shares = np.nan_to_num(percent(true[:, 1:].sum(1), true.sum(1)))
    sampled = {name: result.rows(name) for name in result.samples}
    thirds = {}
    order = np.argsort(shares, kind="stable")
    for size, members in zip(SIZES, np.array_split(order, len(SIZES)), strict=True):
        rows = np.sort(members)
        totals = _totals(result, rows, sampled)
        is_absent = (true.sum(0) > 0) & (true[rows].sum(0) == 0)
        is_absent[0] = False  # the metrics know the background by its place
        values = metric(*np.stack(list(totals.values()), 1)[..., ~is_absent])
        thirds[size] = Third(
            len(rows),
            (shares[members[0]], shares[members[-1]]),
            [result.classes[place] for place in np.flatnonzero(is_absent)],
            Scores(dict(zip(totals, values, strict=True))),
        )
    return thirds


def _totals(
    result: Result, rows: np.ndarray, sampled: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """By condition, each class's true, predicted and correct pixels in those images."""
    totals = {}
    seen = {}
    for name, counts in result.counts.items():
        if name in sampled:
            _, ours, theirs = np.intersect1d(rows, sampled[name], True, return_indices=True)
            seen[name] = Sampled(ours, _part(counts, theirs))
        else:
            totals[name] = np.array([part.sum(0, dtype=np.int64) for part in _part(counts, rows)])
    if any(len(found.rows) for found in seen.values()):
        totals |= estimated_totals(_part(result.counts[CLEAN.name], rows), seen)
    return totals


def _part(counts: Counts, places: np.ndarray) -> ImageCounts:
    return ImageCounts(*(part[places] for part in counts[1:]))
