"""One row of a report: a result, or several runs of one model. It makes every `Estimate`."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from evaluator.baselines import SHIPPED
from evaluator.metrics.jackknife import FEWEST_IMAGES, Estimate
from evaluator.metrics.robustness import Scores, mean_scores
from evaluator.reports.scope import Retention, Scope, Statistic
from evaluator.reports.summary import Summary
from manifests.conditions import CLEAN, conditions_among, extras_among


class Entry:
    """One model's row. Its runs differ only in their seeds, and its scores are their means."""

    def __init__(self, label: str, runs: Sequence[Summary], test_settings: str) -> None:
        self.label = label
        self.runs = runs
        self.test_settings = test_settings
        self.digests = {name: digest for run in runs for name, digest in run.digests.items()}
        self.scores = mean_scores([run.scores for run in runs])
        self.sampled = {name for run in runs for name in run.samples}
        self.sample = min((run.sample for run in runs if run.sample), default=None)

        run = runs[0]  # the runs agree in these
        self.metric = run.metric
        self.description = run.description
        self.dataset = run.description.dataset
        self.images = run.images
        self.images_by_class = run.images_by_class
        self.is_limited = run.is_limited
        self.is_partial = run.is_partial
        self.attacks = run.attacks
        self.conditions = conditions_among(run.conditions)
        self.extras = extras_among(run.conditions)
        self.scope = Scope.shared_by([run.conditions])
        # Pictures, downloads and speeds are those of the first run.
        self.path = run.path
        self.provenance = run.provenance

    def estimate(self, of: Statistic) -> Estimate:
        """Return a statistic of the scores, such as their mean, with its interval."""
        estimate = self.mean_of_runs(lambda run: of(run.scores), like=of)
        if self._replicates is None:
            return estimate
        most = np.inf if isinstance(of, Retention) else 100
        return estimate.with_interval(self.replicates(of), 0, most)

    def gain(self, of: Statistic, over: "Entry") -> Estimate:
        """Return how far a statistic is above another entry's, with the paired interval."""
        ours, theirs = (e.mean_of_runs(lambda run: of(run.scores), like=of) for e in (self, over))
        gain = Estimate(ours.value - theirs.value, is_sampled=ours.is_sampled or theirs.is_sampled)
        if self._replicates is None or over._replicates is None:
            return gain
        return gain.with_interval(self.replicates(of) - over.replicates(of))

    def mean_of_runs(self, value_of: Callable[[Summary], Any], *, like: Statistic) -> Estimate:
        """Return the runs' mean of any value. It counts as sampled wherever `like` does."""
        values = [float(value_of(run)) for run in self.runs]
        return Estimate.of_runs(values, is_sampled=self.is_sampled(like))

    def is_sampled(self, of: Statistic) -> bool:
        """Tell whether a statistic rests on a sampled condition."""
        return bool(self.sampled and np.isnan(of(self._exact_scores)) > np.isnan(of(self.scores)))

    def replicates(self, of: Statistic) -> np.ndarray:
        """Return a statistic's jackknife replicates, or NaN if too few images support them."""
        assert self._replicates is not None, "the results were summarised with intervals"
        return of(self._replicates) * (1 if self._sampled_images(of) >= FEWEST_IMAGES else np.nan)

    @cached_property
    def _replicates(self) -> Scores | None:
        found = [run.replicates for run in self.runs if run.replicates]
        return mean_scores(found) if len(found) == len(self.runs) else None

    def _sampled_images(self, of: Statistic) -> float:
        """Count the images in the corrupted conditions on which an estimated statistic rests."""
        if not self.is_sampled(of):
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

    def includes(self, run: Summary) -> bool:
        """Tell whether the run, or a copy of it under the same name, is among its runs."""
        alike = (own for own in self.runs if own.provenance.name == run.provenance.name)
        return any(own.counts_hash == run.counts_hash for own in alike)

    def has(self, scope: Scope) -> bool:
        return set(scope.conditions) <= set(self.conditions)

    @property
    def doubts(self) -> list[str]:
        return list(dict.fromkeys(doubt.text for run in self.runs for doubt in run.doubts))

    @property
    def is_shipped(self) -> bool:
        return self.path is not None and self.path.parent == SHIPPED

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
    def marks(self) -> list[str]:
        doubts = [doubt for run in self.runs for doubt in run.doubts]
        applies = {
            f"{len(self.runs)} runs": len(self.runs) > 1,
            f"estimate at K = {self.sample}": bool(self.sample),
            "partial": self.is_partial,
            "doubtful": any(not doubt.is_warning for doubt in doubts),
            "has warnings": any(doubt.is_warning for doubt in doubts),
            "unverified": not all(run.provenance.verified for run in self.runs),
            **dict.fromkeys(self.why_apart, True),
            "extra data": not self.metric.is_stability
            and any(run.provenance.declared.uses_extra_data for run in self.runs),
        }
        return [mark for mark, is_so in applies.items() if is_so]
