"""One row of a report: a result, or several runs of one name."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from evaluator.baselines import SHIPPED
from evaluator.metrics.jackknife import (
    FEWEST_IMAGES,
    Estimate,
    margin,
    why_no_intervals,
    with_interval,
)
from evaluator.metrics.robustness import Scores, mean_scores
from evaluator.metrics.segmentation import Metric, sides_of_pairs
from evaluator.reports.scope import Retention, Scope, Statistic
from evaluator.results.doubts import find_doubts
from evaluator.results.estimates import measured_scores, measured_totals, replicates_of, totals_of
from evaluator.results.finishing import images_by_class
from evaluator.results.result import Result, all_counts
from evaluator.results.sizes import thirds_of
from manifests.conditions import CLEAN, conditions_among, extras_among
from manifests.support.hashes import sha256

NO_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


class RunScores:
    """What reports need of one result. It drops the counts of each image, which are large.

    Attributes:
        totals: By condition or attack, each class's true, predicted and correct pixels. Where a
            sample leaves images out they are estimates, and so is all that follows from them.
        seen: By condition or attack, the number of its images.
        scores: In the report's metric.
        sides: The two sums whose ratio is the left/right confusion.
        measured_totals: By the name of each further measure, its counts in each condition.
        measured: The scores of those measures, by their keys.
        thirds: The scores by subject size.
        of_foreground: In place of stability, the same in foreground stability.
    """

    def __init__(
        self, result: Result, path: Path | None, metric: Metric, *, intervals: bool
    ) -> None:
        self.path = path
        self.description = result.description
        self.digests = result.digests
        self.provenance = result.provenance
        self.images = result.images
        self.complete = result.complete
        self.is_limited = result.is_limited
        self.is_partial = bool(result.missing) or result.is_limited
        self.samples = result.samples
        self.sample = result.sample
        self.metric = metric.on(result.description.dataset)
        self.foreground_share = result.foreground_share
        self.doubts = find_doubts(result)
        self.images_by_class = images_by_class(result)
        labelled = next(iter(result.counts.values())).true
        self.why_no_intervals = why_no_intervals(labelled, result.classes, self.metric)
        self.attacks = list(result.attacks)
        self.conditions = list(result.counts)
        pairs = result.description.dataset.pairs
        every = all_counts(result)
        self.seen = {name: len(counts.true) for name, counts in every.items()}
        self.totals = totals_of(result)
        self.counts_hash = sha256(np.array([*self.totals.values()]).tobytes())
        self.scores = self.scores_by(self.metric.name)
        self.sides = Scores(
            {
                name: sides_of_pairs(counts.confusion, pairs) * (self.images / self.seen[name])
                for name, counts in every.items()
            }
        )
        self.measured_totals = measured_totals(result)
        self.measured = measured_scores(result, self.measured_totals)
        self.thirds = thirds_of(result, self.metric)
        self.replicates = replicates_of(result, self.metric) if intervals or self.samples else None
        self.of_foreground = self
        if self.metric.name == "stability":
            coarse = Metric("foreground_stability")
            self.of_foreground = RunScores(result, path, coarse, intervals=intervals)

    def scores_by(self, metric: str) -> Scores:
        return self._scores(self.metric.named(metric))

    @cached_property
    def class_scores(self) -> Scores:
        """Each class's IoU. A class that the labels lack is NaN, if the metric skips it."""
        is_left_out = [self.metric.skips_absent and not n for n in self.images_by_class.values()]
        return self._scores(
            lambda *totals: np.where(
                is_left_out, np.nan, Metric(absent_classes="zero").class_iou(*totals)
            )
        )

    def _scores(self, of_totals: Callable[..., np.ndarray]) -> Scores:
        values = of_totals(*np.stack(list(self.totals.values()), 1))
        return Scores(dict(zip(self.totals, values, strict=True)))


