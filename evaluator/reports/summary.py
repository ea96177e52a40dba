"""`Summary`, which keeps one result's scores but drops its large per-image counts."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from evaluator.metrics.counts import Counts
from evaluator.metrics.jackknife import why_no_intervals
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric, left_right_counts
from evaluator.results.doubts import find_doubts
from evaluator.results.result import Result, read_result
from evaluator.results.sizes import size_groups_of
from evaluator.results.totals import (
    optional_measure_scores,
    optional_measure_totals,
    replicates_of,
    totals_of,
)
from manifests.support.hashes import sha256


def summarise(source: Path | Result, *, metric: Metric) -> "Summary":
    """Return the `Summary` of a result in one metric, reading it first if `source` is a file."""
    result = read_result(source) if isinstance(source, Path) else source
    return Summary(result, source, metric.on(result.dataset))


class Summary:
    """The totals, scores and metadata that reports need from one result, without per-image counts.

    Attributes:
        source: The result's file, or the result itself if it was given in memory.
        totals: Each class's true, predicted and correct pixel counts, by condition or attack. For a
            sampled condition they are estimates, and so is every score computed from them.
        seen: The number of images that were scored, by condition or attack.
        scores: The score of each condition or attack, in `metric`.
        replicates: The jackknife replicates of those scores.
        sides: The numerator and denominator of the left/right confusion, by condition or attack.
        measured_totals: The counts of each optional measure, by its name and then by condition.
        measured: The scores of the optional measures, by keys such as `ece`.
        thirds: The scores on each third of the images, by subject size: small, medium and large.
    """

    def __init__(self, result: Result, source: Path | Result, metric: Metric) -> None:
        self.source = source
        self.path = source if isinstance(source, Path) else None
        self.metric = metric
        self.description = result.description
        self.digests = result.digests
        self.user_corruptions = result.user_corruptions
        self.provenance = result.provenance
        self.images = result.images
        self.complete = result.complete
        self.is_limited = result.is_limited
        self.is_partial = bool(result.missing) or result.is_limited
        self.samples = result.samples
        self.inexact = list(result.inexact)
        self.sample = result.sample
        self.attacks = result.attack_settings
        self.conditions = list(result.counts)
        self.foreground_share = result.foreground_share
        self.images_by_class = result.images_by_class
        self.doubts = find_doubts(result)

        counts = {name: Counts.among(arrays) for name, arrays in result.arrays.items()}
        self.seen = {name: len(own.true) for name, own in counts.items()}
        self.totals = totals_of(result)
        self.counts_hash = sha256(np.array([*self.totals.values()]).tobytes())
        self.scores = self.scores_by(metric.name)
        self.why_no_intervals = why_no_intervals(result.true_pixels, result.classes, metric)
        self.replicates = replicates_of(result, metric)
        pairs = result.dataset.pairs
        self.sides = Scores(
            {
                name: left_right_counts(own.confusion, pairs) * (self.images / self.seen[name])
                for name, own in counts.items()
            }
        )
        self.optional_measure_totals = optional_measure_totals(result)
        self.measured = optional_measure_scores(result, self.optional_measure_totals)
        self.thirds = size_groups_of(result, metric)

    def scores_by(self, metric: str) -> Scores:
        """Return each condition's score in the named metric, with the same absent-class rule."""
        return self._scores(self.metric.named(metric))

    @cached_property
    def class_scores(self) -> Scores:
        """The per-class IoU in each condition. An absent class is NaN if the metric skips it."""
        is_left_out = [self.metric.skips_absent and not n for n in self.images_by_class.values()]
        return self._scores(
            lambda *totals: np.where(
                is_left_out, np.nan, Metric(absent_classes="zero").class_iou(*totals)
            )
        )

    def _scores(self, of_totals: Callable[..., np.ndarray]) -> Scores:
        values = of_totals(*np.stack(list(self.totals.values()), 1))
        return Scores(dict(zip(self.totals, values, strict=True)))