class Entry:
    """Its runs have the same conditions. Its scores and replicates are the means of theirs."""

    def __init__(self, label: str, runs: Sequence[RunScores], test_settings: str) -> None:
        self.label = label
        self.runs = runs
        self.first = runs[0]
        self.test_settings = test_settings
        self.digests = {name: digest for run in runs for name, digest in run.digests.items()}
        self.conditions = conditions_among(self.first.conditions)
        self.extras = extras_among(self.first.conditions)
        self.scope = Scope.shared_by([self.first.totals])
        self.scores = mean_scores([run.scores for run in runs])
        self.sampled = {name for run in runs for name in run.samples}
        self.sample = min((run.sample for run in runs if run.sample), default=None)

    @cached_property
    def _replicates(self) -> Scores:
        found = [run.replicates for run in self.runs if run.replicates]
        assert len(found) == len(self.runs), "the runs were read with intervals"
        return mean_scores(found)

    def replicates(self, of: Statistic) -> np.ndarray:
        """Return a statistic's jackknife replicates, or NaN if too few images support them."""
        return of(self._replicates) * (1 if self._sampled_images(of) >= FEWEST_IMAGES else np.nan)

    def _sampled_images(self, of: Statistic) -> float:
        """Count the images in the corrupted conditions on which an estimated statistic rests."""
        if not self.is_estimate(of):
            return np.inf
        is_needed = np.isnan(of(self._scores_lacking_each))
        needed = [name for name, flag in zip(self.scores, is_needed, strict=True) if flag]
        return min(sum(run.seen[n] for n in needed if n != CLEAN.name) for run in self.runs)

    @cached_property
    def _scores_lacking_each(self) -> Scores:
        """The scores along a new axis, whose n-th place has NaN for the n-th condition."""
        gaps = np.where(np.eye(len(self.scores.by_name)), np.nan, 1)
        return Scores({n: self.scores[n] * gap for n, gap in zip(self.scores, gaps, strict=True)})

    @cached_property
    def _exact_scores(self) -> Scores:
        return self.scores.without(self.sampled)

    def is_estimate(self, of: Statistic) -> bool:
        """Whether the statistic rests on a sampled condition."""
        return bool(self.sampled and np.isnan(of(self._exact_scores)) > np.isnan(of(self.scores)))

    @property
    def class_scores(self) -> Scores:
        return mean_scores([run.class_scores for run in self.runs])

    @property
    def foreground_share(self) -> float | None:
        shares = [run.foreground_share for run in self.runs if run.foreground_share is not None]
        return float(np.mean(shares)) if shares else None

    @property
    def corruptions(self) -> list[str]:
        """Those that it has at any severity, extras last."""
        return list(dict.fromkeys(c.corruption for c in self.conditions if c.severity))

    @property
    def severities(self) -> list[int]:
        return sorted({c.severity for c in self.conditions if c.severity})

    def margin(self, of: Statistic) -> float:
        """Half of the statistic's interval if it is an estimate from a sample, or else NaN."""
        return float(margin(self.replicates(of))) if self.is_estimate(of) else np.nan

    def includes(self, run: RunScores) -> bool:
        """Tell whether the run, or a copy of it under the same name, is among its runs."""
        alike = (own for own in self.runs if own.provenance.name == run.provenance.name)
        return any(own.counts_hash == run.counts_hash for own in alike)

    def has(self, scope: Scope) -> bool:
        return set(scope.conditions) <= set(self.conditions)

    def estimate(self, of: Statistic, over: "Entry | None" = None) -> Estimate:
        """A statistic with its interval; with `over`, its paired difference from that entry's."""
        if over is not None:
            difference = float(of(self.scores) - of(over.scores))
            return with_interval(difference, self.replicates(of) - over.replicates(of))
        most = np.inf if isinstance(of, Retention) else 100
        return with_interval(float(of(self.scores)), self.replicates(of), 0, most)

    @property
    def doubts(self) -> list[str]:
        return list(dict.fromkeys(doubt.text for run in self.runs for doubt in run.doubts))

    @property
    def is_shipped(self) -> bool:
        return self.first.path is not None and self.first.path.parent == SHIPPED

    @property
    def is_barred(self) -> bool:
        return any(doubt.bars_ranking for run in self.runs for doubt in run.doubts)

    @property
    def has_seen_images(self) -> bool:
        return any(run.provenance.declared.trained_on_test_images for run in self.runs)

    @property
    def has_seen_corruptions(self) -> bool:
        return any(run.provenance.declared.trained_on_test_corruptions for run in self.runs)

    @property
    def why_apart(self) -> list[str]:
        """The marks for which it is ranked apart."""
        applies = {
            "may have trained on test images": self.has_seen_images,
            "trained on test corruptions": self.has_seen_corruptions,
        }
        return [mark for mark, is_so in applies.items() if is_so]

    @property
    def ranked(self) -> bool:
        return not (self.first.is_partial or self.why_apart or self.is_barred)

    @property
    def marks(self) -> list[str]:
        doubts = [doubt for run in self.runs for doubt in run.doubts]
        applies = {
            f"{len(self.runs)} runs": len(self.runs) > 1,
            f"estimate at K = {self.sample}": bool(self.sample),
            "partial": self.first.is_partial,
            "doubtful": any(not doubt.is_warning for doubt in doubts),
            "has warnings": any(doubt.is_warning for doubt in doubts),
            "unverified": not all(run.provenance.verified for run in self.runs),
            **dict.fromkeys(self.why_apart, True),
            "extra data": self.first.description.dataset.has_labels
            and any(run.provenance.declared.uses_extra_data for run in self.runs),
        }
        return [mark for mark, is_so in applies.items() if is_so]
